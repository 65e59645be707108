package jetstream_test

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
)

// newBatchBench has a server that knows both kinds of batch, and allows them on ORDERS.
func newBatchBench(t *testing.T, opts ...hawsertest.Option) *bench {
	b := newBench(t, append([]hawsertest.Option{hawsertest.Version("v2.15.3")}, opts...)...)
	b.changeOrders(func(cfg *jetstream.StreamConfig) { cfg.AllowAtomicPublish, cfg.AllowBatchPublish = true, true })
	return b
}

func (b *bench) changeOrders(change func(*jetstream.StreamConfig)) {
	cfg := b.orders().CachedInfo().Config
	change(&cfg)
	must(b.admin.UpdateStream(b.ctx, cfg))
}

// stored returns the numbers in ORDERS.
func (b *bench) stored() []int {
	var got testkit.Log[int]
	f := must(jetstream.Follow(b.ctx, b.admin, "ORDERS", func(_ context.Context, m *hawser.Msg) error {
		got.Add(must(strconv.Atoi(strings.TrimSpace(string(m.Data)))))
		return nil
	}))
	defer f.Stop()
	require.NoError(b.t, f.CatchUp(b.ctx))
	return append([]int{}, got.All()...)
}

func events(from, to int) (msgs []*hawser.Msg) {
	for i := from; i < to; i++ {
		msgs = append(msgs, &hawser.Msg{Subject: "orders.a", Header: hawser.Header{}, Data: []byte(strconv.Itoa(i))})
	}
	return msgs
}

func isCommit(f hawsertest.Frame) bool {
	return strings.Contains(string(f.Header), "Nats-Batch-Commit")
}

func isFinalAck(f hawsertest.Frame) bool { return strings.Contains(string(f.Data), `"count":`) }

func TestABatchOfAnySizeIsStoredWhole(t *testing.T) {
	b, total := newBatchBench(t), 0
	for _, count := range []int{1, 2, 3, 1000} {
		msgs := events(total, total+count)
		total += count
		require.Equal(t, &jetstream.BatchAck{Stream: "ORDERS", Sequence: uint64(total), Count: count}, must(jetstream.PublishBatch(b.ctx, wrapped{b.js}, msgs)))
		require.Equal(t, events(total-count, total), msgs)
	}
	require.Equal(t, upTo(0, total), b.stored())
	require.Empty(t, b.Finish(t))
}

func TestABatchIsStoredOnceWhateverIsLost(t *testing.T) {
	isSecond := func(f hawsertest.Frame) bool { return string(f.Data) == "1" }
	for name, c := range map[string]struct {
		direction  hawsertest.Direction
		match      func(hawsertest.Frame) bool
		cut, found bool
	}{
		"a message": {hawsertest.ToServer, isSecond, false, false}, "the link, midway": {hawsertest.ToServer, isSecond, true, false},
		"the commit": {hawsertest.ToServer, isCommit, false, false}, "the link, at the commit": {hawsertest.ToServer, isCommit, true, false},
		"the ack": {hawsertest.ToClient, isFinalAck, false, true}, "the link, at the ack": {hawsertest.ToClient, isFinalAck, true, true},
	} {
		t.Run(name, func(t *testing.T) {
			b, msgs := newBatchBench(t), events(0, 5)
			msgs[0].Header.Set(jetstream.ExpectedLastSeqHeader, "0")
			dropped, done := b.proxy.DropNext(c.direction, c.match), make(chan *jetstream.BatchAck, 1)
			go func() { done <- must(jetstream.PublishBatch(b.ctx, b.js, msgs)) }()
			testkit.Receive(t, dropped)
			if c.cut {
				b.proxy.Cut()
			}
			require.Equal(t, &jetstream.BatchAck{Stream: "ORDERS", Sequence: 5, Count: 5, Duplicate: c.found}, testkit.Receive(t, done))
			require.Equal(t, upTo(0, 5), b.stored())
			require.Empty(t, testkit.OfType[*hawser.LossError](b.Finish(t)))
		})
	}
}

func TestHalfABatchIsNotSentOnTheNextLink(t *testing.T) {
	b, msgs := newBatchBench(t), events(0, 60)
	for _, m := range msgs {
		m.Data = append(m.Data, strings.Repeat(" ", 200<<10)...)
	}
	var sequences testkit.Log[string]
	b.proxy.Filter(hawsertest.ToServer, func(f hawsertest.Frame) bool {
		if h, err := hawser.DecodeHeadersMsg(f.Header); err == nil && b.proxy.Accepted() > 1 {
			sequences.Add(h.Get("Nats-Batch-Sequence"))
		}
		return true
	})
	b.proxy.CutAfter(hawsertest.ToServer, 500<<10)
	must(jetstream.PublishBatch(b.ctx, b.js, msgs))
	require.Equal(t, "1", sequences.All()[0])
	require.Equal(t, upTo(0, 60), b.stored())
}

