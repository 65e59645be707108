package test

import (
	"bytes"
	"context"
	"encoding/binary"
	"io"
	"net"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
)

// fakeDNS answers every question for an IPv4 address, in memory.
type fakeDNS struct{ addresses atomic.Pointer[[]string] }

func newFakeDNS(addresses ...string) *fakeDNS {
	d := new(fakeDNS)
	d.addresses.Store(&addresses)
	return d
}

func (d *fakeDNS) option() hawser.Option {
	return hawser.Dialer(&net.Dialer{Resolver: &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		client, server := net.Pipe()
		go d.answer(server)
		return client, nil
	}}})
}

func (d *fakeDNS) answer(conn net.Conn) {
	defer conn.Close()
	var size uint16
	if binary.Read(conn, binary.BigEndian, &size) != nil {
		return
	}
	query := must(io.ReadAll(io.LimitReader(conn, int64(size))))
	question := query[12 : 12+bytes.IndexByte(query[12:], 0)+5]
	reply := append([]byte{query[0], query[1], 0x81, 0x80, 0, 1, 0, 0, 0, 0, 0, 0}, question...)
	if isA := question[len(question)-3] == 1; isA {
		for _, address := range *d.addresses.Load() {
			reply = append(append(reply, 0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 0, 0, 4), netip.MustParseAddr(address).AsSlice()...)
			reply[7]++
		}
	}
	_, _ = conn.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(reply))), reply...)) // the resolver notices
}

func TestEveryAddressOfANameIsTried(t *testing.T) {
	t.Parallel()
	dead, frozen, first, second := testkit.DeadServer(t), hawsertest.NewServer(t), hawsertest.NewServer(t), hawsertest.NewServer(t)
	require.NoError(t, frozen.Freeze())
	behind := map[string]*hawsertest.Server{"127.0.0.1:1": dead, "127.0.0.2:1": frozen, "127.0.0.3:1": first, "127.0.0.4:1": second}
	dns := newFakeDNS("127.0.0.1", "127.0.0.2", "127.0.0.3")
	nc := connect(t, "nats.test:1", dns.option(), hawser.DontRandomize(), hawser.Timeout(time.Second),
		hawser.RetryOnFailedConnect(true), // on a busy machine, a live server can miss that timeout too
		hawser.SetCustomDialer(dialFunc(func(network, address string) (net.Conn, error) { return net.Dial(network, behind[address].Addr()) })))
	testkit.Eventually(t, "there is a link", nc.IsConnected)
	require.Equal(t, first.Addr(), nc.ConnectedAddr())

	dns.addresses.Store(&[]string{"127.0.0.3", "127.0.0.4"})
	require.NoError(t, first.Kill())
	nc.Reconnects.Await(t, 1)
	require.Equal(t, second.Addr(), nc.ConnectedAddr())
}

func TestSkipHostLookupLeavesTheNameToTheDialer(t *testing.T) {
	t.Parallel()
	server := hawsertest.NewServer(t)
	connect(t, "nats.test:1", newFakeDNS("127.0.0.9").option(), hawser.SkipHostLookup(),
		hawser.SetCustomDialer(dialFunc(func(network, address string) (net.Conn, error) {
			return net.Dial(network, strings.Replace(server.Addr()+address, "nats.test:1", "", 1))
		})))
}

func TestIPv6AndMultipathTCP(t *testing.T) {
	t.Parallel()
	servers := hawsertest.NewCluster(t, 2, hawsertest.IPv6()).Servers()
	nc := connect(t, servers[0].URL(), hawser.MultipathTCP(true))
	require.NoError(t, servers[0].Kill())
	nc.Reconnects.Await(t, 1)
	require.Equal(t, servers[1].Addr(), nc.ConnectedAddr())
	require.True(t, strings.HasPrefix(nc.ConnectedAddr(), "[::1]:"))
}

// embedded hands out in-memory connections, as an embedded server does.
type embedded struct{ addr string }

func (e embedded) InProcessConn() (net.Conn, error) {
	server, err := net.Dial("tcp", e.addr)
	if err != nil {
		return nil, err
	}
	client, relay := net.Pipe()
	go func() {
		_, _ = io.Copy(relay, server)
		relay.Close()
	}()
	go func() {
		_, _ = io.Copy(server, relay)
		server.Close()
	}()
	return client, nil
}

func TestInProcessServerGivesEveryLink(t *testing.T) {
	t.Parallel()
	nc := connect(t, "", hawser.InProcessServer(embedded{hawsertest.NewServer(t).Addr()}))
	nc.Echo(t, "echo")
	require.NoError(t, nc.ForceReconnect())
	must(nc.Request("echo", nil, patience))
	require.Equal(t, "pipe", nc.ConnectedAddr())
}
