package jetstream_test

import (
	"context"
	"errors"
	"io/fs"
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
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
)

func appliedNumbers(msgs []*hawser.Msg) (numbers []int) {
	for _, m := range msgs {
		numbers = append(numbers, must(strconv.Atoi(strings.TrimSpace(string(m.Data)))))
	}
	return numbers
}

// An applyCall waits in the function of Project until the test gives it its result.
type applyCall struct {
	ctx      context.Context
	msgs     []*hawser.Msg
	from, to jetstream.Checkpoint
	result   chan error
}

// A steppedProjection is a Project of ORDERS whose calls the test answers.
type steppedProjection struct {
	*jetstream.Follower
	b         *bench
	calls     chan applyCall
	delivered atomic.Uint64 // the sequence of the last message that has passed the proxy
}

func (b *bench) project(opts ...jetstream.FollowOpt) *steppedProjection {
	p := &steppedProjection{b: b, calls: make(chan applyCall, 1)}
	p.Follower = must(jetstream.Project(b.ctx, b.js, "ORDERS", func(ctx context.Context, msgs []*hawser.Msg, from, to jetstream.Checkpoint) error {
		call := applyCall{ctx, msgs, from, to, make(chan error, 1)}
		p.calls <- call
		select {
		case err := <-call.result:
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	}, opts...))
	return p
}

// expect returns the next call, which must have these numbers.
func (p *steppedProjection) expect(numbers ...int) applyCall {
	p.b.t.Helper()
	call := testkit.Receive(p.b.t, p.calls)
	require.Equal(p.b.t, numbers, appliedNumbers(call.msgs))
	return call
}

// backlog holds the first call of a new projection, with the number 0, until all that write
// stores has arrived. That must end with a message for the projection, which then lags by lag.
func (p *steppedProjection) backlog(lag uint64, write func()) applyCall {
	p.b.store(0, 1, 0)
	first := p.expect(0)
	p.b.proxy.Filter(hawsertest.ToClient, func(f hawsertest.Frame) bool {
		if at, stored := api.ParseAck(f.Reply); stored {
			p.delivered.Store(at.StreamSeq)
		}
		return true
	})
	write()
	p.awaitArrivals(lag)
	return first
}

// awaitArrivals needs the proxy filter that backlog sets. Lag also counts what the server has yet
// to send, and the consumer's NumPending can be 0 before the last message is delivered.
func (p *steppedProjection) awaitArrivals(lag uint64) {
	last := p.b.orders().CachedInfo().State.LastSeq
	testkit.Eventually(p.b.t, "the last message has arrived", func() bool {
		return p.delivered.Load() == last && p.b.Flush() == nil && p.Lag() == lag
	})
}

func (b *bench) storeAtomic(from, to int) {
	must(jetstream.PublishBatch(b.ctx, b.admin, events(from, to)))
}

func TestProjectGivesAllThatIsReadyWithinItsBounds(t *testing.T) {
	b := newBench(t)
	p := b.project(jetstream.ProjectMaxMessages(4), jetstream.ProjectMaxBytes(100))
	call := p.backlog(11, func() {
		b.store(1, 6, 0)
		b.store(6, 9, 49)
		b.store(9, 10, 101)
		b.store(10, 11, 0)
	})
	require.Zero(t, call.from)
	for _, want := range [][]int{{1, 2, 3, 4}, {5, 6, 7}, {8}, {9}, {10}} {
		before := call.to
		call.result <- nil
		call = p.expect(want...)
		require.True(t, call.from == before && p.Checkpoint() == before)
		require.EqualValues(t, want[len(want)-1]+1, call.to.Sequence)
	}
	call.result <- nil
	require.NoError(t, p.CatchUp(b.ctx))
	p.Stop()

	b.store(11, 12, 0)
	require.True(t, b.project(jetstream.FollowFrom(call.to)).expect(11).from == call.to)
	require.Empty(t, b.Finish(t))
}

func TestProjectNeverSplitsAnAtomicBatch(t *testing.T) {
	b := newBatchBench(t)
	p := b.project(jetstream.ProjectMaxMessages(4))
	call := p.backlog(16, func() {
		b.store(1, 3, 0)
		b.storeAtomic(3, 6)
		b.store(6, 7, 0)
		b.storeAtomic(7, 13)
		b.store(13, 14, 0)
		b.storeAtomic(14, 16)
	})
	for _, want := range [][]int{{1, 2}, {3, 4, 5, 6}, upTo(7, 13), {13, 14, 15}} {
		call.result <- nil
		call = p.expect(want...)
	}
}

func TestProjectDoesNotKeepOthersWaitingForAnAtomicBatch(t *testing.T) {
	b := newBatchBench(t)
	p := b.project()
	b.store(0, 1, 0)
	first := p.expect(0)
	b.proxy.Filter(hawsertest.ToClient, func(f hawsertest.Frame) bool { return !isCommit(f) })
	b.store(1, 2, 0)
	b.storeAtomic(2, 5)
	testkit.Eventually(t, "all but the commit has come", func() bool { return p.Lag() >= 4 })
	first.result <- nil
	p.expect(1).result <- nil
	require.NoError(t, p.WaitFor(b.ctx, 2))

	b.proxy.Filter(hawsertest.ToClient, func(hawsertest.Frame) bool { return true })
	b.proxy.Cut()
	require.EqualValues(t, 2, p.expect(2, 3, 4).from.Sequence)
}

func TestProjectFindsTheEndOfAnAtomicBatchThatItsFilterHides(t *testing.T) {
	b := newBatchBench(t)
	b.storeBatch("orders.a", "orders.a", "orders.b")
	p := b.project(jetstream.FollowSubjects("orders.a"), jetstream.ProjectMaxMessages(1))
	p.expect(0, 1).result <- nil
	require.NoError(t, p.WaitFor(b.ctx, 3))
}

func TestProjectRetriesTheSameMessagesWhole(t *testing.T) {
	b := newBench(t)
	p := b.project()
	p.backlog(4, func() { b.store(1, 4, 0) }).result <- nil
	first := p.expect(1, 2, 3)
	b.store(4, 5, 0)
	p.awaitArrivals(4)
	call := first
	for _, err := range []error{errNoStock, jetstream.RetryAfter(nil, time.Millisecond), (*fs.PathError)(nil)} {
		call.msgs[0].Data[0], call.msgs[2].Data[0] = '9', '9'
		call.msgs[1] = nil
		call.result <- err
		call = p.expect(1, 2, 3)
		require.True(t, call.from == first.from && call.to == first.to)
	}
	call.result <- jetstream.Permanent(errNoStock)
	require.ErrorIs(t, p.CatchUp(b.ctx), errNoStock)
	require.Equal(t, first.from, p.Checkpoint())
	var failed [][2]uint64
	for _, e := range testkit.OfType[*jetstream.HandlerError](b.Finish(t)) {
		require.Equal(t, "1", string(e.Msg.Data))
		failed = append(failed, [2]uint64{e.Sequence, e.Deliveries})
	}
	require.Equal(t, [][2]uint64{{2, 1}, {2, 3}, {2, 4}}, failed)
}

func TestAWaitOnProjectEndsOnlyWithTheCommit(t *testing.T) {
	b := newBench(t)
	p := b.project(jetstream.FollowSubjects("orders.a"))
	p.backlog(3, func() {
		b.store(1, 2, 0)
		must(b.admin.Publish(b.ctx, "orders.b", nil))
		b.store(2, 3, 0)
	}).result <- nil
	call := p.expect(1, 2)
	soon, cancel := context.WithTimeout(b.ctx, 100*time.Millisecond)
	defer cancel()
	require.Equal(t, context.DeadlineExceeded, p.WaitFor(soon, 2))
	require.EqualValues(t, 2, p.Lag())

	require.NoError(t, b.Drain())
	call.result <- nil
	testkit.Receive(t, p.Done())
	require.Equal(t, hawser.ErrConnectionDraining, p.Err())
	require.Equal(t, call.to, p.Checkpoint())
}

func TestStopEndsTheContextOfProject(t *testing.T) {
	b := newBatchBench(t)
	b.storeAtomic(0, 3)
	p := b.project()
	p.expect(0, 1, 2)
	p.Stop()
	require.Equal(t, jetstream.ErrFollowerStopped, p.Err())
	require.Zero(t, p.Checkpoint().Sequence)
	require.Empty(t, b.Finish(t))
}

// loseTwo has the numbers 1 and 2 wait behind the call that it returns, 3 and 4 lost, and 5 stored.
func (p *steppedProjection) loseTwo() applyCall {
	b := p.b
	first := p.backlog(3, func() { b.store(1, 3, 0) })
	b.proxy.Refuse(true)
	b.proxy.Cut()
	b.store(3, 6, 0)
	require.NoError(b.t, b.orders().Purge(b.ctx, jetstream.WithPurgeKeep(1)))
	b.proxy.Refuse(false)
	p.awaitArrivals(4)
	return first
}

func TestProjectAppliesWhatCameBeforeAGap(t *testing.T) {
	gone := &hawser.SequencesGoneError{Stream: "ORDERS", First: 4, Last: 5}
	t.Run("and ends", func(t *testing.T) {
		b := newBench(t)
		p := b.project()
		p.loseTwo().result <- nil
		p.expect(1, 2).result <- jetstream.RetryAfter(nil, 0)
		p.expect(1, 2).result <- nil
		require.Equal(t, gone, p.CatchUp(b.ctx))
		require.EqualValues(t, 3, p.Checkpoint().Sequence)
		require.Len(t, testkit.OfType[*hawser.SequencesGoneError](b.Finish(t)), 1)
	})
	t.Run("and goes on", func(t *testing.T) {
		b := newBench(t)
		p := b.project(jetstream.FollowPastGaps())
		p.loseTwo().result <- nil
		p.expect(1, 2, 5).result <- nil
		require.NoError(t, p.CatchUp(b.ctx))
		require.Equal(t, []*hawser.SequencesGoneError{gone}, testkit.OfType[*hawser.SequencesGoneError](b.Finish(t)))
	})
	t.Run("and ends after a resume", func(t *testing.T) {
		b := newBench(t)
		p := b.project()
		first := p.loseTwo()
		first.result <- jetstream.ResumeAt(first.to)
		p.expect(1, 2).result <- jetstream.ResumeAt(jetstream.Checkpoint{})
		require.Equal(t, gone, p.CatchUp(b.ctx))
	})
	t.Run("unless another writer has passed it", func(t *testing.T) {
		b := newBench(t)
		p := b.project()
		p.loseTwo().result <- jetstream.ResumeAt(jetstream.Checkpoint{Stream: "ORDERS", Sequence: 5})
		p.expect(5).result <- nil
		require.NoError(t, p.CatchUp(b.ctx))
		p.Stop()
		require.Empty(t, testkit.OfType[*hawser.SequencesGoneError](b.Finish(t)))
	})
}

// With a filter, a new consumer could not even show that the deleted message is missing.
func TestProjectKeepsWhatHasArrivedWhenItResumesAhead(t *testing.T) {
	b := newBench(t)
	p := b.project(jetstream.FollowSubjects("orders.a"), jetstream.ProjectMaxMessages(3))
	after := func(sequence uint64) error {
		return jetstream.ResumeAt(jetstream.Checkpoint{Stream: "ORDERS", Sequence: sequence})
	}
	first := p.backlog(9, func() { b.store(1, 9, 0) })
	require.NoError(t, b.orders().DeleteMsg(b.ctx, 8))
	first.result <- after(1)
	p.expect(1, 2, 3).result <- after(2)
	p.expect(2, 3).result <- after(6)
	call := p.expect(6, 7, 8)
	require.Equal(t, []uint64{6, 6, 3}, []uint64{call.from.Sequence, p.Checkpoint().Sequence, p.Lag()})
	require.NoError(t, p.WaitFor(b.ctx, 6))
	call.result <- after(9)
	require.NoError(t, p.CatchUp(b.ctx))
	require.Zero(t, p.Lag())
	require.Empty(t, b.Finish(t))
}

func TestProjectResumesAheadAndBehind(t *testing.T) {
	b := newBench(t)
	ahead := b.checkpointAfter(3)
	b.store(3, 4, 0)
	p := b.project(jetstream.ProjectMaxMessages(1))
	caughtUp := make(chan error, 1)
	go func() { caughtUp <- p.CatchUp(b.ctx) }()
	first := p.expect(0)
	first.result <- errors.Join(errNoStock, jetstream.ResumeAt(ahead))
	call := p.expect(3)
	require.True(t, call.from == ahead)

	call.result <- jetstream.ResumeAt(first.to)
	call = p.expect(1)
	require.True(t, call.from == first.to && p.Checkpoint() == first.to)
	call.result <- jetstream.ResumeAt(jetstream.Checkpoint{})
	for number := range 4 {
		call = p.expect(number)
		require.Empty(t, caughtUp)
		call.result <- nil
	}
	require.NoError(t, testkit.Receive(t, caughtUp))
	b.awaitConsumers(1)
	require.Empty(t, b.Finish(t))
}

func TestProjectResumesThroughAnOutage(t *testing.T) {
	b := newBench(t)
	b.js = must(jetstream.New(b.Conn, jetstream.WithDefaultTimeout(time.Second)))
	b.store(0, 2, 0)
	p := b.project(jetstream.ProjectMaxMessages(1))
	call := p.expect(0)
	resumeInOutage := func(found jetstream.Checkpoint, report string) {
		b.proxy.Refuse(true)
		b.proxy.Cut()
		call.result <- jetstream.ResumeAt(found)
		b.Reports.Until(t, func(reports []testkit.Report) bool {
			return slices.ContainsFunc(reports, func(r testkit.Report) bool { return strings.Contains(r.Err.Error(), report) })
		})
		b.proxy.Refuse(false)
	}
	resumeInOutage(call.to, "resuming after sequence 1")
	call = p.expect(1)
	resumeInOutage(jetstream.Checkpoint{}, "resuming after sequence 0")
	p.expect(0).result <- nil
	p.expect(1).result <- nil
	require.NoError(t, p.CatchUp(b.ctx))
}

func TestProjectChecksTheCheckpointThatWasFound(t *testing.T) {
	b := newBench(t)
	c := b.checkpointAfter(1)
	b.store(1, 4, 0)
	require.NoError(t, b.orders().Purge(b.ctx, jetstream.WithPurgeKeep(1)))
	endAt := func(found jetstream.Checkpoint) error {
		p := b.project()
		p.expect(3).result <- jetstream.ResumeAt(found)
		return p.CatchUp(b.ctx)
	}
	require.ErrorIs(t, endAt(jetstream.Checkpoint{Stream: "OTHER"}), jetstream.ErrInvalidOption)
	require.ErrorIs(t, endAt(jetstream.Checkpoint{Stream: "ORDERS", Sequence: 9}), jetstream.ErrStreamBehind)
	require.ErrorIs(t, endAt(jetstream.Checkpoint{Stream: "ORDERS", Sequence: 4, Time: c.Time.Add(-time.Hour)}), hawser.ErrStreamReplaced)
	require.Equal(t, &hawser.SequencesGoneError{Stream: "ORDERS", First: 2, Last: 3}, endAt(c))
	require.Len(t, b.Finish(t), 4)
}

func TestProjectReportsAResumeThatLeadsNowhere(t *testing.T) {
	b := newBench(t)
	b.store(0, 1, 0)
	p := b.project()
	for range 2 {
		call := p.expect(0)
		call.result <- jetstream.ResumeAt(call.from)
	}
	require.ErrorContains(t, testkit.AwaitType[*jetstream.HandlerError](t, b.Client), "twice in a row")
	p.expect(0)
}

func TestTwoWritersOfAProjectionApplyEachMessageOnce(t *testing.T) {
	const count = 200
	b := newBench(t)
	var (
		mu      sync.Mutex
		rows    []int
		stored  jetstream.Checkpoint
		commits int
	)
	apply := func(_ context.Context, msgs []*hawser.Msg, from, to jetstream.Checkpoint) error {
		mu.Lock()
		defer mu.Unlock()
		if stored.Sequence != from.Sequence {
			return jetstream.ResumeAt(stored)
		}
		rows, stored = append(rows, appliedNumbers(msgs)...), to
		commits++
		switch commits % 10 { // the commit has succeeded unseen
		case 1:
			return jetstream.RetryAfter(nil, 0)
		case 2:
			panic("boom")
		}
		return nil
	}
	one := must(jetstream.Project(b.ctx, b.js, "ORDERS", apply, jetstream.ProjectMaxMessages(7)))
	other := must(jetstream.Project(b.ctx, b.js, "ORDERS", apply, jetstream.ProjectMaxMessages(5)))
	b.store(0, count, 0)
	require.NoError(t, errors.Join(one.CatchUp(b.ctx), other.CatchUp(b.ctx)))
	one.Stop()
	other.Stop()
	require.Equal(t, upTo(0, count), rows)
}

func TestMiddlewareGetsEachMessageOfAProjection(t *testing.T) {
	type key struct{}
	b := newBench(t)
	var (
		mu      sync.Mutex
		seen    testkit.Log[int]
		buffer  []byte
		refused bool
	)
	// It holds a lock, uses its buffer again, leaves out 2 and 6, fails once at 3, and hides errors.
	p := b.project(jetstream.FollowWith(func(next hawser.HandlerFunc) hawser.HandlerFunc {
		return func(ctx context.Context, m *hawser.Msg) error {
			mu.Lock()
			defer mu.Unlock()
			number := must(strconv.Atoi(string(m.Data)))
			seen.Add(number)
			if number == 3 && !refused {
				refused = true
				return errNoStock
			}
			if number != 2 && number != 6 {
				buffer = strconv.AppendInt(buffer[:0], int64(10*number), 10)
				m.Data = buffer
				_ = next(context.WithValue(ctx, key{}, number), m)
			}
			return nil
		}
	}))
	p.backlog(5, func() { b.store(1, 5, 0) }).result <- nil
	p.expect(10, 30, 40).result <- errNoStock
	call := p.expect(10, 30, 40)
	require.Equal(t, 4, call.ctx.Value(key{}))
	require.Equal(t, hawser.OpFollow, hawser.OperationOf(call.ctx))
	require.Equal(t, []int{0, 1, 2, 3, 3, 4, 4}, seen.All())

	b.store(5, 7, 0)
	p.awaitArrivals(6)
	call.result <- nil
	call = p.expect(50)
	require.EqualValues(t, 7, call.to.Sequence)
	call.result <- nil

	b.store(2, 3, 0) // all of a batch is left out
	require.NoError(t, p.CatchUp(b.ctx))
	b.store(7, 8, 0)
	require.True(t, p.expect(70).from == call.to)
	p.Stop()
	failures := testkit.OfType[*jetstream.HandlerError](b.Finish(t))
	require.Len(t, failures, 2)
	require.Equal(t, []uint64{4, 2}, []uint64{failures[0].Sequence, failures[1].Sequence})
}

func TestMiddlewareCannotHaveABatchAppliedTwice(t *testing.T) {
	b := newBench(t)
	p := b.project(jetstream.FollowWith(func(next hawser.HandlerFunc) hawser.HandlerFunc {
		return func(ctx context.Context, m *hawser.Msg) error {
			if err := next(ctx, m); err != nil || string(m.Data) == "0" {
				return errNoStock
			}
			return next(ctx, m)
		}
	}))
	b.store(0, 1, 0)
	p.expect(0).result <- nil
	b.store(1, 2, 0)
	p.expect(1).result <- nil
	require.ErrorContains(t, p.CatchUp(b.ctx), "called next again")
}

func TestFollowAndProjectRefuseWhatIsForTheOther(t *testing.T) {
	b := newBench(t)
	apply := func(context.Context, []*hawser.Msg, jetstream.Checkpoint, jetstream.Checkpoint) error { return nil }
	save := jetstream.FollowOnCheckpoint(func(context.Context, jetstream.Checkpoint) error { return nil })
	for _, opt := range []jetstream.FollowOpt{save, jetstream.ProjectMaxMessages(0), jetstream.ProjectMaxBytes(-1)} {
		require.ErrorIs(t, failure(jetstream.Project(b.ctx, b.js, "ORDERS", apply, opt)), jetstream.ErrInvalidOption)
	}
	for _, opt := range []jetstream.FollowOpt{jetstream.ProjectMaxMessages(1), jetstream.ProjectMaxBytes(1)} {
		require.ErrorIs(t, failure(jetstream.Follow(b.ctx, b.js, "ORDERS", failWith(nil), opt)), jetstream.ErrInvalidOption)
	}
	require.Equal(t, jetstream.ErrHandlerRequired, failure(jetstream.Project(b.ctx, b.js, "ORDERS", nil)))

	b.store(0, 1, 0)
	f := must(jetstream.Follow(b.ctx, b.js, "ORDERS", failWith(jetstream.ResumeAt(jetstream.Checkpoint{}))))
	require.ErrorIs(t, f.CatchUp(b.ctx), jetstream.ErrInvalidOption)
}
