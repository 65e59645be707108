package jetstream_test

import (
	"context"
	"encoding/json"
	"errors"
	"runtime"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
)

// A projection is a follower of ORDERS, with the numbers that it has had.
type projection struct {
	*jetstream.Follower
	got testkit.Log[int]
}

func (p *projection) add(_ context.Context, m *hawser.Msg) error {
	p.got.Add(must(strconv.Atoi(string(m.Data))))
	return nil
}

func (b *bench) follow(opts ...jetstream.FollowOpt) *projection {
	p := new(projection)
	p.Follower = must(jetstream.Follow(b.ctx, wrapped{b.js}, "ORDERS", p.add, opts...))
	return p
}

func (b *bench) orders() jetstream.Stream { return must(b.admin.Stream(b.ctx, "ORDERS")) }

func (b *bench) replaceOrders() { b.reconfigure(func(*jetstream.StreamConfig) {}) }

// drainFollowers returns once a drain has come to the followers, and has asked them to end.
func (b *bench) drainFollowers() {
	require.NoError(b.t, b.Drain())
	testkit.Eventually(b.t, "no follower can start", func() bool {
		_, err := jetstream.Follow(b.ctx, b.js, "ORDERS", func(context.Context, *hawser.Msg) error { return nil })
		return errors.Is(err, hawser.ErrConnectionDraining)
	})
	require.NoError(b.t, b.Drain()) // it waits for the lock under which they are asked
}

// checkpointAfter stores so many messages, and returns a checkpoint after them that has been through JSON.
func (b *bench) checkpointAfter(count int) (c jetstream.Checkpoint) {
	b.store(0, count, 0)
	p := b.follow()
	require.NoError(b.t, p.CatchUp(b.ctx))
	p.Stop()
	require.NoError(b.t, json.Unmarshal(must(json.Marshal(p.Checkpoint())), &c))
	require.Equal(b.t, p.Checkpoint(), c)
	return c
}

func TestCatchUpOnAnEmptyAFilteredAndAnAlreadyReadStream(t *testing.T) {
	b := newBench(t)
	all, filtered := b.follow(), b.follow(jetstream.FollowSubjects("orders.b", "orders.c"))
	require.NoError(t, all.CatchUp(b.ctx))
	must(b.admin.Publish(b.ctx, "orders.c", []byte("0")))
	b.store(1, 500, 0)
	for range 2 {
		require.NoError(t, errors.Join(all.CatchUp(b.ctx), filtered.CatchUp(b.ctx)))
		require.Equal(t, upTo(0, 500), all.got.All())
		require.Equal(t, []int{0}, filtered.got.All())
	}
	require.Equal(t, []uint64{500, 1}, []uint64{all.Checkpoint().Sequence, filtered.Checkpoint().Sequence})

	resumed := b.follow(jetstream.FollowFrom(all.Checkpoint()))
	require.NoError(t, resumed.CatchUp(b.ctx))
	require.NoError(t, b.orders().Purge(b.ctx))
	require.NoError(t, b.follow().CatchUp(b.ctx))
	require.NoError(t, resumed.WaitFor(b.ctx, must(b.js.Publish(b.ctx, "orders.a", []byte("500"))).Sequence))
	require.Equal(t, []int{500}, resumed.got.All())
	require.NoError(t, filtered.WaitFor(b.ctx, 501))

	soon, cancel := context.WithTimeout(b.ctx, 100*time.Millisecond)
	defer cancel()
	require.Equal(t, context.DeadlineExceeded, all.WaitFor(soon, 502))
	require.Empty(t, b.Finish(t))
}

func TestCatchUpWaitsForADeliveryThatWasLost(t *testing.T) {
	b := newBench(t)
	p := b.follow()
	b.drop(2)
	b.store(0, 3, 0)
	require.NoError(t, p.CatchUp(b.ctx))
	require.Equal(t, upTo(0, 3), p.got.All())
	b.restart()
	b.store(3, 5, 0)
	require.NoError(t, p.CatchUp(b.ctx))
	require.Equal(t, upTo(0, 5), p.got.All())
}

