package test

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
)

// unknownHosts fails each dial with an error that quotes the address, as a real one does.
func unknownHosts(o *hawser.Options) error {
	o.SkipHostLookup, o.CustomDialer = true, dialFunc(func(_, address string) (net.Conn, error) {
		return nil, &net.DNSError{Name: address, Err: "no such host"}
	})
	return nil
}

func TestNoPieceOfASecretInAURLIsShown(t *testing.T) {
	t.Parallel()
	pieces := []string{"Kq7x", "8351", "Wm4z"}
	for url, cause := range map[string]string{
		"nats://Kq7x,Wm4z@h":      "comma",
		"Kq7x,8351,Wm4z@h":        "comma",
		"nats://ann:8351,Wm4z@h":  "comma",
		"nats://ann:Kq7x,Wm4z@h":  "comma",
		"ann:8351@Kq7x,Wm4z@h":    "comma",
		"ws://h/?token=Kq7x,Wm4z": "comma",
		"ws://Kq7x?Wm4z@h":        "%3F",
		"nats://Kq7x Wm4z@h":      "percent-encoded",
		"Kq7x://Wm4z@h":           "scheme",
	} {
		err := tryConnect(url, unknownHosts)
		require.ErrorContains(t, err, cause, url)
		requireNoSecret(t, fmt.Sprint(err, hawser.Options{Url: url}), pieces...)
		requireNoSecret(t, tryConnect(url, hawser.Token("t"), hawser.UserCredentials(secretFile(t, "")), unknownHosts).Error(), pieces...)
	}

	user := hawsertest.NewOperator(t).Issue()
	for _, secret := range []string{user.Seed, user.JWT} {
		err := tryConnect(secret, unknownHosts)
		require.ErrorContains(t, err, "a seed or a JWT in place of a host")
		requireNoSecret(t, err.Error(), secret)
	}
}

func TestListThatCouldBeOneURLStillConnects(t *testing.T) {
	t.Parallel()
	peers := scripted(func(p *peer) {
		p.accept()
		p.serve()
	})
	nc := connect(t, "a.test:1,token@b.test:2", peers, hawser.SkipHostLookup(), hawser.DontRandomize())
	require.Equal(t, []string{"nats://a.test:1", "nats://b.test:2"}, nc.Servers())
}

func TestServersMayBeSeparatedBySpacesOrSemicolons(t *testing.T) {
	t.Parallel()
	dead, live := testkit.DeadServer(t).URL(), hawsertest.NewServer(t, hawsertest.WebSocket())
	for _, separator := range []string{" ", "/ ", "\n", ";"} {
		require.Equal(t, live.URL(), connect(t, dead+separator+live.URL(), hawser.DontRandomize()).ConnectedUrl())
	}
	var wire tap
	connect(t, live.WebSocketURL()+"/?user=ann@example.test", wire.option())
	require.Contains(t, wire.bytes(), "GET /?user=ann@example.test ")
}

func TestPathIsShownOnlyIfItIsKnownToBeOne(t *testing.T) {
	t.Parallel()
	pair := hawsertest.NewAuthority(t).Issue()
	for _, option := range []func(string) hawser.Option{
		func(path string) hawser.Option { return hawser.UserCredentials(path) },
		func(path string) hawser.Option { return hawser.RootCAs(path) },
		func(path string) hawser.Option { return hawser.ClientCert(path, pair.KeyFile) },
		func(path string) hawser.Option { return hawser.ClientCert(pair.CertFile, path) },
	} {
		for _, secret := range []string{"hunter2", "MC4CAQAwBQYDK2VwBCIEIH/Kq7x/Wm4z+8351", "/Kq7xWm4z"} {
			err := option(secret)(new(hawser.Options))
			require.ErrorIs(t, err, os.ErrNotExist)
			requireNoSecret(t, err.Error(), secret)
		}
		for _, path := range []string{"certs/missing.pem", filepath.Join(t.TempDir(), "missing")} {
			require.ErrorContains(t, option(path)(new(hawser.Options)), fmt.Sprintf("%q", path))
		}
		require.ErrorContains(t, option(`"`+pair.KeyFile+`"`)(new(hawser.Options)), "quotes or spaces around it")
	}
}

func TestRefusalNamesQuotesOrSpacesAroundCredentials(t *testing.T) {
	url := hawsertest.NewServer(t, hawsertest.UserInfo("joe", "s3cret")).URL()
	for variable, e := range map[string]env{
		"NATS_PASSWORD": {"USER": "joe", "PASSWORD": `"s3cret"`}, "NATS_USER": {"USER": "joe ", "PASSWORD": "s3cret"}, "NATS_TOKEN": {"TOKEN": "s3cret\r"},
	} {
		e.apply(t)
		err := tryConnect(url, hawser.FromEnv())
		require.ErrorIs(t, err, hawser.ErrAuthorization)
		require.ErrorContains(t, err, variable+" has quotes or spaces around it")
		requireNoSecret(t, err.Error(), "s3cret")
	}
	require.ErrorContains(t, tryConnect(url, hawser.UserInfo("joe", "s3cret\n")), "the password has quotes or spaces")
	require.NotContains(t, tryConnect(url, hawser.UserInfo("joe", "wrong")).Error(), "quotes")
}

func TestPortThatSendsNoINFOIsNamedAsProbablyNotNATS(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for cause, script := range map[error]func(*peer){context.DeadlineExceeded: (*peer).ignore, io.EOF: func(*peer) {}} {
			err := errOf(hawser.Connect(scriptedURL, scripted(script)))
			require.ErrorIs(t, err, cause)
			require.ErrorContains(t, err, "probably not a NATS server")
			require.True(t, hawser.Retryable(err))
		}
		require.NotContains(t, errOf(hawser.Connect(scriptedURL, scripted(func(p *peer) {
			p.greet()
			p.ignore()
		}))).Error(), "probably")
	})
}

func TestARestartBehindAProxyIsReportedOnceAndNotBlamedOnThePort(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nc := connect(t, scriptedURL, scripted(func(p *peer) {
			switch p.link {
			case 1:
				p.accept()
			case 2, 3:
			case 4:
				p.ignore()
			default:
				p.accept()
				p.serve()
			}
		}))
		nc.Reconnects.Await(t, 1)
		require.Len(t, nc.Attempts.All(), 3)
		require.NotContains(t, fmt.Sprint(nc.Attempts.All()), "probably")
		require.Len(t, nc.Finish(t), 2, "the lost link, and the first attempt")
	})
}
