package jetstream_test

import (
	"context"
	"encoding/json"
	"errors"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
)

// stopAt stops a follower that has caught up, and returns its checkpoint.
func (b *bench) stopAt(p *projection) jetstream.Checkpoint {
	require.NoError(b.t, p.CatchUp(b.ctx))
	p.Stop()
	return p.Checkpoint()
}

func (b *bench) resumeError(c jetstream.Checkpoint, opts ...jetstream.FollowOpt) error {
	f, err := jetstream.Follow(b.ctx, b.js, "ORDERS", failWith(nil), append(opts, jetstream.FollowFrom(c))...)
	if err != nil {
		return err
	}
	defer f.Stop()
	return f.CatchUp(b.ctx)
}

func TestACheckpointOfFormatTwoStillResumes(t *testing.T) {
	b := newBench(t)
	now := b.checkpointAfter(3)
	stored := must(json.Marshal(map[string]any{"stream": "ORDERS", "seq": 3, "time": now.Time, "stream_created": now.Created}))
	var c jetstream.Checkpoint
	require.NoError(t, json.Unmarshal(stored, &c))
	b.store(3, 5, 0)
	for _, opts := range [][]jetstream.FollowOpt{nil, {jetstream.FollowSubjects("orders.a")}} {
		p := b.follow(append(opts, jetstream.FollowFrom(c))...)
		require.NotEmpty(t, b.stopAt(p).Filters)
		require.Equal(t, upTo(3, 5), p.got.All())
	}

	require.NoError(t, b.orders().Purge(b.ctx))
	require.NoError(t, b.resumeError(jetstream.Checkpoint{Stream: "ORDERS", Created: now.Created}), "it was made before any message")
	require.Empty(t, b.Finish(t))
}

func TestACheckpointSurvivesADatabaseThatRoundsTimes(t *testing.T) {
	b := newBench(t)
	c := b.checkpointAfter(1)
	c.Time, c.Created = c.Time.Truncate(time.Millisecond).Local(), c.Created.Round(time.Microsecond)
	require.NoError(t, b.resumeError(c))
}

func TestACheckpointIsRefusedByAWiderFilter(t *testing.T) {
	b := newBench(t)
	b.store(0, 1, 0)
	c := b.stopAt(b.follow(jetstream.FollowSubjects("orders.b.*", "orders.a")))
	require.Equal(t, "orders.a orders.b.*", c.Filters)
	for _, filters := range [][]string{{"orders.a", "orders.b.*"}, {"orders.a"}, {"orders.b.x"}} {
		require.NoError(t, b.resumeError(c, jetstream.FollowSubjects(filters...)), filters)
	}
	for _, filters := range [][]string{nil, {"orders.*"}, {"orders.b.>"}, {"orders.a", "orders.c"}} {
		err := b.resumeError(c, jetstream.FollowSubjects(filters...))
		require.ErrorIs(t, err, jetstream.ErrInvalidOption, filters)
		require.ErrorContains(t, err, "has not handled the earlier messages")
	}
}

func TestADamagedCheckpointIsRefused(t *testing.T) {
	b := newBench(t)
	whole := b.checkpointAfter(3)
	for want, damage := range map[string]func(*jetstream.Checkpoint){
		"names no stream":       func(c *jetstream.Checkpoint) { c.Stream = "" },
		"but no sequence":       func(c *jetstream.Checkpoint) { c.Sequence = 0 },
		"no stream has such a":  func(c *jetstream.Checkpoint) { c.Sequence = math.MaxUint64 },
		"not a list of filters": func(c *jetstream.Checkpoint) { c.Filters = "orders..a" },
		"more unread messages":  func(c *jetstream.Checkpoint) { c.Unread = 1 },
		"is not of this":        func(c *jetstream.Checkpoint) { c.Time = c.Time.Add(time.Second) },
	} {
		c := whole
		damage(&c)
		require.ErrorContains(t, b.resumeError(c), want)
	}
}

func TestACheckpointContinuesTheReadThatMadeIt(t *testing.T) {
	b := newBench(t)
	b.store(0, 3, 0)
	require.NoError(t, b.orders().Purge(b.ctx))
	beforeAny := b.stopAt(b.follow())
	require.NoError(t, b.resumeError(beforeAny), "what was purged before the read began")

	b.store(3, 9, 0)
	require.NoError(t, b.orders().DeleteMsg(b.ctx, 7))
	require.Equal(t, &hawser.SequencesGoneError{Stream: "ORDERS", First: 7, Last: 7}, b.resumeError(beforeAny))

	var saved testkit.Log[jetstream.Checkpoint]
	b.stopAt(b.follow(jetstream.FollowOnCheckpoint(func(_ context.Context, c jetstream.Checkpoint) error {
		saved.Add(c)
		return nil
	})))
	require.NoError(t, b.resumeError(saved.All()[0]), "for that read, the hole is an old one")
	require.Zero(t, saved.All()[4].HolesUntil)
	require.NoError(t, b.orders().DeleteMsg(b.ctx, 8))
	require.ErrorAs(t, b.resumeError(saved.All()[0]), new(*hawser.SequencesGoneError), "a new hole among the old")

	require.NoError(t, b.orders().Purge(b.ctx, jetstream.WithPurgeSequence(6)))
	require.Equal(t, &hawser.SequencesGoneError{Stream: "ORDERS", First: 4, Last: 5}, b.resumeError(beforeAny))
}

func TestAFilteredFollowerResumesQuietlyAfterWhatItHadPassed(t *testing.T) {
	b := newBench(t)
	b.reconfigure(func(cfg *jetstream.StreamConfig) { cfg.MaxMsgs = 2 })
	b.store(0, 1, 0)
	filter := jetstream.FollowSubjects("orders.a")
	p := b.follow(filter)
	p.got.Await(t, 1)
	for range 5 {
		must(b.admin.Publish(b.ctx, "orders.b", nil))
	}
	require.NoError(t, b.resumeError(b.stopAt(p), filter))
	require.Empty(t, b.Finish(t))
}

func TestStopLetsACheckpointBeSaved(t *testing.T) {
	b, begun := newBench(t), make(chan struct{})
	b.store(0, 2, 0)
	f := must(jetstream.Follow(b.ctx, b.js, "ORDERS", func(ctx context.Context, _ *hawser.Msg) error {
		close(begun)
		<-ctx.Done()
		return nil // it has done its work all the same
	}, jetstream.FollowOnCheckpoint(func(ctx context.Context, _ jetstream.Checkpoint) error { return ctx.Err() })))
	testkit.Receive(t, begun)
	f.Stop()
	require.Equal(t, jetstream.ErrFollowerStopped, f.Err())
	require.EqualValues(t, 1, f.Checkpoint().Sequence)
}

func TestAFailedSaveEndsTheFollower(t *testing.T) {
	b := newBench(t)
	b.store(0, 3, 0)
	p := b.follow(jetstream.FollowOnCheckpoint(func(_ context.Context, c jetstream.Checkpoint) error {
		if c.Sequence == 2 {
			return errNoStock
		}
		return nil
	}))
	err := p.CatchUp(b.ctx)
	require.ErrorIs(t, err, errNoStock)
	require.ErrorContains(t, err, "resume from the stored checkpoint")
	require.Equal(t, upTo(0, 2), p.got.All())
	require.EqualValues(t, 1, p.Checkpoint().Sequence)
	require.True(t, errors.Is(b.AwaitError(t, errNoStock).Err, p.Err()))
}
