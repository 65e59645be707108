package compat_test

import (
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser/hawsertest"
)

var (
	seeds   = flag.Int("seeds", 3, "sequences for each subject and state")
	subject = flag.String("subject", "", "selects the subjects of the sequences")

	subjects = []string{
		"connection", "async", "sync", "channel", "older push", "older pull", "consume", "ordered consume", "push consume",
		"messages", "ordered messages", "fetch", "watcher", "service",
	}
	states = []string{"new", "in use", "draining", "shutting down", "stopped", "closed", "reconnecting"}
)

// An allowance is a difference that a row of the migration page explains.
type allowance struct {
	row     string
	pattern string // matches "subject: the calls so far => fact: theirs -> ours"
	parts   bool   // the clients are in different states afterwards, so the rest is not compared
}

// difference returns the first one between two runs that no row explains, or "".
func difference(t *testing.T, id, theirRun, ourRun string, used map[string]int) string {
	var theirs, ours []map[string]string
	require.NoError(t, json.Unmarshal([]byte(theirRun), &theirs))
	require.NoError(t, json.Unmarshal([]byte(ourRun), &ours))
	history, _, _ := strings.Cut(id, "/")
	history += ":"
	for i, step := range theirs {
		history += " " + step["call"]
		var unexplained []string
		parted := false
		for _, fact := range slices.Sorted(maps.Keys(step)) {
			used["compared"]++
			if step[fact] == ours[i][fact] {
				continue
			}
			line := strings.ReplaceAll(fmt.Sprintf("%s => %s: %s -> %s", history, fact, step[fact], ours[i][fact]), "\n", ";")
			at := slices.IndexFunc(allowances, func(a allowance) bool { return regexp.MustCompile(a.pattern).MatchString(line) })
			if at < 0 || strings.Contains(ours[i][fact], "panic") {
				unexplained = append(unexplained, line)
				continue
			}
			used[allowances[at].row]++
			parted = parted || allowances[at].parts
		}
		if parted {
			return ""
		}
		if unexplained != nil {
			return strings.Join(unexplained, "\n")
		}
	}
	return ""
}

func TestSequencesOfCallsEndAlikeOnBothClients(t *testing.T) {
	var ids []string
	for seed := range *seeds {
		for _, name := range subjects {
			for _, state := range states {
				if regexp.MustCompile(*subject).MatchString(name) {
					ids = append(ids, fmt.Sprint(name, "/", state, "/", seed))
				}
			}
		}
	}
	total, used, differences := len(ids), map[string]int{}, map[string]string{}
	// A difference may only show that one client was slower, so it must stand with more time.
	for _, settle := range []string{"400ms", "1s", "3s"} {
		theirs, ours := onBoth(t, func(t *testing.T, module string) map[string]string {
			return outcomes(t, "scenarios", module, append([]string{"sequences", hawsertest.NewServer(t, hawsertest.JetStream()).URL(), settle}, ids...)...)
		})
		clear(differences)
		for _, id := range ids {
			if found := difference(t, id, theirs[id], ours[id], used); found != "" {
				differences[id] = found
			}
		}
		ids = slices.Sorted(maps.Keys(differences))
		if len(ids) == 0 || len(ids) > total/5 {
			break
		}
	}
	t.Log(total, "sequences:", used)
	for _, id := range ids {
		assert.Fail(t, "they differ in "+id, differences[id])
	}
}

// Parts of patterns.
const (
	inOutage   = `cut( (?:[^r ]|re[^s])\S*)*` // no restore has followed
	subscribed = `^(async|sync|channel|older).*`
)

