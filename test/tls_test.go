package test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
)

func requireSecure(t *testing.T, nc *testkit.Client) {
	t.Helper()
	require.NotEmpty(t, must(nc.TLSConnectionState()).VerifiedChains)
	nc.Echo(t, "echo")
	require.Len(t, must(nc.Request("echo", make([]byte, 100_000), patience)).Data, 100_000)
}

func TestTLSInEveryMode(t *testing.T) {
	t.Parallel()
	ca := hawsertest.NewAuthority(t)
	cert, client, roots := hawsertest.TLS(ca.Issue()), ca.Issue(), hawser.RootCAs(ca.CAFile())
	required, optional := hawsertest.NewServer(t, cert), hawsertest.NewServer(t, cert, hawsertest.TLSOptional())
	first, mutual := hawsertest.NewServer(t, cert, hawsertest.TLSFirst()), hawsertest.NewServer(t, cert, hawsertest.VerifyClients(ca))

	nc := connect(t, required.URL(), roots)
	require.True(t, nc.TLSRequired())
	requireSecure(t, nc)
	requireSecure(t, connect(t, optional.URL(), hawser.Secure(&tls.Config{RootCAs: ca.Pool()})))
	require.Equal(t, hawser.ErrConnectionNotTLS, errOf(connect(t, optional.URL()).TLSConnectionState()))
	requireSecure(t, connect(t, first.URL(), roots, hawser.TLSHandshakeFirst()))
	requireSecure(t, connect(t, mutual.URL(), roots, hawser.ClientCert(client.CertFile, client.KeyFile)))
	requireSecure(t, connect(t, mutual.URL(), hawser.ClientTLSConfig(
		func() (tls.Certificate, error) { return tls.LoadX509KeyPair(client.CertFile, client.KeyFile) },
		func() (*x509.CertPool, error) { return ca.Pool(), nil })))

	for want, err := range map[string]error{
		"unknown authority":    tryConnect(required.URL()),
		"certificate required": tryConnect(mutual.URL(), roots),
		"does not look like":   tryConnect(required.URL(), roots, hawser.TLSHandshakeFirst()),
	} {
		require.ErrorIs(t, err, hawser.ErrTLS)
		require.ErrorContains(t, err, want)
		require.False(t, hawser.Retryable(err))
	}
	require.ErrorContains(t, errOf(hawser.Connect(first.URL(), roots, hawser.Timeout(time.Second))), "TLSHandshakeFirst?")
}

func TestBadTLSOptionsNameTheCause(t *testing.T) {
	t.Parallel()
	ca := hawsertest.NewAuthority(t)
	pair := ca.Issue()
	apply := func(opt hawser.Option) error { return opt(new(hawser.Options)) }
	require.Equal(t, hawser.ErrMultipleTLSConfigs, apply(hawser.Secure(nil, nil)))
	require.Equal(t, hawser.ErrClientCertOrRootCAsRequired, apply(hawser.ClientTLSConfig(nil, nil)))
	require.ErrorIs(t, apply(hawser.RootCAs("missing.pem")), os.ErrNotExist)
	require.ErrorContains(t, apply(hawser.RootCAs(pair.KeyFile)), pair.KeyFile)
	require.ErrorContains(t, apply(hawser.ClientCert(ca.CAFile(), pair.KeyFile)), pair.KeyFile)
	require.NotContains(t, apply(hawser.ClientCert(pair.CertFile, string(must(os.ReadFile(pair.KeyFile))))).Error(), "PRIVATE")
}

