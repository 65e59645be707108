package hawsertest

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestCluster(t *testing.T) {
	t.Parallel()
	c := NewCluster(t, 3)
	var urls, addrs []string
	for i, name := range []string{"n1", "n2", "n3"} {
		s := c.Servers()[i]
		assert.Equal(t, name, s.Name())
		assert.Same(t, s, c.Server(name))
		urls, addrs = append(urls, s.URL()), append(addrs, s.Addr())
	}
	assert.Nil(t, c.Server("n4"))
	assert.Equal(t, strings.Join(urls, ","), c.URL())

	requireFullMesh := func() {
		for _, addr := range addrs {
			require.ElementsMatch(t, addrs, connect(t, addr).info.ConnectURLs)
		}
	}
	requireFullMesh()

	for _, s := range c.Servers() {
		require.NoError(t, c.WaitReady())
		require.NoError(t, s.Kill())
	}
	require.ErrorIs(t, c.WaitReady(), errTooFew)

	for _, s := range c.Servers() {
		require.NoError(t, s.Restart())
	}
	require.NoError(t, c.WaitReady())
	requireFullMesh()
}

func TestClusterWithJetStream(t *testing.T) {
	t.Parallel()
	c := NewCluster(t, 3, JetStream(), Config(testAccount))
	connect(t, c.Server("n1").Addr()).createStream("FIRST", 3)

	r, err := c.nodes[0].report()
	require.NoError(t, err)
	leader := c.Server(r.jsz.Meta.Leader)
	survivor := c.Server("n1")
	if survivor == leader {
		survivor = c.Server("n2")
	}

	require.NoError(t, leader.Kill())
	require.NoError(t, c.WaitReady())
	var names struct{ Streams []string }
	require.NoError(t, json.Unmarshal([]byte(connect(t, survivor.Addr()).request("$JS.API.STREAM.NAMES", "")), &names))
	assert.Equal(t, []string{"FIRST"}, names.Streams)

	require.NoError(t, leader.Restart())
	require.NoError(t, c.WaitReady())
	client := connect(t, leader.Addr())
	client.createStream("SECOND", 3)
	assert.Contains(t, client.request("FIRST", "x"), `"seq":1`)

	require.NoError(t, leader.Kill())
	require.NoError(t, survivor.Kill())
	assert.ErrorContains(t, c.WaitReady(), "1 of 3 cannot elect")
}

func TestClusterBlockAddsToOurs(t *testing.T) {
	t.Parallel()
	for _, block := range []string{"cluster { no_advertise: true }", "cluster { no_advertise: true, pool_size: -1 }"} {
		c := NewCluster(t, 2, Config(block))
		assert.Empty(t, connect(t, c.Server("n1").Addr()).info.ConnectURLs)
	}
}

func TestNewClusterSaysWhyItFails(t *testing.T) {
	for cause, start := range map[string]func(testing.TB){
		"at least 2 servers, not 1":       func(tb testing.TB) { NewCluster(tb, 1) },
		"no_such_key":                     func(tb testing.TB) { NewCluster(tb, 2, Config("no_such_key: 1")) },
		`two servers the server_name "x"`: func(tb testing.TB) { NewCluster(tb, 2, Config("server_name: x")) },
	} {
		r := record(t, start)
		assert.True(t, r.failed)
		assert.Contains(t, r.output, cause)
	}
}
