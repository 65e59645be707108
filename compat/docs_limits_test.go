package compat_test

import (
	"go/ast"
	"go/constant"
	"go/parser"
	"go/token"
	"go/types"
	"path"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// limitSources says where each number in a row of limits.md comes from, in order:
//
//	pkg.expr      a constant expression in that package; without pkg, in the root
//	in pkg.func   one of the constants in that function
//	all pkg.var   each of the constants in that variable's value
var limitSources = []struct{ row, sources string }{
	{"Dial, and then handshake", "DefaultTimeout"},
	{"Attempts per server in one outage", "DefaultMaxReconnect"},
	{"Pause between rounds of attempts", "firstBackoff; DefaultReconnectWait"},
	{"Jitter added to the longest pause", "DefaultReconnectJitter; DefaultReconnectJitterTLS"},
	{"Silence while a PONG is owed", "DefaultLinkTimeout; outbound.SlowestUplink"},
	{"A late PONG while messages arrive", "outbound.rateTimeouts + 1; outbound.backlogRate; outbound.receiveOnlyTimeouts + 1; outbound.maxBacklog"},
	{"Periodic PINGs", "DefaultPingInterval; DefaultMaxPingOut"},
	{"Creds, JWT, seed, PEM or context file", "creds.maxSize"},
	{"Discovered servers", "serverpool.maxServers; serverpool.maxSeen"},
	{"Headers of a WebSocket upgrade reply", "transport.maxUpgradeReply"},
	{"Leaving a server in lame duck mode", "migrateWithin; migrateCatchUpWait + migrateBacklogWait; migrateReplyWait; leaveWait"},

	{"Control line, mostly the subject", "MAX_CONTROL_LINE_SIZE"},
	{"Queue with a link", "outbound.maxUnsent; outbound.maxRetained"},
	{"That wait, and a write without progress", "DefaultFlusherTimeout"},
	{"Queue in an outage", "DefaultReconnectBufSize"},
	{"Links that may end on one message", "outbound.maxReplays"},
	{"`Flush`", "defaultFlushTimeout"},

	{"Pending for a handler, also as views", "DefaultSubPendingMsgsLimit; DefaultSubPendingBytesLimit"},
	{"Pending in a sync subscription or `RequestMany`", "DefaultMaxChanLen; DefaultSubPendingBytesLimit"},
	{"Memory of pending messages, with subjects and decoded headers", "in pending.Init; pending.minMemoryLimit"},
	{"Memory that a small `Msg` keeps alive", "pending.SmallBody; pending.MaxSlabMsgs"},
	{"Memory of pending views", "view.chunkSize"},
	{"Line from the server", "wire.MaxLine"},
	{"Message from the server", "wire.DefaultMaxBody; wire.firstBodyAlloc"},
	{"Read buffer", "wire.minBuffer; wire.maxBuffer; calmTime"},

	{"Unsent data up to which `MaxQueue` sends its 503", "maxRefusalBacklog"},
	{"Idle goroutines for handlers", "workers.maxIdle"},
	{"Description in an error reply", "maxDescription"},
	{"An endpoint's `LastError`", "micro.maxErrorText"},
	{"Errors waiting for a micro service's ErrorHandler", "micro.maxUnreported"},

	{"Events waiting for a blocked callback", "maxQueuedEvents; maxQueuedLossBytes"},
	{"Log lines without an ErrorHandler", "maxLoggedLines; logWindow"},
	{"`StatusChanged` channel", "statusBuffer"},
	{"Text kept of a server's error", "maxServerText"},
	{"Wait of `Close` for confirmation", "closeConfirmWait"},
	{"Wait of `Close` and `Shutdown` for error handlers", "closeReportWait"},
	{"`Drain`, and `Shutdown` without a deadline", "DefaultDrainTimeout"},
	{"Losses that `Shutdown` returns", "maxQueuedLossBytes"},

	{"A JetStream call without a deadline, also `PublishBatch`", "api.DefaultTimeout"},
	{"Retries while no stream listens", "publish.defaultRetries; publish.defaultRetryWait"},
	{"Silence before a message with an id is sent again", "publish.minSilence; publish.silenceRoundTrips"},
	{"Duplicate window of a stream that cannot be asked", "publish.defaultDuplicates"},
	{"Async publishes awaiting an ack", "publish.defaultMaxPending"},
	{"That wait", "publish.defaultStallWait"},
	{"Wait for an async ack, outages included", "publish.defaultAsyncTimeout"},
	{"Messages in a `BulkPublisher` that are not stored yet", "publish.ringSize; publish.DefaultBulkBytes"},
	{"Its failed messages that wait for `Flush`", "publish.maxLostBytes"},
	{"Its wait for a silent stream, outages excluded", "publish.ticksInAll * minTick; publish.ticksForAcks * minTick"},
	{"TTL of a message, key or marker", "in api.WholeSeconds; api.maxTTL"},

	{"Buffer of `Consume` and `Messages`", "consume.defaultMaxMsgs; consume.maxBufferedBytes"},
	{"What they fetch ahead within that", "consume.prefetchMargin; consume.prefetchRoundTrips; consume.maxPullLatency"},
	{"In-progress acks for buffered messages", "consume.ticksPerAckWait; consume.maxExtended; consume.maxIdleTicks; consume.maxUnsent"},
	{"No new message before a `StallError`", "consume.minStall; consume.maxStall"},
	{"Sequences in a `MaxDeliverError`", "consume.maxListed"},
	{"Reported messages that a connection leaves out of one", "consume.maxRemembered"},
	{"One pull without a limit in bytes", "consume.firstPullWindow; consume.minPullWindow; consume.maxPullWindow"},
	{"One fetch", "consume.MaxBatch; consume.defaultExpiry"},
	{"Heartbeat", "consume.defaultHeartbeat; ordered.ReplicatedHeartbeat; consume.MinHeartbeat"},
	{"Heartbeat of a filtered ordered read of a stream with limits", "ordered.minHeartbeat"},
	{"Questions of an ordered read about what was removed", "ordered.lagTime; ordered.lookInterval"},
	{"Pause before consuming or a follower's handler is retried", "backoff.shortest; backoff.longest"},
	{"Buffer of a push consumer", "core.PendingMsgsLimit; core.PendingBytesLimit"},
	{"Silence of a push consumer without heartbeats", "consume.quietProbe; consume.reconnectProbe"},
	{"Second subscription after leaving a push consumer, before server 2.15", "consume.standInTime"},
	{"A durable that is missing", "consume.MissingWait"},
	{"Memory of an ordered subscription or follower", "core.PendingBytesLimit * 2"},
	{"Consumer of an `OrderedConsumer` between calls", "consume.idleTime; consume.maxIdle"},
	{"Ordered consumer that a crash leaves", "consume.pushInactive; consume.pullInactive; consume.interestInactive"},
	{"Ordered reads of one connection that replace their consumers at once", "ordered.maxTurns; ordered.maxStreamTurns"},
	{"Wait of a reader's request for stream info, so that others can share it", "ordered.maxGather"},
	{"Entries that a list of streams or consumers reads ahead", "api.listerBuffer"},

	{"Pauses of `Work` before a redelivery", "all work.DefaultBackoff"},
	{"Jobs that wait for a failing key, beyond `Concurrency`", "work.maxAside; work.maxAsideBytes"},
	{"A handler's call before it is reported", "work.slowAckWaits"},
	{"Letters that wait for a handler", "work.redriveWindow; work.maxRedriven"},
	{"Partitions of a group", "group.maxPartitions"},
	{"Unfinished messages of a partition, all of which a new owner may hold", "group.defaultMaxAckPending"},
	{"TTL of a group's leases", "group.defaultTTL; group.minTTL"},
	{"Error text in a dead letter", "work.maxError"},
	{"Attempts to store a dead letter", "work.drainAttempts"},
	{"Check of `MaxDeliver` by a worker with dead letters", "work.checkInterval"},
	{"One call by `Project`", "jetstream.defaultProjectMsgs; jetstream.defaultProjectBytes"},
	{"Time for a follower to finish a batch or a save when it ends", "follow.endGrace"},
	{"TTL of a lease", "kv.minLeaseTTL; kv.MaxLeaseTTL"},
	{"Pause between a rival's reads of the lease", "in kv.pollInterval"},

	{"Name of a bucket", "in api.CheckName"},
	{"Revisions kept of a key", "kv.maxHistory"},
	{"Written keys that a connection remembers for `Get`", "api.writeGeneration; api.writeGeneration * 2"},
	{"Wait for a lagging replica, if the leader may not be asked", "kv.maxReplicaLag; kv.maxReadPause"},
	{"Pause of `Modify` after a conflict", "kv.maxContentionFactor; kv.maxContentionPause"},
	{"Until `Get` on a cluster notices a new mirror", "kv.mirrorCheckInterval"},
	{"Channel of a watcher or key lister", "watch.watchBuffer"},
	{"Pause between a watcher's checks for removed keys", "watch.checkEvery; watch.minCheckPause"},
	{"The least such pause, as a multiple of the time of that listing", "watch.checkCostFactor"},
	{"A listing that receives nothing", "watch.listingGrace"},
	{"Checks in a row in which a reader gains nothing on writers who rewrite keys ahead of it", "ordered.maxStalls"},
	{"Age from which `PurgeDeletes` removes a marker", "kv.defaultMarkerAge"},

	{"A chunk", "object.defaultChunkSize"},
	{"Chunks of one put awaiting an ack", "object.minUploadWindowBytes; object.uploadWindowBytes; object.uploadWindowChunks"},
	{"A transfer without progress", "api.DefaultTimeout"},
	{"Each purge after a failed put", "object.purgeTimeouts; object.maxSweeps + 1"},
	{"Wait for a write once its context has ended", "object.deadlineGrace; object.cancelGrace"},
	{"Rounds that a write loses to other writers", "object.minConflictRounds"},
	{"Object links that a get follows", "object.maxLinkHops"},
	{"Memory that `GetBytes` allocates up front, from the declared size", "object.maxPresize"},
}

func TestDocsGiveTheLimitsOfTheCode(t *testing.T) {
	t.Parallel()
	code, rows := newSourceReader(t), limitRows(t)
	for _, limit := range limitSources {
		stated := rows[limit.row]
		delete(rows, limit.row)
		var actual [][]int64
		for source := range strings.SplitSeq(limit.sources, "; ") {
			actual = append(actual, code.values(source)...)
		}
		if assert.Len(t, stated, len(actual), "the numbers in row %q", limit.row) {
			for i := range stated {
				assert.Contains(t, actual[i], stated[i], "number %d in row %q", i+1, limit.row)
			}
		}
	}
	assert.Empty(t, rows, "these rows need an entry in limitSources")
}

var (
	quantity = regexp.MustCompile(`\bunlimited\b|\b(\d(?:[\d,]*\d)?)(?: (ms|s|min|year|KiB|MiB)s?\b)?`)
	units    = map[string]int64{
		"": 1, "KiB": 1 << 10, "MiB": 1 << 20,
		"ms": int64(time.Millisecond), "s": int64(time.Second), "min": int64(time.Minute), "year": int64(365 * 24 * time.Hour),
	}
)

// limitRows returns the numbers in the Default column, for each row that has any.
func limitRows(t *testing.T) map[string][]int64 {
	page, _, _ := strings.Cut(readPage(t, "../docs/limits.md"), "## Set by the server")
	rows := map[string][]int64{}
	for line := range strings.Lines(page) {
		cells := strings.Split(line, "|")
		if len(cells) < 3 {
			continue
		}
		title := strings.TrimSpace(cells[1])
		for _, match := range quantity.FindAllStringSubmatch(cells[2], -1) {
			n := int64(-1)
			if match[0] != "unlimited" {
				var err error
				n, err = strconv.ParseInt(strings.ReplaceAll(match[1], ",", ""), 10, 64)
				require.NoError(t, err)
			}
			rows[title] = append(rows[title], n*units[match[2]])
		}
	}
	return rows
}

// A sourceReader type-checks the library's packages, since most limits are not exported.
type sourceReader struct {
	t       *testing.T
	files   *token.FileSet
	imports types.Importer
	paths   map[string][]string // of the files of each package, by its name
	checked map[string]*checkedPackage
}

type checkedPackage struct {
	*types.Package
	syntax []*ast.File
	info   types.Info
}

func newSourceReader(t *testing.T) *sourceReader {
	public := []string{ourModule, ourModule + "/jetstream", ourModule + "/micro"}
	r := &sourceReader{t: t, files: token.NewFileSet(), paths: map[string][]string{}, checked: map[string]*checkedPackage{}}
	r.imports = newImporter(t, r.files, public...)
	const format = `{{.ImportPath}}{{range .GoFiles}}{{"\t"}}{{$.Dir}}/{{.}}{{end}}`
	for line := range strings.Lines(goCommand(t, append([]string{"list", "-deps", "-f", format}, public...)...)) {
		if fields := strings.Split(strings.TrimSpace(line), "\t"); strings.HasPrefix(fields[0], ourModule) {
			r.paths[path.Base(fields[0])] = fields[1:]
		}
	}
	return r
}

func (r *sourceReader) load(name string) *checkedPackage {
	if p := r.checked[name]; p != nil {
		return p
	}
	p := &checkedPackage{info: types.Info{Types: map[ast.Expr]types.TypeAndValue{}}}
	for _, source := range r.paths[name] {
		file, err := parser.ParseFile(r.files, source, nil, 0)
		require.NoError(r.t, err)
		p.syntax = append(p.syntax, file)
	}
	var err error
	p.Package, err = (&types.Config{Importer: r.imports}).Check(name, r.files, p.syntax, &p.info)
	require.NoError(r.t, err)
	r.checked[name] = p
	return p
}

// values returns, for each number that a source stands for, the values that it may have.
func (r *sourceReader) values(source string) (values [][]int64) {
	rest, isAny := strings.CutPrefix(source, "in ")
	rest, isAll := strings.CutPrefix(rest, "all ")
	name, expr, qualified := strings.Cut(rest, ".")
	if !qualified {
		name, expr = "hawser", rest
	}
	p := r.load(name)
	switch {
	case isAny:
		return [][]int64{p.constantsIn(expr)}
	case isAll:
		for _, n := range p.constantsIn(expr) {
			values = append(values, []int64{n})
		}
		return values
	}
	result, err := types.Eval(r.files, p.Package, token.NoPos, expr)
	require.NoError(r.t, err, source)
	n, ok := wholeNumber(result.Value)
	require.True(r.t, ok, "%s is not a constant number", source)
	return [][]int64{{n}}
}

// constantsIn returns the outermost constant expressions in a function or a variable's value.
func (p *checkedPackage) constantsIn(name string) (found []int64) {
	collect := func(node ast.Node) bool {
		expr, _ := node.(ast.Expr)
		n, ok := wholeNumber(p.info.Types[expr].Value)
		if ok {
			found = append(found, n)
		}
		return !ok
	}
	for _, file := range p.syntax {
		for node := range ast.Preorder(file) {
			if f, ok := node.(*ast.FuncDecl); ok && f.Name.Name == name {
				ast.Inspect(f.Body, collect)
			} else if v, ok := node.(*ast.ValueSpec); ok && v.Names[0].Name == name {
				ast.Inspect(v, collect)
			}
		}
	}
	return found
}

func wholeNumber(v constant.Value) (int64, bool) {
	if v == nil || constant.ToInt(v).Kind() != constant.Int {
		return 0, false
	}
	return constant.Int64Val(constant.ToInt(v))
}
