package hawsertest

import (
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const testAccount = `accounts { A { jetstream: enabled, users: [{user: u, password: p}] } }; no_auth_user: u`

func TestServerDescribesItself(t *testing.T) {
	s := NewServer(t)
	info := connect(t, s.Addr()).info
	assert.Equal(t, "nats://"+s.Addr(), s.URL())
	assert.Equal(t, "127.0.0.1", info.Host)
	assert.Equal(t, info.Version, s.Version())
	assert.Equal(t, info.Name, s.Name())
	assert.False(t, info.JetStream)
	assert.Contains(t, s.Log(), "Listening for client connections on "+s.Addr())
}

func TestServersStartInParallel(t *testing.T) {
	for i := range 16 {
		t.Run(strconv.Itoa(i), func(t *testing.T) {
			t.Parallel()
			s := NewServer(t, Config("server_name: "+t.Name()))
			require.NoError(t, s.Restart())
			assert.Equal(t, t.Name(), connect(t, s.Addr()).info.Name)
			assert.Equal(t, t.Name(), s.Name())
		})
	}
}

func TestStoreIsInTheTemporaryFolder(t *testing.T) {
	for name, tc := range map[string]struct {
		opts   []Option
		domain string
	}{
		"option":           {[]Option{JetStream()}, ""},
		"block":            {[]Option{Config("jetstream { domain: x }")}, "x"},
		"block and option": {[]Option{Config("jetstream { domain: x }"), JetStream()}, "x"},
		"accounts":         {[]Option{Config(testAccount), Config("jetstream { domain: y }")}, "y"},
	} {
		t.Run(name, func(t *testing.T) {
			s := NewServer(t, tc.opts...)
			c := connect(t, s.Addr())
			assert.Equal(t, tc.domain, c.info.Domain)
			c.createStream("S", 1)
			stores, err := filepath.Glob(filepath.Join(s.dir, "jetstream", "*", "streams", "S"))
			require.NoError(t, err)
			assert.Len(t, stores, 1)
		})
	}
}

func TestFailedStartSaysWhyAndLeavesNothing(t *testing.T) {
	tmp := t.TempDir()
	t.Setenv("TMPDIR", tmp)
	for cause, opt := range map[string]Option{
		`unknown field "no_such_key"`:           Config("no_such_key: 1"),
		`must not set "port"`:                   Config("debug: true; port: 4222"),
		`must not set "Listen"`:                 Config("jetstream {}\n  Listen = 4222"),
		`must not set "log_file"`:               Config(`log_file "x"`),
		`"latest" is not a nats-server release`: Version("latest"),
		`"" is not a nats-server release`:       Version(""),
	} {
		_, err := StartServer(opt)
		assert.ErrorContains(t, err, cause)
	}
	left, err := os.ReadDir(tmp)
	require.NoError(t, err)
	assert.Empty(t, left)
}

func TestConfigMayUseReservedWordsElsewhere(t *testing.T) {
	s := NewServer(t, Config(`
		# it's a comment; port: 1
		server_tags: ["a, port: 1 }"]
		websocket {
			host: 127.0.0.1
			port: -1
			no_tls: true
		}`))
	assert.Contains(t, s.Log(), "Listening for websocket clients")
}

func TestClose(t *testing.T) {
	s, err := StartServer(JetStream())
	require.NoError(t, err)
	c := connect(t, s.Addr())

	require.NoError(t, s.Close())
	c.rest()
	assert.NoDirExists(t, s.dir)
	assert.NoError(t, s.Close())
	assert.ErrorIs(t, s.Restart(), errClosed)
}

func TestNewServerReportsToTheTest(t *testing.T) {
	var s *Server
	passed := record(t, func(tb testing.TB) { s = NewServer(tb) })
	assert.Empty(t, passed.output)
	assert.NoDirExists(t, s.dir)

	failed := record(t, func(tb testing.TB) {
		NewServer(tb)
		tb.Error("boom")
	})
	assert.Contains(t, failed.output, "Server is ready")

	t.Setenv("NATS_SERVER", filepath.Join(t.TempDir(), "missing"))
	missing := record(t, func(tb testing.TB) { NewServer(tb) })
	assert.True(t, missing.failed)
	assert.Contains(t, missing.output, "NATS_SERVER")
}

func TestPortStaysReservedWhileServerIsDown(t *testing.T) {
	s := NewServer(t)
	require.NoError(t, s.Kill())
	_, err := claimPort(s.port.addr.Port())
	assert.Error(t, err)
}

func TestPortWithAListenerIsNotClaimed(t *testing.T) {
	s := NewServer(t)
	s.port.release()
	_, err := claimPort(s.port.addr.Port())
	assert.Error(t, err)
}

func TestAtLeast(t *testing.T) {
	var s Server
	s.log.addLine("[1] [INF]   Version:  2.10.27-RC.1")
	for version, want := range map[string]bool{
		"2": true, "2.9.30": true, "v2.10": true, "2.10.4": true, "v2.10.27": true,
		"2.10.28": false, "2.11": false, "3": false,
	} {
		assert.Equal(t, want, s.AtLeast(version), version)
	}
	assert.PanicsWithValue(t, `hawsertest: "2.x" is not a version such as 2.11 or v2.10.27`, func() { s.AtLeast("2.x") })
}
