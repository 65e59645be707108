package main

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"os"
	"strings"

	nats "github.com/hawser/hawser"
)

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
			w := new(gate)
			connect(s.webSocket+"/own", nats.ProxyPath(path), nats.SetCustomDialer(w)).Close()
			line, _, _ := strings.Cut(w.written(), "\r\n")
			return results(line)
		})
	}
	try("redacted token", func() []any {
		nc := connect(strings.Replace(s.plain, "://", "://s3cret@", 1))
		defer nc.Close()
		return results(strings.Contains(nc.ConnectedUrlRedacted(), "s3cret"))
	})
	try("credentials in server URLs", func() []any {
		nc := connect(strings.Replace(s.plain, "://", "://u:s3cret@", 1))
		defer nc.Close()
		return results(strings.Contains(nc.ConnectedUrl(), "s3cret"), strings.Contains(nc.ServerPool()[0].URL.String(), "s3cret"))
	})
}

// interrupted returns what call gives when its link ends after it has written text.
func interrupted(url, text string, call func(*nats.Conn) error) []any {
	w := new(gate)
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
		w, causes := new(gate), make(chan error, 2)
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
