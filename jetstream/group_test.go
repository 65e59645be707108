package jetstream_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
)

func partitions(n int) (filters []string) {
	for i := range n {
		filters = append(filters, fmt.Sprintf("orders.%d.>", i))
	}
	return filters
}

// A groupBench has a group on ORDERS, whose jobs are numbered as they are published.
type groupBench struct {
	*bench
	cfg  jetstream.GroupConfig
	next int
	done testkit.Log[groupCall]
}

type groupCall struct {
	member, job int
	subject     string
	fence       uint64
}

func newGroupBench(t *testing.T, parts int, ttl time.Duration) *groupBench {
	g := &groupBench{bench: newBench(t), cfg: jetstream.GroupConfig{Stream: "ORDERS", Name: "G", Partitions: partitions(parts), Bucket: "L", TTL: ttl}}
	must(g.admin.CreateKeyValue(g.ctx, jetstream.KeyValueConfig{Bucket: "L"}))
	if parts > 0 {
		must(g.admin.UpdateStream(g.ctx, jetstream.StreamConfig{Name: "ORDERS", Subjects: g.cfg.Partitions, Storage: orders().Storage}))
	}
	return g
}

func (g *groupBench) publish(keys ...string) {
	for _, key := range keys {
		must(g.admin.Publish(g.ctx, "orders."+key, []byte(strconv.Itoa(g.next))))
		g.next++
	}
}

// join starts a member whose successes are logged. h may be nil.
func (g *groupBench) join(js jetstream.JetStream, member int, h hawser.HandlerFunc, opts ...jetstream.WorkOpt) *jetstream.Worker {
	return must(jetstream.JoinGroup(g.ctx, js, g.cfg, func(ctx context.Context, m *hawser.Msg) error {
		if h != nil {
			if err := h(ctx, m); err != nil {
				return err
			}
		}
		fence, _ := jetstream.FenceOf(ctx)
		g.done.Add(groupCall{member, jobOf(m), m.Subject, fence})
		return nil
	}, opts...))
}

func (g *groupBench) connect() (*testkit.Client, jetstream.JetStream) {
	nc := testkit.Connect(g.t, g.server.URL())
	return nc, must(jetstream.New(nc.Conn))
}

func (g *groupBench) jobs(n int) (jobs []int) {
	for _, call := range g.done.Await(g.t, n) {
		jobs = append(jobs, call.job)
	}
	return jobs
}

// owners sends a job through each partition, and returns the calls by subject.
func (g *groupBench) owners() map[string]groupCall {
	for part := range g.cfg.Partitions {
		g.publish(strconv.Itoa(part) + ".k")
	}
	owners := map[string]groupCall{}
	for _, call := range g.done.Await(g.t, g.next) {
		owners[call.subject] = call
	}
	return owners
}

func (g *groupBench) awaitShares(want ...int) (owners map[string]groupCall) {
	testkit.Eventually(g.t, fmt.Sprint("the shares are ", want), func() bool {
		owners = g.owners()
		counts := map[int]int{}
		for _, call := range owners {
			counts[call.member]++
		}
		return slices.Equal(want, slices.Sorted(maps.Values(counts)))
	})
	return owners
}

func (g *groupBench) pending() int {
	return must(g.admin.Consumer(g.ctx, "ORDERS", "G-0")).CachedInfo().NumAckPending
}

// With a TTL of an hour, nothing here can wait for a lease to run out.
func TestMembersShareEvenlyAndMoveOnlyWhatMustMove(t *testing.T) {
	g := newGroupBench(t, 6, time.Hour)
	first := g.join(g.js, 0, nil)
	before := g.awaitShares(6)
	second, js := g.connect()
	for member, shares := range [][]int{{3, 3}, {2, 2, 2}} {
		g.join(js, member+1, nil)
		after := g.awaitShares(shares...)
		for subject, call := range after {
			if call.member == member+1 {
				require.Greater(t, call.fence, before[subject].fence)
			} else {
				require.Equal(t, before[subject].fence, call.fence, "%s was paused", subject)
			}
		}
		before = after
		_, js = g.connect()
	}
	require.NoError(t, second.Shutdown(g.ctx))
	g.awaitShares(3, 3)
	require.NoError(t, first.Err())
	first.Stop()
	testkit.Receive(t, first.Done())
	require.Equal(t, jetstream.ErrWorkerStopped, first.Err())
	g.awaitShares(6)
	require.Empty(t, g.shutDown())
	require.Empty(t, second.Reports.All())
}

