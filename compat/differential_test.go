package compat_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
)

// A claim has the words that begin a row on the migration page, and a part of the
// outcome that the row claims for each client.
type claim struct{ row, theirs, ours string }

// deliberate names the scenarios that differ.
var deliberate = map[string]claim{
	"publish: empty token":    {"Empty token in a publish subject", `"<nil>" "== nats: timeout"`, "invalid subject"},
	"publish: bracket in key": {"Header keys", "could not decode headers", "a(b"},
	"publish: status header":  {"A header field named `Status`", "no responders", "Status:[503]"},
	"cause of a disconnect":   {"Cause of a disconnect", `"true" "true"`, `"false" "true"`},
	"flush whose link ends":   {"`Flush` or a request whose link ends", "connection closed", "server is disconnected"},
	"request whose link ends": {"`Flush` or a request whose link ends", "timeout", "server is disconnected"},
	"forbidden request":       {"Forbidden request", "timeout", "permissions violation"},
	"forbidden subscription":  {"Forbidden subscription", `timeout" "true"`, `permissions violation" "false"`},
	"long control line":       {"Control line over", `"true" "false"`, `"false" "true"`},
	"redacted token":          {"`ConnectedUrlRedacted`", "true", "false"},

	"publish option with a header": {"Publish options that add headers", "1", "0"},
	"fetch of too few bytes":       {"A message too large for a pull", "<nil>", "exceeds max bytes"},
	"pull beyond a limit":          {"A pull beyond the consumer's limits", `["is "]`, `"3" "<nil>"`},
	"fetch whose link ends":        {"A fetch whose link ends", "<nil>", "server is disconnected"},
	"list with a missing stream":   {"A list that was cut short", `deadline exceeded" "true"`, `["is " "false"]`},
	"consumer of a missing stream": {"Consumer of a missing stream", "is nats: API error", "== nats: API error"},
	"update of a pause":            {"An update with another `PauseUntil`", `"true" "false"`, `"false" "false"`},

	"watcher in a drain":           {"Watchers in a drain", "the drain waits", "the drain ends"},
	"info from a deleted bucket":   {"`GetInfo` on a deleted bucket", "no responders", "stream not found"},
	"put of a nil reader":          {"`Put` with a nil reader", `[""]`, "SHA-256="},
	"object watch from a revision": {"An object `Watch` with `ResumeFromRevision`", `"a"`, `"b"`},

	"service and the connection's handlers": {"The connection's handlers", "true", "false"},
	"failing endpoint":                      {"A handler's panic", "the program crashes", "500"},
	"stopped service":                       {"`Info` and `Stats` after `Stop`", `"0" "0"`, `"1" "1"`},
	"endpoint of a stopped service":         {"`AddEndpoint` after `Stop`", "true", "false"},
	"endpoint without a handler":            {"`AddEndpoint` after `Stop`, or with a nil handler", "true", "false"},
	"endpoint without a queue group":        {"`Config.Endpoint.QueueGroupDisabled`", `["q"]`, `[""]`},
}

// outcomes runs a program of scenarios with its imports pointing at module.
func outcomes(t *testing.T, program, module string, arguments ...string) map[string]string {
	sources, err := filepath.Glob(program + "/*.go")
	require.NoError(t, err)
	args, folder := []string{"run"}, t.TempDir()
	for _, source := range sources {
		text, err := os.ReadFile(source)
		require.NoError(t, err)
		file := filepath.Join(folder, filepath.Base(source))
		require.NoError(t, os.WriteFile(file, []byte(strings.ReplaceAll(string(text), ourModule, module)), 0o600))
		args = append(args, file)
	}
	all := map[string]string{}
	for line := range strings.Lines(goCommand(t, append(args, arguments...)...)) {
		name, outcome, _ := strings.Cut(strings.TrimSuffix(line, "\n"), "\t")
		all[name] = outcome
	}
	return all
}

// startServers returns the arguments of the scenarios.
func startServers(t *testing.T) []string {
	ca := hawsertest.NewAuthority(t)
	plain := hawsertest.NewServer(t, hawsertest.JetStream(), hawsertest.WebSocket())
	tlsFirst := hawsertest.NewServer(t, hawsertest.TLS(ca.Issue()), hawsertest.TLSFirst())
	restricted := hawsertest.NewServer(t, hawsertest.Config(`no_auth_user: u
		authorization { users: [{user: u, password: p, permissions: {publish: {deny: forbidden}, subscribe: {deny: forbidden}}}] }`))
	return []string{plain.URL(), plain.WebSocketURL(), restricted.URL(), tlsFirst.URL(), ca.CAFile(), degradedCluster(t)}
}

// degradedCluster has lost the only server of its only stream.
func degradedCluster(t *testing.T) string {
	cluster := hawsertest.NewCluster(t, 3, hawsertest.JetStream())
	nc := testkit.Connect(t, cluster.URL())
	js, err := jetstream.New(nc.Conn)
	require.NoError(t, err)
	stream, err := js.CreateStream(testkit.Context(t), jetstream.StreamConfig{Name: "LOST"})
	require.NoError(t, err)
	nc.Close()
	require.NoError(t, cluster.Server(stream.CachedInfo().Cluster.Leader).Kill())
	require.NoError(t, cluster.WaitReady())
	return cluster.URL()
}

func TestOneProgramBehavesAlikeOnBothClients(t *testing.T) {
	t.Parallel()
	servers := startServers(t)
	theirs := outcomes(t, "scenarios", theirModule, append([]string{"1s"}, servers...)...)
	ours := outcomes(t, "scenarios", ourModule, append([]string{"30s"}, servers...)...)
	require.Greater(t, len(ours), 60)
	requireAlike(t, theirs, ours, deliberate)
}

func migrationPage(t *testing.T) string {
	page, err := os.ReadFile("../docs/migration.md")
	require.NoError(t, err)
	return string(page)
}

func requireAlike(t *testing.T, theirs, ours map[string]string, deliberate map[string]claim) {
	require.Len(t, ours, len(theirs))
	for name, want := range theirs {
		assert.NotContains(t, ours[name], "panic", name)
		if _, differs := deliberate[name]; !differs {
			assert.Equal(t, want, ours[name], name)
		}
	}
	for name, claim := range deliberate {
		assert.NotEqual(t, theirs[name], ours[name], "%s no longer differs", name)
		assert.Contains(t, theirs[name], claim.theirs, name)
		assert.Contains(t, ours[name], claim.ours, name)
		assert.True(t, strings.Contains(migrationPage(t), "| "+claim.row), "no row begins with %q", claim.row)
	}
}