func TestAFollowersErrorNeverSkipsTheMessage(t *testing.T) {
	b, p := newBench(t), new(projection)
	b.store(0, 5, 0)
	var calls atomic.Int32
	var operations testkit.Log[hawser.Operation]
	f := must(jetstream.Follow(b.ctx, b.js, "ORDERS", func(ctx context.Context, m *hawser.Msg) error {
		switch calls.Add(1) {
		case 2:
			return errNoStock
		case 3:
			panic("boom")
		case 6:
			return jetstream.Permanent(errNoStock)
		}
		return p.add(ctx, m)
	}, jetstream.FollowWith(func(next hawser.HandlerFunc) hawser.HandlerFunc {
		return func(ctx context.Context, m *hawser.Msg) error {
			operations.Add(hawser.OperationOf(ctx))
			return next(ctx, m)
		}
	})))
	require.ErrorIs(t, f.CatchUp(b.ctx), errNoStock)
	require.Equal(t, upTo(0, 3), p.got.All())
	require.EqualValues(t, 3, f.Checkpoint().Sequence)
	require.True(t, jetstream.IsPermanent(f.Err()))
	require.Equal(t, hawser.OpFollow, operations.All()[0])
	var failed [][2]uint64
	for _, e := range testkit.OfType[*jetstream.HandlerError](b.Finish(t)) {
		failed = append(failed, [2]uint64{e.Sequence, e.Deliveries})
	}
	require.Equal(t, [][2]uint64{{2, 1}, {2, 2}, {4, 1}}, failed)
}

func TestAFollowerSaysHowFarItLagsAndWhyItEnded(t *testing.T) {
	b := newBench(t)
	b.store(0, 7, 0)
	stuck := must(jetstream.Follow(b.ctx, b.js, "ORDERS", func(ctx context.Context, _ *hawser.Msg) error {
		<-ctx.Done()
		return ctx.Err()
	}))
	testkit.Eventually(t, "all are counted", func() bool { return stuck.Lag() == 7 })
	require.NoError(t, stuck.Err())
	stuck.Stop()
	require.Equal(t, jetstream.ErrFollowerStopped, stuck.WaitFor(b.ctx, 1))
	require.Zero(t, stuck.Checkpoint().Sequence)

	self := make(chan *jetstream.Follower, 1)
	quitter := must(jetstream.Follow(b.ctx, b.js, "ORDERS", func(context.Context, *hawser.Msg) error {
		(<-self).Stop()
		return nil
	}))
	self <- quitter
	testkit.Receive(t, quitter.Done())
	require.EqualValues(t, 1, quitter.Checkpoint().Sequence)

	drained := b.follow()
	require.NoError(t, drained.CatchUp(b.ctx))
	testkit.Eventually(t, "none is left", func() bool { return drained.Lag() == 0 })
	require.NoError(t, b.Shutdown(b.ctx))
	require.Equal(t, hawser.ErrConnectionDraining, drained.Err())
	b.awaitConsumers(0)
	require.Empty(t, b.Finish(t))
}

func TestACheckpointDetectsAnotherStream(t *testing.T) {
	for _, version := range []string{"v2.10.27", "v2.15.3"} {
		t.Run(version, func(t *testing.T) {
			b := newBench(t, hawsertest.Version(version))
			from := func(c jetstream.Checkpoint, opts ...jetstream.FollowOpt) error {
				return failure(jetstream.Follow(b.ctx, b.js, "ORDERS", failWith(nil), append(opts, jetstream.FollowFrom(c))...))
			}
			c := b.checkpointAfter(3)
			b.restart()
			require.NoError(t, from(c))
			ahead := c
			ahead.Sequence, ahead.Time = 9, time.Now()
			require.ErrorIs(t, from(ahead), jetstream.ErrStreamBehind)
			require.ErrorIs(t, from(jetstream.Checkpoint{Stream: "OTHER"}), jetstream.ErrInvalidOption)

			b.store(3, 6, 0)
			require.NoError(t, b.orders().Purge(b.ctx, jetstream.WithPurgeSequence(4)))
			require.NoError(t, from(c))
			require.NoError(t, b.orders().Purge(b.ctx, jetstream.WithPurgeSequence(6)))
			require.Equal(t, &hawser.SequencesGoneError{Stream: "ORDERS", First: 4, Last: 5}, from(c))
			require.NoError(t, errors.Join(from(c, jetstream.FollowPastGaps()), from(c, jetstream.FollowSubjects("orders.a"))))

			b.replaceOrders()
			for _, count := range []int{1, 5} {
				b.store(0, count, 0)
				require.ErrorIs(t, from(c), hawser.ErrStreamReplaced)
			}
		})
	}
}

func TestACheckpointKeepsItsFormat(t *testing.T) {
	const stored = `{"stream":"ORDERS","seq":7,"time":"2026-12-26T10:00:00.123456789Z","stream_created":"2026-01-02T03:04:05Z"}`
	const whole = `{"stream":"ORDERS","seq":7,"time":"2026-12-26T10:00:00.123456789Z","filters":"a.* b","passed":9,"holes_until":20,"unread":4}`
	for _, text := range []string{stored, whole} {
		var c jetstream.Checkpoint
		require.NoError(t, json.Unmarshal([]byte(text), &c))
		require.Equal(t, text, string(must(json.Marshal(c))))
	}
}

