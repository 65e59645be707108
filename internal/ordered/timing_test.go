package ordered_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser/internal/ordered"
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
		b.Break(ordered.ErrSilent)
		require.Zero(t, b.failOpen(errRefused))
		requireBackoff(t, func() time.Duration { return b.failOpen(errRefused) })

		b.failOpen(ordered.ErrLinkLost)
		reset, waited := b.resumed()
		require.Zero(t, waited, "a new link is tried at once")
		require.Equal(t, ordered.ErrSilent, reset.Reason)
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
		require.Equal(t, ordered.ErrSilent, reset.Reason)
		require.Equal(t, 2*beat+beat/2, waited)
	})
}

func TestHeartbeatBehindABacklogIsNotMissed(t *testing.T) {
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
		b.Heartbeat(0, 9, true)
		reset, _ := b.resumed()
		require.Equal(t, &ordered.Reset{Reason: ordered.ErrGap, Next: 2}, reset)
	})
}

// requireAttempts checks how many seconds each attempt has, when hang leaves one of its calls unanswered.
func requireAttempts(t *testing.T, hang func(*bench), seconds ...int) {
	onBench(t, ordered.Config{}, func(t *testing.T, b *bench) {
		b.Break(ordered.ErrSilent)
		for _, want := range seconds {
			hang(b)
			report, waited := b.await(reportCall)
			close(report.done)
			require.ErrorIs(t, report.reported, context.DeadlineExceeded)
			require.Equal(t, time.Duration(want)*time.Second, waited)
		}
		reset, _ := b.resumed()
		require.Equal(t, ordered.ErrSilent, reset.Reason)
	})
}

func TestUnansweredAttemptIsRetriedSoonAndNowAndThenWithMoreTime(t *testing.T) {
	for _, hanging := range []method{streamCall, openCall} {
		requireAttempts(t, func(b *bench) { b.await(hanging) }, 2, 2, 2, 4, 2, 2, 2, 8, 2, 2, 2, 16, 2, 2, 2, 30, 2, 2, 2, 30)
	}
}

func TestReplyBehindABacklogIsWaitedFor(t *testing.T) {
	onBench(t, ordered.Config{}, func(t *testing.T, b *bench) {
		b.Break(ordered.ErrSilent)
		look, _ := b.await(streamCall)
		roundTrip, _ := b.await(syncCall)
		time.Sleep(time.Minute)
		close(roundTrip.done)
		time.Sleep(time.Second) // the request itself may have been held up
		close(look.done)
		b.resumed()
		require.Empty(t, b.reported)
	})
}
