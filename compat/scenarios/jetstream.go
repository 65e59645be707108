package main

import (
	"context"
	"errors"
	"time"

	nats "github.com/hawser/hawser"
	"github.com/hawser/hawser/jetstream"
)

// withStream runs scenarios on a new stream S of three messages. It is in memory,
// since from files the next S can get its messages.
func withStream(url string, scenarios func(context.Context, jetstream.JetStream, jetstream.Stream)) {
	nc := connect(url)
	defer nc.Close()
	ctx, js := context.Background(), must(jetstream.New(nc, jetstream.WithDefaultTimeout(patience)))
	stream := must(js.CreateStream(ctx, jetstream.StreamConfig{Name: "S", Subjects: []string{"s.*"}, Storage: jetstream.MemoryStorage}))
	awaitLookup(js, "s.a", nil)
	for _, data := range []string{"1", "2", "3"} {
		must(js.Publish(ctx, "s.a", []byte(data), jetstream.WithMsgID(data)))
	}
	scenarios(ctx, js, stream)
	check(js.DeleteStream(ctx, "S"))
	awaitLookup(js, "s.a", jetstream.ErrStreamNotFound)
}

// awaitLookup waits until a search for the stream of subject has the given error. The leader
// of a cluster may learn of a change after the stream's own leader has answered.
func awaitLookup(js jetstream.JetStream, subject string, want error) {
	comes(patience, func() bool { return errors.Is(errOf(js.StreamNameBySubject(background, subject)), want) })
}

func streams(url string) {
	withStream(url, func(ctx context.Context, js jetstream.JetStream, stream jetstream.Stream) {
		cancelled, _ := ended()
		try("streams that cannot be had", func() []any {
			return results(errOf(js.CreateStream(ctx, jetstream.StreamConfig{})), errOf(js.CreateStream(ctx, jetstream.StreamConfig{Name: "a.b"})),
				errOf(js.CreateStream(ctx, jetstream.StreamConfig{Name: "S"})), errOf(js.UpdateStream(ctx, jetstream.StreamConfig{Name: "NONE"})),
				errOf(js.Stream(ctx, "NONE")), js.DeleteStream(ctx, "NONE"), errOf(js.StreamNameBySubject(ctx, "none")), errOf(js.Stream(cancelled, "S")))
		})
		try("acknowledged publishing", func() []any {
			return results(*must(js.Publish(ctx, "s.a", nil, jetstream.WithMsgID("1"))), errOf(js.Publish(ctx, "s.a", nil, jetstream.WithExpectLastSequence(9))),
				errOf(js.Publish(ctx, "none", nil, jetstream.WithRetryAttempts(0))), errOf(js.Publish(cancelled, "s.a", nil)))
		})
		try("async publishing", func() []any {
			return results(*<-must(js.PublishAsync("s.b", nil)).Ok(), <-must(js.PublishAsync("s.b", nil, jetstream.WithExpectStream("X"))).Err(),
				errOf(js.PublishMsgAsync(&nats.Msg{Subject: "s.b", Reply: "r"})))
		})
		try("stored messages", func() []any {
			m := must(stream.GetLastMsgForSubject(ctx, "s.a"))
			return results(m.Sequence, string(m.Data), m.Header, errOf(stream.GetMsg(ctx, 99)), stream.Purge(ctx, jetstream.WithPurgeKeep(1)), must(stream.Info(ctx)).State.Msgs)
		})
	})
}

func contents(batch jetstream.MessageBatch, err error) (all []any) {
	if err != nil {
		return results(err)
	}
	for m := range batch.Messages() {
		all = append(all, string(m.Data()), must(m.Metadata()).Sequence.Stream)
	}
	return append(all, batch.Error())
}

