package test

import (
	"bytes"
	"crypto/sha1"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
)

func TestEveryCarrierMovesMessagesOfEverySize(t *testing.T) {
	overEveryCarrier(t, func(t *testing.T, over carrier) {
		_, proxy, url, trust := over.start(t)
		for _, compress := range []bool{false, true} {
			nc := connect(t, url, trust, hawser.Compression(compress))
			nc.Echo(t, "echo")
			proxy.Cut()
			nc.Reconnects.Await(t, 1)
			for _, size := range []int{0, 125, 600, 70_000, 1 << 20} {
				data := bytes.Repeat([]byte("ab"), size/2)
				require.True(t, bytes.Equal(data, must(nc.Request("echo", data, patience)).Data))
			}
			nc.Close()
		}
	})
}

func TestCompressionShrinksTrafficWithinTheServersCap(t *testing.T) {
	t.Parallel()
	server := hawsertest.NewServer(t, hawsertest.WebSocket(), hawsertest.Config("max_payload: 1000"))
	var wire tap
	nc := connect(t, server.WebSocketURL(), hawser.Compression(true), wire.option())
	got := nc.Record(t, "a")
	for i := range 2000 {
		require.NoError(t, nc.Publish("a", numbered(i, 1000)))
	}
	require.Equal(t, span(0, 2000), numbers(got.Await(t, 2000)))
	require.Less(t, len(wire.bytes()), 2000*1000/2)
	require.Empty(t, nc.Finish(t))
}

func TestWebSocketPathAndHeaders(t *testing.T) {
	t.Parallel()
	url := strings.Replace(hawsertest.NewServer(t, hawsertest.WebSocket()).WebSocketURL(), "://", "://u:s3cret@", 1)
	var fixed, fresh tap
	connect(t, url+"/own?key=1", fixed.option(), hawser.WebSocketConnectionHeaders(http.Header{"X-A": {"1\r\nX-Injected: 1"}}))
	require.Contains(t, fixed.bytes(), "GET /own?key=1 HTTP/1.1\r\n")
	require.Contains(t, fixed.bytes(), "\r\nX-A: 1  X-Injected: 1\r\n")
	require.NotContains(t, fixed.bytes(), "Authorization")

	calls := 0
	handler := hawser.WebSocketConnectionHeadersHandler(func() (http.Header, error) {
		calls++
		if calls == 2 {
			return nil, errors.New("vault is down")
		}
		return http.Header{"X-Call": {fmt.Sprint(calls)}}, nil
	})
	nc := connect(t, url+"/own", fresh.option(), hawser.ProxyPath("via proxy"), handler)
	require.NoError(t, nc.ForceReconnect())
	nc.Reconnects.Await(t, 1)
	require.ErrorContains(t, nc.Attempts.All()[0], "vault is down")
	require.Contains(t, fresh.bytes(), "GET /via%20proxy HTTP/1.1\r\n")
	require.Contains(t, fresh.bytes(), "X-Call: 3\r\n")

	require.Equal(t, hawser.ErrWebSocketHeadersAlreadySet, errOf(hawser.Connect(url, handler, hawser.WebSocketConnectionHeaders(http.Header{"A": nil}))))
	require.Equal(t, hawser.ErrMixingWebsocketSchemes, errOf(hawser.Connect(url+","+scriptedURL)))
	require.ErrorContains(t, tryConnect(url, hawser.WebSocketConnectionHeaders(http.Header{"a b": {"1"}})), "header name")
}

func TestProxyPathIsWrittenAsInAURL(t *testing.T) {
	t.Parallel()
	url := hawsertest.NewServer(t, hawsertest.WebSocket()).WebSocketURL()
	for _, c := range []struct{ own, proxyPath, want string }{
		{"", "/a%2Fb", "/a%2Fb"},
		{"", "a?key=1", "/a?key=1"},
		{"/own?q=2", "/a", "/a?q=2"},
		{"/own?q=2", "/a?key=1", "/a?key=1&q=2"},
	} {
		var wire tap
		require.NoError(t, tryConnect(url+c.own, hawser.ProxyPath(c.proxyPath), wire.option()))
		line, _, _ := strings.Cut(wire.bytes(), "\r\n")
		require.Equal(t, "GET "+c.want+" HTTP/1.1", line)
	}
	err := tryConnect(url, hawser.ProxyPath("/s3cret%"))
	require.ErrorIs(t, err, hawser.ErrInvalidArg)
	require.ErrorContains(t, err, "ProxyPath")
	require.NotContains(t, err.Error(), "s3cret")
}

func TestWebSocketRefusalsAreNamed(t *testing.T) {
	t.Parallel()
	server := hawsertest.NewServer(t, hawsertest.WebSocket(), hawsertest.Token("right"))
	require.ErrorIs(t, tryConnect(server.WebSocketURL(), hawser.Token("wrong")), hawser.ErrAuthorization)

	const url = "ws://127.0.0.1:1/?key=s3cret"
	frame := func(text string) string { return "\x82" + string(rune(len(text))) + text }
	err := tryConnect(url, scripted(func(p *peer) {
		req := must(http.ReadRequest(p.lines))
		accept := sha1.Sum([]byte(req.Header.Get("Sec-WebSocket-Key") + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"))
		go p.ignore()
		p.send("HTTP/1.1 101 OK\r\nUpgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Accept: " +
			base64.StdEncoding.EncodeToString(accept[:]) + "\r\n\r\n" + frame("INFO {}\r\n"))
		p.send(frame("-ERR 'Authorization Violation'\r\n") + "\x88\x02\x03\xf0") // with the close frame
	}))
	require.ErrorIs(t, err, hawser.ErrAuthorization)

	for want, reply := range map[string]string{
		"302":       "HTTP/1.1 302 Found\r\nLocation: /elsewhere\r\n\r\n",
		"malformed": "INFO {}\r\n",
		"handshake": "HTTP/1.1 101 OK\r\nX: " + strings.Repeat("x", 1<<20),
	} {
		var requests testkit.Log[string]
		err := tryConnect(url, scripted(func(p *peer) {
			requests.Add(p.until("\r\n"))
			p.send(reply)
		}))
		require.ErrorContains(t, err, want)
		require.NotContains(t, err.Error(), "s3cret")
		require.Len(t, requests.All(), 1)
	}
}
