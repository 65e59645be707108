package matrix_test

import (
	"context"
	"errors"
	"strings"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/jetstream"
)

// beginReading starts the reader on a stream that has messages and holes, and waits for its first delivery.
func (t *trial) beginReading() {
	compose := t.batch
	if t.condition.ballast {
		compose = t.backlog
	}
	t.store(compose())
	t.removeFated(removedBeforeRead)
	t.markRemoved(func(m *message) { m.goneAtStart = true })
	losesMessages := t.stream.remove != nil || t.stream.config.MaxMsgs > 0
	if t.filtered && losesMessages && t.reader.family != durable && len(t.site.servers) > 1 {
		// Or to such a reader, some of the messages come after its start.
		last := t.look().LastSeq
		t.awaitReplicas("messages", func(s jetstream.StreamState) bool { return s.LastSeq >= last })
	}
	t.startReader()
	if t.refusal != nil {
		return
	}
	if t.stream.config.Retention == jetstream.InterestPolicy {
		t.store(compose()) // the stream has kept nothing for a reader that was not there
	}
	t.query()
	t.await(func(f fault) bool { return f.kind == undelivered && !t.entered })
	if t.stream.expires() {
		t.markRemoved(func(m *message) { m.optional = true })
	}
}

func (t *trial) releaseHandler() {
	close(t.released)
}

// resumeReading starts the program again, where it left off.
func (t *trial) resumeReading() {
	if t.end != nil {
		return
	}
	t.startReader()
	t.query()
	if t.reader.family == ordered {
		// Unlike a checkpoint, a start sequence begins a new read.
		t.settle()
		t.markRemoved(func(m *message) { m.optional = true })
	}
}

// finishReading shows that the reader is still alive, and lets it see a gap at the stream's end.
func (t *trial) finishReading() {
	t.settle()
	t.store([]*message{t.newMessage(true, true)})
	t.settle()
}

func (t *trial) startReader() {
	url := t.url
	if t.publisher != nil {
		url = t.anyServer()
	}
	resumes := t.program != nil
	p := t.connect(url)
	p.nc.SetErrorHandler(func(_ *hawser.Conn, _ *hawser.Subscription, err error) { p.report(err) })
	t.record(func() {
		if n := len(t.deliveries); n > 0 {
			p.resumeAt = t.deliveries[n-1].sequence + 1
		}
	})
	t.program = p

	var err error
	t.retry("start the reader", func(ctx context.Context) error {
		err = t.reader.start(ctx, p)
		if err != nil && isTransient(err) {
			return err
		}
		return nil
	})
	switch {
	case err != nil && resumes:
		p.ended(err)
	case err != nil:
		t.record(func() { t.refusal = err })
	}
}

// isTransient reports whether a busy machine can be the cause of err.
func isTransient(err error) bool {
	// A node that lags does not know a new stream or consumer, and on 2.10 takes a new push consumer for bound.
	lagging := []error{jetstream.ErrStreamNotFound, jetstream.ErrConsumerNotFound, jetstream.ErrBucketNotFound, hawser.ErrBucketNotFound}
	if isAny(err, lagging...) || strings.Contains(err.Error(), "already bound") {
		return true
	}
	return hawser.Retryable(err) || errors.Is(err, context.DeadlineExceeded)
}

// markRemoved calls mark with each message that the stream does not hold.
func (t *trial) markRemoved(mark func(*message)) {
	state := t.look()
	t.record(func() {
		for _, m := range t.messages {
			if !state.holds(m) {
				mark(m)
			}
		}
	})
}

// query makes the calls that claim to cover the messages so far, if the reader has any.
// They run in the background, while the stream changes.
func (t *trial) query() {
	switch p := t.program; {
	case p == nil || p.stopping.Load():
	case p.catchUp != nil:
		t.catchUp(p)
	case p.listKeys != nil:
		t.listKeys(p)
	}
}

func (t *trial) listKeys(p *program) {
	l := listing{published: len(t.messages)}
	p.background.Go(func() {
		l.keys, l.err = p.listKeys(p.ctx)
		if l.err == nil || !p.stopping.Load() {
			t.record(func() { t.listings = append(t.listings, l) })
		}
	})
}

func (t *trial) catchUp(p *program) {
	var last uint64
	for _, m := range t.messages {
		if m.generation == t.generation {
			last = max(last, m.sequence)
		}
	}
	w := &wait{published: len(t.messages)}
	t.record(func() { t.waits = append(t.waits, w) })
	p.background.Go(func() {
		err := p.catchUp(p.ctx, last)
		t.record(func() {
			w.returned = true
			w.handled = len(t.deliveries)
			w.err = err
		})
	})
}
