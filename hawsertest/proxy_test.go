package hawsertest

import (
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

// A rig is a proxy with the test at both ends, for what a real server will not
// do, such as keep a half-closed connection or say which bytes it got.
type rig struct {
	*Proxy
	t      *testing.T
	target net.Listener
}

func newRig(t *testing.T) *rig {
	target, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { target.Close() })
	return &rig{NewProxy(t, target.Addr().String()), t, target}
}

// open returns both ends of a new connection that has carried a frame each way.
func (r *rig) open(dir Direction) (sender, receiver *peer) {
	client := dial(r.t, r.Addr())
	conn, err := r.target.Accept()
	require.NoError(r.t, err)
	server := newPeer(r.t, conn)
	requireFlow(client, server)
	requireFlow(server, client)
	if dir == ToClient {
		return server, client
	}
	return client, server
}

func requireFlow(sender, receiver *peer) {
	sender.t.Helper()
	sender.send("+OK\r\n")
	require.Equal(sender.t, "+OK\r\n", receiver.read(5))
}

func eachWay(t *testing.T, test func(t *testing.T, r *rig, dir Direction)) {
	for name, dir := range map[string]Direction{"to server": ToServer, "to client": ToClient} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, newRig(t), dir)
		})
	}
}

// flood is more than the sockets on a path can hold.
const flood = 32 << 20

// fill writes until the path pushes back, and returns how much it took.
func fill(sender *peer) (total int) {
	sender.t.Helper()
	chunk := make([]byte, 64<<10)
	for total < flood {
		require.NoError(sender.t, sender.SetWriteDeadline(time.Now().Add(100*time.Millisecond)))
		n, err := sender.Write(chunk)
		total += n
		if errors.Is(err, os.ErrDeadlineExceeded) {
			require.NoError(sender.t, sender.SetWriteDeadline(time.Now().Add(patience)))
			return total
		}
		require.NoError(sender.t, err)
	}
	sender.t.Fatal("nothing pushed back")
	return total
}

// requireWritesFail writes until the peer's close is noticed.
func requireWritesFail(p *peer) {
	p.t.Helper()
	for {
		if _, err := p.Write(make([]byte, 1024)); err != nil {
			require.NotErrorIs(p.t, err, os.ErrDeadlineExceeded)
			return
		}
	}
}

func TestProxyRelaysARealServer(t *testing.T) {
	s := NewServer(t)
	for _, target := range []string{s.URL(), s.Addr(), strings.Replace(s.URL(), "127.0.0.1", "localhost", 1)} {
		p := NewProxy(t, target)
		assert.Equal(t, "nats://"+p.Addr(), p.URL())
		assert.Zero(t, p.Accepted())
		payload := strings.Repeat("x", 1<<20)
		assert.Equal(t, payload, connect(t, p.Addr()).request("reply", payload))
		assert.Equal(t, 1, p.Accepted())
	}
}

func TestProxyURLKeepsAllButTheAddress(t *testing.T) {
	p := NewProxy(t, "ws://u:p@"+NewServer(t).Addr()+"/path")
	assert.Equal(t, "ws://u:p@"+p.Addr()+"/path", p.URL())
}

func TestProxyRefusesBadTargets(t *testing.T) {
	for target, cause := range map[string]string{
		"nats://u:secret@192.0.2.1:4222":        `"192.0.2.1" is not loopback`,
		"nats.invalid:4222":                     `"nats.invalid" is not loopback`,
		"0.0.0.0:4222":                          "not loopback",
		":4222":                                 "not loopback",
		"127.0.0.1":                             "needs a port",
		"[::1]:70000":                           "needs a port",
		"nats://u:secret@127.0.0.1:x":           "not one URL",
		"nats://127.0.0.1:1,nats://127.0.0.1:2": "not one URL",
	} {
		r := record(t, func(tb testing.TB) { NewProxy(tb, target) })
		assert.True(t, r.failed, target)
		assert.Contains(t, r.output, cause)
		assert.NotContains(t, r.output, "secret")
	}
}

func TestProxyFollowsItsTargetDownAndUp(t *testing.T) {
	s := NewServer(t)
	p := NewProxy(t, s.URL())
	c := connect(t, p.Addr())

	require.NoError(t, s.Kill())
	c.rest()
	requireWritesFail(c.peer)
	assert.Empty(t, dial(t, p.Addr()).rest())

	require.NoError(t, s.Restart())
	connect(t, p.Addr())
	assert.Equal(t, 3, p.Accepted())
}

func TestProxyPassesOnAHalfClose(t *testing.T) {
	eachWay(t, func(t *testing.T, r *rig, dir Direction) {
		sender, receiver := r.open(dir)
		sender.send("last words")
		require.NoError(t, sender.CloseWrite())
		assert.Equal(t, "last words", receiver.rest())
		requireFlow(receiver, sender)

		receiver.Close()
		_, err := sender.r.ReadByte()
		assert.ErrorIs(t, err, io.EOF)
	})
}

func TestProxyCloseEndsEverything(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	r := newRig(t)
	stalled, _ := r.open(ToServer)
	r.Stall(Both)
	stalled.send("x")
	unread, _ := r.open(ToServer)
	fill(unread)
	throttled, _ := r.open(ToClient)
	r.Throttle(ToClient, 1)
	throttled.send(strings.Repeat("x", 1000))
	dropped := r.DropNext(Both, func(Frame) bool { return false })

	r.Close()
	r.Close()
	for _, p := range []*peer{stalled, unread, throttled} {
		assert.Empty(t, p.rest())
	}
	requireDown(t, r.Addr())
	for _, ch := range []<-chan Frame{dropped, r.DropNext(Both, func(Frame) bool { return true })} {
		_, open := <-ch
		assert.False(t, open)
	}
}

func BenchmarkProxy(b *testing.B) {
	target, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(b, err)
	defer target.Close()
	client, err := net.Dial("tcp", NewProxy(b, target.Addr().String()).Addr())
	require.NoError(b, err)
	server, err := target.Accept()
	require.NoError(b, err)
	defer server.Close()
	go func() { _, _ = io.Copy(io.Discard, server) }()
	defer client.Close()

	batch := []byte(strings.Repeat("PUB a 128\r\n"+strings.Repeat("x", 128)+"\r\n", 1000))
	b.SetBytes(int64(len(batch)))
	for b.Loop() {
		_, err := client.Write(batch)
		require.NoError(b, err)
	}
}