func TestCertificatesAreReadAgainForEachLink(t *testing.T) {
	t.Parallel()
	before, after := hawsertest.NewAuthority(t), hawsertest.NewAuthority(t)
	server := hawsertest.NewServer(t, hawsertest.TLS(before.Issue()), hawsertest.VerifyClients(before))
	client, renewed := before.Issue(), after.Issue()
	nc := connect(t, server.URL(), hawser.RootCAs(before.CAFile()), hawser.ClientCert(client.CertFile, client.KeyFile))

	require.NoError(t, server.Restart(hawsertest.TLS(after.Issue()), hawsertest.VerifyClients(after)))
	nc.Reports.Until(t, func(all []testkit.Report) bool { return len(testkit.Matching(all, hawser.ErrTLS)) >= 3 })
	for from, to := range map[string]string{after.CAFile(): before.CAFile(), renewed.CertFile: client.CertFile, renewed.KeyFile: client.KeyFile} {
		require.NoError(t, os.Rename(from, to))
	}
	nc.Reconnects.Await(t, 1)
	requireSecure(t, nc)
}

func TestFailedConnectNamesABadCertificateAndARefusedPort(t *testing.T) {
	t.Parallel()
	ca := hawsertest.NewAuthority(t)
	misnamed, dead := hawsertest.NewServer(t, hawsertest.TLS(ca.Issue("other.test"))), testkit.DeadServer(t)
	err := tryConnect(misnamed.URL()+","+dead.URL(), hawser.RootCAs(ca.CAFile()))
	require.Regexp(t, misnamed.URL()+"[^;]*certificate", err)
	require.Regexp(t, dead.URL()+"[^;]*refused", err)
}

func TestClientThatAskedForTLSSendsNothingInClear(t *testing.T) {
	t.Parallel()
	ca, plain := hawsertest.NewAuthority(t), hawsertest.NewServer(t)
	var wire tap
	secret := hawser.UserInfo("u", "s3cret")
	for _, ask := range []hawser.Option{
		hawser.Secure(), hawser.RootCAs(ca.CAFile()),
		func(o *hawser.Options) error {
			o.TLSConfig = new(tls.Config)
			return nil
		},
		func(o *hawser.Options) error {
			o.Servers = append(o.Servers, "tls://"+plain.Addr())
			return nil
		},
	} {
		require.ErrorIs(t, tryConnect(plain.URL(), ask, secret, wire.option()), hawser.ErrSecureConnWanted)
	}
	require.Empty(t, wire.bytes())

	// Nor to a server that it has only discovered.
	secure := hawsertest.NewCluster(t, 2, hawsertest.TLS(ca.Issue())).Servers()
	var dials testkit.Log[string]
	nc := connect(t, secure[0].URL(), hawser.RootCAs(ca.CAFile()), secret, hawser.SetCustomDialer(dialFunc(func(network, address string) (net.Conn, error) {
		dials.Add(address)
		if address == secure[1].Addr() {
			address = plain.Addr() // an impostor
		}
		return wire.Dial(network, address)
	})))
	require.NoError(t, secure[0].Kill())
	nc.AwaitError(t, hawser.ErrSecureConnWanted)
	require.Contains(t, dials.All(), secure[1].Addr())
	require.NotContains(t, wire.bytes(), "s3cret")
	require.NotContains(t, wire.bytes(), "CONNECT")
}

func TestClearTextAroundTheTLSHandshake(t *testing.T) {
	t.Parallel()
	const info, throttled = "INFO {\"tls_required\":true}\r\n", "-ERR 'Connection throttling is active. Please try again later.'\r\n"
	for want, script := range map[string]func(*peer){
		"clear text between": func(p *peer) {
			p.send(info + "PONG\r\nPONG\r\n")
			p.ignore()
		},
		"throttling": func(p *peer) {
			p.send(info + throttled)
			p.ignore()
		},
		"try again later": func(p *peer) {
			p.send(info)
			go p.ignore()
			p.send(throttled)
		},
	} {
		err := tryConnect(scriptedURL, scripted(func(p *peer) {
			script(p)
			<-t.Context().Done()
		}))
		require.ErrorContains(t, err, want)
		require.True(t, hawser.Retryable(err))
	}
}

