package serverpool

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestParseFillsInSchemeAndPort(t *testing.T) {
	for raw, want := range map[string]string{
		"h": "nats://h:4222", "u:p@h:1": "nats://u:p@h:1", "TLS://h": "tls://h:4222", "[::1]": "nats://[::1]:4222",
		"ws://h/path": "ws://h:80/path", "wss://h": "wss://h:443", "h:": "nats://h:4222",
	} {
		u, err := Parse(raw, "nats")
		require.NoError(t, err)
		require.Equal(t, want, u.String())
	}
}

func TestDiscoveryGrowsAndShrinksButKeepsSeeds(t *testing.T) {
	seed, err := Parse("wss://u:p@seed.test:1/path", "")
	require.NoError(t, err)
	p := New([]*Server{NewServer(seed)}, false)
	from := p.Servers()[0]

	require.True(t, p.Discover(from, []string{"seed.test:1", "10.0.0.1:2", "10.0.0.1:2", "peer.test:3", "ws://x:y@[::1]:4", "bad address"}))
	var got []string
	for _, s := range p.Servers()[1:] {
		got = append(got, s.URL.String()+" "+s.TLSName)
	}
	require.Equal(t, []string{"wss://u:p@10.0.0.1:2 seed.test", "wss://u:p@peer.test:3 peer.test", "wss://u:p@[::1]:4 seed.test"}, got)

	require.False(t, p.Discover(from, nil))
	require.Len(t, p.Servers(), 4)
	require.False(t, p.Discover(p.Servers()[1], []string{"peer.test:3"}))
	require.Equal(t, "[wss://seed.test:1 wss://10.0.0.1:2 wss://peer.test:3]", fmt.Sprint(p.Servers()))

	var flood []string
	for port := range 5000 {
		flood = append(flood, fmt.Sprint("h:", port+1))
	}
	p.Discover(from, flood)
	require.Len(t, p.Servers(), maxServers)
}