func consumers(url string) {
	withStream(url, func(ctx context.Context, js jetstream.JetStream, stream jetstream.Stream) {
		soon := jetstream.FetchMaxWait(500 * time.Millisecond)
		fresh := func() jetstream.Consumer { return must(stream.CreateConsumer(ctx, jetstream.ConsumerConfig{})) }
		durable := must(stream.CreateConsumer(ctx, jetstream.ConsumerConfig{Durable: "C"}))
		try("consumers that cannot be had", func() []any {
			return results(errOf(stream.Consumer(ctx, "NONE")), errOf(stream.Consumer(ctx, "a.b")), errOf(stream.PushConsumer(ctx, "C")),
				errOf(stream.CreateConsumer(ctx, jetstream.ConsumerConfig{Durable: "C", MaxDeliver: 2})), stream.DeleteConsumer(ctx, "NONE"),
				errOf(stream.UpdateConsumer(ctx, jetstream.ConsumerConfig{Durable: "NONE"})))
		})
		try("consumer of a missing stream", func() []any { return results(errOf(js.Consumer(ctx, "NONE", "C"))) })
		try("fetch", func() []any { return append(contents(durable.Fetch(2)), contents(durable.Fetch(2, soon))...) })
		try("fetch of nothing", func() []any { return append(contents(durable.FetchNoWait(2)), errOf(durable.Next(soon))) })
		try("fetch of too few bytes", func() []any { return contents(fresh().FetchBytes(10)) })
		try("acks", func() []any {
			m := must(fresh().Next())
			return results(m.Subject(), m.Headers(), m.InProgress(), m.DoubleAck(ctx), m.Ack(), m.Nak(), m.Term(), m.InProgress())
		})
		try("bad consuming options", func() []any {
			return results(errOf(durable.Consume(nil)), errOf(durable.Consume(ignore, jetstream.PullMaxMessages(0))),
				errOf(durable.Messages(jetstream.PullMaxMessages(1), jetstream.PullMaxBytes(1))), errOf(durable.Consume(ignore, jetstream.PullExpiry(1))),
				errOf(durable.Fetch(1, jetstream.FetchMaxWait(0))), errOf(durable.Fetch(1, soon, jetstream.FetchContext(ctx))),
				errOf(durable.Next(jetstream.FetchMaxBytes(1))), errOf(durable.Consume(ignore, jetstream.PullPriorityGroup("A"))))
		})
		try("iterator", func() []any {
			it := must(fresh().Messages(jetstream.StopAfter(2)))
			return results(string(must(it.Next()).Data()), string(must(it.Next()).Data()), errOf(it.Next()))
		})
		try("idle and stopped iterator", func() []any {
			cancelled, _ := ended()
			it := must(durable.Messages())
			all := results(errOf(it.Next(jetstream.NextMaxWait(time.Millisecond))), errOf(it.Next(jetstream.NextContext(cancelled))))
			it.Stop()
			return append(all, errOf(it.Next()))
		})
		try("ordered consumer", func() []any {
			c := must(stream.OrderedConsumer(ctx, jetstream.OrderedConsumerConfig{DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: 2}))
			return append(append(contents(c.Fetch(1)), contents(c.FetchNoWait(5))...), errOf(c.Consume(ignore)))
		})
		try("push consumer", func() []any {
			c, got := must(stream.CreatePushConsumer(ctx, jetstream.ConsumerConfig{DeliverSubject: "push"})), make(chan string, 3)
			defer must(c.Consume(func(m jetstream.Msg) { got <- string(m.Data()) })).Stop()
			return results(<-got, <-got, <-got, errOf(c.Consume(ignore)))
		})
		try("deleted consumer", func() []any {
			check(stream.DeleteConsumer(ctx, "C"))
			return append(contents(durable.Fetch(1, soon)), errOf(durable.Info(ctx)))
		})
	})
}

func quirks(url string) {
	withStream(url, func(ctx context.Context, js jetstream.JetStream, stream jetstream.Stream) {
		try("publish option with a header", func() []any {
			m := nats.NewMsg("s.a")
			must(js.PublishMsg(ctx, m, jetstream.WithMsgID("1")))
			return results(len(m.Header))
		})
		try("pull beyond a limit", func() []any {
			return contents(must(stream.CreateConsumer(ctx, jetstream.ConsumerConfig{MaxRequestBatch: 2})).Fetch(3))
		})
		try("update of a pause", func() []any {
			must(stream.CreateConsumer(ctx, jetstream.ConsumerConfig{Durable: "P"}))
			err := errOf(stream.UpdateConsumer(ctx, jetstream.ConsumerConfig{Durable: "P", PauseUntil: new(time.Now().Add(time.Hour))}))
			return results(err == nil, must(stream.Consumer(ctx, "P")).CachedInfo().Paused)
		})
		try("fetch whose link ends", func() []any {
			must(stream.CreateConsumer(ctx, jetstream.ConsumerConfig{Durable: "F"}))
			w := new(gate)
			nc := connect(url, nats.SetCustomDialer(w))
			defer nc.Close()
			c := must(must(jetstream.New(nc, jetstream.WithDefaultTimeout(patience))).Consumer(ctx, "S", "F"))
			w.mute()
			batch, err := c.Fetch(1, jetstream.FetchMaxWait(brief))
			w.await("MSG.NEXT")
			w.hangUp()
			return contents(batch, err)
		})
	})
}

func degraded(url string) {
	nc := connect(url)
	defer nc.Close()
	try("list with a missing stream", func() (all []any) {
		// The leader waits 4 s for the missing server before it answers.
		ctx, cancel := context.WithTimeout(context.Background(), 8*time.Second+brief)
		defer cancel()
		lister := must(jetstream.New(nc)).ListStreams(ctx)
		for info := range lister.Info() {
			all = append(all, info.Config.Name)
		}
		return append(all, lister.Err(), nc.Stats().OutMsgs > 1)
	})
}