func TestAPartitionMovesOnlyAfterItsHandlersHaveFinished(t *testing.T) {
	g, gate := newGroupBench(t, 0, time.Hour), newGate()
	g.publish("a", "a", "a")
	active := g.join(g.js, 0, gate.handle, concurrently(3))
	gate.entered.Await(t, 1)
	_, js := g.connect()
	g.join(js, 1, nil)
	ended := make(chan error, 1)
	go func() { ended <- g.Shutdown(g.ctx) }()
	testkit.Eventually(t, "it drains", g.IsDraining)
	require.Empty(t, g.done.All())
	close(gate.pass)
	require.NoError(t, testkit.Receive(t, ended))
	require.Equal(t, hawser.ErrConnectionDraining, active.Err())
	require.Equal(t, []int{0, 1, 2}, g.jobs(3))
	require.Equal(t, 0, g.done.All()[0].member)
}

func TestANewOwnerFinishesWhatADeadOneLeftBeforeAnythingLater(t *testing.T) {
	g, gate := newGroupBench(t, 0, 2*time.Second), newGate()
	g.publish("a", "b", "a", "a")
	g.join(g.js, 0, func(ctx context.Context, m *hawser.Msg) error {
		if m.Subject == "orders.b" {
			return nil
		}
		return gate.handle(ctx, m)
	}, concurrently(4))
	testkit.Eventually(t, "only one key is left", func() bool { return len(g.done.All()) == 1 && g.pending() == 3 })
	g.Close()
	// Whoever has the oldest message for a moment puts it behind the others.
	c := must(g.admin.Consumer(g.ctx, "ORDERS", "G-0"))
	require.NoError(t, must(c.Next()).NakWithDelay(1700*time.Millisecond))
	g.publish("a")
	_, js := g.connect()
	g.join(js, 1, nil, concurrently(4))
	require.Equal(t, []int{1, 0, 2, 3, 4}, g.jobs(5))
}

func TestAGroupKeepsItsOrderThroughLostFrames(t *testing.T) {
	t.Parallel()
	for name, lose := range map[string]func(*groupBench){
		"a delivery": func(g *groupBench) { g.drop(1) },
		"a delivery and its link": func(g *groupBench) {
			dropped := g.proxy.DropNext(hawsertest.ToClient, func(f hawsertest.Frame) bool { return string(f.Data) == "1" })
			go func() {
				<-dropped
				g.proxy.Cut()
			}()
		},
		"an ack, and its repeat": func(g *groupBench) { // so that the job comes again
			for range 2 {
				g.proxy.DropNext(hawsertest.ToServer, func(f hawsertest.Frame) bool { return string(f.Data) == "+ACK" })
			}
		},
		"an ack": func(g *groupBench) {
			g.proxy.DropNext(hawsertest.ToServer, func(f hawsertest.Frame) bool { return string(f.Data) == "+ACK" })
		},
	} {
		t.Run(name, func(t *testing.T) {
			g := newGroupBench(t, 0, 3*time.Second)
			lose(g)
			g.publish("a", "a", "a", "a")
			g.join(g.js, 0, nil, concurrently(5))
			g.jobs(4)
			testkit.Eventually(t, "all is settled", func() bool { return g.pending() == 0 })
			require.Equal(t, []int{0, 1, 2, 3}, g.jobs(4))
		})
	}
}

func TestAKeyGoesOnOnlyAfterItsAckIsConfirmed(t *testing.T) {
	g := newGroupBench(t, 0, time.Hour)
	var acks testkit.Log[string]
	g.proxy.Filter(hawsertest.ToServer, func(f hawsertest.Frame) bool {
		lost := string(f.Data) == "+ACK" && len(acks.All()) < 2
		if lost {
			acks.Add(fmt.Sprint(len(g.done.All())))
		}
		return !lost
	})
	g.publish("a", "a")
	g.join(g.js, 0, func(_ context.Context, m *hawser.Msg) error { return m.Ack() }, concurrently(2))
	require.Equal(t, []int{0, 1}, g.jobs(2))
	require.Equal(t, []string{"1", "1"}, acks.All())
}

