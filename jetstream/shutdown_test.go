package jetstream_test

import (
	"context"
	"errors"
	"io"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
)

// publishUnheard makes n async publishes that are written to the link and go no further.
func (b *bench) publishUnheard(js jetstream.JetStream, n int) {
	b.proxy.Swallow(hawsertest.ToServer)
	for range n {
		must(js.PublishAsync("orders.a", []byte("x")))
	}
	testkit.Eventually(b.t, "all are written", func() bool { return b.Health().QueuedBytes == 0 })
}

func TestWholeWindowOfFailedPublishesIsHandedBackAndCounted(t *testing.T) {
	const n = 4000
	b := newBench(t)
	release := make(chan struct{})
	b.SetDisconnectErrHandler(func(*hawser.Conn, error) { <-release }) // so that all must wait at once
	b.publishUnheard(b.js, n)
	b.proxy.Cut()
	testkit.Receive(t, b.js.PublishAsyncComplete())
	close(release)
	require.EqualValues(t, n, b.Health().Lost)
	require.Len(t, testkit.OfType[*jetstream.AsyncPublishError](b.Finish(t)), n)
}

func TestShutdownReturnsTheAsyncPublishesThatFailed(t *testing.T) {
	b := newBench(t)
	b.publishUnheard(b.js, 10)
	draining := b.StatusChanged(hawser.DRAINING_PUBS)
	go func() {
		<-draining
		b.proxy.Cut()
	}()
	var loss *hawser.LossError
	require.ErrorAs(t, b.Shutdown(b.ctx), &loss)
	require.Len(t, loss.Unconfirmed, 10)
	require.Equal(t, &hawser.Msg{Subject: "orders.a", Data: []byte("x")}, loss.Unconfirmed[0])
	require.ErrorIs(t, loss, hawser.ErrDisconnected)
	require.Len(t, testkit.OfType[*jetstream.AsyncPublishError](b.Reports.All()), 10, "by the time that Shutdown returns")
}

func TestShutdownInAHandlerWaitsForAsyncOutcomes(t *testing.T) {
	b := newBench(t)
	result := make(chan error, 1)
	must(b.Subscribe("quit", func(*hawser.Msg) {
		must(b.js.PublishAsync("nowhere", nil, jetstream.WithRetryWait(100*time.Millisecond)))
		result <- b.Shutdown(b.ctx)
	}))
	require.NoError(t, b.Publish("quit", nil))
	var loss *hawser.LossError
	require.ErrorAs(t, testkit.Receive(t, result), &loss)
	require.Len(t, loss.Unsent, 1)
	require.ErrorIs(t, loss, jetstream.ErrNoStreamResponse)
}

func TestCloseWaitsForTheHandlerOfFailedPublishes(t *testing.T) {
	b := newBench(t)
	var reported atomic.Int64
	js := must(jetstream.New(b.Conn, jetstream.WithPublishAsyncErrHandler(func(jetstream.JetStream, *hawser.Msg, error) { reported.Add(1) })))
	b.proxy.Refuse(true)
	b.proxy.Cut()
	b.Disconnects.Await(t, 1)
	for range 100 {
		must(js.PublishAsync("orders.a", nil))
	}
	b.Close()
	require.EqualValues(t, 100, reported.Load())
}

