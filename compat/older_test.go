package compat_test

import (
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser/hawsertest"
)

// olderDeliberate names the scenarios of the older JetStream API that differ.
var olderDeliberate = map[string]claim{
	"purge with a call's options":          {"`PurgeStream` with a context", "[ok ok 0]", "for request 3]"},
	"list of a missing stream":             {"A list on a channel", "ok]", "incomplete list"},
	"consumer that keeps another filter":   {"An existing consumer with another filter", "[ok ok]", "keeps its filters"},
	"consumer of an ordered subscription":  {"`OrderedConsumer`", "[~ 79200000000000]", "[s.a 0]"},
	"publish option with a header":         {"Publish options that add headers", "Nats-Msg-Id", "map[]"},
	"Fetch beyond a limit":                 {"A pull beyond the consumer's limits", "Exceeded", "3] ok"},
	"FetchBatch beyond a limit":            {"A pull beyond the consumer's limits", "Exceeded", "3] ok"},
	"FetchBatch of bytes":                  {"A `FetchBatch` that fills", "Exceeds MaxBytes", "2] ok"},
	"context without a timeout":            {"`MaxWait(0)`", "invalid context", "ok"},
	"unknown deliver policy":               {"An unknown deliver policy", "false", "true"},
	"buckets after Close":                  {"Opening a bucket after `Close`", "server version", "connection closed]"},
	"legacy consumer of bad filter":        {"A filter that no server takes", "code 500", "== nats: invalid subject"},
	"queue in a connection's drain":        {"A connection's `Drain`", "true true]", "true false]"},
	"durable pull in a connection's drain": {"A connection's `Drain`", "true true]", "true false]"},
	"subject of a pull subscription":       {"`Subject` of a pull subscription", "true]", "false]"},
	"ordered to several filters":           {"A filter that no server takes", "subject based API", "cannot have both"},
}

// extraSubjects has the API subjects that only Hawser uses, and the scenarios in which it may.
var extraSubjects = []struct{ row, scenarios, subject string }{
	{"Subjects of an ordered read", `(?i)ordered|other calls|watch|listings|bucket|purge of|object`, `STREAM\.INFO\.`},
	{"Subjects of an ordered read", `other calls unanswered`, `CONSUMER\.DELETE\.`}, // its consumer may have been made
	{"`Get` of a key without an entry", `unknown key|purge of`, `STREAM\.MSG\.GET\.`},
	{"A setting or option too new", `TTL|every setting`, `^INFO$`},
	{"`PurgeStream` with a context", `purge with a call`, `STREAM\.PURGE\.`},
	{"`MaxWait(0)`", `without a timeout`, `STREAM\.INFO\.`},
	{"What `Drain` waits for", `(?i)drain`, `CONSUMER\.INFO\.`},
	{"Subjects of `CreateKeyValue`", `^buckets`, `STREAM\.CREATE\.`},
}

var (
	// lookups are the subjects that Hawser may do without. It reads a small object with no consumer.
	lookups = regexp.MustCompile(`(^|\.)INFO(\.|$)|STREAM\.NAMES|CONSUMER\.CREATE\.OBJ_.*\.C\.`)
	// inBackground are the deletes that neither client waits for.
	inBackground = regexp.MustCompile(`CONSUMER\.DELETE\.(KV|OBJ)_`)
	// refusedEarly are the scenarios in which Hawser knows the outcome of a change without trying it.
	refusedEarly = []string{"purge with a call's options", "legacy consumer of bad filter", "ordered to several filters", "reads of a deleted bucket", "ordered with missing stream"}
)

func TestOlderJetStreamAPIBehavesAlikeOnBothClients(t *testing.T) {
	t.Parallel()
	theirs, ours := onBoth(t, func(t *testing.T, module string) map[string]string {
		return outcomes(t, "older", module, hawsertest.NewServer(t, hawsertest.JetStream()).URL())
	})
	for line := range maps.Clone(ours) {
		if name, isSubjects := strings.CutSuffix(line, ": subjects"); isSubjects {
			requireSameSubjects(t, name, strings.Fields(theirs[line]), strings.Fields(ours[line]))
			delete(theirs, line)
			delete(ours, line)
		}
	}
	// When Close ends a fetch, nats.go returns either error by chance. Hawser always returns the second.
	for _, name := range []string{"Fetch while the connection closes", "FetchBatch while the connection closes"} {
		theirs[name] = strings.Replace(theirs[name], "disconnected during fetch", "connection closed", 1)
	}
	t.Log(len(ours), "scenarios")
	require.Greater(t, len(ours), 500)
	requireAlike(t, theirs, ours, olderDeliberate)
}

// requireSameSubjects holds Hawser to the permissions that a program had with nats.go.
func requireSameSubjects(t *testing.T, scenario string, theirs, ours []string) {
	theirs, ours = slices.DeleteFunc(theirs, inBackground.MatchString), slices.DeleteFunc(ours, inBackground.MatchString)
	added := without(ours, theirs)
	for _, extra := range extraSubjects {
		if regexp.MustCompile(extra.scenarios).MatchString(scenario) {
			added = slices.DeleteFunc(added, regexp.MustCompile(extra.subject).MatchString)
		}
	}
	assert.Empty(t, added, "only Hawser uses these in %q", scenario)
	if !slices.Contains(refusedEarly, scenario) {
		assert.Empty(t, slices.DeleteFunc(without(theirs, ours), lookups.MatchString), "only nats.go uses these in %q", scenario)
	}
}
