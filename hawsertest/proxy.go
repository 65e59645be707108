package hawsertest

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"testing"
)

// socketBuffer is the size asked of the kernel for the proxy's sockets. It is
// small so that Stall and Throttle push back soon, but holds a whole loopback
// segment, short of which TCP crawls.
const socketBuffer = 64 << 10

// A Proxy relays TCP connections to a server, and breaks them on demand. Its
// methods may be called from any goroutine.
//
// A fault is in effect when its call returns, for all bytes that the proxy has
// not yet begun to write. Most faults apply to the present connections: those
// that [Proxy.Accepted] has counted, which includes any that has carried a byte.
//
// A server in a cluster sends its clients the real addresses, which lead around
// the proxy. Config("cluster { no_advertise: true }") stops that.
type Proxy struct {
	url      url.URL
	target   netip.AddrPort
	listener *net.TCPListener
	cancel   context.CancelFunc // ends a dial
	workers  sync.WaitGroup

	mu       sync.Mutex // also guards links and their pipes; never held while blocked
	links    map[*link]struct{}
	accepted int
	refusing bool
	closed   bool
	rules    map[Direction]*rules // for ToServer and ToClient
	drops    []*drop
}

// NewProxy starts a proxy for target, which is a server's URL or its host:port.
// It fails the test unless the host is "localhost" or a loopback IP address. The
// proxy is closed when the test ends.
//
// While the target is down, the proxy closes each connection that it accepts.
func NewProxy(tb testing.TB, target string) *Proxy {
	tb.Helper()
	p, err := newProxy(tb, target)
	if err != nil {
		tb.Fatal(fmt.Errorf("hawsertest: start proxy: %w", err))
	}
	return p
}

func newProxy(tb testing.TB, target string) (*Proxy, error) {
	targetURL, targetAddr, err := parseTarget(target)
	if err != nil {
		return nil, err
	}
	// Reserved beyond Close: clients may go on dialling, and must reach no other test.
	addr, err := reservePortFor(tb)
	if err != nil {
		return nil, err
	}
	listener, err := net.ListenTCP("tcp4", net.TCPAddrFromAddrPort(addr))
	if err != nil {
		return nil, err
	}

	ctx, cancel := context.WithCancel(context.Background())
	p := &Proxy{
		url:      *targetURL,
		target:   targetAddr,
		listener: listener,
		cancel:   cancel,
		links:    map[*link]struct{}{},
		rules:    map[Direction]*rules{ToServer: {}, ToClient: {}},
	}
	p.url.Host = addr.String()
	p.workers.Go(func() {
		if err := p.serve(ctx); !errors.Is(err, net.ErrClosed) {
			tb.Error(fmt.Errorf("hawsertest: proxy %s: %w", p.Addr(), err))
		}
	})
	tb.Cleanup(p.Close)
	return p, nil
}

// parseTarget looks up no name, and keeps a password out of its errors.
func parseTarget(target string) (*url.URL, netip.AddrPort, error) {
	if !strings.Contains(target, "://") {
		target = "nats://" + target
	}
	u, err := url.Parse(target)
	if err != nil || strings.Contains(u.Host, ",") {
		return nil, netip.AddrPort{}, errors.New("target is not one URL or host:port")
	}
	ip, _ := netip.ParseAddr(u.Hostname()) // a name gives the zero Addr, which is not loopback
	if strings.EqualFold(u.Hostname(), "localhost") {
		ip = loopback
	}
	if !ip.IsLoopback() {
		return nil, netip.AddrPort{}, fmt.Errorf("target host %q is not loopback", u.Hostname())
	}
	number, err := strconv.ParseUint(u.Port(), 10, 16)
	if err != nil || number == 0 {
		return nil, netip.AddrPort{}, fmt.Errorf("target %q needs a port from 1 to 65535", u.Host)
	}
	return u, netip.AddrPortFrom(ip, uint16(number)), nil
}

func (p *Proxy) serve(ctx context.Context) error {
	for {
		client, err := p.listener.AcceptTCP()
		if err != nil {
			return err
		}
		p.join(client, p.dialTarget(ctx))
	}
}

// dialTarget returns nil if the proxy is refusing or the target is down.
func (p *Proxy) dialTarget(ctx context.Context) *net.TCPConn {
	p.mu.Lock()
	refusing := p.refusing
	p.mu.Unlock()
	if refusing {
		return nil
	}
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", p.target.String())
	if err != nil {
		return nil
	}
	return conn.(*net.TCPConn)
}

// join relays between client and server, or else closes them.
func (p *Proxy) join(client, server *net.TCPConn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.accepted++
	if server == nil {
		client.Close()
		return
	}
	l := newLink(p, client, server)
	if p.refusing || p.closed { // since the dial began
		l.close()
		return
	}
	p.links[l] = struct{}{}
	for _, pipe := range l.pipes {
		p.workers.Go(pipe.run)
	}
}

// URL returns the target's URL with the proxy's address in it. For a target
// given as host:port, the scheme is nats.
func (p *Proxy) URL() string {
	return p.url.String()
}

// Addr returns the proxy's address, as in "127.0.0.1:24222".
func (p *Proxy) Addr() string {
	return p.url.Host
}

// Accepted returns the number of connections made to the proxy so far, refused
// ones included.
func (p *Proxy) Accepted() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.accepted
}

// Close stops listening, closes every connection and waits for the proxy's
// goroutines to end. Further calls do nothing.
func (p *Proxy) Close() {
	p.listener.Close()
	p.cancel()

	p.mu.Lock()
	p.closed = true
	for _, d := range p.drops {
		close(d.dropped)
	}
	p.drops = nil
	p.mu.Unlock()

	p.Cut()
	p.workers.Wait()
}
