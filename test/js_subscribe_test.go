package test

import (
	"context"
	"errors"
	"runtime"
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

// What nc.JetStream() shares with nats.go is tested in compat, and what it shares
// with package jetstream in that package. The js_*_test.go files have the rest.

func (r *streamRig) js(opts ...hawser.JSOpt) hawser.JetStreamContext {
	return must(r.JetStream(append([]hawser.JSOpt{hawser.MaxWait(patience)}, opts...)...))
}

func take(t *testing.T, ch <-chan *hawser.Msg, n int) (msgs []*hawser.Msg) {
	t.Helper()
	for range n {
		msgs = append(msgs, testkit.Receive(t, ch))
	}
	return msgs
}

func TestSubscribeOrderedFailsWithAnAPIError(t *testing.T) {
	r := newStreamRig(t, "")
	err := errOf(r.SubscribeOrderedSync(t.Context(), hawser.OrderedConfig{Stream: "NONE"}))
	refusal, ok := errors.AsType[*hawser.APIError](err)
	require.True(t, ok, err)
	require.Equal(t, hawser.JSErrCodeStreamNotFound, refusal.ErrorCode)
	require.ErrorIs(t, err, hawser.ErrStreamNotFound)
	require.ErrorIs(t, err, jetstream.ErrStreamNotFound)
	require.NotErrorIs(t, err, jetstream.ErrConsumerNotFound)
	require.False(t, hawser.Retryable(err))
}

func TestSubscribeOutlastsAClusterThatHasYetToLearnOfItsStream(t *testing.T) {
	r := newClusterRig(t)
	asked := r.proxy.DropNext(hawsertest.ToServer, func(f hawsertest.Frame) bool { return f.Subject == "$JS.API.STREAM.NAMES" })
	subscribed := make(chan error)
	go func() { subscribed <- errOf(r.js().SubscribeSync("s.a", hawser.OrderedConsumer())) }()
	const early = `{"total":0,"offset":0,"limit":1024,"streams":null}`
	require.NoError(t, r.Publish(testkit.Receive(t, asked).Reply, []byte(early)))
	require.NoError(t, testkit.Receive(t, subscribed))
	require.Equal(t, hawser.ErrNoMatchingStream, errOf(r.js().SubscribeSync("none")))
}

func TestAFullChannelDropsNothingUnderFlowControl(t *testing.T) {
	for name, opts := range map[string][]hawser.SubOpt{
		"ordered":      {hawser.OrderedConsumer()},
		"flow control": {hawser.EnableFlowControl(), hawser.IdleHeartbeat(time.Minute), hawser.AckNone()},
	} {
		t.Run(name, func(t *testing.T) {
			r := newStreamRig(t, "")
			r.store("s.a", 0, 4000, 1000)
			ch := make(chan *hawser.Msg, 1)
			sub := must(r.js().ChanSubscribe("s.a", ch, opts...))
			require.Equal(t, span(0, 3000), numbers(take(t, ch, 3000)))
			require.NoError(t, sub.Unsubscribe())
			close(ch) // a later send would panic
			require.Empty(t, r.Finish(t))
		})
	}
}

func TestPushSubscriptionReportsWhatItDrops(t *testing.T) {
	r := newStreamRig(t, "")
	r.store("s.a", 0, 10, 0)
	sub := must(r.js().ChanSubscribe("s.a", make(chan *hawser.Msg, 2), hawser.AckNone()))
	require.Same(t, sub, r.AwaitError(t, hawser.ErrSlowConsumer).Sub)
	testkit.Eventually(t, "all are counted", func() bool { return must(sub.Dropped()) == 8 })
}

func TestPushSubscriptionReportsADeliveryThatWillNotComeAgain(t *testing.T) {
	for name, policy := range map[string]hawser.SubOpt{"none": hawser.AckNone(), "all": hawser.AckAll()} {
		t.Run(name, func(t *testing.T) {
			r := newStreamRig(t, "")
			r.store("s.a", 1, 6, 0)
			r.proxy.DropNext(hawsertest.ToClient, deliveryOf(3))
			var got testkit.Log[*hawser.Msg]
			must(r.js().Subscribe("s.a", got.Add, policy))
			require.Equal(t, []int{1, 2, 4, 5}, numbers(got.Await(t, 4)))
			require.Equal(t, []*hawser.ErrConsumerSequenceMismatch{{StreamResumeSequence: 2, ConsumerSequence: 2, LastConsumerSequence: 3}},
				testkit.OfType[*hawser.ErrConsumerSequenceMismatch](r.Finish(t)))
		})
	}
}

func TestPushSubscriptionEndsIfItsDeliverSubjectIsForbidden(t *testing.T) {
	r := newStreamRig(t, "", permissions(`subscribe: {deny: "secret"}`))
	js := r.js()
	must(js.AddConsumer("S", &hawser.ConsumerConfig{Durable: "C", DeliverSubject: "secret"}))
	sub := must(js.SubscribeSync("", hawser.Bind("S", "C")))
	r.AwaitError(t, hawser.ErrPermissionViolation)
	require.ErrorIs(t, errOf(sub.NextMsg(patience)), hawser.ErrPermissionViolation)
	require.Equal(t, []string{"C"}, r.consumers())
}

func TestDrainDeletesItsOwnConsumerAfterTheBacklog(t *testing.T) {
	for name, c := range map[string]struct {
		naming hawser.SubOpt
		drain  func(*streamRig, *hawser.Subscription) error
	}{
		"subscription": {hawser.Durable("C"), func(_ *streamRig, sub *hawser.Subscription) error { return sub.Drain() }},
		"both":         {hawser.Durable("C"), func(r *streamRig, sub *hawser.Subscription) error { return errors.Join(r.Drain(), sub.Drain()) }},
		"connection":   {hawser.ConsumerName("C"), func(r *streamRig, _ *hawser.Subscription) error { return r.Drain() }},
	} {
		t.Run(name, func(t *testing.T) {
			r := newStreamRig(t, "")
			r.store("s.a", 0, 20, 0)
			ch := make(chan *hawser.Msg)
			sub := must(r.js().Subscribe("s.a", func(m *hawser.Msg) { ch <- m }, c.naming))
			testkit.Eventually(t, "the backlog is here", func() bool {
				n, _, _ := sub.Pending()
				return n == 20
			})
			require.NoError(t, c.drain(r, sub))
			require.Equal(t, span(0, 19), numbers(take(t, ch, 19)))
			require.Equal(t, []string{"C"}, r.consumers())
			take(t, ch, 1)
			r.awaitConsumers(0)
			require.Empty(t, r.Finish(t))
		})
	}
}

func TestADurableKeepsItsPositionThroughADeploy(t *testing.T) {
	for name, receive := range map[string]func(hawser.JetStreamContext, chan *hawser.Msg){
		"pull": func(js hawser.JetStreamContext, ch chan *hawser.Msg) {
			ch <- must(must(js.PullSubscribe("s.a", "C")).Fetch(1))[0]
		},
		"push": func(js hawser.JetStreamContext, ch chan *hawser.Msg) {
			must(js.Subscribe("s.a", func(m *hawser.Msg) { ch <- m }, hawser.Durable("C"), hawser.ManualAck()))
		},
		"queue": func(js hawser.JetStreamContext, ch chan *hawser.Msg) { must(js.ChanQueueSubscribe("s.a", "C", ch)) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newStreamRig(t, `,"retention":"interest"`)
			must(r.js().AddConsumer("S", &hawser.ConsumerConfig{Durable: "first", AckPolicy: hawser.AckExplicitPolicy}))
			r.store("s.a", 0, 1, 0)
			for i := range 3 {
				nc, ch := connect(t, r.server.URL()), make(chan *hawser.Msg, 1)
				receive(must(nc.JetStream(hawser.MaxWait(patience))), ch)
				if i == 0 {
					require.NoError(t, r.js().DeleteConsumer("S", "first")) // it has held message 0 so far
				}
				got := take(t, ch, 1)
				require.Equal(t, []int{i}, numbers(got))
				require.NoError(t, got[0].AckSync())
				require.NoError(t, nc.Shutdown(testkit.Context(t)))
				require.Empty(t, nc.Finish(t))
				testkit.Eventually(t, "the consumer is free", func() bool { return !must(r.js().ConsumerInfo("S", "C")).PushBound })
				r.store("s.a", i+1, i+2, 0)
			}
		})
	}
}

