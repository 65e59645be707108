package test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"net/http"
	"runtime"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
)

type connFunc func() (net.Conn, error)

func (f connFunc) InProcessConn() (net.Conn, error) { return f() }

// forEachConnectCallback runs test with the options that make each callback of
// connecting call hook, and otherwise succeed.
func forEachConnectCallback(t *testing.T, test func(t *testing.T, url string, options func(hook func()) []hawser.Option)) {
	t.Parallel()
	ca, operator := hawsertest.NewAuthority(t), hawsertest.NewOperator(t)
	user, pair := operator.Issue(), ca.Issue()
	server := hawsertest.NewServer(t, hawsertest.TrustOperator(operator), hawsertest.TLS(ca.Issue()), hawsertest.WebSocket())
	dial := func() (net.Conn, error) { return net.Dial("tcp", server.WebSocketAddr()) }
	for name, option := range map[string]func(hook func()) hawser.Option{
		"token": func(hook func()) hawser.Option {
			return hawser.TokenHandler(func() string {
				hook()
				return ""
			})
		},
		"user info": func(hook func()) hawser.Option {
			return hawser.UserInfoHandler(func() (string, string) {
				hook()
				return "", ""
			})
		},
		"JWT": func(hook func()) hawser.Option {
			return hawser.UserJWT(func() (string, error) {
				hook()
				return user.JWT, nil
			}, signAs(user.NKey))
		},
		"signature": func(hook func()) hawser.Option {
			return hawser.UserJWT(jwtOf(user), func(nonce []byte) ([]byte, error) {
				hook()
				return signAs(user.NKey)(nonce)
			})
		},
		"certificate": func(hook func()) hawser.Option {
			return hawser.ClientTLSConfig(func() (tls.Certificate, error) {
				hook()
				return tls.LoadX509KeyPair(pair.CertFile, pair.KeyFile)
			}, nil)
		},
		"roots": func(hook func()) hawser.Option {
			return hawser.ClientTLSConfig(nil, func() (*x509.CertPool, error) {
				hook()
				return ca.Pool(), nil
			})
		},
		"TLS config": func(hook func()) hawser.Option {
			return hawser.Secure(&tls.Config{VerifyConnection: func(tls.ConnectionState) error {
				hook()
				return nil
			}})
		},
		"headers": func(hook func()) hawser.Option {
			return hawser.WebSocketConnectionHeadersHandler(func() (http.Header, error) {
				hook()
				return nil, nil
			})
		},
		"custom dialer": func(hook func()) hawser.Option {
			return hawser.SetCustomDialer(dialFunc(func(_, _ string) (net.Conn, error) {
				hook()
				return dial()
			}))
		},
		"in process": func(hook func()) hawser.Option {
			return hawser.InProcessServer(connFunc(func() (net.Conn, error) {
				hook()
				return dial()
			}))
		},
		"dialer control": func(hook func()) hawser.Option {
			return hawser.Dialer(&net.Dialer{Control: func(_, _ string, _ syscall.RawConn) error {
				hook()
				return nil
			}})
		},
	} {
		t.Run(name, func(t *testing.T) {
			test(t, server.WebSocketURL(), func(hook func()) []hawser.Option {
				return []hawser.Option{hawser.Timeout(patience), hawser.RootCAs(ca.CAFile()), hawser.UserCredentials(user.CredsFile), option(hook)}
			})
		})
	}
}

func TestContextEndsAConnectThatWaitsForACallback(t *testing.T) {
	forEachConnectCallback(t, func(t *testing.T, url string, options func(func()) []hawser.Option) {
		ctx, cancel := context.WithCancel(context.Background())
		defer cancel()
		hang := func() {
			cancel()
			<-t.Context().Done()
		}
		require.Equal(t, context.Canceled, testkit.Receive(t, async(func() error {
			return errOf(hawser.ConnectContext(ctx, url, options(hang)...))
		})))
	})
}

func TestGoexitInACallbackFailsOnlyItsAttempt(t *testing.T) {
	forEachConnectCallback(t, func(t *testing.T, url string, options func(func()) []hawser.Option) {
		require.ErrorContains(t, errOf(hawser.ConnectContext(testkit.Context(t), url, options(runtime.Goexit)...)), "runtime.Goexit")

		var armed atomic.Bool
		nc := connect(t, url, options(func() {
			if armed.Swap(false) {
				runtime.Goexit()
			}
		})...)
		armed.Store(true)
		require.NoError(t, nc.ForceReconnect())
		nc.Reconnects.Await(t, 1)
		require.ErrorContains(t, testkit.AwaitType[*hawser.TransportError](t, nc), "runtime.Goexit")
	})
}

func TestGoexitInAReconnectHandlerLeavesTheChoiceToTheClient(t *testing.T) {
	for name, option := range map[string]hawser.Option{
		"CustomReconnectDelay": hawser.CustomReconnectDelay(func(int) time.Duration {
			runtime.Goexit()
			return 0
		}),
		"ReconnectToServer": hawser.ReconnectToServer(func([]hawser.Server, hawser.ServerInfo) (*hawser.Server, time.Duration) {
			runtime.Goexit()
			return nil, 0
		}),
	} {
		synctest.Test(t, func(t *testing.T) {
			nc := connect(t, scriptedURL, downAfterFirstLink(2, new(testkit.Log[time.Time])), option)
			nc.Reconnects.Await(t, 1)
			require.Contains(t, fmt.Sprint(nc.Reports.All()), "runtime.Goexit, as t.Fatal does (in "+name)
		})
	}
}
