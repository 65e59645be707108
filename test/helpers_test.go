package test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const patience = testkit.Patience

var connect = testkit.Connect

// direct returns a client of a new server.
func direct(t *testing.T, opts ...hawser.Option) *testkit.Client {
	t.Helper()
	return connect(t, hawsertest.NewServer(t).URL(), opts...)
}

// A rig is a client behind a fault proxy, and a witness straight on the server.
type rig struct {
	*testkit.Client
	server  *hawsertest.Server
	proxy   *hawsertest.Proxy
	witness *testkit.Client
}

func newRig(t *testing.T, opts ...hawser.Option) *rig {
	t.Helper()
	return rigOn(t, hawsertest.NewServer(t), opts...)
}

func rigOn(t *testing.T, server *hawsertest.Server, opts ...hawser.Option) *rig {
	t.Helper()
	proxy := hawsertest.NewProxy(t, server.URL())
	return &rig{connect(t, proxy.URL(), opts...), server, proxy, connect(t, server.URL())}
}

// outage cuts the link and keeps it down until restore.
func (r *rig) outage(t *testing.T) {
	t.Helper()
	n := len(r.Disconnects.All())
	r.proxy.Refuse(true)
	r.proxy.Cut()
	r.Disconnects.Await(t, n+1)
}

func (r *rig) restore(t *testing.T) {
	t.Helper()
	n := len(r.Reconnects.All())
	r.proxy.Refuse(false)
	r.Reconnects.Await(t, n+1)
}

// watch logs the frames with one of the given verbs that the client sends.
func (r *rig) watch(ops ...string) *testkit.Log[hawsertest.Frame] {
	log := new(testkit.Log[hawsertest.Frame])
	r.proxy.Filter(hawsertest.ToServer, func(f hawsertest.Frame) bool {
		for _, op := range ops {
			if f.Op == op {
				log.Add(f)
			}
		}
		return true
	})
	return log
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func errOf[T any](_ T, err error) error { return err }

func async(f func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- f() }()
	return done
}

// numbered is a payload of at least size bytes that starts with i.
func numbered(i, size int) []byte { return fmt.Appendf(nil, "%-*d", size, i) }

func numbers(msgs []*hawser.Msg) []int {
	ns := []int{}
	for _, m := range msgs {
		ns = append(ns, must(strconv.Atoi(strings.TrimSpace(string(m.Data)))))
	}
	return ns
}

// span returns from, from+1, ..., to-1.
func span(from, to int) []int {
	ns := []int{}
	for i := from; i < to; i++ {
		ns = append(ns, i)
	}
	return ns
}

func publishSpan(t *testing.T, c *testkit.Client, subject string, from, to int) {
	t.Helper()
	for i := from; i < to; i++ {
		require.NoError(t, c.Publish(subject, numbered(i, 0)))
	}
}

type dialFunc func(network, address string) (net.Conn, error)

func (f dialFunc) Dial(network, address string) (net.Conn, error) { return f(network, address) }

// A peer is the server's end of an in-memory link, for what a real server will
// not do and for tests on a fake clock.
type peer struct {
	net.Conn
	lines *bufio.Reader
	link  int // counts from 1
}

// scripted runs script for each link that the client opens.
func scripted(script func(*peer)) hawser.Option {
	var links atomic.Int64
	return hawser.SetCustomDialer(dialFunc(func(_, _ string) (net.Conn, error) {
		client, server := net.Pipe()
		p := &peer{server, bufio.NewReader(server), int(links.Add(1))}
		go func() {
			defer server.Close()
			script(p)
		}()
		return client, nil
	}))
}

// scriptedURL is never dialled, and as an IP address never looked up.
const scriptedURL = "nats://127.0.0.1:1"

func (p *peer) send(text string) { _, _ = io.WriteString(p, text) } // the client may have hung up

// until reads up to a line with the given prefix, and returns "" if the link ends first.
func (p *peer) until(prefix string) string {
	for {
		line, err := p.lines.ReadString('\n')
		if err != nil {
			return ""
		}
		if strings.HasPrefix(line, prefix) {
			return line
		}
	}
}

func (p *peer) greet() {
	p.send(`INFO {"proto":1,"headers":true,"max_payload":8388608}` + "\r\n")
	p.until("PING")
}

func (p *peer) accept() {
	p.greet()
	p.send("PONG\r\n")
}

// serve answers PINGs until the link ends.
func (p *peer) serve() {
	for p.until("PING") != "" {
		p.send("PONG\r\n")
	}
}

// ignore reads and never answers.
func (p *peer) ignore() { _, _ = io.Copy(io.Discard, p.lines) }

// firstLink scripts the first link after its handshake. Later ones are healthy.
func firstLink(script func(*peer)) hawser.Option {
	return scripted(func(p *peer) {
		p.accept()
		if p.link == 1 {
			script(p)
		} else {
			p.serve()
		}
	})
}

// A carrier is a URL scheme.
type carrier string

var carriers = []carrier{"nats", "tls", "ws", "wss"}

// start returns a server for the carrier, a proxy before it, the URL of that,
// and the option that trusts the server.
func (c carrier) start(t *testing.T, opts ...hawsertest.Option) (*hawsertest.Server, *hawsertest.Proxy, string, hawser.Option) {
	server, target, trust := c.serve(t, opts...)
	proxy := hawsertest.NewProxy(t, target)
	return server, proxy, string(c) + "://" + proxy.Addr(), trust
}

// serve is start without the proxy: it returns the carrier's own address.
func (c carrier) serve(t *testing.T, opts ...hawsertest.Option) (*hawsertest.Server, string, hawser.Option) {
	var trust hawser.Option
	if c == "tls" || c == "wss" {
		ca := hawsertest.NewAuthority(t)
		opts, trust = append(opts, hawsertest.TLS(ca.Issue())), hawser.RootCAs(ca.CAFile())
	}
	server := hawsertest.NewServer(t, append(opts, hawsertest.WebSocket())...)
	if c == "ws" || c == "wss" {
		return server, server.WebSocketAddr(), trust
	}
	return server, server.Addr(), trust
}

// tap is a dialer that records the addresses it is given and the bytes sent.
type tap struct {
	dials testkit.Log[string]
	sent  testkit.Log[string]
}

type tappedConn struct {
	net.Conn
	tap *tap
}

func (p *tap) Dial(network, address string) (net.Conn, error) {
	p.dials.Add(address)
	conn, err := net.Dial(network, address)
	return tappedConn{conn, p}, err
}

func (p *tap) option() hawser.Option { return hawser.SetCustomDialer(p) }

func (p *tap) bytes() string { return strings.Join(p.sent.All(), "") }

func (c tappedConn) Write(b []byte) (int, error) {
	c.tap.sent.Add(string(b))
	return c.Conn.Write(b)
}
