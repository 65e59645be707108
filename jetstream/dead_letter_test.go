package jetstream_test

import (
	"context"
	"errors"
	"fmt"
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

var errNoStock = errors.New("out of stock")

func failWith(err error) hawser.HandlerFunc {
	return func(context.Context, *hawser.Msg) error { return err }
}

func (b *bench) letterBox(cfg jetstream.StreamConfig) jetstream.Stream {
	cfg.Name, cfg.Subjects = "DEAD", []string{"dead.>"}
	return must(b.admin.CreateOrUpdateStream(b.ctx, cfg))
}

func (b *bench) awaitLetters(box jetstream.Stream, n uint64) {
	testkit.Eventually(b.t, "the letters are stored", func() bool { return must(box.Info(b.ctx)).State.Msgs == n })
}

func (b *bench) awaitSettled() {
	testkit.Eventually(b.t, "all is settled", func() bool {
		info := b.info()
		return info.NumPending == 0 && info.NumAckPending == 0
	})
}

func TestADeadLetterHasItsOriginAndNoControlHeaders(t *testing.T) {
	b := newBench(t)
	box := b.letterBox(jetstream.StreamConfig{})
	must(b.admin.PublishMsg(b.ctx, &hawser.Msg{Subject: "orders.a", Header: hawser.Header{"Customer": {"ada", "bob"}}, Data: []byte("tea")},
		jetstream.WithMsgID("order-1"), jetstream.WithExpectStream("ORDERS"), jetstream.WithExpectLastSequence(0)))
	must(jetstream.Work(b.consumer(jetstream.ConsumerConfig{}), func(_ context.Context, m *hawser.Msg) error {
		m.Header["Customer"][0], m.Data[0] = "eve", 's'
		return errors.New("no\r\nNats-Rollup: all")
	}, jetstream.WorkBackoff(0), jetstream.WorkDeadLetter("dead.orders", 3)))
	b.awaitLetters(box, 1)
	b.awaitSettled()

	letter, stored := must(box.GetMsg(b.ctx, 1)), must(must(b.admin.Stream(b.ctx, "ORDERS")).GetMsg(b.ctx, 1)).Time
	require.Equal(t, "tea", string(letter.Data))
	require.Equal(t, hawser.Header{
		"Customer": {"ada", "bob"}, "Nats-Msg-Id": {fmt.Sprint("ORDERS.C.1.", stored.UnixNano())},
		"Hawser-Letter-Stream": {"ORDERS"}, "Hawser-Letter-Consumer": {"C"}, "Hawser-Letter-Subject": {"orders.a"}, "Hawser-Letter-Sequence": {"1"},
		"Hawser-Letter-Time": {stored.UTC().Format(time.RFC3339Nano)}, "Hawser-Letter-Msg-Id": {"order-1"},
		"Hawser-Letter-Deliveries": {"3"}, "Hawser-Letter-Error": {"no  Nats-Rollup: all"},
		"Hawser-Letter-Headers": {"Nats%2DExpected%2DLast%2DSequence=0&Nats%2DExpected%2DStream=ORDERS"},
	}, letter.Header)
	failures := testkit.OfType[*jetstream.HandlerError](b.Finish(t))
	require.Len(t, failures, 3)
	require.Equal(t, &jetstream.HandlerError{Stream: "ORDERS", Consumer: "C", Sequence: 1, Deliveries: 3, GivenUp: true, Msg: failures[2].Msg, Err: failures[2].Err}, failures[2])
	require.Equal(t, "tea", string(failures[2].Msg.Data))
	require.ErrorContains(t, failures[2], "delivery 3, given up: no")
	require.False(t, failures[1].GivenUp)
}

func TestAMessageIsTerminatedOnlyOnceItsOneLetterIsStored(t *testing.T) {
	b := newBench(t)
	b.store(0, 1, 0)
	var calls atomic.Int32
	js := must(jetstream.New(b.Conn, jetstream.WithDefaultTimeout(time.Second)))
	b.consumer(jetstream.ConsumerConfig{MaxDeliver: 2})
	must(jetstream.Work(must(js.Consumer(b.ctx, "ORDERS", "C")), func(context.Context, *hawser.Msg) error {
		calls.Add(1)
		return jetstream.Permanent(errNoStock)
	}, jetstream.WorkDeadLetter("dead.a", 1)))
	b.AwaitError(t, jetstream.ErrNoStreamResponse)
	require.Equal(t, 1, b.info().NumAckPending)

	lostAck := b.proxy.DropNext(hawsertest.ToClient, func(f hawsertest.Frame) bool { return strings.Contains(string(f.Data), `"stream":"DEAD"`) })
	lostTerm := b.proxy.DropNext(hawsertest.ToServer, func(f hawsertest.Frame) bool { return string(f.Data) == "+TERM" })
	box := b.letterBox(jetstream.StreamConfig{})
	testkit.Receive(t, lostAck)
	testkit.Receive(t, lostTerm)
	b.awaitSettled()
	b.awaitLetters(box, 1)
	require.EqualValues(t, 1, calls.Load())
}

func TestALetterThatCannotBeStoredLeavesItsMessageAndHoldsNothingUp(t *testing.T) {
	b := newBench(t)
	box := b.letterBox(jetstream.StreamConfig{MaxMsgSize: 500})
	b.store(0, 1, 1000)
	b.store(1, 2, 0)
	must(jetstream.Work(b.consumer(jetstream.ConsumerConfig{}), failWith(jetstream.Permanent(errors.New(strings.Repeat("long ", 500)))), jetstream.WorkDeadLetter("dead.a", 9)))
	b.awaitLetters(box, 1)
	require.Equal(t, "1", string(must(box.GetMsg(b.ctx, 1)).Data))
	b.letterBox(jetstream.StreamConfig{})
	b.awaitLetters(box, 2)
}

func TestShutdownLeavesAMessageWhoseLetterHasNoStream(t *testing.T) {
	b := newBench(t)
	b.store(0, 1, 0)
	working := must(jetstream.Work(b.consumer(jetstream.ConsumerConfig{}), failWith(errNoStock), jetstream.WorkDeadLetter("dead.a", 1)))
	b.AwaitError(t, jetstream.ErrNoStreamResponse)
	require.NoError(t, jetstream.ConsumeErr(working))
	require.NoError(t, b.Shutdown(b.ctx))
	require.Equal(t, hawser.ErrConnectionDraining, jetstream.ConsumeErr(working))
	require.Equal(t, 1, b.info().NumAckPending)
}

func TestDeadLettersRefuseWhatWouldLoseOrRepeatThem(t *testing.T) {
	b := newBench(t)
	c := b.consumer(jetstream.ConsumerConfig{MaxDeliver: 3})
	for cause, opt := range map[string]jetstream.WorkOpt{
		"MaxDeliver": jetstream.WorkDeadLetter("dead.a", 3), "its own dead letters": jetstream.WorkDeadLetter("orders.dead", 2),
		"wildcards": jetstream.WorkDeadLetter("dead.*", 2), "at least one": jetstream.WorkDeadLetter("dead.a", 0), "MaxQueue": jetstream.WorkWith(hawser.MaxQueue(1)),
	} {
		err := failure(jetstream.Work(c, failWith(nil), opt))
		require.ErrorIs(t, err, jetstream.ErrInvalidOption)
		require.ErrorContains(t, err, cause)
	}
}

func TestAMaxDeliverThatIsLoweredLaterIsReportedAndLosesNothing(t *testing.T) {
	b := newBench(t)
	box := b.letterBox(jetstream.StreamConfig{})
	must(jetstream.Work(b.consumer(jetstream.ConsumerConfig{}), failWith(errNoStock), jetstream.WorkBackoff(0), jetstream.WorkDeadLetter("dead.a", 5)))
	must(b.admin.UpdateConsumer(b.ctx, "ORDERS", jetstream.ConsumerConfig{Durable: "C", MaxDeliver: 1}))
	b.store(0, 1, 0)
	b.awaitLetters(box, 1)
	require.ErrorContains(t, b.AwaitError(t, jetstream.ErrInvalidOption).Err, "has been changed")
}

func TestTheLastFailureHasTheHandlersValuesButNotItsDeadline(t *testing.T) {
	type key struct{}
	b, seen := newBench(t), make(chan context.Context, 1)
	b.store(0, 1, 0)
	scoped := func(next hawser.HandlerFunc) hawser.HandlerFunc {
		return func(ctx context.Context, m *hawser.Msg) error {
			ctx, cancel := context.WithCancel(context.WithValue(ctx, key{}, "trace"))
			defer cancel()
			return next(ctx, m)
		}
	}
	working := must(jetstream.Work(b.consumer(jetstream.ConsumerConfig{}), failWith(jetstream.Permanent(errNoStock)),
		jetstream.WorkWith(hawser.Use(scoped)), jetstream.WorkOnLastFailure(func(ctx context.Context, _ *hawser.Msg, _ error) { seen <- ctx })))
	ctx := testkit.Receive(t, seen)
	require.Equal(t, "trace", ctx.Value(key{}))
	require.NoError(t, ctx.Err())

	b.awaitWaiting(1)
	require.NoError(t, b.admin.DeleteConsumer(b.ctx, "ORDERS", "C"))
	testkit.Receive(t, working.Closed())
	require.Equal(t, jetstream.ErrConsumerDeleted, jetstream.ConsumeErr(working))
}

func TestALetterWhoseHeaderIsTooLargeHoldsNothingUp(t *testing.T) {
	b := newBench(t)
	box := b.letterBox(jetstream.StreamConfig{})
	must(b.admin.PublishMsg(b.ctx, &hawser.Msg{Subject: "orders.a", Header: hawser.Header{"Note": {strings.Repeat("x", 65_500)}}}))
	b.store(1, 2, 0)
	must(jetstream.Work(b.consumer(jetstream.ConsumerConfig{}), failWith(errNoStock), jetstream.WorkDeadLetter("dead.a", 1)))
	b.awaitLetters(box, 1)
	require.Equal(t, "1", string(must(box.GetMsg(b.ctx, 1)).Data))
}