func TestDeclaringAConsumerAgainReportsOnlyWhatChangesDelivery(t *testing.T) {
	r := newStreamRig(t, "")
	js := r.js()
	declare := func(deliverTo, version string) {
		must(js.AddConsumer("S", &hawser.ConsumerConfig{
			Durable: "C", DeliverSubject: deliverTo, FilterSubjects: []string{"s.a", "s.b.*"}, Metadata: map[string]string{"version": version},
		}))
	}
	declare(hawser.NewInbox(), "1")
	declare(hawser.NewInbox(), "2")
	must(js.AddConsumer("S", &hawser.ConsumerConfig{Durable: "P", AckPolicy: hawser.AckExplicitPolicy, FilterSubjects: []string{"s.a", "s.b.*"}}))
	for _, subject := range []string{"s.>", "s.a", "s.b.c"} {
		must(js.PullSubscribe(subject, "P"))
	}

	declare("elsewhere", "2")
	must(js.PullSubscribe("s.other", "P"))
	reports := r.Finish(t)
	require.Len(t, reports, 2)
	require.ErrorContains(t, reports[0].Err, "keeps its deliver subject")
	require.ErrorContains(t, reports[1].Err, "keeps its filters")
}

func TestCompatibleErrorsOnlyLogTheSettingsThatAConsumerKeeps(t *testing.T) {
	logged := captureLog(t)
	nc := connect(t, hawsertest.NewServer(t, hawsertest.JetStream()).URL(), hawser.CompatibleErrors(true))
	js := must(nc.JetStream(hawser.MaxWait(patience)))
	must(js.AddStream(&hawser.StreamConfig{Name: "S", Subjects: []string{"s"}}))
	must(js.AddConsumer("S", &hawser.ConsumerConfig{Durable: "C", AckPolicy: hawser.AckExplicitPolicy}))
	must(js.AddConsumer("S", &hawser.ConsumerConfig{Durable: "C", AckPolicy: hawser.AckExplicitPolicy, HeadersOnly: true}))
	must(js.PullSubscribe("s", "C", hawser.MaxRequestBatch(2)))
	require.Empty(t, nc.Finish(t))
	require.Contains(t, logged.text(), "keeps its headers only")
	require.Contains(t, logged.text(), "keeps its max request batch")
}

