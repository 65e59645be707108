package publish

import (
	"context"
	"sync"
	"time"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/wait"
)

// Sync sends m, and waits until a stream has stored it. A message with an id is sent again
// until the deadline of ctx, or else the client's timeout.
func Sync(ctx context.Context, js *api.Client, m Message) (*Ack, error) {
	switch {
	case m.StallWait != 0:
		return nil, js.Err.Option("stall wait cannot be set to sync publish")
	case ctx == nil:
		return nil, core.ErrInvalidContext
	}
	if m.needs.Level > 0 { // else one request is likely to do, which needs no context of its own
		var cancel context.CancelFunc
		ctx, cancel = js.Bound(ctx)
		defer cancel()
		if err := js.CheckPublishable(ctx, m.needs); err != nil {
			return nil, err
		}
	}
	ack, next, err := m.attempt(ctx, js, core.ByUser)
	if next == finish {
		return ack, err
	}
	return m.tryAgain(ctx, js, next)
}

func (m *Message) tryAgain(ctx context.Context, js *api.Client, next nextStep) (ack *Ack, err error) {
	if !wait.IsBounded(ctx) {
		timeout := js.Timeout
		if m.hasID { // whose first attempt may have taken long, which a slow link excuses
			timeout = max(timeout-time.Since(m.sentAt), min(timeout, silence(js, 0)))
		}
		var cancel context.CancelFunc
		ctx, cancel = js.WithReplyTimeout(ctx, timeout)
		defer cancel()
	}
	known := &streams{js: js}
	for next != finish {
		if err := js.Sleep(ctx, m.pauseBefore(next)); err != nil {
			return nil, err
		}
		origin := core.ByUser
		if next == resend {
			origin = core.OnLink // in a later link's queue it could outlast the window
			if err := m.awaitResend(ctx, js, known); err != nil {
				return nil, err
			}
		}
		ack, next, err = m.attempt(ctx, js, origin)
	}
	return ack, err
}

// awaitResend waits for a link and for the stream's facts, and is then checkResend.
func (m *Message) awaitResend(ctx context.Context, js *api.Client, known *streams) error {
	for {
		if err := js.Conn.RoundTrip(ctx); err != nil {
			return err
		}
		if stream, err := known.find(ctx, m.Subject); err == nil {
			return m.checkResend(js, stream)
		}
		if err := js.Sleep(ctx, defaultRetryWait); err != nil {
			return err
		}
	}
}

var ackReaders = sync.Pool{New: func() any { return new(AckReader) }}

func (m *Message) attempt(ctx context.Context, js *api.Client, origin core.Origin) (*Ack, nextStep, error) {
	m.begin()
	opts := core.CallOptions{Origin: origin, Timeout: js.Timeout, Refusal: js.RefusalOf}
	var r *repeater
	if m.canResend() {
		r = startRepeater(js, m)
		opts.Repeat = r.repeat
	}
	reply, err := js.Conn.Request(ctx, m.outgoing(), opts)
	if r != nil {
		r.stop(m)
	}
	acks := ackReaders.Get().(*AckReader)
	defer ackReaders.Put(acks)
	return m.handleReply(js, acks, reply.Data, err)
}

// A repeater has a sync attempt sent again while the stream is silent. The attempt goes on
// waiting, so a stream that is only slow still gets to answer the first copy.
type repeater struct {
	js     *api.Client
	msg    Message // owned by run, from the timer's start until done
	timer  *time.Timer
	repeat chan struct{}
	done   chan struct{}
	cancel context.CancelFunc
}

// repeaters has those whose timer has never fired. Each connection has its own, since a
// timer must not leave its testing/synctest bubble.
type repeaters struct{ sync.Pool }

func startRepeater(js *api.Client, m *Message) *repeater {
	r, ok := core.SharedBy[repeaters](js.Conn).Get().(*repeater)
	if !ok {
		ctx, cancel := context.WithCancel(context.Background())
		r = &repeater{repeat: make(chan struct{}), done: make(chan struct{}), cancel: cancel}
		r.timer = time.AfterFunc(wait.Never, func() { r.run(ctx) })
	}
	r.js, r.msg = js, *m
	r.timer.Reset(quietTime)
	return r
}

// stop tells m what has been sent.
func (r *repeater) stop(m *Message) {
	if r.timer.Stop() {
		pool := core.SharedBy[repeaters](r.js.Conn)
		r.js, r.msg = nil, Message{}
		pool.Put(r)
		return
	}
	r.cancel()
	<-r.done
	*m = r.msg
}

func (r *repeater) run(ctx context.Context) {
	defer close(r.done)
	known := &streams{js: r.js}
	for silences := 0; awaitSilence(ctx, r.js, silences) == nil; silences++ {
		stream, err := known.find(ctx, r.msg.Subject)
		if err != nil {
			continue
		}
		if !r.msg.allowRepeat(stream) {
			return
		}
		select {
		case r.repeat <- struct{}{}:
		case <-ctx.Done():
		}
		if r.js.Sleep(ctx, quietTime) != nil {
			return
		}
	}
}