func TestAFailingKeyOfAGroupWaitsOrBecomesALetter(t *testing.T) {
	for name, fail := range map[string]hawser.HandlerFunc{
		"an error":    failWith(errJob),
		"its own nak": func(_ context.Context, m *hawser.Msg) error { return errors.Join(m.Nak(), errJob) },
	} {
		t.Run(name, func(t *testing.T) {
			g := newGroupBench(t, 0, time.Hour)
			g.letterBox(jetstream.StreamConfig{})
			g.publish("a", "a", "b", "b")
			var mended atomic.Bool
			failing := func(ctx context.Context, m *hawser.Msg) error {
				if jobOf(m) == 0 && !mended.Load() {
					return fail(ctx, m)
				}
				return nil
			}
			w := g.join(g.js, 0, failing, jetstream.WorkBackoff(time.Millisecond))
			g.AwaitError(t, errJob)
			require.Equal(t, []int{2, 3}, g.jobs(2))
			w.Stop()
			testkit.Receive(t, w.Done())

			fail = failWith(errJob)
			g.join(g.js, 0, failing, jetstream.WorkDeadLetter("dead.a", 1))
			require.Equal(t, []int{2, 3, 1}, g.jobs(3))
			mended.Store(true)
			require.Equal(t, 1, must(jetstream.Redrive(g.ctx, g.js, "DEAD", "")))
		})
	}
}

func TestAHandlersContextEndsWithItsLease(t *testing.T) {
	g := newGroupBench(t, 0, 2*time.Second)
	box := g.letterBox(jetstream.StreamConfig{})
	g.publish("a")
	began, causes := make(chan uint64, 1), make(chan error, 1)
	var once sync.Once
	g.join(g.js, 0, func(ctx context.Context, _ *hawser.Msg) (err error) {
		once.Do(func() {
			fence, _ := jetstream.FenceOf(ctx)
			began <- fence
			<-ctx.Done()
			err = ctx.Err()
			causes <- context.Cause(ctx)
		})
		return err
	}, jetstream.WorkDeadLetter("dead.a", 1), jetstream.WorkTimeout(time.Hour))
	fence := testkit.Receive(t, began)
	g.proxy.Stall(hawsertest.Both)
	require.Equal(t, jetstream.ErrLeaseLost, testkit.Receive(t, causes))
	g.proxy.Resume()
	require.Greater(t, g.done.Await(t, 1)[0].fence, fence)
	g.awaitLetters(box, 0)
	_, inGroup := jetstream.FenceOf(g.ctx)
	require.False(t, inGroup)
}

func TestJoinGroupRefusesWithTheReason(t *testing.T) {
	g := newGroupBench(t, 2, 0)
	must(g.admin.CreateKeyValue(g.ctx, jetstream.KeyValueConfig{Bucket: "other"}))
	must(g.admin.CreateConsumer(g.ctx, "ORDERS", jetstream.ConsumerConfig{Durable: "mine-0"}))
	g.join(g.js, 0, nil)
	type config = jetstream.GroupConfig
	for reason, change := range map[string]func(*config){
		"overlap":               func(c *config) { c.Partitions = []string{"orders.0.>", "orders.*.a"} },
		"other partitions, 2":   func(c *config) { c.Partitions = nil },
		`in bucket "L"`:         func(c *config) { c.Bucket = "other" },
		"belongs to no group":   func(c *config) { c.Name = "mine" },
		"the Name of a group":   func(c *config) { c.Name = "a.b" },
		"needs a Bucket":        func(c *config) { c.Bucket = "" },
		"bucket not found":      func(c *config) { c.Bucket = "none" },
		"stream not found":      func(c *config) { c.Stream = "NONE" },
		"the TTL of a group":    func(c *config) { c.TTL = 10 },
		"cannot be negative":    func(c *config) { c.MaxAckPending = -1 },
		"invalid subject":       func(c *config) { c.Partitions = []string{"a..b"} },
		"at most 1024 partitio": func(c *config) { c.Partitions = partitions(1025) },
	} {
		cfg := g.cfg
		change(&cfg)
		require.ErrorContains(t, failure(jetstream.JoinGroup(g.ctx, g.js, cfg, failWith(nil))), reason)
	}
	require.ErrorContains(t, failure(jetstream.JoinGroup(g.ctx, g.js, g.cfg, failWith(nil), jetstream.PullPriorityGroup("a"))), "PullPriorityGroup")
	require.ErrorContains(t, failure(jetstream.JoinGroup(g.ctx, g.js, g.cfg, failWith(nil), jetstream.WorkDeadLetter("orders.1.dead", 1))), "its own dead letters")

	slices.Reverse(g.cfg.Partitions)
	g.cfg.TTL = time.Minute
	g.join(g.js, 1, nil)
	require.Equal(t, 30*time.Second, must(g.admin.Consumer(g.ctx, "ORDERS", "G-1")).CachedInfo().Config.AckWait)
	require.Empty(t, g.Reports.All())

	g.cfg.Name, g.cfg.Partitions = "ünïcode", partitions(1)
	g.join(g.js, 2, nil)
	require.ErrorContains(t, g.AwaitError(t, jetstream.ErrSubjectsUncovered).Err, "orders.1.>")
}