func TestFailoverVerifiesAPeerAdvertisedByIPAgainstTheSeedsName(t *testing.T) {
	t.Parallel()
	for scheme, addr := range map[string]func(*hawsertest.Server) string{"tls": (*hawsertest.Server).Addr, "wss": (*hawsertest.Server).WebSocketAddr} {
		ca := hawsertest.NewAuthority(t)
		servers := hawsertest.NewCluster(t, 2, hawsertest.TLS(ca.Issue("nats.test")), hawsertest.WebSocket()).Servers()
		seed := scheme + "://" + strings.Replace(addr(servers[0]), "127.0.0.1", "nats.test", 1)
		nc := connect(t, seed, hawser.RootCAs(ca.CAFile()), newFakeDNS("127.0.0.1").option())
		require.NoError(t, servers[0].Kill())
		nc.Reconnects.Await(t, 1)
		require.Equal(t, scheme+"://"+addr(servers[1]), nc.ConnectedUrl())
		require.Equal(t, "nats.test", must(nc.TLSConnectionState()).ServerName)
	}
}

// tlsDialer makes the TLS handshake itself, if it has a configuration.
type tlsDialer struct{ config *tls.Config }

func (d tlsDialer) SkipTLSHandshake() bool { return d.config != nil }

func (d tlsDialer) Dial(network, address string) (net.Conn, error) {
	if d.config == nil {
		return net.Dial(network, address)
	}
	return tls.Dial(network, address, d.config)
}

func TestDialerMayTakeOverTLS(t *testing.T) {
	t.Parallel()
	ca := hawsertest.NewAuthority(t)
	server := hawsertest.NewServer(t, hawsertest.TLS(ca.Issue()), hawsertest.TLSFirst(), hawsertest.WebSocket())
	own := hawser.SetCustomDialer(tlsDialer{&tls.Config{RootCAs: ca.Pool()}})
	for _, url := range []string{server.URL(), "tls://" + server.Addr(), server.WebSocketURL()} {
		requireSecure(t, connect(t, url, own))
		require.NoError(t, tryConnect(url, own, hawser.TLSHandshakeFirst()), url)
	}
	requireSecure(t, connect(t, server.URL(), hawser.SetCustomDialer(tlsDialer{}), hawser.RootCAs(ca.CAFile()), hawser.TLSHandshakeFirst()))

	// A dialer that is not in use protects nothing.
	required := hawsertest.NewServer(t, hawsertest.TLS(ca.Issue()))
	requireSecure(t, connect(t, required.URL(), own, hawser.InProcessServer(embedded{required.Addr()}), hawser.RootCAs(ca.CAFile())))
}

func TestPEMFilesMayStartWithABOM(t *testing.T) {
	t.Parallel()
	ca := hawsertest.NewAuthority(t)
	client, marked := ca.Issue(), func(path string) string { return "\ufeff" + string(must(os.ReadFile(path))) }
	server := hawsertest.NewServer(t, hawsertest.TLS(ca.Issue()), hawsertest.VerifyClients(ca))
	// Of a bundle, the first certificate would be left out without a word.
	roots := hawser.RootCAs(secretFile(t, marked(ca.CAFile())+string(must(os.ReadFile(hawsertest.NewAuthority(t).CAFile())))))
	require.NoError(t, tryConnect(server.URL(), roots, hawser.ClientCert(client.CertFile, client.KeyFile)))
	require.NoError(t, tryConnect(server.URL(), roots, hawser.ClientCert(secretFile(t, marked(client.CertFile)), secretFile(t, marked(client.KeyFile)))))
}

func TestSilenceSuggestsTLSFirstOnlyWhereItIsNotInUse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		silent := scripted((*peer).ignore)
		require.ErrorContains(t, errOf(hawser.Connect(scriptedURL, silent, hawser.Secure())), "TLSHandshakeFirst?")
		for _, err := range []error{
			errOf(hawser.Connect(scriptedURL, silent, hawser.TLSHandshakeFirst())),
			errOf(hawser.Connect("wss://127.0.0.1:1", silent)),
		} {
			require.ErrorIs(t, err, context.DeadlineExceeded)
			require.NotContains(t, err.Error(), "TLSHandshakeFirst")
		}
	})
}