func TestBindNeedsNoRightToAskAboutAPullConsumer(t *testing.T) {
	r := newStreamRig(t, "", permissions(`publish: ["$JS.API.CONSUMER.MSG.NEXT.S.C", "$JS.ACK.>"]`))
	must(must(r.witness.JetStream()).AddConsumer("S", &hawser.ConsumerConfig{Durable: "C", AckPolicy: hawser.AckExplicitPolicy}))
	r.store("s.a", 0, 2, 0)
	sub := must(r.js().PullSubscribe("", "", hawser.Bind("S", "C")))
	require.Equal(t, span(0, 2), numbers(take(t, must(sub.FetchBatch(2)).Messages(), 2)))
	require.Equal(t, hawser.ErrTimeout, errOf(sub.Fetch(1, hawser.MaxWait(quickBeat))))
	require.ErrorIs(t, errOf(r.js().SubscribeSync("", hawser.Bind("S", "C"))), hawser.ErrPermissionViolation, "a push consumer's subject has to be looked up")
	require.Empty(t, r.Finish(t))
}

func TestGoexitLeavesAMessageUnacknowledged(t *testing.T) {
	r := newStreamRig(t, "")
	r.store("s.a", 0, 2, 0)
	var got testkit.Log[*hawser.Msg]
	must(r.js().Subscribe("s.a", func(m *hawser.Msg) {
		got.Add(m)
		if len(got.All()) == 1 {
			runtime.Goexit()
		}
	}, hawser.AckWait(time.Second)))
	require.Equal(t, []int{0, 1, 0}, numbers(got.Await(t, 3))[:3])
}

func TestOrderedSubscriptionLeavesAConsumerOfItsNameAlone(t *testing.T) {
	r := newStreamRig(t, "")
	js := r.js()
	r.store("s.a", 0, 1, 0)
	must(js.AddConsumer("S", &hawser.ConsumerConfig{Durable: "C", AckPolicy: hawser.AckExplicitPolicy}))
	must(must(js.SubscribeSync("s.a", hawser.OrderedConsumer(), hawser.ConsumerName("C"))).NextMsg(patience))
	require.NoError(t, r.Shutdown(testkit.Context(t)))
	require.Equal(t, []string{"C"}, r.consumers())
}

func TestCancellingItsContextEndsASubscription(t *testing.T) {
	r := newStreamRig(t, "")
	ctx, cancel := context.WithCancel(t.Context())
	sub := must(r.js().SubscribeSync("s.a", hawser.Context(ctx)))
	cancel()
	require.Equal(t, hawser.ErrBadSubscription, errOf(sub.NextMsg(patience)))
	r.awaitConsumers(0)
}