// It follows docs/groups.md.
func TestAGroupIsResizedWithoutLosingOrder(t *testing.T) {
	for _, retention := range []jetstream.RetentionPolicy{jetstream.LimitsPolicy, jetstream.InterestPolicy, jetstream.WorkQueuePolicy} {
		t.Run(retention.String(), func(t *testing.T) {
			g := newGroupBench(t, 0, time.Hour)
			require.NoError(t, g.admin.DeleteStream(g.ctx, "ORDERS"))
			var old *jetstream.Worker
			for round, n := range []int{2, 3} {
				stream := must(g.admin.CreateOrUpdateStream(g.ctx, jetstream.StreamConfig{
					Name: "ORDERS", Subjects: []string{"orders.*"}, Retention: retention,
					SubjectTransform: &jetstream.SubjectTransformConfig{Source: "orders.*", Destination: fmt.Sprintf("orders.{{partition(%d,1)}}.{{wildcard(1)}}", n)},
				}))
				if old != nil {
					testkit.Eventually(t, "the group has caught up", func() bool {
						return g.pending()+must(stream.Consumer(g.ctx, "G-1")).CachedInfo().NumAckPending == 0
					})
					old.Stop()
					testkit.Receive(t, old.Done())
					require.NoError(t, errors.Join(stream.DeleteConsumer(g.ctx, "G-0"), stream.DeleteConsumer(g.ctx, "G-1")))
					if retention == jetstream.LimitsPolicy {
						g.cfg.StartSequence = must(stream.Info(g.ctx)).State.LastSeq + 1
					}
				}
				g.cfg.Partitions = partitions(n)
				old = g.join(g.js, round, nil, concurrently(2))
				g.publish(strings.Split("a b c d e f a b c d e f", " ")...)
				g.jobs(g.next)
			}
			require.ElementsMatch(t, upTo(0, 24), g.jobs(24))
			last := map[int]int{}
			for _, job := range g.jobs(24) {
				require.GreaterOrEqual(t, job, last[job%6])
				last[job%6] = job
			}
			require.Empty(t, g.Reports.All())

			testkit.Eventually(t, "the pull waits", func() bool { return must(g.admin.Consumer(g.ctx, "ORDERS", "G-0")).CachedInfo().NumWaiting == 1 })
			require.NoError(t, g.admin.DeleteConsumer(g.ctx, "ORDERS", "G-0"))
			testkit.Receive(t, old.Done())
			require.ErrorIs(t, old.Err(), jetstream.ErrConsumerDeleted)
		})
	}
}

func TestShutdownFromAGroupsHandlerDoesNotWaitForItself(t *testing.T) {
	g := newGroupBench(t, 2, time.Hour)
	g.publish("0.a")
	w := g.join(g.js, 0, func(context.Context, *hawser.Msg) error { return g.Shutdown(g.ctx) })
	testkit.Receive(t, w.Done())
	testkit.Receive(t, g.Closed)
	require.Zero(t, g.pending())
	require.Empty(t, g.Reports.All())
}

