package jetstream_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
)

func readAll[T any](entries <-chan T) (all []T) {
	for entry := range entries {
		all = append(all, entry)
	}
	return all
}

// pastOnePage returns more sorted names than a page of either kind of list holds.
func pastOnePage() (names []string) {
	for i := range 1030 {
		names = append(names, fmt.Sprintf("N%04d", i))
	}
	return names
}

func TestStreamListsPastOnePage(t *testing.T) {
	js, _ := start(t)
	ctx, want := t.Context(), pastOnePage()
	empty := js.ListStreams(ctx)
	require.Empty(t, readAll(empty.Info()))
	require.NoError(t, empty.Err())
	for _, name := range want {
		must(js.CreateStream(ctx, jetstream.StreamConfig{Name: name, Storage: jetstream.MemoryStorage}))
	}

	t.Run("complete", func(t *testing.T) {
		names := js.StreamNames(ctx)
		require.Equal(t, want, readAll(names.Name()))
		require.NoError(t, names.Err())

		var got []string
		infos := js.ListStreams(ctx)
		for info := range infos.Info() {
			got = append(got, info.Config.Name)
		}
		require.NoError(t, infos.Err())
		require.Equal(t, want, got)
	})

	t.Run("by subject", func(t *testing.T) {
		one := jetstream.WithStreamListSubject("N0007")
		require.Equal(t, []string{"N0007"}, readAll(js.StreamNames(ctx, one).Name()))
		require.Len(t, readAll(js.ListStreams(ctx, one).Info()), 1)
	})

	t.Run("abandoned", func(t *testing.T) {
		before := goleak.IgnoreCurrent()
		ended := func() { // goleak alone waits less than a request may take
			testkit.Eventually(t, "the lister has ended", func() bool { return goleak.Find(before) == nil })
		}
		js.StreamNames(ctx, jetstream.WithStreamListSubject("N0007"))
		ended()

		blocked := func(names jetstream.StreamNameLister) {
			require.Eventually(t, func() bool { return len(names.Name()) == cap(names.Name()) }, 10*time.Second, time.Millisecond)
		}
		short, cancel := context.WithCancel(ctx)
		names := js.StreamNames(short)
		blocked(names)
		cancel()
		ended()
		require.Equal(t, context.Canceled, names.Err())

		nc := connect(t, js.Conn().ConnectedUrl())
		names = must(jetstream.New(nc)).StreamNames(ctx)
		blocked(names)
		nc.Close()
		ended()
		require.Same(t, hawser.ErrConnectionClosed, names.Err())
	})

	t.Run("deleted between pages", func(t *testing.T) {
		pages := 0
		meddled := must(jetstream.New(js.Conn(), jetstream.WithClientTrace(&jetstream.ClientTrace{
			RequestSent: func(string, []byte) {
				pages++
				if pages == 2 {
					for _, name := range want[:10] {
						must(0, js.DeleteStream(ctx, name))
					}
				}
			},
		})))
		names := meddled.StreamNames(ctx)
		require.Equal(t, want, readAll(names.Name()))
		require.NoError(t, names.Err())
	})
}

func TestConsumerListsPastOnePage(t *testing.T) {
	js, _ := start(t)
	ctx, want := t.Context(), pastOnePage()
	s := must(js.CreateStream(ctx, jetstream.StreamConfig{Name: "ORDERS", Storage: jetstream.MemoryStorage, MaxConsumers: len(want)}))
	for _, name := range want {
		must(s.CreateConsumer(ctx, jetstream.ConsumerConfig{Durable: name}))
	}
	names := s.ConsumerNames(ctx)
	require.Equal(t, want, readAll(names.Name()))
	require.NoError(t, names.Err())

	var got []string
	infos := s.ListConsumers(ctx)
	for info := range infos.Info() {
		got = append(got, info.Name)
	}
	require.NoError(t, infos.Err())
	require.Equal(t, want, got)

	require.NoError(t, js.DeleteStream(ctx, "ORDERS"))
	names = s.ConsumerNames(ctx)
	require.Empty(t, readAll(names.Name()))
	require.ErrorIs(t, names.Err(), jetstream.ErrStreamNotFound)
}

func TestListNamesTheStreamsOfADeadServer(t *testing.T) {
	t.Parallel()
	cluster := hawsertest.NewCluster(t, 3, hawsertest.JetStream())
	js := must(jetstream.New(connect(t, cluster.URL())))
	host := must(js.CreateStream(t.Context(), orders())).CachedInfo().Cluster.Leader
	require.NoError(t, cluster.Server(host).Kill())

	// Until the survivors have a leader, the list fails in other ways.
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		infos := js.ListStreams(t.Context())
		readAll(infos.Info())
		require.ErrorIs(c, infos.Err(), jetstream.ErrIncompleteList)
		require.ErrorContains(c, infos.Err(), "ORDERS")
		require.True(c, hawser.Retryable(infos.Err()))
	}, time.Minute, 50*time.Millisecond)
}

func TestListsThatAreCutShort(t *testing.T) {
	nc := connect(t, hawsertest.NewServer(t).URL())
	js := must(jetstream.New(nc))
	for reply, want := range map[string]error{
		`{"total":5,"streams":null}`:   jetstream.ErrIncompleteList,
		`{"total":1,"streams":[null]}`: jetstream.ErrInvalidJetStreamResponse,
		`{"total":1,"streams":[{}]}`:   jetstream.ErrInvalidJetStreamResponse,
	} {
		sub := must(nc.Subscribe("$JS.API.>", func(m *hawser.Msg) { _ = m.Respond([]byte(reply)) }))
		infos := js.ListStreams(t.Context())
		require.Empty(t, readAll(infos.Info()))
		require.ErrorIs(t, infos.Err(), want, reply)
		require.NoError(t, sub.Unsubscribe())
	}

	must(nc.Subscribe("$JS.API.>", func(m *hawser.Msg) { _ = m.Respond([]byte(`{"total":5,"config":{"name":"S"}}`)) }))
	require.ErrorIs(t, errorOf(js.Stream(t.Context(), "S")), jetstream.ErrIncompleteList)
}

// A server counts a consumer that is being deleted, and leaves it off the page.
func TestListConsumersIsCompleteWhileOthersComeAndGo(t *testing.T) {
	js, _ := start(t)
	ctx := testkit.Context(t)
	s := filledOrders(t, js, orders())
	must(s.CreateConsumer(ctx, jetstream.ConsumerConfig{Durable: "lasting"}))
	var churn sync.WaitGroup
	var done atomic.Bool
	defer churn.Wait()
	churn.Go(func() {
		defer done.Store(true)
		for range 100 {
			must(0, s.DeleteConsumer(ctx, must(s.CreateConsumer(ctx, jetstream.ConsumerConfig{})).CachedInfo().Name))
		}
	})
	for !done.Load() {
		list := s.ListConsumers(ctx)
		infos := readAll(list.Info())
		require.NoError(t, list.Err())
		require.True(t, slices.ContainsFunc(infos, func(info *jetstream.ConsumerInfo) bool { return info.Name == "lasting" }))
	}
}
