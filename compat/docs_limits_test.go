package compat_test

import (
	"go/ast"
	"go/constant"
	"go/parser"
	"go/token"
	"go/types"
	"path"
	"regexp"
	"slices"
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
	{"Periodic PINGs", "DefaultPingInterval; DefaultMaxPingOut"},

	{"Control line, mostly the subject", "MAX_CONTROL_LINE_SIZE"},
	{"Queue with a link", "outbound.maxUnsent; outbound.maxRetained"},
	{"That wait, and a write without progress", "DefaultFlusherTimeout"},
	{"Queue in an outage", "DefaultReconnectBufSize"},
	{"`Flush`", "defaultFlushTimeout"},

	{"Pending for a handler, also as views", "DefaultSubPendingMsgsLimit; DefaultSubPendingBytesLimit"},
	{"Pending in a sync subscription or `RequestMany`", "DefaultMaxChanLen; DefaultSubPendingBytesLimit"},

	{"`Drain`, and `Shutdown` without a deadline", "DefaultDrainTimeout"},

	{"A JetStream call without a deadline, also `PublishBatch`", "api.DefaultTimeout"},
	{"Retries while no stream listens", "publish.defaultRetries; publish.defaultRetryWait"},
	{"Async publishes awaiting an ack", "publish.defaultMaxPending"},
	{"That wait", "publish.defaultStallWait"},
	{"Wait for an async ack, outages included", "publish.defaultAsyncTimeout"},
	{"Messages in a `BulkPublisher` that are not stored yet", "publish.ringSize; publish.DefaultBulkBytes"},
	{"TTL of a message, key or marker", "in api.WholeSeconds; api.maxTTL"},

	{"Buffer of `Consume` and `Messages`", "consume.defaultMaxMsgs; consume.maxBufferedBytes"},
	{"One fetch", "consume.MaxBatch; consume.defaultExpiry"},
	{"Heartbeat", "consume.defaultHeartbeat; ordered.ReplicatedHeartbeat; consume.MinHeartbeat"},
	{"Buffer of a push consumer", "core.PendingMsgsLimit; core.PendingBytesLimit"},
	{"A durable that is missing", "consume.MissingWait"},
	{"Memory of an ordered subscription or follower", "core.PendingBytesLimit * 2"},
	{"Ordered consumer that a crash leaves", "consume.pushInactive; consume.pullInactive; consume.interestInactive"},

	{"Pauses of `Work` before a redelivery", "all work.DefaultBackoff"},
	{"Jobs that a worker, or each partition of a group, fetches ahead", "consume.defaultMaxMsgs - 1; consume.maxBufferedBytes"},
	{"Jobs that wait for a failing key, beyond `Concurrency`", "work.maxAside; work.maxAsideBytes"},
	{"A handler's call before it is reported", "work.slowAckWaits"},
	{"Partitions of a group", "group.maxPartitions"},
	{"Unfinished messages of a partition, all of which a new owner may hold", "group.defaultMaxAckPending"},
	{"TTL of a group's leases", "group.defaultTTL; group.minTTL"},
	{"One call by `Project`", "jetstream.defaultProjectMsgs; jetstream.defaultProjectBytes"},
	{"TTL of a lease", "kv.minLeaseTTL; kv.MaxLeaseTTL"},

	{"Name of a bucket", "in api.CheckName"},
	{"Revisions kept of a key", "kv.maxHistory"},
	{"Channel of a watcher or key lister", "watch.watchBuffer"},
	{"A listing that receives nothing", "watch.listingGrace"},
	{"Age from which `PurgeDeletes` removes a marker", "kv.defaultMarkerAge"},

	{"Memory of a cache", "jetstream.defaultCacheMaxBytes; cache.keyOverhead"},
	{"Time for which a cache may be behind", "jetstream.defaultCacheStaleAfter; jetstream.minCacheStaleAfter"},

	{"A chunk", "object.defaultChunkSize"},
	{"Chunks of one put awaiting an ack", "object.minUploadWindowBytes; object.uploadWindowBytes; object.quickUploadWindowBytes; object.uploadWindowChunks"},
	{"A transfer without progress", "api.DefaultTimeout"},
}

