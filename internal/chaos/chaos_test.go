// Package chaos_test runs every kind of JetStream writer and reader, of both APIs,
// against a three-node cluster while it breaks the cluster, records what each call
// returned, and checks that record against what the servers acknowledged. A call
// may fail, but each kind must succeed among the faults, and again after the last.
//
// A memory stream with one replica loses its messages whenever its node
// restarts. That is the server's design, so its readers are only required to
// keep going and to report each break in the sequence.
package chaos_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/internal/wait"
	"github.com/hawser/hawser/jetstream"
)

var (
	faultCount = flag.Int("faults", len(faults), "faults to inject; raise it for a soak")
	firstSeed  = flag.Uint64("seed", 1, "seed of the first round; each further round takes the next")
)

const callTimeout = 3 * time.Second

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// Each round has a new cluster, which keeps its history small, and one fault of
// each kind. The seed fixes the faults and the load, but not the timing.
func TestClusterChaos(t *testing.T) {
	for done, seed := 0, *firstSeed; done < *faultCount; done, seed = done+len(faults), seed+1 {
		var planned []fault
		for _, i := range rand.New(rand.NewPCG(seed, 1)).Perm(len(faults))[:min(len(faults), *faultCount-done)] {
			planned = append(planned, faults[i])
		}
		require.NoError(t, injectAll(planned, func(planned []fault) (left []fault) {
			t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
				r := newRound(t, seed)
				left = r.run(planned)
				if len(left) > 0 {
					t.Skipf("%d faults are left for a new cluster, since after %q: %v", len(left), left[0].name, r.unhealthy)
				}
			})
			return left
		}))
	}
}

// injectAll gives the faults that a round has left to another, twice at most.
func injectAll(planned []fault, runRound func([]fault) (left []fault)) error {
	const clusters = 3
	for range clusters {
		planned = runRound(planned)
		if len(planned) == 0 {
			return nil
		}
	}
	return fmt.Errorf("%d clusters have not recovered, and %d faults are left from %q on", clusters, len(planned), planned[0].name)
}

func TestFaultsThatARoundLeavesAreInjectedOrFailTheTest(t *testing.T) {
	var given []int
	recoversFromFive := func(planned []fault) []fault {
		given = append(given, len(planned))
		return planned[min(5, len(planned)):]
	}
	require.NoError(t, injectAll(faults[:12], recoversFromFive))
	require.Equal(t, []int{12, 7, 2}, given)
	require.ErrorContains(t, injectAll(faults[:12], func(planned []fault) []fault { return planned[1:] }), "9 faults are left")
}

// A layout is how a stream is stored.
type layout struct {
	name     string
	replicas int
	storage  jetstream.StorageType
}

var layouts = []layout{
	{"file3", 3, jetstream.FileStorage}, {"memory3", 3, jetstream.MemoryStorage},
	{"file1", 1, jetstream.FileStorage}, {"memory1", 1, jetstream.MemoryStorage},
}

// volatile reports whether the server loses the stream's messages by design.
func (l layout) volatile() bool { return l.replicas == 1 && l.storage == jetstream.MemoryStorage }

// A workload is one stream or bucket, with its writers and readers.
type workload interface {
	stream() string
	// kinds names the calls that it counts, each of which must succeed.
	kinds() []string
	// declare creates or updates it, as a service does when it starts.
	declare(ctx context.Context, js jetstream.JetStream) error
	start()
	// check runs once the cluster is whole and the load has ended.
	check()
}

type round struct {
	*history
	t         *testing.T
	seed      uint64
	rng       *rand.Rand // for the test's own goroutine
	cluster   *hawsertest.Cluster
	proxies   []*hawsertest.Proxy
	drops     *serverDrops // nil unless the servers are old
	restarts  []span       // of any server
	unhealthy error        // why the servers have not recovered from a fault

	admin     jetstream.JetStream                             // connected around the proxies
	clients   []jetstream.JetStream                           // one starts on each node
	volatiles []jetstream.JetStream                           // the same, for the streams that may start over
	older     map[jetstream.JetStream]hawser.JetStreamContext // the other API of each client
	workloads []workload

	readers, writers group
	faultsEnded      chan struct{} // closed once the cluster has recovered from the last fault
}

// A group is a set of goroutines that each repeat one step until they are stopped.
type group struct {
	sync.WaitGroup
	stopped chan struct{}
}

func (g *group) stop() {
	close(g.stopped)
	g.Wait()
}

