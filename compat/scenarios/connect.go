package main

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"sync/atomic"

	nats "github.com/hawser/hawser"
)

// A wire is a dialer that lets a scenario watch and break the latest link.
type wire struct {
	net.Conn
	written chan string // as many writes as fit
	deaf    atomic.Bool // what the server sends is discarded
	hungUp  atomic.Bool // reads give EOF
}

func newWire() *wire { return &wire{written: make(chan string, 64)} }

func (w *wire) Dial(network, address string) (_ net.Conn, err error) {
	if w.Conn != nil {
		return nil, errors.New("a wire has only one link")
	}
	w.Conn, err = net.Dial(network, address)
	return w, err
}

func (w *wire) Read(b []byte) (int, error) {
	for {
		n, err := w.Conn.Read(b)
		if w.hungUp.Load() {
			return 0, io.EOF
		}
		if err != nil || !w.deaf.Load() {
			return n, err
		}
	}
}

func (w *wire) Write(b []byte) (int, error) {
	n, err := w.Conn.Write(b)
	select {
	case w.written <- string(b):
	default:
	}
	return n, err
}

// mute makes the server seem silent, and forgets what has been written.
func (w *wire) mute() {
	w.deaf.Store(true)
	for len(w.written) > 0 {
		<-w.written
	}
}

func (w *wire) await(text string) {
	for !strings.Contains(<-w.written, text) {
	}
}

func (w *wire) hangUp() {
	w.hungUp.Store(true)
	check(w.Close())
}

// tlsDialer makes the TLS handshake in the client's place.
type tlsDialer struct{ tls.Dialer }

func (*tlsDialer) SkipTLSHandshake() bool { return true }

func transports(s servers) {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(must(os.ReadFile(s.caFile)))
	own := nats.SetCustomDialer(&tlsDialer{tls.Dialer{Config: &tls.Config{RootCAs: roots}}})
	try("dialer that skips TLS", func() []any {
		nc := connect(s.tlsFirst, own, nats.TLSHandshakeFirst())
		defer nc.Close()
		return results(nc.Flush(), errOf(nc.TLSConnectionState()))
	})
	for _, path := range []string{"", "a b", "/a%2Fb", "/a?key=1"} {
		try("proxy path "+path, func() []any {
			w := newWire()
			connect(s.webSocket+"/own", nats.ProxyPath(path), nats.SetCustomDialer(w)).Close()
			line, _, _ := strings.Cut(<-w.written, "\r\n")
			return results(line)
		})
	}
	try("redacted token", func() []any {
		nc := connect(strings.Replace(s.plain, "://", "://s3cret@", 1))
		defer nc.Close()
		return results(strings.Contains(nc.ConnectedUrlRedacted(), "s3cret"))
	})
}

// interrupted returns what call gives when its link ends after it has written text.
func interrupted(url, text string, call func(*nats.Conn) error) []any {
	w := newWire()
	nc := connect(url, nats.SetCustomDialer(w))
	defer nc.Close()
	w.mute()
	done := make(chan error)
	go func() { done <- call(nc) }()
	w.await(text)
	w.hangUp()
	return results(<-done)
}

func outages(url string) {
	try("cause of a disconnect", func() []any {
		w, causes := newWire(), make(chan error, 2)
		nc := connect(url, nats.SetCustomDialer(w), nats.DisconnectErrHandler(func(_ *nats.Conn, err error) { causes <- err }))
		defer nc.Close()
		w.hangUp()
		cause := <-causes
		return results(cause == io.EOF, errors.Is(cause, io.EOF))
	})
	try("flush whose link ends", func() []any { return interrupted(url, "PING", (*nats.Conn).Flush) })
	try("request whose link ends", func() []any {
		return interrupted(url, "PUB a", func(nc *nats.Conn) error { return errOf(nc.Request("a", nil, brief)) })
	})
	try("long control line", func() []any {
		nc := connect(url, nats.NoReconnect())
		defer nc.Close()
		return results(nc.Publish(strings.Repeat("a", 5000), nil) == nil, nc.Flush() == nil)
	})
}

func permissions(s servers) {
	nc := connect(s.restricted)
	defer nc.Close()
	try("forbidden request", func() []any { return results(errOf(nc.Request("forbidden", nil, brief))) })
	try("forbidden subscription", func() []any {
		sub := must(nc.SubscribeSync("forbidden"))
		check(nc.Flush())
		return results(errOf(sub.NextMsg(brief)), sub.IsValid())
	})
}
