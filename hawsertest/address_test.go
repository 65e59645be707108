package hawsertest

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestWebSocketAllowsCompressionAndKeepsItsPort(t *testing.T) {
	s := NewServer(t)
	assert.Panics(t, func() { s.WebSocketURL() })
	require.ErrorContains(t, s.Reload(WebSocket()), "needs Restart")
	require.NoError(t, s.Restart(WebSocket()))
	addr := s.WebSocketAddr()
	require.NoError(t, s.Restart(Config("websocket { same_origin: false }")))
	require.NoError(t, s.Reload())
	assert.Equal(t, "ws://"+addr, s.WebSocketURL())

	proxy := NewProxy(t, s.WebSocketURL())
	assert.Equal(t, "ws://"+proxy.Addr(), proxy.URL())
	p := dial(t, proxy.Addr())
	p.send(upgrade)
	resp, err := http.ReadResponse(p.r, nil)
	require.NoError(t, err)
	assert.Equal(t, http.StatusSwitchingProtocols, resp.StatusCode)
	assert.Contains(t, resp.Header.Get("Sec-WebSocket-Extensions"), "permessage-deflate")
}

func TestIPv6(t *testing.T) {
	servers := NewCluster(t, 2, IPv6(), WebSocket()).Servers()
	s := servers[0]
	require.NoError(t, s.Reload())
	assert.Regexp(t, `^nats://\[::1\]:\d+$`, s.URL())
	assert.Regexp(t, `^ws://\[::1\]:\d+$`, s.WebSocketURL())
	assert.Contains(t, connect(t, NewProxy(t, s.URL()).Addr()).info.ConnectURLs, servers[1].Addr())
	requireAnswer(t, dial(t, s.WebSocketAddr()), upgrade, "HTTP/1.1 101")
}