// Members of later releases must find the same.
func TestAGroupsStoredFormat(t *testing.T) {
	g := newGroupBench(t, 2, time.Hour)
	g.cfg.Name = "pay+"
	g.join(g.js, 0, nil)
	g.awaitShares(2)
	cfg := must(g.admin.Consumer(g.ctx, "ORDERS", "pay+-1")).CachedInfo().Config
	require.Equal(t, "orders.1.>", cfg.FilterSubject)
	require.Subset(t, cfg.Metadata, map[string]string{"hawser.group.bucket": "L", "hawser.group.partitions": "2:04699ba2c851c553bc42b6885d80caea32d828fa55e588fab7abac7eff94844f"})

	leases := must(g.admin.KeyValue(g.ctx, "L"))
	keys := must(leases.Keys(g.ctx))
	require.Regexp(t, `^group\.ORDERS\.pay=2B\.members\.\d+$`, keys[0])
	require.Equal(t, []string{"group.ORDERS.pay=2B.partitions.0", "group.ORDERS.pay=2B.partitions.1"}, keys[1:])
	member := must(leases.Get(g.ctx, keys[0])).Value()
	require.Regexp(t, `^{"id":"\w+","ttl_ms":3600000}$`, string(member))
	require.Equal(t, member, must(leases.Get(g.ctx, keys[1])).Value())
}

func TestJobsOfAGroupThatHaveLostManyDeliveriesTakeTurns(t *testing.T) {
	g := newGroupBench(t, 0, time.Hour)
	box := g.letterBox(jetstream.StreamConfig{})
	w := g.join(g.js, 0, nil)
	w.Stop()
	testkit.Receive(t, w.Done())
	g.publish("a", "b", "c")
	c := must(g.admin.Consumer(g.ctx, "ORDERS", "G-0"))
	for range 4 {
		for _, m := range []jetstream.Msg{must(c.Next()), must(c.Next()), must(c.Next())} {
			require.NoError(t, m.Nak())
		}
		require.NoError(t, g.admin.Conn().Flush())
	}
	g.join(g.js, 1, nil, jetstream.WorkDeadLetter("dead.a", 1))
	require.ElementsMatch(t, []int{0, 1, 2}, g.jobs(3))
	g.awaitLetters(box, 0)
}

func TestAMemberTakesANumberWhoseMarkerIsGone(t *testing.T) {
	g := newGroupBench(t, 0, 2*time.Second)
	leases := must(g.admin.KeyValue(g.ctx, "L"))
	for number := range 20 {
		require.NoError(t, leases.Delete(g.ctx, "group.ORDERS.G.members."+strconv.Itoa(number)))
	}
	// The markers go after the watcher has shown them, as if they had expired.
	expire := sync.OnceValue(func() error { return must(g.admin.Stream(g.ctx, "KV_L")).Purge(g.ctx) })
	g.proxy.Filter(hawsertest.ToServer, func(f hawsertest.Frame) bool { return !strings.HasPrefix(f.Subject, "$KV.L.") || expire() == nil })
	g.join(g.js, 0, nil)
	g.publish("a")
	require.Equal(t, []int{0}, g.jobs(1))
}

func TestAMemberThatCannotWriteItsLeaseSaysSoOnce(t *testing.T) {
	g := newGroupBench(t, 0, 2*time.Second)
	must(g.admin.UpdateKeyValue(g.ctx, jetstream.KeyValueConfig{Bucket: "L", MaxBytes: 1}))
	var writes testkit.Log[string]
	g.proxy.Filter(hawsertest.ToServer, func(f hawsertest.Frame) bool {
		if strings.HasPrefix(f.Subject, "$KV.L.") {
			writes.Add(f.Subject)
		}
		return true
	})
	g.join(g.js, 0, nil)
	writes.Await(t, 3)
	require.Len(t, g.Reports.Await(t, 1), 1)
	require.ErrorContains(t, g.Reports.All()[0].Err, `bucket "L"`)
	must(g.admin.UpdateKeyValue(g.ctx, jetstream.KeyValueConfig{Bucket: "L"}))
	g.publish("a")
	require.Equal(t, []int{0}, g.jobs(1))
}
