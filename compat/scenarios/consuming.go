package main

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	nats "github.com/hawser/hawser"
	"github.com/hawser/hawser/jetstream"
	"github.com/hawser/hawser/micro"
)

func ignore(jetstream.Msg) {}

// sent returns the first match of pattern in what the client writes.
func (s *site) sent(pattern string) (match string) {
	comes(brief, func() bool {
		match = regexp.MustCompile(pattern).FindString(s.written())
		return match != ""
	})
	return match
}

func consuming(s servers) {
	orderedReads(s)
	atSite("durable that is declared again", s.plain, func(s *site) []any {
		cfg, got := jetstream.ConsumerConfig{DeliverPolicy: jetstream.DeliverNewPolicy}, make(chan string, 1)
		c := must(s.consumer(cfg).Consume(func(m jetstream.Msg) { got <- string(m.Data()) }, jetstream.PullHeartbeat(500*time.Millisecond)))
		defer c.Stop()
		s.outage(func() { check(s.admin.DeleteConsumer(background, s.name, "C")) })
		time.Sleep(time.Second)
		s.consumer(cfg)
		s.store("4")
		return results(<-got)
	})
	atSite("durable that stays away", s.plain, func(s *site) []any {
		c := must(s.consumer(jetstream.ConsumerConfig{}).Consume(ignore))
		defer c.Stop()
		closed := c.Closed()
		s.outage(func() { check(s.admin.DeleteConsumer(background, s.name, "C")) })
		select {
		case <-closed:
			return results("it ends")
		case <-time.After(32*time.Second + brief):
			return results("it goes on")
		}
	})
	atSite("consuming error without a handler", s.plain, func(s *site) []any {
		c := s.consumer(jetstream.ConsumerConfig{})
		defer must(c.Consume(ignore)).Stop()
		comes(patience, func() bool { return must(s.admin.Consumer(background, s.name, "C")).CachedInfo().NumWaiting > 0 })
		check(s.admin.DeleteConsumer(background, s.name, "C"))
		return results(s.receivesError("consumer deleted"))
	})
	atSite("advisories of a consumer", s.plain, func(s *site) []any {
		it := must(s.consumer(jetstream.ConsumerConfig{MaxDeliver: 2}).Messages())
		defer it.Stop()
		must(it.Next())
		return results(s.has("ADVISORY.CONSUMER.MAX_DELIVERIES"))
	})
	atSite("bytes of a pull", s.plain, func(s *site) []any {
		contents(s.consumer(jetstream.ConsumerConfig{}).Fetch(3))
		return results(s.has(`"max_bytes"`))
	})
	atSite("size of the first pull", s.plain, func(s *site) []any {
		defer must(s.consumer(jetstream.ConsumerConfig{}).Consume(ignore)).Stop()
		return results(s.sent(`"batch":\d+`))
	})
	atSite("message that waits in the buffer", s.plain, func(s *site) []any {
		it := must(s.consumer(jetstream.ConsumerConfig{AckWait: time.Second}).Messages(jetstream.PullMaxMessages(9)))
		defer it.Stop()
		must(it.Next())
		return results(s.sent(`\+WPI`) != "")
	})
	atSite("buffer at a stop", s.plain, func(s *site) []any {
		it := must(s.consumer(jetstream.ConsumerConfig{}).Messages(jetstream.PullMaxMessages(9)))
		must(it.Next())
		it.Stop()
		return results(s.sent(`-NAK`) != "")
	})
	atSite("default heartbeat", s.plain, func(s *site) []any {
		defer must(s.consumer(jetstream.ConsumerConfig{}).Consume(ignore)).Stop()
		return results(s.sent(`"idle_heartbeat":\d+`))
	})
	atSite("delayed nak with a backoff", s.plain, func(s *site) []any {
		c := s.consumer(jetstream.ConsumerConfig{BackOff: []time.Duration{time.Minute, time.Hour}, MaxDeliver: 9, MaxAckPending: 1})
		check(must(c.Next()).Nak())
		check(must(c.Next()).NakWithDelay(2 * time.Hour))
		return results(s.sent(`"delay": ?\d+`))
	})
	atSite("generated consumer name", s.plain, func(s *site) []any {
		return results(len(must(s.js.CreateConsumer(background, s.name, jetstream.ConsumerConfig{})).CachedInfo().Name))
	})
	cancelled, expired := ended()
	atSite("fetch with an expired context", s.plain, func(s *site) []any {
		return results(errors.Is(errOf(s.consumer(jetstream.ConsumerConfig{}).Fetch(1, jetstream.FetchContext(expired))), jetstream.ErrInvalidOption))
	})
	atSite("fetch with a cancelled context", s.plain, func(s *site) []any {
		return results(errOf(s.consumer(jetstream.ConsumerConfig{}).Fetch(1, jetstream.FetchContext(cancelled))))
	})
	atSite("trace in the options", s.plain, func(s *site) []any {
		calls := 0
		js := must(jetstream.New(s.nc, jetstream.WithClientTrace(&jetstream.ClientTrace{RequestSent: func(string, []byte) { calls++ }, ResponseReceived: func(string, []byte, nats.Header) {}})))
		js.Options().ClientTrace.RequestSent = func(string, []byte) {}
		must(js.AccountInfo(background))
		return results(calls)
	})
}