func TestABatchSaysWhenItsOutcomeIsUnknown(t *testing.T) {
	b := newBatchBench(t)
	var deaf atomic.Bool
	ctx, cancel := context.WithCancel(b.ctx)
	b.proxy.Filter(hawsertest.ToClient, func(f hawsertest.Frame) bool {
		if isFinalAck(f) && !deaf.Swap(true) {
			cancel()
			return false
		}
		return true
	})
	err := failure(jetstream.PublishBatch(ctx, b.js, events(0, 3)))
	require.ErrorIs(t, err, jetstream.ErrBatchOutcomeUnknown)
	require.ErrorIs(t, err, context.Canceled)
	require.NotErrorIs(t, failure(jetstream.PublishBatch(ctx, b.js, events(3, 6))), jetstream.ErrBatchOutcomeUnknown)

	b.changeOrders(func(cfg *jetstream.StreamConfig) { cfg.Duplicates = 100 * time.Millisecond })
	b.proxy.DropNext(hawsertest.ToClient, isFinalAck)
	if ack, err := jetstream.PublishBatch(b.ctx, b.js, events(3, 6)); err != nil {
		require.ErrorIs(t, err, jetstream.ErrBatchOutcomeUnknown)
	} else {
		require.True(t, ack.Duplicate, "the server has yet to forget the id")
	}
	require.Equal(t, upTo(0, 6), b.stored())
}

func TestABatchKeepsToExpectationsAndIDs(t *testing.T) {
	b := newBatchBench(t)
	appendTo := func(version string, from, to int, ids ...string) (*jetstream.BatchAck, error) {
		msgs := events(from, to)
		msgs[0].Header.Set(jetstream.ExpectedLastSubjSeqHeader, version)
		for i, id := range ids {
			if id != "" {
				msgs[i].Header.Set(jetstream.MsgIDHeader, id)
			}
		}
		return jetstream.PublishBatch(b.ctx, b.js, msgs)
	}
	must(appendTo("0", 0, 3, "", "", "last"))
	require.Equal(t, &jetstream.BatchAck{Stream: "ORDERS", Sequence: 3, Count: 3, Duplicate: true}, must(appendTo("0", 0, 3, "", "", "last")))
	requireCode(t, jetstream.JSErrCodeStreamWrongLastSequence, failure(appendTo("0", 3, 5)))
	must(appendTo("3", 3, 5, "a", "b"))
	require.True(t, must(appendTo("3", 3, 5, "a", "b")).Duplicate)
	require.ErrorIs(t, failure(appendTo("5", 5, 7, "a", "c")), jetstream.ErrBatchHasDuplicate)
	require.ErrorIs(t, failure(appendTo("5", 5, 7, "c", "b")), jetstream.ErrBatchHasDuplicate)
	require.ErrorIs(t, failure(appendTo("5", 5, 7, "c", "c")), hawser.ErrInvalidArg)

	msgs := events(5, 7)
	msgs[1].Header.Set(jetstream.ExpectedLastSubjSeqHeader, "6")
	err := failure(jetstream.PublishBatch(b.ctx, b.js, msgs))
	requireCode(t, jetstream.JSErrCodeStreamWrongLastSequenceConstant, err)
	require.False(t, hawser.Retryable(err))
	require.Equal(t, upTo(0, 5), b.stored())
}