// commentSources does the same for the limits that stand in doc comments. Each phrase occurs once in
// the comments of its package, with a quantity in place of each #.
var commentSources = []struct{ pkg, phrase, sources string }{
	{"hawser", "it may take # timeouts", "outbound.rateTimeouts + 1"},
	{"hawser", "At under #/s it may", "outbound.backlogRate"},
	{"hawser", "or # if no publish, request or Flush", "outbound.receiveOnlyTimeouts + 1"},
	{"hawser", "after # without the answer", "outbound.maxBacklog"},
	{"hawser", "a regular file of at most #", "creds.maxSize"},
	{"hawser", "up to # discovered servers are in the pool and # are remembered", "serverpool.maxServers; serverpool.maxSeen"},
	{"transport", "a WebSocket upgrade may have #", "transport.maxUpgradeReply"},
	{"hawser", "begins to move within #", "migrateWithin"},
	{"hawser", "# for its backlog, # for replies and # for confirmation", "migrateCatchUpWait + migrateBacklogWait; migrateReplyWait; leaveWait"},
	{"hawser", "when # links in a row have ended", "outbound.maxReplays"},

	{"hawser", "held to # that limit in memory, subjects and decoded headers included, or to # or one message", "in pending.Init; pending.minMemoryLimit"},
	{"hawser", "up to # bytes shares an allocation of up to # messages", "pending.SmallBody; pending.MaxSlabMsgs"},
	{"hawser", "pooled blocks of #", "view.chunkSize"},
	{"hawser", "A line may have #", "wire.MaxLine"},
	{"hawser", "and a message # or twice the server's max_payload. At most # is allocated", "wire.DefaultMaxBody; wire.firstBodyAlloc"},
	{"wire", "grows from # to #. The connection shrinks it after # of light traffic", "wire.minBuffer; wire.maxBuffer; calmTime"},

	{"hawser", "as while # wait to be sent", "maxRefusalBacklog"},
	{"workers", "up to # idle goroutines", "workers.maxIdle"},
	{"hawser", "The description is cut at #", "maxDescription"},
	{"micro", "LastError is cut at #", "micro.maxErrorText"},
	{"micro", "up to # errors wait", "micro.maxUnreported"},

	{"hawser", "up to # events of each kind wait, and # of losses", "maxQueuedEvents; maxQueuedLossBytes"},
	{"hawser", "takes # different lines per #", "maxLoggedLines; logWindow"},
	{"hawser", "It holds # changes", "statusBuffer"},
	{"hawser", "Its Text is cut at #", "maxServerText"},
	{"hawser", "gives the server up to # to confirm", "closeConfirmWait"},
	{"hawser", "or after # has been logged", "closeReportWait"},
	{"hawser", "It holds up to # of them", "maxQueuedLossBytes"},

	{"jetstream", "a silence of # and # round trips", "publish.minSilence; publish.silenceRoundTrips"},
	{"jetstream", "imported subject, # are assumed", "publish.defaultDuplicates"},
	{"jetstream", "Up to # of failed messages", "publish.maxLostBytes"},
	{"jetstream", "has not answered for # and", "publish.ticksInAll * minTick"},
	{"jetstream", "Single acks are given up after #", "publish.ticksForAcks * minTick"},

	{"jetstream", "without a new message, and from # to #", "consume.minStall; consume.maxStall"},
	{"jetstream", "lists up to # sequences", "consume.maxListed"},
	{"jetstream", "at least the latest # of those", "consume.maxRemembered"},
	{"hawser", "keeps a message, but not below #", "ordered.minHeartbeat"},
	{"hawser", "after # of lag, and at least # apart", "ordered.lagTime; ordered.lookInterval"},
	{"jetstream", "consuming pauses for #, growing to #", "backoff.shortest; backoff.longest"},
	{"jetstream", "after # of silence, or # after a reconnect", "consume.quietProbe; consume.reconnectProbe"},
	{"jetstream", "a second subscription stays for #", "consume.standInTime"},
	{"jetstream", "deleted after # without a call, or when more than # of one", "consume.idleTime; consume.maxIdle"},
	{"jetstream", "reads up to # entries ahead", "api.listerBuffer"},
	{"jetstream", "the saving of a checkpoint, get # to be finished", "follow.endGrace"},
	{"jetstream", "Once # of changes wait for it", "cache.maxWaitingBytes"},
	{"consume", "work in # plus # round trips of a pull, each counted as at most #", "consume.prefetchMargin; consume.prefetchRoundTrips; consume.maxPullLatency"},
	{"consume", "# in each AckWait, for the oldest # messages", "consume.ticksPerAckWait; consume.maxExtended"},
	{"consume", "stops after # while the handler takes no message, and sends none while # wait", "consume.maxIdleTicks; consume.maxUnsent"},
	{"consume", "# at first, then # to # by the link's speed", "consume.firstPullWindow; consume.minPullWindow; consume.maxPullWindow"},
	{"ordered", "connection's # turns, of which one stream may have #", "ordered.maxTurns; ordered.maxStreamTurns"},
	{"ordered", "the one before is answered, for at most #", "ordered.maxGather"},

	{"jetstream", "Up to # letters of one call wait for a handler. A worker holds up to #", "work.redriveWindow; work.maxRedriven"},
	{"jetstream", "error's text, up to #", "work.maxError"},
	{"jetstream", "In a drain it makes # attempts", "work.drainAttempts"},
	{"jetstream", "checks it every # and after a failure", "work.checkInterval"},
	{"jetstream", "a rival takes over within #", "in kv.pollInterval"},

	{"jetstream", "between # and # written keys", "api.writeGeneration; api.writeGeneration * 2"},
	{"jetstream", "until # after it and with pauses of at most #", "kv.maxReplicaLag; kv.maxReadPause"},
	{"jetstream", "at most # times as long as the attempt, and #", "kv.maxContentionFactor; kv.maxContentionPause"},
	{"jetstream", "it takes # to notice a new mirror", "kv.mirrorCheckInterval"},
	{"jetstream", "Routine checks are # apart, and one follows # after an outage", "watch.checkEvery; watch.minCheckPause"},
	{"jetstream", "at least # times as long as that took", "watch.checkCostFactor"},
	{"jetstream", "on writers in # checks in a row", "ordered.maxStalls"},

	{"jetstream", "purges of # default timeouts each", "object.purgeTimeouts"},
	{"jetstream", "by up to # purges", "object.maxSweeps + 1"},
	{"jetstream", "# past a deadline, or # after a cancellation", "object.deadlineGrace; object.cancelGrace"},
	{"jetstream", "and at least # rounds", "object.minConflictRounds"},
	{"jetstream", "follows up to # links", "object.maxLinkHops"},
	{"jetstream", "allocates up to # at once", "object.maxPresize"},
	{"jetstream", "one chunk, of at most # and half", "object.maxFetched"},

	{"ordered", "the state of up to # streams", "ordered.maxRemembered"},
	{"consume", "with up to about # to send", "consume.maxEarlyBytes"},
	{"consume", "At most # of such early messages", "consume.maxEarlyMemory"},
	{"kv", "needlessly at most # times, and not at all once it has read a value over #", "kv.maxNeedless; kv.maxCheckedValue"},
}