func orderedReads(s servers) {
	atSite("ordered consumer between calls", s.plain, func(s *site) []any {
		must(s.ordered(jetstream.OrderedConsumerConfig{}).Next())
		return results(comes(time.Second+brief, func() bool { return must(s.admin.Stream(background, s.name)).CachedInfo().State.Consumers == 0 }))
	})
	atSite("ordered info after StopAfter", s.plain, func(s *site) []any {
		c := s.ordered(jetstream.OrderedConsumerConfig{})
		it := must(c.Messages(jetstream.StopAfter(2)))
		must(it.Next())
		must(it.Next())
		return results(must(c.Info(background)).NumPending, errOf(it.Next()), errOf(c.Info(background)))
	})
	atSite("ordered replay at the original rate", s.plain, func(s *site) []any {
		return results(s.ordered(jetstream.OrderedConsumerConfig{ReplayPolicy: jetstream.ReplayOriginalPolicy}).CachedInfo().Config.ReplayPolicy)
	})
	starts := func(s *site, policy jetstream.DeliverPolicy, sequence uint64) (all []any) {
		for _, at := range []*time.Time{nil, {}, new(time.Unix(1, 0)), new(time.Now().Add(time.Hour))} {
			c, err := s.js.OrderedConsumer(background, s.name, jetstream.OrderedConsumerConfig{DeliverPolicy: policy, OptStartSeq: sequence, OptStartTime: at})
			if err != nil {
				all = append(all, "refused")
			} else {
				all = append(all, contents(c.FetchNoWait(9)))
			}
		}
		return all
	}
	for policy := range jetstream.DeliverLastPerSubjectPolicy + 1 {
		for _, sequence := range []uint64{0, 2} {
			atSite(fmt.Sprint("ordered start: ", policy, " and ", sequence), s.plain, func(s *site) []any { return starts(s, policy, sequence) })
		}
	}
}