func TestABatchThatCannotBeStoredNamesWhy(t *testing.T) {
	b := newBatchBench(t, hawsertest.Config(`no_auth_user: u
		authorization { users: [{user: u, password: p, permissions: {publish: {deny: "orders.denied"}}}] }`))
	b.changeOrders(func(cfg *jetstream.StreamConfig) { cfg.MaxMsgSize = 1000 })
	plain := must(b.admin.CreateStream(b.ctx, jetstream.StreamConfig{Name: "PLAIN"}))
	atomic := must(b.admin.CreateStream(b.ctx, jetstream.StreamConfig{Name: "ATOMIC", AllowAtomicPublish: true}))
	for _, c := range []struct {
		odd  *hawser.Msg
		want error
	}{
		{&hawser.Msg{Subject: "PLAIN"}, jetstream.ErrBatchSpansStreams}, {&hawser.Msg{Subject: "ATOMIC"}, jetstream.ErrBatchSpansStreams},
		{&hawser.Msg{Subject: "none"}, jetstream.ErrNoStreamResponse}, {&hawser.Msg{Subject: "orders.denied"}, hawser.ErrPermissionViolation},
		{&hawser.Msg{Subject: "a b"}, hawser.ErrBadSubject}, {nil, hawser.ErrInvalidMsg},
		{&hawser.Msg{Subject: "orders.a", Data: make([]byte, 1<<20)}, hawser.ErrMaxPayload},
		{&hawser.Msg{Subject: "orders.a", Data: make([]byte, 1000)}, &jetstream.APIError{ErrorCode: jetstream.JSErrCodeStreamMessageExceedsMaximum}},
	} {
		for i := range 16 { // in all, more than a server keeps open
			msgs := events(0, 4)
			msgs[2+i%2] = c.odd
			err := failure(jetstream.PublishBatch(b.ctx, b.js, msgs))
			require.ErrorIs(t, err, c.want)
			require.NotErrorIs(t, err, jetstream.ErrBatchOutcomeUnknown)
		}
	}
	require.ErrorIs(t, failure(jetstream.PublishBatch(b.ctx, b.js, events(0, 1001))), jetstream.ErrBatchTooLarge)
	require.ErrorIs(t, failure(jetstream.PublishBatch(b.ctx, b.js, events(0, 1100))), jetstream.ErrBatchTooLarge)
	require.ErrorIs(t, failure(jetstream.PublishBatch(b.ctx, b.js, nil)), hawser.ErrInvalidArg)
	require.ErrorIs(t, failure(jetstream.PublishBatch(b.ctx, b.js, []*hawser.Msg{{Subject: "PLAIN"}, {Subject: "PLAIN"}})), jetstream.ErrAtomicPublishDisabled)
	require.Equal(t, jetstream.ErrNoStreamResponse, failure(jetstream.PublishBatch(b.ctx, b.js, []*hawser.Msg{{Subject: "none"}})))
	for _, stream := range []jetstream.Stream{b.orders(), plain, atomic} {
		require.Zero(t, must(stream.Info(b.ctx)).State.LastSeq)
	}
}

func TestAnOldServerGetsNoBatch(t *testing.T) {
	b := newBench(t, hawsertest.Version("v2.10.27"))
	require.ErrorIs(t, failure(jetstream.PublishBatch(b.ctx, b.js, events(0, 3))), errors.ErrUnsupported)
	require.Empty(t, b.stored())
}

func TestMiddlewareSeesEachMessageOfABatchAndItsRefusal(t *testing.T) {
	b := newBatchBench(t)
	var results testkit.Log[error]
	nc := testkit.Connect(t, b.server.URL(), hawser.Outgoing(func(next hawser.HandlerFunc) hawser.HandlerFunc {
		return func(ctx context.Context, m *hawser.Msg) error {
			err := next(ctx, m)
			if m.Subject == "orders.a" {
				results.Add(err)
			}
			return err
		}
	}))
	msgs := events(0, 3)
	msgs[0].Header.Set(jetstream.ExpectedLastSeqHeader, "9")
	err := failure(jetstream.PublishBatch(b.ctx, must(jetstream.New(nc.Conn)), msgs))
	require.Equal(t, []error{nil, nil, err}, results.All())
}

func TestOnlySomeCodesOfBatchesAreRetryable(t *testing.T) {
	for code, want := range map[jetstream.ErrorCode]bool{
		10174: false, 10175: false, 10176: true, 10177: false, 10179: false, 10198: false, 10199: false, 10200: false, 10201: false, 10210: true,
		10205: false, 10206: false, 10207: false, 10208: true, 10211: true,
	} {
		require.Equal(t, want, hawser.Retryable(&jetstream.APIError{ErrorCode: code}), code)
	}
}

func TestABatchIsNoDuplicateOfSomethingElseWithItsID(t *testing.T) {
	b := newBatchBench(t)
	withID := func(id string, from, to int) (*jetstream.BatchAck, error) {
		msgs := events(from, to)
		msgs[0].Header.Set(jetstream.MsgIDHeader, id)
		return jetstream.PublishBatch(b.ctx, b.js, msgs)
	}
	must(b.js.Publish(b.ctx, "orders.a", []byte("0"), jetstream.WithMsgID("alone")))
	require.ErrorIs(t, failure(withID("alone", 0, 3)), jetstream.ErrBatchHasDuplicate)
	must(withID("two", 1, 3))
	require.ErrorIs(t, failure(withID("two", 1, 4)), jetstream.ErrBatchHasDuplicate)
	require.Equal(t, &jetstream.BatchAck{Stream: "ORDERS", Sequence: 3, Count: 2, Duplicate: true}, must(withID("two", 1, 3)))
	require.Equal(t, upTo(0, 3), b.stored())
}
