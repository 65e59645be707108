package ordered_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/ordered"
)

const beat = 5 * time.Second

// A bench is an Engine on a fake clock, whose calls all succeed at once unless
// the test takes them.
type bench struct {
	*ordered.Engine
	t        *testing.T
	calls    relay
	reported []error
}

// onBench runs test once the first consumer is open.
func onBench(t *testing.T, cfg ordered.Config, test func(*testing.T, *bench)) {
	synctest.Test(t, func(t *testing.T) {
		b := &bench{t: t, calls: make(relay)}
		b.Engine = ordered.New(b.calls, cfg)
		defer b.calls.start(b.Engine)()
		b.resumed()
		test(t, b)
	})
}

// take returns the next call of m unanswered, or nil if none comes in time.
func (b *bench) take(m method, within time.Duration) *call {
	for deadline := time.After(within); ; {
		select {
		case c := <-b.calls:
			if c.method == m {
				return c
			}
			if c.method == reportCall {
				b.reported = append(b.reported, c.reported)
			}
			close(c.done)
		case <-deadline:
			return nil
		}
	}
}

// await is take for a call that must come. It also returns how long that took.
func (b *bench) await(m method) (*call, time.Duration) {
	b.t.Helper()
	began := time.Now()
	c := b.take(m, time.Hour)
	require.NotNil(b.t, c, "no call of %s", m)
	return c, time.Since(began)
}

func (b *bench) resumed() (*ordered.Reset, time.Duration) {
	b.t.Helper()
	c, waited := b.await(resumeCall)
	close(c.done)
	synctest.Wait()
	return c.reset, waited
}

func (b *bench) failOpen(err error) time.Duration {
	b.t.Helper()
	c, waited := b.await(openCall)
	c.err = err
	close(c.done)
	return waited
}

// requireBackoff checks ten pauses, each of which is jittered down by up to half.
func requireBackoff(t *testing.T, pause func() time.Duration) {
	t.Helper()
	for _, ms := range []int{50, 100, 200, 400, 800, 1600, 2000, 2000, 2000, 2000} {
		full, waited := time.Duration(ms)*time.Millisecond, pause()
		require.True(t, full/2 <= waited && waited <= full, "paused %v for %v", waited, full)
	}
}

func TestFailedCreatesAreReportedAndBackOff(t *testing.T) {
	onBench(t, ordered.Config{}, func(t *testing.T, b *bench) {
		b.Break(core.ErrMissedHeartbeats)
		require.Zero(t, b.failOpen(errRefused))
		requireBackoff(t, func() time.Duration { return b.failOpen(errRefused) })

		b.failOpen(core.ErrDisconnected)
		reset, waited := b.resumed()
		require.Zero(t, waited, "a new link is tried at once")
		require.Equal(t, core.ErrMissedHeartbeats, reset.Reason)
		require.Len(t, b.reported, 11)
		for _, err := range b.reported {
			require.ErrorIs(t, err, errRefused)
		}
	})
}

func TestResetsBackOffUntilAMessageIsHandedOver(t *testing.T) {
	onBench(t, ordered.Config{}, func(t *testing.T, b *bench) {
		// Like a repeated snapshot, each consumer begins with an old message.
		deliverThenGap := func(seq uint64) time.Duration {
			b.Admit(ordered.Delivery{StreamSeq: seq, ConsumerSeq: 1})
			require.False(t, b.Admit(ordered.Delivery{StreamSeq: seq + 2, ConsumerSeq: 3}))
			_, waited := b.resumed()
			return waited
		}
		require.Zero(t, deliverThenGap(1))
		requireBackoff(t, func() time.Duration { return deliverThenGap(1) })
		require.Zero(t, deliverThenGap(2))
	})
}

func TestConsumerWithAGapIsRetiredBeforeAnyWait(t *testing.T) {
	onBench(t, ordered.Config{}, func(t *testing.T, b *bench) {
		b.Admit(ordered.Delivery{StreamSeq: 2, ConsumerSeq: 2})
		c := b.calls.next()
		close(c.done)
		require.Equal(t, retireCall, c.method)
	})
}

func TestTwoMissedHeartbeatsReset(t *testing.T) {
	onBench(t, ordered.Config{Heartbeat: beat}, func(t *testing.T, b *bench) {
		for range 5 {
			require.Nil(t, b.take(retireCall, 2*beat), "one was missed, and the next is just on time")
			b.Heard()
		}
		reset, waited := b.resumed()
		require.Equal(t, core.ErrMissedHeartbeats, reset.Reason)
		require.Equal(t, 2*beat+500*time.Millisecond, waited)
	})
}

func TestHeartbeatAfterABacklogIsNotMissed(t *testing.T) {
	onBench(t, ordered.Config{Heartbeat: beat}, func(t *testing.T, b *bench) {
		roundTrip, _ := b.await(syncCall)
		time.Sleep(time.Minute)
		b.Heard()
		close(roundTrip.done)
		require.Nil(t, b.take(retireCall, 2*beat))
	})
}