func TestDocsGiveTheLimitsOfTheCode(t *testing.T) {
	t.Parallel()
	code, rows := newSourceReader(t), limitRows(t)
	check := func(where string, stated []int64, sources string) {
		var actual [][]int64
		for source := range strings.SplitSeq(sources, "; ") {
			actual = append(actual, code.values(source)...)
		}
		if assert.Len(t, stated, len(actual), "the numbers in %q", where) {
			for i := range stated {
				assert.Contains(t, actual[i], stated[i], "number %d in %q", i+1, where)
			}
		}
	}

	for _, limit := range limitSources {
		check(limit.row, rows[limit.row], limit.sources)
		delete(rows, limit.row)
	}
	assert.Empty(t, rows, "these rows need an entry in limitSources")

	for _, limit := range commentSources {
		pattern := regexp.MustCompile(strings.ReplaceAll(regexp.QuoteMeta(limit.phrase), "#", inComment))
		found := pattern.FindAllStringSubmatch(code.load(limit.pkg).comments, -1)
		if !assert.Len(t, found, 1, "the comments of package %s must say once: %s", limit.pkg, limit.phrase) {
			continue
		}
		var stated []int64
		for pair := range slices.Chunk(found[0][1:], 2) {
			stated = append(stated, amount(t, pair[0], pair[1]))
		}
		check(limit.phrase, stated, limit.sources)
	}
}

const (
	digits    = `\d(?:[\d,]*\d)?`
	unit      = `(?: (ms|s|second|min|minute|year|KiB|MiB)s?\b)?`
	inComment = `\b(` + digits + `|half a|a quarter of a|a|one|twice|two|four|five|ten)\b` + unit
)

var (
	inRow = regexp.MustCompile(`\b(unlimited\b|` + digits + `)` + unit)
	words = map[string]float64{
		"unlimited": -1, "a quarter of a": 0.25, "half a": 0.5, "a": 1, "one": 1, "twice": 2, "two": 2, "four": 4, "five": 5, "ten": 10,
	}
	units = map[string]int64{
		"": 1, "KiB": 1 << 10, "MiB": 1 << 20,
		"ms": int64(time.Millisecond), "s": int64(time.Second), "second": int64(time.Second),
		"min": int64(time.Minute), "minute": int64(time.Minute), "year": int64(365 * 24 * time.Hour),
	}
)

// amount returns a quantity in bytes, in nanoseconds or as a count.
func amount(t *testing.T, number, unit string) int64 {
	if n, isWord := words[number]; isWord {
		return int64(n * float64(units[unit]))
	}
	n, err := strconv.ParseInt(strings.ReplaceAll(number, ",", ""), 10, 64)
	require.NoError(t, err)
	return n * units[unit]
}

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
		for _, match := range inRow.FindAllStringSubmatch(cells[2], -1) {
			rows[title] = append(rows[title], amount(t, match[1], match[2]))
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

	comments string // all of them, on one line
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
		file, err := parser.ParseFile(r.files, source, nil, parser.ParseComments)
		require.NoError(r.t, err)
		p.syntax = append(p.syntax, file)
		for _, comment := range file.Comments {
			p.comments += strings.Join(strings.Fields(comment.Text()), " ") + " "
		}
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