func TestShutdownWaitsForTheDeletionThatACancellationHasBegun(t *testing.T) {
	r := newStreamRig(t, "")
	ctx, cancel := context.WithCancel(t.Context())
	sub := must(r.js().SubscribeSync("s.a", hawser.Context(ctx), hawser.Durable("C")))
	ended := sub.StatusChanged(hawser.SubscriptionClosed)
	cancel()
	testkit.Receive(t, ended)
	require.NoError(t, r.Shutdown(testkit.Context(t)))
	require.Empty(t, r.consumers())
}

func TestShutdownDuringASubscribeCallLeavesOnlyADurable(t *testing.T) {
	r := newStreamRig(t, "")
	js := r.js()
	r.proxy.Stall(hawsertest.ToClient)
	subscribe := func(naming hawser.SubOpt) <-chan error {
		return async(func() error {
			return errOf(js.SubscribeSync("s.a", hawser.BindStream("S"), naming, hawser.SkipConsumerLookup()))
		})
	}
	durable, ephemeral := subscribe(hawser.Durable("C")), subscribe(hawser.ConsumerName("E"))
	r.awaitConsumers(2)
	require.NoError(t, r.Drain())
	r.proxy.Resume()
	require.NoError(t, testkit.Receive(t, durable))
	require.NoError(t, testkit.Receive(t, ephemeral))
	testkit.Receive(t, r.Closed)
	require.Equal(t, []string{"C"}, r.consumers())
}

func TestASubscriptionThatIsRefusedAtOnceLeavesNoConsumer(t *testing.T) {
	r := newStreamRig(t, "", permissions(`subscribe: {deny: "secret"}`))
	must(r.js().SubscribeSync("s.a", hawser.Durable("C"), hawser.DeliverSubject("secret")))
	r.AwaitError(t, hawser.ErrPermissionViolation)
	require.Empty(t, r.consumers())
}

func TestDrainLetsAWorkQueueApplyTheLastAcks(t *testing.T) {
	r := newStreamRig(t, `,"retention":"workqueue"`)
	js := r.js()
	r.store("s.a", 0, 1000, 0)
	proceed, closed := make(chan struct{}), make(chan struct{})
	sub := must(js.Subscribe("s.a", func(*hawser.Msg) { <-proceed }, hawser.Durable("C")))
	sub.SetClosedHandler(func(string) { close(closed) })
	testkit.Eventually(t, "the backlog is here", func() bool { return must(sub.QueuedMsgs()) >= 999 })
	require.NoError(t, sub.Drain())
	require.NoError(t, r.Flush())
	close(proceed)
	testkit.Receive(t, closed)
	testkit.Eventually(t, "the queue is empty", func() bool { return must(js.StreamInfo("S")).State.Msgs == 0 })
}

func TestAutoUnsubscribeEndsAPushSubscriptionOnArrival(t *testing.T) {
	for name, opts := range map[string][]hawser.SubOpt{"plain": nil, "heartbeats": {hawser.IdleHeartbeat(quickBeat)}} {
		t.Run(name, func(t *testing.T) {
			r := newStreamRig(t, "")
			sub := must(r.js().SubscribeSync("s.a", opts...))
			require.NoError(t, sub.AutoUnsubscribe(2))
			r.store("s.a", 0, 2, 0)
			testkit.Eventually(t, "the server sends no more", func() bool { return !must(sub.ConsumerInfo()).PushBound })
			require.Equal(t, span(0, 2), numbers([]*hawser.Msg{must(sub.NextMsg(patience)), must(sub.NextMsg(patience))}))
			require.Equal(t, hawser.ErrMaxMessages, errOf(sub.NextMsg(patience)))
		})
	}
}

func TestAHeartbeatShowsThatTheFirstDeliveryWasLost(t *testing.T) {
	r := newStreamRig(t, "")
	r.store("s.a", 1, 2, 0)
	r.proxy.DropNext(hawsertest.ToClient, deliveryOf(1))
	must(r.js().SubscribeSync("s.a", hawser.AckNone(), hawser.IdleHeartbeat(quickBeat)))
	require.EqualValues(t, 1, testkit.AwaitType[*hawser.ErrConsumerSequenceMismatch](t, r.Client).LastConsumerSequence)
}