func publishFaults(s servers) {
	atSite("setting that is too new", s.old, func(s *site) []any {
		err := errOf(s.js.CreateStream(background, jetstream.StreamConfig{Name: s.name + "x", AllowMsgTTL: true, Storage: jetstream.MemoryStorage}))
		return results(fmt.Sprint(err))
	})
	atSite("duplicate ack without a sequence", s.plain, func(s *site) []any {
		must(s.nc.Subscribe(s.name, func(m *nats.Msg) { check(m.Respond([]byte(`{"stream":"S","seq":0,"duplicate":true}`))) }))
		ctx, cancel := context.WithTimeout(background, patience)
		defer cancel()
		return results(errOf(s.js.Publish(ctx, s.name, nil, jetstream.WithRetryAttempts(0))))
	})
	atSite("publish with an id and no ack", s.plain, func(s *site) []any {
		copies := must(s.nc.SubscribeSync(s.name))
		must(s.js.PublishAsync(s.name, nil, jetstream.WithMsgID("a")))
		must(copies.NextMsg(patience))
		if _, err := copies.NextMsg(brief); err != nil {
			return results(1)
		}
		return results(2)
	})
	atSite("publish with batch headers", s.plain, func(s *site) []any {
		copies := must(s.nc.SubscribeSync(s.name))
		must(s.js.PublishMsgAsync(&nats.Msg{Subject: s.name, Header: nats.Header{"Nats-Batch-Id": {"a"}}}))
		return results(must(copies.NextMsg(patience)).Header.Get("Nats-Batch-Id") != "")
	})
	atSite("async publish without an ack", s.plain, func(s *site) []any {
		s.mute()
		future := must(s.js.PublishAsync(s.name+".a", nil))
		s.nc.Close()
		return results(briefly(future.Err()))
	})
	atSite("async failure without a handler", s.plain, func(s *site) []any {
		must(s.js.PublishAsync(s.name+".a", nil, jetstream.WithExpectLastSequence(9)))
		return results(s.receivesError("wrong last sequence"))
	})
	atSite("TTL with a fraction", s.plain, func(s *site) []any {
		must(s.js.PublishAsync(s.name+".a", nil, jetstream.WithMsgTTL(1500*time.Millisecond)))
		return results(s.sent(`Nats-TTL: \S+`))
	})
	atSite("schedule with a fraction", s.plain, func(s *site) []any {
		at := time.Date(2030, 1, 2, 3, 4, 5, 5e8, time.UTC)
		must(s.js.PublishAsync(s.name+".a", nil, jetstream.WithScheduleAt(at), jetstream.WithScheduleTarget(s.name+".b")))
		return results(s.sent(`Nats-Schedule: @at \S+`))
	})
	atSite("purge below the first sequence", s.plain, func(s *site) []any {
		return results(must(s.js.Stream(background, s.name)).Purge(background, jetstream.WithPurgeSequence(1)), s.has(`"seq":1`))
	})
	atSite("reply that cannot be sent", s.plain, func(s *site) []any {
		must(micro.AddService(s.nc, micro.Config{Name: "large", Version: "1.0.0", Endpoint: &micro.EndpointConfig{
			Subject: s.name, Handler: micro.HandlerFunc(func(req micro.Request) { _ = req.Respond(make([]byte, s.nc.MaxPayload()+1)) }),
		}}))
		reply, err := s.nc.Request(s.name, nil, brief)
		if err != nil {
			return results(err)
		}
		return results(reply.Header.Get(micro.ErrorCodeHeader))
	})
}

func olderFaults(s servers) {
	atSite("push consumer that is gone", s.plain, func(s *site) []any {
		must(s.older().SubscribeSync(s.name+".a", nats.Durable("C")))
		s.outage(func() { check(s.admin.DeleteConsumer(background, s.name, "C")) })
		time.Sleep(3 * time.Second)
		return results(s.receivesError("consumer deleted"))
	})
	atSite("leaving a push consumer of an old server", s.old, func(s *site) []any {
		check(must(s.older().SubscribeSync(s.name+".a", nats.DeliverSubject(s.name))).Unsubscribe())
		return results(strings.Count(s.written(), "\nSUB "+s.name+" "))
	})
	atSite("lost delivery without acks", s.plain, func(s *site) []any {
		sub := must(s.older().SubscribeSync(s.name+".a", nats.AckNone(), nats.StartSequence(3)))
		must(sub.NextMsg(patience))
		s.mute()
		s.store("lost")
		time.Sleep(time.Second)
		s.reopen()
		s.store("5")
		return results(s.receivesError("sequence mismatch"))
	})
	atSite("full channel with flow control", s.plain, func(s *site) []any {
		ch := make(chan *nats.Msg, 1)
		must(s.older().ChanSubscribe(s.name+".a", ch, nats.AckNone(), nats.EnableFlowControl(), nats.IdleHeartbeat(time.Minute)))
		time.Sleep(time.Second)
		<-ch
		return results(briefly(ch) != "nothing")
	})
	atSite("fetch without an answer", s.plain, func(s *site) []any {
		sub := must(s.older().PullSubscribe(s.name+".a", "C"))
		s.mute()
		return results(errOf(sub.Fetch(1, nats.MaxWait(100*time.Millisecond))), s.receivesError("no heartbeat"))
	})
	atSite("async publish in an outage", s.plain, func(s *site) []any {
		js := s.older()
		<-must(js.PublishAsync(s.name+".a", nil)).Ok()
		var future nats.PubAckFuture
		s.outage(func() {
			future = must(js.PublishAsync(s.name+".a", nil))
			s.failHandshake()
			comes(5*time.Second, func() bool { return len(future.Err()) > 0 })
		})
		select {
		case <-future.Ok():
			return results("stored")
		case err := <-future.Err():
			return results(err)
		}
	})
	atSite("delivered of a pull subscription", s.plain, func(s *site) []any {
		sub := must(s.older().PullSubscribe(s.name+".a", "C"))
		return results(len(must(sub.Fetch(9))), must(sub.Delivered()))
	})
}