func TestSilenceIsLeftToASourceThatWatchesForIt(t *testing.T) {
	onBench(t, ordered.Config{}, func(t *testing.T, b *bench) {
		require.Nil(t, b.take(retireCall, 24*time.Hour))
	})
}

func TestHeartbeatOfAConsumerThatBeganAgainResets(t *testing.T) {
	onBench(t, ordered.Config{}, func(t *testing.T, b *bench) {
		require.True(t, b.Admit(ordered.Delivery{StreamSeq: 1, ConsumerSeq: 1}))
		b.Heartbeat(0, 9, ordered.Idle)
		reset, _ := b.resumed()
		require.Equal(t, &ordered.Reset{Reason: core.ErrSequenceGap, Next: 2}, reset)
	})
}

// requireAttempts checks how many seconds each attempt has, when hang leaves one of its calls unanswered.
func requireAttempts(t *testing.T, hang func(*bench), seconds ...int) {
	onBench(t, ordered.Config{}, func(t *testing.T, b *bench) {
		b.Break(core.ErrMissedHeartbeats)
		for _, want := range seconds {
			hang(b)
			report, waited := b.await(reportCall)
			close(report.done)
			require.ErrorIs(t, report.reported, context.DeadlineExceeded)
			require.Equal(t, time.Duration(want)*time.Second, waited)
		}
		reset, _ := b.resumed()
		require.Equal(t, core.ErrMissedHeartbeats, reset.Reason)
	})
}

func TestUnansweredAttemptIsRetriedSoonAndNowAndThenWithMoreTime(t *testing.T) {
	for _, hanging := range []method{streamCall, openCall} {
		requireAttempts(t, func(b *bench) { b.await(hanging) }, 2, 2, 2, 4, 2, 2, 2, 8, 2, 2, 2, 16, 2, 2, 2, 30, 2, 2, 2, 30)
	}
}

// holding is a stream whose sequence n was stored at second n.
func holding(last uint64, followers ...ordered.Follower) ordered.Stream {
	return ordered.Stream{
		Created: time.Unix(0, 0), First: 1, Last: last, FirstTime: time.Unix(1, 0), LastTime: time.Unix(int64(last), 0),
		Leader: "leader", Followers: followers,
	}
}

func (b *bench) answerLook(s ordered.Stream) {
	b.t.Helper()
	c, _ := b.await(streamCall)
	c.stream = s
	close(c.done)
}

func (b *bench) answerOpen(server string) *call {
	b.t.Helper()
	c, _ := b.await(openCall)
	c.consumer.Server = server
	close(c.done)
	return c
}

// afterReading runs test once sequence 5 of s was handed over, and a reset is due.
func afterReading(t *testing.T, s ordered.Stream, test func(*testing.T, *bench)) {
	synctest.Test(t, func(t *testing.T) {
		b := &bench{t: t, calls: make(relay)}
		b.Engine = ordered.New(b.calls, ordered.Config{})
		defer b.calls.start(b.Engine)()
		b.answerLook(s)
		b.answerOpen("leader")
		b.answerLook(s)
		b.resumed()
		require.True(t, b.Admit(ordered.Delivery{StreamSeq: 5, ConsumerSeq: 1, UnixNano: time.Unix(5, 0).UnixNano()}))
		b.Break(core.ErrDisconnected)
		test(t, b)
	})
}

func TestStreamThatLostItsTailAndGrewAgainIsReadFromTheStart(t *testing.T) {
	afterReading(t, holding(5), func(t *testing.T, b *bench) {
		b.answerLook(holding(9))
		get, _ := b.await(storedCall)
		require.EqualValues(t, 5, get.sequence)
		get.storedAt = time.Unix(6, 0)
		close(get.done)
		b.answerLook(holding(9))
		require.Equal(t, ordered.FromFirst, b.answerOpen("").spec.Policy)
		require.Equal(t, []error{ordered.ErrStreamReplaced}, b.reported)
	})
}

func TestNewLeaderThatIsBehindIsWaitedFor(t *testing.T) {
	followers := make([]ordered.Follower, 2)
	afterReading(t, holding(5, followers...), func(t *testing.T, b *bench) {
		b.answerLook(holding(3, followers...))
		b.answerLook(holding(5, followers...))
		require.EqualValues(t, 6, b.answerOpen("leader").spec.Sequence)
		require.Len(t, b.reported, 1)
		require.ErrorContains(t, b.reported[0], "its leader ends at sequence 3")
	})
}

func TestConsumerIsMadeAgainUntilItsReplicaCanServe(t *testing.T) {
	s := holding(5, ordered.Follower{Name: "dead", Silent: true}, ordered.Follower{Name: "behind", Behind: true}, ordered.Follower{Name: "well"})
	afterReading(t, s, func(t *testing.T, b *bench) {
		b.answerLook(s)
		b.await(openCall)
		for range 3 {
			_, waited := b.await(openCall)
			require.Equal(t, 250*time.Millisecond, waited)
		}
		require.False(t, b.keeps("behind"))
		b.answerOpen("well")
		b.answerLook(s)
		b.resumed()
		require.Empty(t, b.reported)
	})
}