func TestHandlerCanDoEverythingWhileShutdownWaitsForIt(t *testing.T) {
	b := newBench(t)
	b.store(0, 3, 0)
	consumer := b.consumer(jetstream.ConsumerConfig{})
	kv := must(b.js.CreateKeyValue(b.ctx, jetstream.KeyValueConfig{Bucket: "b"}))
	store := must(b.js.CreateObjectStore(b.ctx, jetstream.ObjectStoreConfig{Bucket: "o"}))
	must(kv.PutString(b.ctx, "key", "old"))
	must(store.PutBytes(b.ctx, "large", make([]byte, 10<<20)))
	unread, bystander := must(store.Get(b.ctx, "large")), must(kv.WatchAll(b.ctx))

	opened, draining := make(chan struct{}), b.StatusChanged(hawser.DRAINING_SUBS)
	must(b.Handle("job", func(ctx context.Context, _ *hawser.Msg) error {
		download, watcher := must(store.Get(ctx, "large")), must(kv.Watch(ctx, "key", jetstream.UpdatesOnly()))
		close(opened)
		<-draining
		_, copyErr := io.Copy(io.Discard, download)
		_, putErr := kv.PutString(ctx, "key", "new")
		if update := <-watcher.Updates(); update == nil {
			return jetstream.WatchErr(watcher)
		}
		return errors.Join(copyErr, putErr,
			failure(kv.Get(ctx, "key")), failure(kv.Keys(ctx)), failure(kv.History(ctx, "key")), failure(kv.WatchAll(ctx)),
			failure(store.PutString(ctx, "small", "v")), failure(store.GetString(ctx, "small")), failure(store.List(ctx)),
			failure(consumer.Next()), failure(b.ordered(jetstream.OrderedConsumerConfig{}).Next()))
	}))
	require.NoError(t, b.Publish("job", nil))
	testkit.Receive(t, opened)
	require.NoError(t, b.Shutdown(b.ctx))
	require.Empty(t, b.Finish(t))

	require.Equal(t, hawser.ErrConnectionDraining, jetstream.WatchErr(bystander))
	require.ErrorIs(t, failure(io.Copy(io.Discard, unread)), hawser.ErrConnectionDraining)
}

func TestAnyGoroutineMayFetchUntilTheHandlersHaveFinished(t *testing.T) {
	b := newBench(t)
	consumer := b.consumer(jetstream.ConsumerConfig{})
	entered, proceed := make(chan struct{}), make(chan struct{})
	must(b.Subscribe("job", func(*hawser.Msg) {
		close(entered)
		<-proceed
	}))
	require.NoError(t, b.Publish("job", nil))
	testkit.Receive(t, entered)
	early := must(consumer.Fetch(1, jetstream.FetchMaxWait(time.Hour)))
	b.awaitWaiting(1)

	require.NoError(t, b.Drain())
	b.store(0, 2, 0)
	require.Equal(t, upTo(0, 1), must(fetched(early, nil)))
	require.Equal(t, upTo(1, 2), must(fetched(consumer.Fetch(1))))
	require.Equal(t, upTo(0, 2), must(fetched(b.ordered(jetstream.OrderedConsumerConfig{}).Fetch(2))))

	late := must(consumer.Fetch(1, jetstream.FetchMaxWait(time.Hour)))
	close(proceed)
	require.Equal(t, hawser.ErrConnectionDraining, failure(fetched(late, nil)))
	testkit.Receive(t, b.Closed)
}

func TestShutdownInAHandlerWaitsForOtherHandlersAndNotForLoops(t *testing.T) {
	b := newBench(t)
	b.letterBox(jetstream.StreamConfig{})
	b.store(0, 1, 0)
	named := func(name string) jetstream.Consumer {
		return must(b.js.CreateConsumer(b.ctx, "ORDERS", jetstream.ConsumerConfig{Durable: name}))
	}
	entered, proceed, quit, result := make(chan struct{}), make(chan struct{}), make(chan struct{}), make(chan error, 1)
	must(named("slow").Consume(func(jetstream.Msg) {
		entered <- struct{}{}
		<-proceed
	}))
	must(jetstream.Work(named("quitter"), func(context.Context, *hawser.Msg) error {
		entered <- struct{}{}
		<-quit
		result <- b.Shutdown(b.ctx)
		return nil
	}, jetstream.WorkDeadLetter("dead.a", 3)))
	must(named("fetched").Fetch(2, jetstream.FetchMaxWait(time.Hour)))
	must(jetstream.Follow(b.ctx, b.js, "ORDERS", func(context.Context, *hawser.Msg) error { return nil }))
	testkit.Receive(t, entered)
	testkit.Receive(t, entered)

	draining := b.StatusChanged(hawser.DRAINING_SUBS)
	close(quit)
	testkit.Receive(t, draining)
	for range 3 {
		require.NoError(t, b.Flush())
	}
	require.Empty(t, result)
	close(proceed)
	require.NoError(t, testkit.Receive(t, result))
	testkit.Receive(t, b.Closed)
}