func TestAFollowerEndsAtAReplacedStreamAndAtAGap(t *testing.T) {
	b := newBench(t)
	b.store(0, 2, 0)
	strict, lenient := b.follow(), b.follow(jetstream.FollowPastGaps())
	require.NoError(t, errors.Join(strict.CatchUp(b.ctx), lenient.CatchUp(b.ctx)))
	during := func(change func()) {
		b.proxy.Refuse(true)
		b.proxy.Cut()
		change()
		b.proxy.Refuse(false)
	}
	during(func() {
		b.store(2, 5, 0)
		require.NoError(t, b.orders().Purge(b.ctx, jetstream.WithPurgeKeep(1)))
	})
	require.Equal(t, &hawser.SequencesGoneError{Stream: "ORDERS", First: 3, Last: 4}, strict.CatchUp(b.ctx))
	require.NoError(t, lenient.CatchUp(b.ctx))
	during(func() {
		b.replaceOrders()
		b.store(0, 2, 0)
	})
	require.Equal(t, hawser.ErrStreamReplaced, lenient.CatchUp(b.ctx))
	require.Equal(t, []int{0, 1, 4}, lenient.got.All())
}

func (b *bench) storeBatch(subjects ...string) {
	var msgs []*hawser.Msg
	for i, subject := range subjects {
		msgs = append(msgs, &hawser.Msg{Subject: subject, Data: []byte(strconv.Itoa(i))})
	}
	must(jetstream.PublishBatch(b.ctx, b.admin, msgs))
}

func TestACheckpointNeverFallsInsideABatch(t *testing.T) {
	b := newBatchBench(t)
	b.storeBatch("orders.a", "orders.a", "orders.b")
	b.storeBatch("orders.a", "orders.a", "orders.b")
	for filter, want := range map[string][]uint64{"orders.>": {3, 6}, "orders.a": {2, 5}} {
		var saved testkit.Log[uint64]
		p := b.follow(jetstream.FollowSubjects(filter), jetstream.FollowOnCheckpoint(func(_ context.Context, c jetstream.Checkpoint) error {
			saved.Add(c.Sequence)
			return nil
		}))
		require.NoError(t, p.CatchUp(b.ctx))
		require.Equal(t, want, saved.All())
	}

	entered, proceed := make(chan struct{}, 6), make(chan struct{})
	f := must(jetstream.Follow(b.ctx, b.js, "ORDERS", func(ctx context.Context, _ *hawser.Msg) error {
		entered <- struct{}{}
		<-proceed
		return ctx.Err()
	}))
	proceed <- struct{}{}
	testkit.Receive(t, entered)
	testkit.Receive(t, entered)
	require.Zero(t, f.Checkpoint().Sequence)
	b.drainFollowers()
	close(proceed)
	testkit.Receive(t, f.Done())
	require.EqualValues(t, 3, f.Checkpoint().Sequence)
}

// Flow control holds the server back, and it then passes over what is gone without a word.
func TestAFollowerNoticesWhatIsRemovedWhileItIsBehind(t *testing.T) {
	const count = 40
	for name, kept := range map[string]uint64{"all": 0, "all but the last": 1} {
		t.Run(name, func(t *testing.T) {
			b, proceed := newBench(t), make(chan struct{})
			slow := func(context.Context, *hawser.Msg) error {
				<-proceed
				return nil
			}
			strict := must(jetstream.Follow(b.ctx, b.js, "ORDERS", slow))
			lenient := must(jetstream.Follow(b.ctx, b.js, "ORDERS", slow, jetstream.FollowPastGaps()))
			b.store(0, count, 200<<10)
			require.NoError(t, b.orders().Purge(b.ctx, jetstream.WithPurgeSequence(count+1-kept)))
			close(proceed)
			err := strict.CatchUp(b.ctx)
			require.Equal(t, &hawser.SequencesGoneError{Stream: "ORDERS", First: strict.Checkpoint().Sequence + 1, Last: count - kept}, err)
			require.NoError(t, lenient.CatchUp(b.ctx))
			require.Len(t, testkit.OfType[*hawser.SequencesGoneError](b.Finish(t)), 2)
		})
	}
}

