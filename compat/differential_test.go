package compat_test

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
)

// A claim has the words that begin a row on the migration page, and a part of the
// outcome that the row claims for each client.
type claim struct{ row, theirs, ours string }

// deliberate names the scenarios that differ.
var deliberate = map[string]claim{
	"publish: empty token":       {"Empty token in a publish subject", `"<nil>" "== nats: timeout"`, "invalid subject"},
	"publish: bracket in key":    {"Header keys", "could not decode headers", "a(b"},
	"publish: status header":     {"A header field named `Status`", "no responders", "Status:[503]"},
	"cause of a disconnect":      {"Cause of a disconnect", `"true" "true"`, `"false" "true"`},
	"flush whose link ends":      {"`Flush` or a request whose link ends", "connection closed", "server is disconnected"},
	"request whose link ends":    {"`Flush` or a request whose link ends", "timeout", "server is disconnected"},
	"forbidden request":          {"Forbidden request", "timeout", "permissions violation"},
	"forbidden subscription":     {"Forbidden subscription", `timeout" "true"`, `permissions violation" "false"`},
	"long control line":          {"Control line over", `"true" "false"`, `"false" "true"`},
	"redacted token":             {"`ConnectedUrlRedacted`", "true", "false"},
	"credentials in server URLs": {"`ConnectedUrl` and `ServerPool`", `"true" "true"`, `"false" "false"`},
	"space without validation":   {"`SkipSubjectValidation`", "<nil>", "invalid subject"},
	"count of reconnects":        {"`Stats().Reconnects`", "2", "1"},
	"version":                    {"`Version`", "1.56.0", hawser.Version},

	"lost link":                             {"A lost link", "false", "true"},
	"option: TLS unavailable":               {"An error of `Connect`", "not available\"", "no servers"},
	"first retry":                           {"Retries", `"60" "false"`, `"-1" "true"`},
	"unknown -ERR":                          {"Repeated auth error, unknown `-ERR`", "connection closed", "<nil>"},
	"write error":                           {"Write error", "false", "true"},
	"half-open link":                        {"Half-open link", "false", "true"},
	"no limit on pings":                     {"A negative `MaxPingsOutstanding`", "true", "false"},
	"error without a handler":               {"Errors without a handler", "false", "true"},
	"custom dial that hangs":                {"A custom dial", "nothing", "true"},
	"status during a reconnect":             {"Status during a reconnect", "true", "false"},
	"request that is given up in an outage": {"A request that is given up in an outage", "true", "false"},
	"confirmation before Close":             {"`Close`", "false", "true"},
	"confirmation before ForceReconnect":    {"`ForceReconnect`", "false", "true"},
	"drain in an outage":                    {"`Drain` in an outage", `reconnecting" "true"`, `"<nil>" "false"`},
	"lame duck":                             {"Lame duck", "false", "true"},
	"many empty messages":                   {"Pending limit in bytes", "false", "true"},
	"pending limit beside a handler":        {"Pending limits and the handler", "1", "0"},
	"list with a space":                     {"A server list with spaces", "0", "2"},
	"empty credentials":                     {"Empty or malformed credentials", "false", "true"},
	"needless option":                       {"`WriteBufferSize`", "timeout", "permissions violation"},

	"setting that is too new":                  {"A setting or option too new", "<nil>", "AllowMsgTTL"},
	"duplicate ack without a sequence":         {"A duplicate ack without a sequence", "<nil>", "10158"},
	"publish with an id and no ack":            {"A JetStream publish with an id", "1", "2"},
	"publish with batch headers":               {"`Nats-Batch-` headers", "true", "false"},
	"async publish without an ack":             {"No ack for an async publish", "nothing", "connection closed"},
	"async failure without a handler":          {"Async failure without a handler", "false", "true"},
	"bytes of a pull":                          {"A pull without a limit in bytes", "false", "true"},
	"fetch with a cancelled context":           {"`Fetch` with a cancelled context", "<nil>", "context canceled"},
	"consuming error without a handler":        {"Errors while consuming", "false", "true"},
	"advisories of a consumer":                 {"A consumer that is paused", "false", "true"},
	"durable that stays away":                  {"A durable that is missing", "goes on", "ends"},
	"size of the first pull":                   {"The buffer of `Consume` and `Messages`", `:500`, `:1`},
	"message that waits in the buffer":         {"`AckWait` of a buffered message", "false", "true"},
	"buffer at a stop":                         {"Buffered messages at `Stop`", "false", "true"},
	"ordered consumer between calls":           {"An ordered consumer between calls", "false", "true"},
	"ordered replay at the original rate":      {"An ordered consumer with `ReplayOriginalPolicy`", "instant", "original"},
	"ordered start: all and 2":                 {"An ordered consumer's `OptStartSeq`", "[1 1 2", "[2 2 3"},
	"ordered start: by_start_sequence and 0":   {"An ordered consumer's `OptStartSeq`", "refused", "[1 1 2"},
	"default heartbeat":                        {"Default heartbeat", ":15000000000", ":5000000000"},
	"schedule with a fraction":                 {"`WithScheduleAt` with a fraction", "03:04:05Z", "03:04:06Z"},
	"TTL with a fraction":                      {"A message, key or marker TTL", "1.5s", "2s"},
	"delayed nak with a backoff":               {"`NakWithDelay`", "7200000000000", "3660000000000"},
	"purge below the first sequence":           {"`WithPurgeSequence(1)`", "true", "false"},
	"leaving a push consumer of an old server": {"Leaving a push consumer", "1", "2"},

	"bucket of an old client":           {"`CreateKeyValue` on an old bucket", "true", "false"},
	"missing key":                       {"`Get` of a key without an entry", `"true" "false"`, `"true" "true"`},
	"key that only a mirror has":        {"`Get` of a value that only a mirror has", "true", "false"},
	"filtered mirror of another domain": {"A filtered, renaming or late-starting mirror", "true", "false"},
	"key TTL under the marker's":        {"A `KeyTTL` or `PurgeTTL`", "<nil>", "invalid jetstream option"},
	"key that changes during a listing": {"`ListKeys`", "2", "1"},
	"listing that is cut short":         {"A listing that is cut short", "no way to know", "canceled"},
	"slow object transfer":              {"An object read without a deadline", "timeout", "<nil>"},
	"source of an object's info":        {"An object's info", `"true" "true"`, `"true" "false"`},
	"watched key without a marker":      {"A watched key or object that leaves", `"false"`, `"true"`},
	"watched rename":                    {"Renaming an object", "new", "old"},

	"push consumer that is gone":       {"A push consumer without heartbeats", "false", "true"},
	"lost delivery without acks":       {"A lost delivery with", "false", "true"},
	"full channel with flow control":   {"A full channel", "false", "true"},
	"fetch without an answer":          {"A fetch that the server does not answer", "false", "true"},
	"async publish in an outage":       {"An async publish that is still queued", "disconnected", "stored"},
	"delivered of a pull subscription": {"`Delivered` of a pull subscription", `"3" "4"`, `"3" "3"`},
	"reply that cannot be sent":        {"A reply that cannot be sent", "timeout", "500"},

	"publish option with a header": {"Publish options that add headers", "1", "0"},
	"fetch of too few bytes":       {"A message too large for a pull", "<nil>", "exceeds max bytes"},
	"pull beyond a limit":          {"A pull beyond the consumer's limits", `["is "]`, `"3" "<nil>"`},
	"fetch whose link ends":        {"A fetch whose link ends", "<nil>", "server is disconnected"},
	"list with a missing stream":   {"A list that was cut short", `deadline exceeded" "true"`, `["is " "false"]`},
	"consumer of a missing stream": {"Consumer of a missing stream", "is nats: API error", "== nats: API error"},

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

var port = regexp.MustCompile(`127\.0\.0\.1:\d+`)

// outcomes runs a program of scenarios with its imports pointing at module.
func outcomes(t *testing.T, program, module string, arguments ...string) map[string]string {
	return parseOutcomes(goCommand(t, slices.Concat([]string{"run"}, sourcesFor(t, program, module), arguments)...))
}

// sourcesFor returns a copy of a program's files that imports module.
func sourcesFor(t *testing.T, program, module string) (files []string) {
	sources, err := filepath.Glob(program + "/*.go")
	require.NoError(t, err)
	folder := t.TempDir()
	for _, source := range sources {
		text, err := os.ReadFile(source)
		require.NoError(t, err)
		file := filepath.Join(folder, filepath.Base(source))
		if module != ourModule {
			text = []byte(strings.NewReplacer(natsgoModule, module, ourModule, module).Replace(string(text)))
		}
		require.NoError(t, os.WriteFile(file, text, 0o600))
		files = append(files, file)
	}
	return files
}

func parseOutcomes(printed string) map[string]string {
	all := map[string]string{}
	for line := range strings.Lines(printed) {
		name, outcome, _ := strings.Cut(strings.TrimSuffix(line, "\n"), "\t")
		all[name] = port.ReplaceAllString(outcome, "127.0.0.1")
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
	old := hawsertest.NewServer(t, hawsertest.JetStream(), hawsertest.Version("v2.10.27"))
	return []string{plain.URL(), plain.WebSocketURL(), restricted.URL(), tlsFirst.URL(), ca.CAFile(), degradedCluster(t), old.URL()}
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
	theirs, ours := onBoth(t, func(t *testing.T, module string) map[string]string {
		brief := map[string]string{theirModule: "1s", ourModule: "30s"}[module]
		return outcomes(t, "scenarios", module, append([]string{brief}, startServers(t)...)...)
	})
	require.Greater(t, len(ours), 60)
	requireAlike(t, theirs, ours, deliberate)
}

// onBoth calls run for both clients at the same time.
func onBoth(t *testing.T, run func(t *testing.T, module string) map[string]string) (theirs, ours map[string]string) {
	var both sync.WaitGroup
	both.Go(func() { t.Run("nats.go", func(t *testing.T) { theirs = run(t, theirModule) }) })
	t.Run("hawser", func(t *testing.T) { ours = run(t, ourModule) })
	both.Wait()
	if theirs == nil || ours == nil {
		t.FailNow()
	}
	return theirs, ours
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
	}
}

func TestMigrationPageAndScenariosNameTheSameDifferences(t *testing.T) {
	var claimed []string
	for _, claims := range []map[string]claim{deliberate, olderDeliberate, encodedDeliberate} {
		for _, c := range claims {
			claimed = append(claimed, c.row)
		}
	}
	for _, extra := range extraSubjects {
		claimed = append(claimed, extra.row)
	}
	for _, a := range allowances {
		claimed = append(claimed, a.row)
	}
	_, differences, _ := strings.Cut(migrationPage(t), "## Deliberate differences")
	differences, _, _ = strings.Cut(differences, "\n## ")
	for _, row := range claimed {
		assert.True(t, strings.Contains(differences, "\n| "+row), "no row begins with %q", row)
	}
	for line := range strings.Lines(differences) {
		if row, isRow := strings.CutPrefix(line, "| "); isRow && !strings.HasSuffix(row, "| nats.go | Hawser |\n") {
			assert.True(t, slices.ContainsFunc(claimed, func(start string) bool { return strings.HasPrefix(row, start) }), "no scenario shows %s", row)
		}
	}
}
