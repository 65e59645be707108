//go:build unix

package hawsertest

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestKill(t *testing.T) {
	s := NewServer(t)
	c := connect(t, s.Addr())
	require.NoError(t, s.Kill())
	requireDown(t, s.Addr())
	c.rest()
	assert.NotContains(t, s.Log(), "Server Exiting")

	assert.NoError(t, s.Kill())
	assert.NoError(t, s.Stop())
	for _, err := range []error{s.Freeze(), s.Thaw(), s.LameDuck(), s.Reload()} {
		assert.ErrorIs(t, err, errNotRunning)
	}
}

func TestStop(t *testing.T) {
	for name, prepare := range map[string]func(*Server) error{
		"running":   func(*Server) error { return nil },
		"frozen":    (*Server).Freeze,
		"lame duck": (*Server).LameDuck,
	} {
		t.Run(name, func(t *testing.T) {
			s := NewServer(t)
			connect(t, s.Addr())
			require.NoError(t, prepare(s))
			require.NoError(t, s.Stop())
			requireDown(t, s.Addr())
			assert.Contains(t, s.Log(), "Initiating Shutdown")
			assert.True(t, s.proc.cmd.ProcessState.Success())
		})
	}
}

func TestRestartKeepsPortAndStore(t *testing.T) {
	s := NewServer(t, JetStream())
	addr := s.Addr()
	before := connect(t, addr)
	before.createStream("S", 1)
	require.Contains(t, before.request("S", "one"), `"seq":1`)

	require.NoError(t, s.Freeze())
	require.NoError(t, s.Restart())
	after := connect(t, addr)
	assert.NotEqual(t, before.info.ID, after.info.ID)
	assert.Contains(t, after.request("S", "two"), `"seq":2`)
}

func TestRestartOptions(t *testing.T) {
	s := NewServer(t, JetStream(), Config("max_payload: 100"), Config("server_name: first"))
	restart := func(opts ...Option) serverInfo {
		require.NoError(t, s.Restart(opts...))
		return connect(t, s.Addr()).info
	}
	assert.Equal(t, 100, restart().MaxPayload)

	info := restart(Config("max_payload: 200"))
	assert.Equal(t, 200, info.MaxPayload)
	assert.NotEqual(t, "first", info.Name)
	assert.True(t, info.JetStream)

	require.ErrorContains(t, s.Restart(Config("no_such_key: 1")), "no_such_key")
	assert.Equal(t, 200, restart().MaxPayload)

	info = restart(Version("v2.10.27"))
	assert.Equal(t, "2.10.27", info.Version)
	assert.Equal(t, "2.10.27", s.Version())
	assert.Equal(t, 200, info.MaxPayload)

	info = restart(Config(""))
	assert.Equal(t, "2.10.27", info.Version)
	assert.Equal(t, 1<<20, info.MaxPayload)
}

func TestFreezeAndThaw(t *testing.T) {
	s := NewServer(t)
	c := connect(t, s.Addr())
	for range 3 {
		require.NoError(t, s.Freeze())
		c.send("PING\r\n")
		c.expectSilence()

		require.NoError(t, s.Freeze())
		require.ErrorIs(t, s.Reload(), errFrozen)
		require.ErrorIs(t, s.LameDuck(), errFrozen)

		require.NoError(t, s.Thaw())
		require.Equal(t, "PONG", c.line())
	}
}

func TestLameDuck(t *testing.T) {
	s := NewServer(t, Config(`lame_duck_grace_period: "10ms"`))
	c := connect(t, s.Addr())
	require.NoError(t, s.LameDuck())
	c.readInfo()
	assert.True(t, c.info.LameDuck)
	requireDown(t, s.Addr())
	c.rest()

	require.NoError(t, s.Restart())
	connect(t, s.Addr())
}

func TestLameDuckTwice(t *testing.T) {
	s := NewServer(t)
	c := connect(t, s.Addr())
	require.NoError(t, s.LameDuck())
	require.NoError(t, s.LameDuck())
	c.ping()
}

func TestReload(t *testing.T) {
	s := NewServer(t, JetStream())
	c := connect(t, s.Addr())
	require.NoError(t, s.Reload(Config("max_payload: 100")))
	assert.Equal(t, 100, connect(t, s.Addr()).info.MaxPayload)

	assert.ErrorContains(t, s.Reload(Config("no_such_key: 1")), `unknown field "no_such_key"`)
	assert.ErrorContains(t, s.Reload(Config("server_name: other")), "not supported for ServerName")
	assert.ErrorContains(t, s.Reload(Version("v2.10.27")), "needs Restart")

	require.NoError(t, s.Reload())
	assert.Equal(t, 100, connect(t, s.Addr()).info.MaxPayload)
	c.createStream("S", 1)
}

func TestClusterLeavesOutServersNotInService(t *testing.T) {
	t.Parallel()
	c := NewCluster(t, 3)
	client := connect(t, c.Server("n1").Addr())
	require.NoError(t, c.Server("n3").Reload(Config("max_payload: 100")))
	require.NoError(t, c.WaitReady())

	require.NoError(t, c.Server("n1").LameDuck())
	require.NoError(t, c.Server("n2").Freeze())
	require.NoError(t, c.WaitReady())
	client.ping()

	require.NoError(t, c.Server("n3").Stop())
	assert.ErrorIs(t, c.WaitReady(), errTooFew)
}