func newRound(t *testing.T, seed uint64) *round {
	r := &round{history: newHistory(), t: t, seed: seed, rng: rand.New(rand.NewPCG(seed, 0))}
	r.readers.stopped = make(chan struct{})
	r.writers.stopped = make(chan struct{})
	r.faultsEnded = make(chan struct{})
	r.cluster = hawsertest.NewCluster(t, 3, hawsertest.JetStream(),
		hawsertest.Config("cluster { no_advertise: true }\nlame_duck_grace_period: \"2500ms\""))
	var urls []string
	for _, server := range r.cluster.Servers() {
		proxy := hawsertest.NewProxy(t, server.URL())
		r.proxies, urls = append(r.proxies, proxy), append(urls, proxy.URL())
	}
	if !r.cluster.Servers()[0].AtLeast("2.12") {
		r.drops = watchAcks(r.proxies)
	}
	r.admin = r.connect(r.cluster.URL(), false)
	for i := range urls {
		url := strings.Join(slices.Concat(urls[i:], urls[:i]), ",")
		r.clients, r.volatiles = append(r.clients, r.connect(url, false)), append(r.volatiles, r.connect(url, true))
	}
	r.older = map[jetstream.JetStream]hawser.JetStreamContext{}
	for _, js := range slices.Concat(r.clients, r.volatiles, []jetstream.JetStream{r.admin}) {
		var err error
		r.older[js], err = js.Conn().JetStream(hawser.MaxWait(callTimeout))
		require.NoError(t, err)
	}
	for _, l := range layouts {
		r.workloads = append(r.workloads, &streamLoad{round: r, layout: l}, &bucketLoad{round: r, layout: l})
		if !l.volatile() {
			r.workloads = append(r.workloads, &objectLoad{round: r, layout: l}, &counterLoad{round: r, layout: l}, &modifyLoad{round: r, layout: l},
				&cacheLoad{round: r, layout: l})
		} else {
			r.workloads = append(r.workloads, &leaderLoad{round: r, layout: l}) // whose fence must outlast the bucket
		}
		if !l.volatile() && r.cluster.Servers()[0].AtLeast("2.12") {
			r.workloads = append(r.workloads, &timerLoad{round: r, layout: l})
		}
		if server := r.cluster.Servers()[0]; l.storage == jetstream.FileStorage {
			r.workloads = append(r.workloads, &leaderLoad{round: r, layout: l},
				&eventLoad{round: r, layout: l, atomic: server.AtLeast("2.12.1"), fast: server.AtLeast("2.14")})
		}
	}
	return r
}

func (r *round) connect(url string, mayStartOver bool) jetstream.JetStream {
	onError := func(_ *hawser.Conn, sub *hawser.Subscription, err error) {
		if errors.Is(err, hawser.ErrStreamReplaced) && !mayStartOver {
			r.violate(r.now(), "a stream that was never replaced is said to be: %v (subscription %v)", err, sub)
		}
	}
	nc, err := hawser.Connect(url, hawser.DontRandomize(), hawser.LinkTimeout(3*time.Second), hawser.ErrorHandler(onError))
	require.NoError(r.t, err)
	r.t.Cleanup(nc.Close)
	js, err := jetstream.New(nc, jetstream.WithDefaultTimeout(callTimeout))
	require.NoError(r.t, err)
	return js
}

func (r *round) client(l layout, rng *rand.Rand) jetstream.JetStream {
	if l.volatile() {
		return pick(rng, r.volatiles...)
	}
	return pick(rng, r.clients...)
}

func pick[T any](rng *rand.Rand, choices ...T) T { return choices[rng.IntN(len(choices))] }

func upTo(rng *rand.Rand, d time.Duration) time.Duration { return time.Duration(rng.Int64N(int64(d))) }

// repeat runs step in g, with random pauses of up to the given length.
func (r *round) repeat(g *group, pause time.Duration, step func(*rand.Rand)) {
	rng := rand.New(rand.NewPCG(r.seed, r.rng.Uint64()))
	g.Go(func() {
		for {
			select {
			case <-g.stopped:
				return
			case <-time.After(upTo(rng, pause)):
				step(rng)
			}
		}
	})
}

// linger leaves a reader open for a random time, often across a fault.
func (r *round) linger(rng *rand.Rand) {
	select {
	case <-r.readers.stopped:
	case <-r.faultsEnded:
	case <-time.After(upTo(rng, pick(rng, 100*time.Millisecond, time.Second, 10*time.Second))):
	}
}

// A firstResult counts a call that runs in the background. That has succeeded only
// once it calls its handler.
type firstResult struct {
	count   func(error) // all but the first are ignored
	counted chan struct{}
}

