package hawsertest

import (
	"bufio"
	"crypto/tls"
	"io"
	"net"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	hello   = `CONNECT {"verbose":false}` + "\r\nPING\r\n"
	upgrade = "GET / HTTP/1.1\r\nHost: localhost\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n" +
		"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n" +
		"Sec-WebSocket-Extensions: permessage-deflate\r\n\r\n"
)

// exchange sends text and returns the first line that comes back.
func exchange(conn net.Conn, text string) (string, error) {
	if _, err := io.WriteString(conn, text); err != nil {
		return "", err
	}
	return bufio.NewReader(conn).ReadString('\n')
}

func secure(t *testing.T, conn net.Conn, ca *Authority, pairs ...KeyPair) *tls.Conn {
	t.Helper()
	config := &tls.Config{RootCAs: ca.Pool(), ServerName: "localhost"}
	for _, pair := range pairs {
		cert, err := tls.LoadX509KeyPair(pair.CertFile, pair.KeyFile)
		require.NoError(t, err)
		config.Certificates = append(config.Certificates, cert)
	}
	return tls.Client(conn, config)
}

// greeted returns a connection whose INFO has been read.
func greeted(t *testing.T, s *Server) *client {
	t.Helper()
	c := &client{peer: dial(t, s.Addr())}
	c.readInfo()
	return c
}

func requireAnswer(t *testing.T, conn net.Conn, text, prefix string) {
	t.Helper()
	line, err := exchange(conn, text)
	require.NoError(t, err)
	require.Regexp(t, "^"+prefix, line)
}

func TestTLSIsRequiredAndItsCertificateCanBeReplaced(t *testing.T) {
	ca := NewAuthority(t)
	s := NewServer(t, TLS(ca.Issue()), WebSocket())
	assert.Equal(t, "wss://"+s.WebSocketAddr(), s.WebSocketURL())
	_, err := exchange(greeted(t, s), hello)
	require.Error(t, err)

	for _, replace := range []func(...Option) error{s.Reload, s.Restart} {
		ca = NewAuthority(t)
		require.NoError(t, replace(TLS(ca.Issue())))
		requireAnswer(t, secure(t, greeted(t, s), ca), hello, "PONG")
		requireAnswer(t, secure(t, dial(t, s.WebSocketAddr()), ca), upgrade, "HTTP/1.1 101")
	}
}

func TestIssueCoversOnlyTheGivenHosts(t *testing.T) {
	ca := NewAuthority(t)
	pair := ca.Issue("nats.test", "127.0.0.2")
	cert, err := tls.LoadX509KeyPair(pair.CertFile, pair.KeyFile)
	require.NoError(t, err)
	assert.NoError(t, cert.Leaf.VerifyHostname("nats.test"))
	assert.NoError(t, cert.Leaf.VerifyHostname("127.0.0.2"))
	assert.Error(t, cert.Leaf.VerifyHostname("localhost"))
}

func TestVerifyClients(t *testing.T) {
	ca, clients := NewAuthority(t), NewAuthority(t)
	s := NewServer(t, TLS(ca.Issue()), VerifyClients(clients), WebSocket())
	requireAnswer(t, secure(t, greeted(t, s), ca, clients.Issue()), hello, "PONG")
	_, err := exchange(secure(t, greeted(t, s), ca, ca.Issue()), hello)
	require.Error(t, err)
	_, err = exchange(secure(t, dial(t, s.WebSocketAddr()), ca), upgrade)
	require.Error(t, err)
}

func TestTLSFirst(t *testing.T) {
	ca := NewAuthority(t)
	for _, s := range NewCluster(t, 2, TLS(ca.Issue()), TLSFirst()).Servers() {
		requireAnswer(t, secure(t, dial(t, s.Addr()), ca), hello, "INFO ")
	}
}

func TestTLSOptional(t *testing.T) {
	ca := NewAuthority(t)
	s := NewServer(t, TLS(ca.Issue()), TLSOptional())
	requireAnswer(t, greeted(t, s), hello, "PONG")
	requireAnswer(t, secure(t, greeted(t, s), ca), hello, "PONG")
}

func TestTLSOptionsThatCannotHoldAreRefused(t *testing.T) {
	secured := TLS(NewAuthority(t).Issue())
	for want, opts := range map[string][]Option{
		"need option TLS":                      {TLSFirst()},
		"TLSFirst contradicts TLSOptional":     {secured, TLSFirst(), TLSOptional()},
		`must not set "tls" beside option TLS`: {secured, Config("tls { verify: true }")},
	} {
		_, err := StartServer(opts...)
		assert.ErrorContains(t, err, want)
	}
}
