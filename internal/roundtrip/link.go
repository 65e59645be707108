package roundtrip

import (
	"net"
	"net/netip"
	"sync"
	"testing"
	"time"
)

// A Link relays the connections of any client to one server. It passes bytes on at
// once, except while it counts.
type Link struct {
	listener net.Listener
	server   string
	workers  sync.WaitGroup

	// writing keeps the bytes for a client in order. It is taken before mu.
	writing sync.Mutex

	mu       sync.Mutex
	sockets  []net.Conn
	closed   bool
	counting bool
	lastByte time.Time // in either direction
	sent     []byte    // by clients, since the last release
	held     []heldBytes
}

// heldBytes are from the server.
type heldBytes struct {
	client net.Conn
	data   []byte
}

// NewLink starts a link to the loopback address of a server or a proxy, such as
// "127.0.0.1:24222". It closes when the test ends.
func NewLink(tb testing.TB, addr string) *Link {
	tb.Helper()
	server, err := netip.ParseAddrPort(addr)
	if err != nil || !server.Addr().IsLoopback() {
		tb.Fatalf("roundtrip: %q is not a loopback address with a port", addr)
	}
	listener, err := new(net.ListenConfig).Listen(tb.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		tb.Fatal(err)
	}
	l := &Link{listener: listener, server: addr}
	l.workers.Go(l.serve)
	tb.Cleanup(l.close)
	return l
}

// URL is for clients to connect to.
func (l *Link) URL() string { return "nats://" + l.listener.Addr().String() }

func (l *Link) serve() {
	for {
		client, err := l.listener.Accept()
		if err != nil {
			return
		}
		server, err := net.Dial("tcp", l.server)
		if err != nil {
			client.Close()
			continue
		}
		l.join(client, server)
	}
}

func (l *Link) join(client, server net.Conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		client.Close()
		server.Close()
		return
	}
	l.sockets = append(l.sockets, client, server)
	l.workers.Go(func() { relay(client, server, l.toServer) })
	l.workers.Go(func() { relay(server, client, l.toClient) })
}

func (l *Link) close() {
	l.listener.Close()
	l.mu.Lock()
	l.closed = true
	sockets := l.sockets
	l.mu.Unlock()
	for _, socket := range sockets {
		socket.Close()
	}
	l.workers.Wait()
}

func relay(from, to net.Conn, pass func(to net.Conn, data []byte)) {
	defer to.Close()
	buffer := make([]byte, 32<<10)
	for {
		n, err := from.Read(buffer)
		if err != nil {
			return
		}
		pass(to, buffer[:n])
	}
}

// toServer notes data before the server can answer it.
func (l *Link) toServer(server net.Conn, data []byte) {
	l.mu.Lock()
	l.lastByte = time.Now()
	if l.counting {
		l.sent = append(l.sent, data...)
	}
	l.mu.Unlock()
	_, _ = server.Write(data) // the other direction's read fails too
}

func (l *Link) toClient(client net.Conn, data []byte) {
	l.writing.Lock()
	defer l.writing.Unlock()
	l.mu.Lock()
	l.lastByte = time.Now()
	counting := l.counting
	if counting {
		l.held = append(l.held, heldBytes{client, append([]byte(nil), data...)})
	}
	l.mu.Unlock()
	if !counting {
		_, _ = client.Write(data)
	}
}

// hold starts a count.
func (l *Link) hold() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.counting = true
}

// isQuiet reports whether there are bytes to release, and none has moved for d.
func (l *Link) isQuiet(d time.Duration) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.held) > 0 && time.Since(l.lastByte) >= d
}

// release passes on what is held, and returns what clients have sent since the last release.
func (l *Link) release(keepCounting bool) (sent []byte) {
	l.writing.Lock()
	defer l.writing.Unlock()
	l.mu.Lock()
	sent, held := l.sent, l.held
	l.sent, l.held = nil, nil
	l.counting = keepCounting
	l.mu.Unlock()
	for _, h := range held {
		_, _ = h.client.Write(h.data)
	}
	return sent
}