func TestAFailedNakIsNotFollowedByAnAck(t *testing.T) {
	r := newStreamRig(t, "")
	r.store("s.a", 0, 1, 0)
	expired, cancel := context.WithCancel(t.Context())
	cancel()
	var failures testkit.Log[error]
	must(r.js().Subscribe("s.a", func(m *hawser.Msg) { failures.Add(m.Nak(hawser.Context(expired))) }, hawser.AckWait(quickBeat)))
	require.Equal(t, context.Canceled, failures.Await(t, 2)[0])
}

func TestAnOldServerKeepsTheDeliveriesThatItHasQueuedAtAnUnsubscribe(t *testing.T) {
	for _, group := range []string{"", "workers"} {
		t.Run("group "+group, func(t *testing.T) {
			const rounds, each = 30, 200
			r := newStreamRig(t, "", hawsertest.Version("v2.10.27"))
			js := r.js()
			r.store("s.a", 0, rounds*each, 0)
			must(js.AddConsumer("S", &hawser.ConsumerConfig{
				Durable: "C", DeliverSubject: "pushed", DeliverGroup: group, AckPolicy: hawser.AckExplicitPolicy, AckWait: time.Second, MaxAckPending: -1,
			}))
			var handled sync.Map
			var count atomic.Int64
			subscribe := func() *hawser.Subscription {
				return must(js.QueueSubscribe("", group, func(m *hawser.Msg) {
					if _, again := handled.LoadOrStore(string(m.Data), true); !again {
						count.Add(1)
					}
				}, hawser.Bind("S", "C")))
			}
			for i := range rounds {
				sub := subscribe()
				require.NoError(t, r.Flush())
				require.NoError(t, []func() error{sub.Unsubscribe, sub.Drain}[i%2]())
				testkit.Eventually(t, "the consumer is free", func() bool { return !must(js.ConsumerInfo("S", "C")).PushBound })
			}
			subscribe()
			testkit.Eventually(t, "the server has no more", func() bool {
				info := must(js.ConsumerInfo("S", "C"))
				return info.NumPending == 0 && info.NumAckPending == 0
			})
			// The server can still drop the one that it is sending as it reads the UNSUB. Without a stand-in it drops thousands.
			require.GreaterOrEqual(t, int(count.Load()), rounds*each-rounds)
		})
	}
}

func TestTheSecondSubscriptionStaysUntilAnOldServerHasSentWhatItQueued(t *testing.T) {
	r := newStreamRig(t, "", hawsertest.Version("v2.10.27"))
	js := r.js()
	must(js.AddConsumer("S", &hawser.ConsumerConfig{Durable: "C", DeliverSubject: "pushed", AckPolicy: hawser.AckExplicitPolicy}))
	sub := must(js.SubscribeSync("", hawser.Bind("S", "C")))
	held := r.proxy.DropNext(hawsertest.ToServer, func(f hawsertest.Frame) bool { return string(f.Data) == "+WPI" })
	require.NoError(t, sub.Unsubscribe())
	question := testkit.Receive(t, held)

	other := testkit.Connect(t, r.server.URL())
	_, err := other.Request("pushed", nil, 100*time.Millisecond)
	require.ErrorIs(t, err, hawser.ErrTimeout, "the subject still has a subscriber")
	require.Empty(t, must(other.Request(question.Subject, question.Data, patience)).Data, "the consumer answers")
	require.NoError(t, other.PublishRequest(question.Subject, question.Reply, question.Data))
	testkit.Eventually(t, "the subscriber leaves", func() bool {
		_, err := other.Request("pushed", nil, 100*time.Millisecond)
		return errors.Is(err, hawser.ErrNoResponders)
	})
	require.Empty(t, r.Finish(t))
}

func TestLostAcksAreKeptApartFromLostMessages(t *testing.T) {
	r := newStreamRig(t, "")
	r.store("s.a", 0, 1, 0)
	m := must(must(r.js().SubscribeSync("s.a")).NextMsg(patience))
	r.proxy.Swallow(hawsertest.ToServer)
	require.NoError(t, errors.Join(m.Ack(), r.Publish("a", numbered(7, 0))))
	testkit.Eventually(t, "they are written", func() bool { return r.Health().QueuedBytes == 0 })
	r.proxy.Cut()
	loss := testkit.AwaitType[*hawser.LossError](t, r.Client)
	require.Equal(t, []int{7}, numbers(loss.Unconfirmed))
	require.Equal(t, []*hawser.Msg{{Subject: m.Reply, Data: []byte("+ACK")}}, loss.Acks)
}
