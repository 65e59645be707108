package main

import (
	"errors"
	"fmt"
	"strconv"
	"time"

	nats "github.com/hawser/hawser"
	"github.com/hawser/hawser/jetstream"
)

const (
	backlogSize = 101 // the first, and then ten whole batches
	pullBytes   = 500 // a few of the messages
	pullWait    = 10 * time.Second
)

// A backlog is read by a consumer that delivers each message once, so one that the
// client drops does not come again. On a replicated consumer the status that ends a
// pull can arrive before the messages of that pull.
type backlog struct {
	read   int
	faults map[string]bool
}

func atBacklog(name, url string, read func(*site, jetstream.Consumer, *backlog)) {
	atSite("backlog: "+name, url, func(s *site) []any {
		for i := 4; i <= backlogSize; i++ {
			must(s.admin.PublishAsync(s.name+".a", fmt.Append(nil, i)))
		}
		<-s.admin.PublishAsyncComplete()
		b, c := &backlog{faults: map[string]bool{}}, s.consumer(jetstream.ConsumerConfig{MaxDeliver: 1})
		// A new consumer has no responders until each server has heard of it.
		comes(patience, func() bool {
			m, err := c.Next(jetstream.FetchMaxWait(patience))
			if err == nil {
				b.take(m.Data(), m.Ack())
			}
			return !errors.Is(err, nats.ErrNoResponders)
		})
		read(s, c, b)
		return results(fmt.Sprintf("%d messages from %d replicas", b.read, 1+len(c.CachedInfo().Cluster.Replicas)), b.faults)
	})
}

func (b *backlog) take(data []byte, ackErr error) {
	b.read++
	if string(data) != strconv.Itoa(b.read) {
		b.faults["a message is missing or out of order"] = true
	}
	b.note(ackErr)
}

func (b *backlog) note(err error) {
	if err != nil {
		b.faults[identity(err)] = true
	}
}

// repeat fetches until all is read, or a fetch brings nothing.
func (b *backlog) repeat(fetch func()) {
	for before := -1; before < b.read && b.read < backlogSize; {
		before = b.read
		fetch()
	}
}

func (b *backlog) takeBatch(batch jetstream.MessageBatch) {
	for m := range batch.Messages() {
		b.take(m.Data(), m.Ack())
	}
	b.note(batch.Error())
}

func backlogs(url string) {
	wait := jetstream.FetchMaxWait(pullWait)
	atBacklog("Fetch", url, func(_ *site, c jetstream.Consumer, b *backlog) {
		b.repeat(func() { b.takeBatch(must(c.Fetch(10, wait))) })
	})
	atBacklog("Next", url, func(_ *site, c jetstream.Consumer, b *backlog) {
		b.repeat(func() {
			m, err := c.Next(wait)
			b.note(err)
			if err == nil {
				b.take(m.Data(), m.Ack())
			}
		})
	})
	atBacklog("FetchBytes", url, func(_ *site, c jetstream.Consumer, b *backlog) {
		b.repeat(func() { b.takeBatch(must(c.FetchBytes(pullBytes, wait))) })
	})
	atBacklog("Consume with PullMaxBytes", url, consumeBytes)
	for limit, opts := range map[string][]nats.PullOpt{
		"by count":          {nats.MaxWait(pullWait)},
		"with PullMaxBytes": {nats.MaxWait(pullWait), nats.PullMaxBytes(pullBytes)},
	} {
		atBacklog("older Fetch "+limit, url, func(s *site, _ jetstream.Consumer, b *backlog) {
			sub := must(s.older().PullSubscribe("", "C", nats.Bind(s.name, "C")))
			b.repeat(func() {
				msgs, err := sub.Fetch(10, opts...)
				b.note(err)
				for _, m := range msgs {
					b.take(m.Data, m.Ack())
				}
			})
		})
		atBacklog("older FetchBatch "+limit, url, func(s *site, _ jetstream.Consumer, b *backlog) {
			sub := must(s.older().PullSubscribe("", "C", nats.Bind(s.name, "C")))
			b.repeat(func() {
				batch := must(sub.FetchBatch(10, opts...))
				for m := range batch.Messages() {
					b.take(m.Data, m.Ack())
				}
				b.note(batch.Error())
			})
		})
	}
}

func consumeBytes(_ *site, c jetstream.Consumer, b *backlog) {
	msgs, reports := make(chan jetstream.Msg, backlogSize), make(chan error, backlogSize)
	defer must(c.Consume(func(m jetstream.Msg) { msgs <- m }, jetstream.PullMaxBytes(pullBytes),
		jetstream.ConsumeErrHandler(func(_ jetstream.ConsumeContext, err error) { reports <- err }))).Stop()
	for b.read < backlogSize {
		select {
		case m := <-msgs:
			b.take(m.Data(), m.Ack())
		case err := <-reports:
			b.note(err)
		case <-time.After(patience):
			return
		}
	}
}