func TestSkippedCertificateIsNamedByItsLine(t *testing.T) {
	t.Parallel()
	ca := hawsertest.NewAuthority(t)
	url := hawsertest.NewServer(t, hawsertest.TLS(ca.Issue())).URL()
	needed, other := string(must(os.ReadFile(ca.CAFile()))), string(must(os.ReadFile(hawsertest.NewAuthority(t).CAFile())))
	for fault, spoil := range map[string]func(string) string{
		"is indented":        func(s string) string { return "  " + strings.ReplaceAll(s, "\n", "\n  ") },
		"follows a BOM":      func(s string) string { return "\ufeff" + s },
		"is damaged":         func(s string) string { return s[:200] },
		"is not a plain":     func(s string) string { return strings.ReplaceAll(s, " CERT", " TRUSTED CERT") },
		"is not valid X.509": func(s string) string { return strings.Replace(s, "MII", "AAA", 1) },
	} {
		after := func(first string) string {
			return fmt.Sprintf("the certificate on line %d is skipped, since it %s", strings.Count(first, "\n")+1, fault)
		}
		require.ErrorContains(t, tryConnect(url, hawser.RootCAs(secretFile(t, "\n"+spoil(needed)))), after("\n"))

		err := tryConnect(url, hawser.RootCAs(secretFile(t, other+spoil(needed))))
		require.ErrorIs(t, err, hawser.ErrTLS)
		require.ErrorContains(t, err, after(other))

		nc := connect(t, url, hawser.RootCAs(secretFile(t, needed+spoil(other))))
		require.ErrorContains(t, nc.Reports.Await(t, 1)[0].Err, after(needed))
	}
	require.Empty(t, connect(t, url, hawser.RootCAs(secretFile(t, needed+"# "+other))).Finish(t))

	pair := ca.Issue()
	chain := secretFile(t, string(must(os.ReadFile(pair.CertFile)))+" "+needed)
	nc := connect(t, url, hawser.RootCAs(ca.CAFile()), hawser.ClientCert(chain, pair.KeyFile))
	require.ErrorContains(t, nc.Reports.Await(t, 1)[0].Err, "is indented")
}

func TestUnusableKeyIsNamedWithItsFault(t *testing.T) {
	ca := hawsertest.NewAuthority(t)
	pair := ca.Issue()
	key := string(must(os.ReadFile(pair.KeyFile)))
	der := func(path string) string {
		block, _ := pem.Decode(must(os.ReadFile(path)))
		return secretFile(t, string(block.Bytes))
	}
	for path, fault := range map[string]string{
		secretFile(t, "-----BEGIN ENCRYPTED PRIVATE KEY-----\nAAAA\n-----END ENCRYPTED PRIVATE KEY-----\n"):             "is encrypted",
		secretFile(t, "-----BEGIN EC PRIVATE KEY-----\nProc-Type: 4,ENCRYPTED\n\nAAAA\n-----END EC PRIVATE KEY-----\n"): "is encrypted",
		secretFile(t, " "+key): "is indented",
		der(pair.KeyFile):      "DER",
		pair.CertFile:          "holds no private key, only a certificate",
		ca.Issue().KeyFile:     "does not match",
	} {
		env{"CERT": pair.CertFile, "KEY": path}.apply(t)
		err := hawser.FromEnv()(new(hawser.Options))
		require.ErrorContains(t, err, fault)
		require.ErrorContains(t, err, "(from NATS_KEY)")
		require.NotContains(t, err.Error(), "NATS_CERT")
	}
	env{"CERT": der(pair.CertFile), "KEY": pair.KeyFile}.apply(t)
	require.Regexp(t, `DER.*\(from NATS_CERT\)$`, hawser.FromEnv()(new(hawser.Options)))
}
