package test

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/tls"
	"encoding/hex"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
)

// requireNoSecret also looks for the forms that %x, %X and %d would give.
func requireNoSecret(t *testing.T, text string, secrets ...string) {
	t.Helper()
	for _, secret := range secrets {
		tail := []byte(secret[max(0, len(secret)-16):])
		for _, form := range []string{string(tail), hex.EncodeToString(tail), strings.Trim(fmt.Sprintf("%d", tail), "[]")} {
			require.NotContains(t, strings.ToLower(text), strings.ToLower(form))
		}
	}
}

// printEveryWay prints v, alone and inside other values, with fmt and slog.
func printEveryWay[T any](v T) string {
	var out bytes.Buffer
	nested := struct{ Field []T }{[]T{v}}
	for _, verb := range strings.Fields("v +v #v s q x X d b o c U e f g t 10.3v z") {
		fmt.Fprintf(&out, "%"+verb+" %"+verb+"\n", v, nested)
	}
	for _, handler := range []slog.Handler{slog.NewTextHandler(&out, nil), slog.NewJSONHandler(&out, nil)} {
		slog.New(handler).Info("printed", "alone", v, "nested", nested)
	}
	return out.String()
}

func TestPrintingShowsNoSecret(t *testing.T) {
	ca, operator := hawsertest.NewAuthority(t), hawsertest.NewOperator(t)
	user, pair := operator.Issue(), ca.Issue()
	cert := must(tls.LoadX509KeyPair(pair.CertFile, pair.KeyFile))
	key := must(cert.PrivateKey.(*ecdsa.PrivateKey).Bytes())
	server := hawsertest.NewServer(t, hawsertest.TLS(pair), hawsertest.WebSocket(), hawsertest.TrustOperator(operator))
	nc := connect(t, "wss://joe:secret-in-url@"+server.WebSocketAddr()+"/secret-path?key=secret-query",
		hawser.UserInfo("joe", "secret-password"), hawser.Token("secret-token"), hawser.UserJWTAndSeed(user.JWT, user.Seed),
		hawser.Secure(&tls.Config{RootCAs: ca.Pool(), Certificates: []tls.Certificate{cert}}),
		hawser.WebSocketConnectionHeaders(http.Header{"Authorization": {"secret-header"}}))
	received := nc.Record(t, "a")
	require.NoError(t, nc.Publish("a", nil))
	msg := received.Await(t, 1)[0]
	mistaken := hawser.Options{Url: "joe:secret/in-url@host", Nkey: user.Seed}
	listed := hawser.Options{Servers: []string{"secret-token@host"}}

	text := printEveryWay(nc.Opts) + printEveryWay(&nc.Opts) + printEveryWay(mistaken) + printEveryWay(listed) +
		printEveryWay(nc.Conn) + printEveryWay(msg.Sub) + printEveryWay(msg) + printEveryWay(*msg)
	requireNoSecret(t, text, "secret", user.JWT, user.Seed, string(key))
	require.Contains(t, text, server.WebSocketAddr())
}

func TestPrintingDescribes(t *testing.T) {
	server := hawsertest.NewServer(t, hawsertest.Token("t"))
	nc := connect(t, server.URL(), hawser.Name("billing"), hawser.Token("t"))
	sub := must(nc.QueueSubscribeSync("orders.*", "workers"))
	require.Equal(t, "Conn{name=billing status=CONNECTED server="+server.URL()+"}", fmt.Sprint(nc.Conn))
	require.Equal(t, "Subscription{subject=orders.* queue=workers}", fmt.Sprint(sub))
	require.Contains(t, fmt.Sprint(nc.Opts), "Options{name=billing servers="+server.URL()+" auth=token tls=false ")
	require.Contains(t, printEveryWay(sub), `"alone":{"subject":"orders.*","queue":"workers"}`)
	require.NotContains(t, printEveryWay(nc.Conn), "InMsgs", "reading the counters races with traffic")
	nc.Close()
	require.Equal(t, "Conn{name=billing status=CLOSED}", fmt.Sprint(nc.Conn))
	require.Equal(t, "Conn{} Conn{} Subscription{}", fmt.Sprint((*hawser.Conn)(nil), new(hawser.Conn), (*hawser.Subscription)(nil)))
}

// The race detector is the judge of this test.
func TestPrintingALiveConnection(t *testing.T) {
	nc := direct(t, hawser.ResendUnconfirmed())
	printed := make(chan string, 1)
	sub := must(nc.Subscribe("a", func(m *hawser.Msg) {
		select {
		case printed <- printEveryWay(m) + printEveryWay(nc.Conn):
		default:
		}
	}))
	for i := range 5 {
		publishSpan(t, nc, "a", 0, 10)
		require.NoError(t, nc.ForceReconnect())
		require.Contains(t, printEveryWay(nc.Conn)+printEveryWay(sub)+printEveryWay(&nc.Opts), "status=")
		nc.Reconnects.Await(t, i+1)
	}
	publishSpan(t, nc, "a", 0, 1)
	require.Contains(t, testkit.Receive(t, printed), "Subscription{subject=a}")
}
