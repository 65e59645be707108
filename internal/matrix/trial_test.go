package matrix_test

import (
	"context"
	"fmt"
	"hash/fnv"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
)

const (
	// attemptTimeout bounds one attempt of a call, since a busy cluster can drop a request.
	attemptTimeout = 10 * time.Second
	// A stream does not announce its changes, so it is asked after pauses in this range.
	shortestPause, longestPause = 20 * time.Millisecond, 320 * time.Millisecond
)

// A trial is the run of one cell. Its methods belong to the test's goroutine, except record.
type trial struct {
	*testing.T
	failures *testkit.Log[faultKind]
	random   *rand.Rand

	account              string
	streamName           string
	prefix, storedPrefix string // of subjects, before and after a transform
	admin                jetstream.JetStream
	handle               jetstream.Stream
	url                  string // for the feature under test
	proxy                *hawsertest.Proxy

	program      *program // that reads
	publishing   *program
	publishBatch publishFunc
	released     chan struct{} // closed by releaseHandler

	mu sync.Mutex // guards the fields below
	history
	entered    bool   // the handler has been called
	checkpoint []byte // the last that a follower has saved
	changed    chan struct{}
}

func newTrial(tt *testing.T, c cell, id int, failures *testkit.Log[faultKind]) *trial {
	hash := fnv.New64()
	hash.Write([]byte(c.name()))
	t := &trial{
		T:          tt,
		failures:   failures,
		random:     rand.New(rand.NewPCG(*seed, hash.Sum64())),
		account:    sharedAccount,
		streamName: fmt.Sprint("S", id),
		prefix:     fmt.Sprintf("s%d.", id),
		history:    history{cell: c},
		released:   make(chan struct{}),
		changed:    make(chan struct{}, 1),
	}
	if c.usesBucket() {
		t.streamName, t.prefix = fmt.Sprint("KV_B", id), fmt.Sprintf("$KV.B%d.", id)
	}
	t.storedPrefix = t.prefix
	if c.stream.transforms {
		t.storedPrefix = "stored." + t.prefix
	}
	if c.stream.smallQuota {
		t.account = c.site.smallAccount(tt)
	}
	t.url = t.anyServer()
	if c.condition.proxied {
		t.proxy = hawsertest.NewProxy(tt, t.url)
		t.proxy.Delay(hawsertest.Both, c.condition.latency)
		t.url = t.proxy.URL()
	}
	t.admin = t.connect(t.anyServer()).js
	return t
}

func (t *trial) anyServer() string {
	return t.site.servers[t.random.IntN(len(t.site.servers))].URL()
}

func (t *trial) run() {
	t.Cleanup(t.deleteStreams)
	t.createStreams()
	begin, finish := t.beginReading, t.finishReading
	if t.publisher != nil {
		begin, finish = t.beginPublishing, t.finishPublishing
	}
	begin()
	if t.refusal == nil {
		t.condition.script(t)
		finish()
	}
	t.await(func(fault) bool { return true })
	t.program.shutdown()
	t.look()
	t.failWith(t.faults()) // a false report may have come last
}

// record changes the history, from any goroutine.
func (t *trial) record(change func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	change()
	select {
	case t.changed <- struct{}{}:
	default:
	}
}

func (t *trial) faults() []fault {
	t.mu.Lock()
	defer t.mu.Unlock()
	return judge(&t.history)
}

// settle waits until the reader has handled all that the stream holds for it.
func (t *trial) settle() {
	t.await(func(f fault) bool { return f.kind == undelivered })
}

// await waits until no fault is left that matters, or else fails the test.
func (t *trial) await(matters func(fault) bool) {
	if !t.until(func() bool { return !slices.ContainsFunc(judge(&t.history), matters) }) {
		t.failWith(t.faults())
	}
}

// awaitStream waits for a state of the stream.
func (t *trial) awaitStream(what string, reached func(snapshot) bool) {
	if !t.until(func() bool { return reached(t.state) }) {
		t.Errorf("gave up waiting until %s", what)
		t.failNow()
	}
}

// until reports whether reached, which may read the history, became true in time.
func (t *trial) until(reached func() bool) bool {
	deadline := time.Now().Add(*patience)
	for pause := shortestPause; time.Now().Before(deadline); pause = min(2*pause, longestPause) {
		stale := time.After(pause)
		for fresh := true; fresh; {
			t.mu.Lock()
			ok := reached()
			t.mu.Unlock()
			if ok {
				return true
			}
			select {
			case <-t.changed:
			case <-stale:
				fresh = false
			}
		}
		t.look()
	}
	return false
}

// look asks which sequences the stream holds.
func (t *trial) look() snapshot {
	t.retry("get stream info", func(ctx context.Context) error {
		info, err := t.handle.Info(ctx, jetstream.WithDeletedDetails(true))
		if err != nil {
			return err
		}
		if info.Cluster != nil && len(t.site.servers) > 1 && info.Cluster.Leader == "" {
			return fmt.Errorf("%s has no leader", t.streamName)
		}
		t.mu.Lock()
		defer t.mu.Unlock()
		t.state = snapshot{info.State, t.generation}
		return nil
	})
	return t.state
}

// retry is for the test's own calls, which must outlast an election on a busy machine.
func (t *trial) retry(what string, call func(context.Context) error) {
	deadline := time.Now().Add(testkit.Patience)
	for {
		ctx, cancel := context.WithTimeout(context.Background(), attemptTimeout)
		err := call(ctx)
		cancel()
		if err == nil {
			return
		}
		require.True(t, time.Now().Before(deadline), "%s: %v", what, err)
		t.Logf("%s, again after: %v", what, err)
		time.Sleep(longestPause)
	}
}

// failWith ends the test if there are faults.
func (t *trial) failWith(faults []fault) {
	if len(faults) == 0 {
		return
	}
	details := map[faultKind][]string{}
	for _, f := range faults {
		details[f.kind] = append(details[f.kind], f.detail)
	}
	for _, kind := range slices.Sorted(maps.Keys(details)) {
		t.failures.Add(kind)
		some := details[kind][:min(len(details[kind]), 5)]
		t.Errorf("%s, %d times: %s", kind, len(details[kind]), strings.Join(some, "; "))
	}
	t.failNow()
}

// failNow logs the history, and ends the test.
func (t *trial) failNow() {
	t.logConsumers()
	if len(t.site.servers) > 1 {
		t.logReplicas()
	}

	t.mu.Lock()
	defer t.mu.Unlock()
	var handled []uint64
	for _, d := range t.deliveries {
		handled = append(handled, d.sequence)
	}
	t.Logf("%s holds %d to %d without %v; handled %v", t.streamName, t.state.FirstSeq, t.state.LastSeq, t.state.Deleted, handled)
	for _, r := range t.reports[:min(len(t.reports), 10)] {
		t.Logf("reported: %v", r.err)
	}
	t.FailNow()
}

// logConsumers helps to tell a reader that has stopped asking from a server that has passed over messages.
func (t *trial) logConsumers() {
	ctx, cancel := context.WithTimeout(context.Background(), attemptTimeout)
	defer cancel()
	for c := range t.handle.ListConsumers(ctx).Info() {
		t.Logf("consumer %s has delivered up to %d, with ack floor %d; %d await an ack, %d delivery, and %d pulls wait",
			c.Name, c.Delivered.Stream, c.AckFloor.Stream, c.NumAckPending, c.NumPending, c.NumWaiting)
		if c.Cluster != nil {
			t.Logf("it starts at %d, and runs on %s", c.Config.OptStartSeq, c.Cluster.Leader)
		}
	}
}