func TestAFollowerAsksSeldomAboutDeletedMessages(t *testing.T) {
	b := newBench(t)
	b.store(0, 100, 0)
	stream := b.orders()
	for sequence := uint64(2); sequence <= 100; sequence += 2 {
		require.NoError(t, stream.DeleteMsg(b.ctx, sequence))
	}
	var questions atomic.Int32
	b.proxy.Filter(hawsertest.ToServer, func(f hawsertest.Frame) bool {
		if f.Subject == "$JS.API.STREAM.INFO.ORDERS" {
			questions.Add(1)
		}
		return true
	})
	p := b.follow()
	p.got.Await(t, 50)
	require.Less(t, questions.Load(), int32(25))
	require.NoError(t, p.CatchUp(b.ctx))
	require.Empty(t, b.Finish(t))
}

func TestAFollowerRepeatsAMessageAsItWasStored(t *testing.T) {
	b := newBench(t)
	must(b.admin.PublishMsg(b.ctx, &hawser.Msg{Subject: "orders.a", Header: hawser.Header{"Customer": {"ada"}}, Data: []byte("tea")}))
	var got testkit.Log[string]
	must(jetstream.Follow(b.ctx, b.js, "ORDERS", func(_ context.Context, m *hawser.Msg) error {
		got.Add(m.Header.Get("Customer") + string(m.Data))
		m.Header["Customer"][0], m.Data[0] = "eve", 's'
		return errNoStock
	}))
	require.Equal(t, []string{"adatea", "adatea"}, got.Await(t, 2)[:2])
}

func TestAFollowerThatIsEndingStillReportsAFailure(t *testing.T) {
	for want, fail := range map[string]func() error{
		errNoStock.Error(): func() error { return jetstream.Permanent(errNoStock) },
		"Goexit": func() error {
			runtime.Goexit()
			return nil
		},
	} {
		t.Run(want, func(t *testing.T) {
			b := newBench(t)
			f := must(jetstream.Follow(b.ctx, b.js, "ORDERS", func(context.Context, *hawser.Msg) error {
				b.drainFollowers()
				return fail()
			}))
			b.store(0, 1, 0)
			testkit.Receive(t, f.Done())
			require.ErrorContains(t, f.Err(), want)
			require.Len(t, testkit.Matching(b.Finish(t), f.Err()), 1)
		})
	}
}

func TestAFollowerSaysThatItHasEndedInsideABatch(t *testing.T) {
	b, entered := newBatchBench(t), make(chan struct{})
	b.storeBatch("orders.a", "orders.b", "orders.a")
	f := must(jetstream.Follow(b.ctx, b.js, "ORDERS", func(ctx context.Context, m *hawser.Msg) error {
		if m.Subject == "orders.b" {
			close(entered)
			<-ctx.Done()
		}
		return ctx.Err()
	}))
	testkit.Receive(t, entered)
	b.Close()
	testkit.Receive(t, f.Done())
	require.ErrorIs(t, f.Err(), hawser.ErrConnectionClosed)
	require.ErrorContains(t, f.Err(), "inside an atomic batch")
	require.Zero(t, f.Checkpoint().Sequence)
}

func TestAFollowerSaysThatItCannotFindTheEndOfABatch(t *testing.T) {
	b := newBatchBench(t, hawsertest.Config(`no_auth_user: u
		authorization { users: [{user: u, password: p, permissions: {publish: {deny: "$JS.API.STREAM.MSG.GET.>"}}}] }`))
	b.storeBatch("orders.a", "orders.b")
	p := b.follow(jetstream.FollowSubjects("orders.a"))
	require.ErrorContains(t, b.AwaitError(t, hawser.ErrPermissionViolation).Err, "atomic batch")
	b.store(1, 2, 0)
	testkit.Eventually(t, "the next message ends the batch", func() bool { return p.Checkpoint().Sequence == 3 })
}

func TestShutdownLetsAHandlerReadItsOwnWrite(t *testing.T) {
	b := newBench(t)
	p, entered := b.follow(), make(chan struct{})
	var waited testkit.Log[error]
	must(b.Subscribe("write", func(*hawser.Msg) {
		close(entered)
		testkit.Eventually(t, "the drain has begun", b.IsDraining)
		waited.Add(p.WaitFor(b.ctx, must(b.js.Publish(b.ctx, "orders.a", []byte("7"))).Sequence))
	}))
	require.NoError(t, b.Publish("write", nil))
	testkit.Receive(t, entered)
	require.NoError(t, b.Shutdown(b.ctx))
	require.Equal(t, []error{nil}, waited.All())
	require.Equal(t, []int{7}, p.got.All())
	require.Equal(t, hawser.ErrConnectionDraining, p.Err())
}