func (r *round) firstResult(c call) firstResult {
	var once sync.Once
	began, counted := r.now(), make(chan struct{})
	return firstResult{counted: counted, count: func(err error) {
		once.Do(func() {
			r.count(c, began, err)
			close(counted)
		})
	}}
}

func (f firstResult) succeed() { f.count(nil) }

// lingerFor is linger, except that after the last fault it waits for the result.
func (r *round) lingerFor(rng *rand.Rand, first firstResult) {
	r.linger(rng)
	if wait.IsClosed(r.faultsEnded) {
		select {
		case <-r.readers.stopped:
		case <-first.counted:
		}
	}
}

// callContext bounds a call of many round trips. After the last fault it has to succeed, on however busy a machine.
func (r *round) callContext() (context.Context, context.CancelFunc) {
	if wait.IsClosed(r.faultsEnded) {
		return context.WithTimeout(context.Background(), testkit.Patience/3)
	}
	return context.WithTimeout(context.Background(), callTimeout)
}

// retry repeats a call through elections, and returns its last error.
func retry(call func(context.Context) error) (err error) {
	for deadline := time.Now().Add(testkit.Patience); time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
		ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
		err = call(ctx)
		cancel()
		if err == nil {
			break
		}
	}
	return err
}

// run returns the fault that the servers have not recovered from, and those after it.
func (r *round) run(planned []fault) (left []fault) {
	var kinds []string
	for _, w := range r.workloads {
		require.NoError(r.t, retry(func(ctx context.Context) error { return w.declare(ctx, r.admin) }), w.stream())
		r.expect(w.stream(), w.kinds()...)
		kinds = append(kinds, w.kinds()...)
	}
	r.expect(drainedHandler.stream, drainedHandler.kind, drainedPublish.kind)
	for _, w := range r.workloads {
		w.start()
	}
	func() {
		defer r.writers.stop() // last, since a reader ends with a message that is new
		defer r.readers.stop()
		left = r.inject(planned)
		if len(left) == 0 {
			r.checkEveryCallWorks()
		}
	}()
	// A part of a round is too short for each kind of call to have its turn.
	if dead := r.deadAmongFaults(kinds); len(dead) > 0 && len(planned)-len(left) == len(faults) {
		r.violate(0, "these never succeeded between the first fault and the last: %q", dead)
	}
	for _, w := range r.workloads {
		w.check()
	}
	for _, check := range r.checks {
		check()
	}
	r.checkNoConsumerIsLeft()

	r.t.Logf("server %s, %d faults in %v; calls that succeeded: %s",
		r.cluster.Servers()[0].Version(), len(planned)-len(left), r.now().Round(time.Second), r.totals())
	if report := r.report(); report != "" {
		r.t.Errorf("repeat with -seed %d\n%s", r.seed, report)
	}
	return left
}

func (r *round) inject(planned []fault) (left []fault) {
	during := span{never, never}
	for i, f := range planned {
		time.Sleep(500*time.Millisecond + upTo(r.rng, 500*time.Millisecond))
		during.began = min(during.began, r.now())
		r.setFaults(during)
		r.note("%s", f.name)
		f.inject(r)
		if !r.awaitCluster() {
			return planned[i:]
		}
	}
	during.ended = r.now()
	r.setFaults(during)
	close(r.faultsEnded)
	return nil
}

// checkEveryCallWorks lets the load go on until each call has succeeded once more.
func (r *round) checkEveryCallWorks() {
	began := r.now()
	_ = retry(func(context.Context) error { // what it gives up on is reported below
		if !r.worksAfterFaults(drainedHandler) || !r.worksAfterFaults(drainedPublish) {
			r.deploy(1)
		}
		if len(r.deadAfterFaults()) > 0 {
			return errors.New("not yet")
		}
		return nil
	})
	for _, dead := range r.deadAfterFaults() {
		r.violate(began, "%s", dead)
	}
	r.t.Logf("the calls after the last fault took %v", (r.now() - began).Round(time.Millisecond))
}

func (r *round) checkNoConsumerIsLeft() {
	err := retry(func(ctx context.Context) error {
		for _, w := range r.workloads {
			stream, err := r.admin.Stream(ctx, w.stream())
			if err != nil {
				return err
			}
			names := stream.ConsumerNames(ctx)
			var left []string
			for consumer := range names.Name() {
				if !slices.Contains(durables, consumer) {
					left = append(left, consumer)
				}
			}
			if len(left) > 0 {
				return fmt.Errorf("%d consumers are left on %s, such as %s", len(left), w.stream(), left[0])
			}
			if err := names.Err(); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		r.violate(r.now(), "%v", err)
	}
}
