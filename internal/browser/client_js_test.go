package browser_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/jetstream"
)

const patience = 30 * time.Second

// connect takes the name of a server that node_test.go has started.
func connect(t *testing.T, server string, opts ...hawser.Option) *hawser.Conn {
	nc, err := hawser.Connect(os.Getenv(server), append(opts, hawser.Timeout(patience))...)
	require.NoError(t, err)
	t.Cleanup(nc.Close)
	return nc
}

func requireEcho(t *testing.T, nc *hawser.Conn, sizes ...int) {
	subject := nc.NewInbox()
	_, err := nc.Subscribe(subject, func(m *hawser.Msg) { _ = m.Respond(m.Data) })
	require.NoError(t, err)
	for _, size := range sizes {
		data := bytes.Repeat([]byte{0, 0xff}, size/2)
		reply, err := nc.Request(subject, data, patience)
		require.NoError(t, err)
		require.True(t, bytes.Equal(data, reply.Data), size)
	}
}

func TestMessagesOfEverySizeCrossWsAndWss(t *testing.T) {
	for server, noState := range map[string]error{"PLAIN": hawser.ErrConnectionNotTLS, "SECURE": errors.ErrUnsupported} {
		nc := connect(t, server, hawser.UserInfo("u", "p"), hawser.Compression(true))
		requireEcho(t, nc, 0, 126, 70_000, 1<<20)
		require.True(t, strings.HasSuffix(os.Getenv(server), "//"+nc.ConnectedAddr()), nc.ConnectedAddr())
		_, err := nc.TLSConnectionState()
		require.ErrorIs(t, err, noState)
	}
}

func TestBurstStaysWithinASmallMaxPayload(t *testing.T) {
	nc := connect(t, "SMALL")
	sub, err := nc.SubscribeSync("a")
	require.NoError(t, err)
	for i := range 250 {
		require.NoError(t, nc.Publish("a", bytes.Repeat([]byte{byte(i)}, 1000)))
	}
	for i := range 250 {
		m, err := sub.NextMsg(patience)
		require.NoError(t, err)
		require.Equal(t, byte(i), m.Data[999])
	}
}

func TestJetStream(t *testing.T) {
	js, err := jetstream.New(connect(t, "PLAIN"), jetstream.WithDefaultTimeout(patience))
	require.NoError(t, err)
	kv, err := js.CreateKeyValue(t.Context(), jetstream.KeyValueConfig{Bucket: "page"})
	require.NoError(t, err)
	_, err = kv.PutString(t.Context(), "theme", "dark")
	require.NoError(t, err)
	keys, err := kv.Keys(t.Context())
	require.NoError(t, err)
	require.Equal(t, []string{"theme"}, keys)
}

func TestConnectionComesBackFromACutAndFromASilentLink(t *testing.T) {
	control := connect(t, "PLAIN")
	proxy := func(action string) {
		_, err := control.Request("proxy."+action, nil, patience)
		require.NoError(t, err)
	}
	lost, back := make(chan struct{}, 9), make(chan struct{}, 9)
	nc := connect(t, "PROXY", hawser.LinkTimeout(3*time.Second), hawser.ErrorHandler(func(*hawser.Conn, *hawser.Subscription, error) {}),
		hawser.DisconnectErrHandler(func(*hawser.Conn, error) { lost <- struct{}{} }),
		hawser.ReconnectHandler(func(*hawser.Conn) { back <- struct{}{} }))
	for _, fault := range []string{"cut", "stall"} {
		proxy(fault)
		<-lost
		proxy("resume")
		<-back
		requireEcho(t, nc, 10)
	}
}

func TestServersLastWordsAreRead(t *testing.T) {
	_, err := hawser.Connect(os.Getenv("SECURE"), hawser.UserInfo("u", "wrong"), hawser.Timeout(patience))
	require.ErrorIs(t, err, hawser.ErrAuthorization)
}

func TestFailedDialSaysWhyAndKeepsTheQuerySecret(t *testing.T) {
	_, err := hawser.Connect(os.Getenv("UNTRUSTED")+"/?key=s3cret", hawser.Timeout(patience))
	require.ErrorContains(t, err, "the browser could not open the WebSocket")
	require.NotContains(t, err.Error(), "s3cret")

	_, err = hawser.Connect(os.Getenv("FROZEN"), hawser.Timeout(100*time.Millisecond))
	require.ErrorIs(t, err, context.DeadlineExceeded)

	_, err = hawser.Connect(os.Getenv("TCP"))
	require.ErrorContains(t, err, "use a ws:// or wss:// URL")
}

func TestSecureNeverConnectsInClear(t *testing.T) {
	_, err := hawser.Connect(os.Getenv("PLAIN"), hawser.Secure(), hawser.Timeout(patience))
	require.ErrorContains(t, err, "the browser could not open the WebSocket")
}

type inProcess struct{}

func (inProcess) InProcessConn() (net.Conn, error) { return nil, errors.New("not to be called") }

func TestOptionThatABrowserLacksIsRefusedByName(t *testing.T) {
	for name, option := range map[string]hawser.Option{
		"WebSocketConnectionHeaders ":       hawser.WebSocketConnectionHeaders(http.Header{"X-A": {"1"}}),
		"WebSocketConnectionHeadersHandler": hawser.WebSocketConnectionHeadersHandler(func() (http.Header, error) { return nil, nil }),
		"tls.Config":                        hawser.Secure(&tls.Config{ServerName: "other"}),
		"RootCAs":                           hawser.RootCAs(os.Getenv("NODE_EXTRA_CA_CERTS")),
		"ClientCert":                        hawser.ClientTLSConfig(func() (tls.Certificate, error) { return tls.Certificate{}, nil }, nil),
		"SetCustomDialer":                   hawser.SetCustomDialer(new(net.Dialer)),
		"InProcessServer":                   hawser.InProcessServer(inProcess{}),
		"MultipathTCP":                      hawser.MultipathTCP(true),
		"Dialer with more":                  hawser.Dialer(&net.Dialer{KeepAlive: time.Second}),
	} {
		_, err := hawser.Connect(os.Getenv("PLAIN"), option)
		require.ErrorIs(t, err, hawser.ErrInvalidArg, name)
		require.ErrorContains(t, err, name)
		require.False(t, hawser.Retryable(err), name)
	}
	connect(t, "PLAIN", hawser.Dialer(&net.Dialer{Timeout: patience}))
}