var allowances = []allowance{
	{"A lost link", ` cut.* => LastError: false -> true`, false},
	{"`Drain` in an outage", inOutage + ` nc.Drain => result: .*reconnecting -> <nil>`, true},
	{"`Drain` in an outage", `nc.Drain.* cut => (nc.IsClosed: true -> false|Status: CLOSED -> DRAINING)`, true},
	{"`Drain` of a subscription or consumer in an outage", inOutage + ` Drain.* => (IsValid: true -> false|IsDraining: true -> false|Closed:  -> closed)`, true},
	{"`Drain` of a subscription or consumer in an outage", `^older.* Drain.*` + inOutage + ` release => IsDraining: true -> false`, true},
	{"`Drain` of a subscription or consumer in an outage", inOutage + ` Drain.* Next => result: == nats: timeout -> == nats: messages iterator closed`, true},
	{"What `Drain` waits for", `(messages|Unsubscribe|Stop).* nc.Drain.* => nc.IsClosed: true -> false`, true},
	{"What `Drain` waits for", `nc.Drain.* (AutoUnsubscribe\S*|Stop) => nc.IsClosed: true -> false`, true},
	{"What `Drain` waits for", `^older push.* hold.*Drain.* AutoUnsubscribe\S* => consumer: 0 -> 1`, true},
	{"A connection's `Drain`", `^older \w+:( (?:[^D ]|D[^r])\S*)* nc.Drain.* => consumer: 0 -> 1`, false}, // no Drain of its own came first
	{"Calls during a `Drain`", `nc.Drain.* Request\w* => result: == nats: connection draining -> `, true},
	{"Calls during a `Drain`", `nc.Drain.* ForceReconnect => Status: \w+ -> DRAINING`, true},
	{"A request that is given up in an outage", inOutage + ` Request.* restore => Stats`, true},
	{"`ConnectedUrl` and the like", `nc.Drain.* => server: false.* -> true`, false},
	{"A subscription's `StatusChanged`", subscribed + ` => (statuses|result): (Active|Draining|SlowConsumer)? ?-> .*Closed closed`, false},
	{"A subscription's `StatusChanged`", subscribed + ` => (statuses|result): .* -> closed$`, false},
	{"Repeated notices", subscribed + `Drain.*Drain => statuses: Draining -> $`, false},
	{"Repeated notices", subscribed + `Drain.* => callbacks: (closed;closed;|error is ;)`, false},
	{"`NextMsg` on a channel subscription", `^channel.* NextMsg\w* => (result: false .* -> true|Delivered|statuses)`, true},
	{"`AutoUnsubscribe`", subscribed + `AutoUnsubscribe.* => Dropped: [1-9].* -> -1`, true},
	{"`AutoUnsubscribe`", subscribed + inOutage + ` AutoUnsubscribe.* restore.* store => Pending`, true},
	{"An ordered consumer between calls", `^ordered.* hold.* Stop.* Info => result: (<nil>|.*deadline exceeded) -> .*not yet created`, false},
	{"`Closed` and a service's `DoneHandler`", `^(ordered consume|service).* hold.* (Stop|nc.Close) => (Closed: closed|callbacks: done;) -> $`, true},
	{"`Stop` after `Drain`", `Drain.* Stop.* => (callbacks: handled m;|result: m <nil>) -> `, true},
	{"Errors while consuming", `^push consume.* nc.(Close|Drain).* => callbacks:  -> error == nats: connection closed;`, false},
	{"An iterator whose connection has closed", `messages.* nc.(Close|Drain).* Next => result: .*connection closed.* -> .*iterator closed`, false},
	{"`Delivered` of a pull subscription", `^older pull.* Fetch.* => (MaxPending|Delivered): `, false},
	{"`Stop` of a watcher", `^watcher.* Stop => result: .* -> <nil>`, false},
	{"A fetch whose link ends", `^(fetch|older pull).* cut.* => result: .* -> .*== nats: (server is disconnected|disconnected during fetch)`, true},
	{"No ack for an async publish", `^fetch.* => PublishAsyncPending: [1-9] -> 0`, false},
	{"An async publish after `Close`", `^fetch.* PublishAsync => result: is  -> == nats: connection closed`, false},
}
