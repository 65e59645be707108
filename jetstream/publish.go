package jetstream

import (
	"context"
	"time"

	"github.com/hawser/hawser"
)

// Publisher is the part of [JetStream] that stores messages.
type Publisher interface {
	// Publish sends payload to subject, and waits until a stream has stored it.
	//
	// ErrNoStreamResponse says that no stream listened, even after the retries
	// of WithRetryAttempts, and an APIError that the stream refused. After
	// hawser.ErrDisconnected or the end of ctx the outcome is unknown, and only
	// WithMsgID makes it safe to publish again.
	Publish(ctx context.Context, subject string, payload []byte, opts ...PublishOpt) (*PubAck, error)

	// PublishMsg is Publish for the subject, header and data of msg, which it
	// does not change. An option overrides the header that it stands for.
	PublishMsg(ctx context.Context, msg *hawser.Msg, opts ...PublishOpt) (*PubAck, error)

	// PublishAsync is Publish that leaves the waiting to a future. If it returns
	// an error, nothing was sent and no handler is called.
	//
	// A retry reads payload again, so payload must not change until the future
	// has resolved and its handler, if there is one, has returned. Later
	// messages do not wait for one that is retried or lost, and may be stored
	// ahead of it.
	//
	// While the window of WithPublishAsyncMaxPending is full, it waits for the
	// time of WithStallWait, and then fails with ErrTooManyStalledMsgs.
	PublishAsync(subject string, payload []byte, opts ...PublishOpt) (PubAckFuture, error)

	// PublishMsgAsync is PublishAsync for msg, whose Reply must be empty. It
	// does not change msg, and the caller must leave msg, its header and its
	// data alone for as long as PublishAsync says.
	PublishMsgAsync(msg *hawser.Msg, opts ...PublishOpt) (PubAckFuture, error)

	// PublishAsyncPending counts the futures that have not resolved.
	PublishAsyncPending() int

	// PublishAsyncComplete returns a channel that is closed once every future
	// has resolved, for better or worse, and every handler has returned. A
	// handler must therefore not wait for it. A publish that still waits for
	// room in the window does not count.
	PublishAsyncComplete() <-chan struct{}

	// CleanupPublisher fails the pending futures with
	// ErrJetStreamPublisherClosed, although their messages may have been
	// stored. It does not wait for their handlers. Publishing works as before
	// afterwards, and nothing leaks if it is never called.
	CleanupPublisher()
}

// A publication is a message on its way to a stream. It decides what is sent
// and what each reply means, so the two forms of publishing differ only in how
// they wait.
type publication struct {
	msg       *hawser.Msg // with the headers of its options
	retries   int         // that are left
	retryWait time.Duration
	stallWait time.Duration // 0 without WithStallWait
	needs     requirement
}

func newPublication(msg *hawser.Msg, opts []PublishOpt) (publication, error) {
	if msg == nil {
		return publication{}, hawser.ErrInvalidMsg
	}
	p := publication{msg: msg, retries: DefaultPubRetryAttempts, retryWait: DefaultPubRetryWait}
	if len(opts) == 0 {
		return p, nil // and o is not allocated
	}
	o := &pubOpts{publication: p}
	err := apply(o, opts)
	return o.publication, err
}

// judge returns the result of an attempt, or says to make another after retryWait.
func (p *publication) judge(acks *ackReader, reply *hawser.Msg, err error) (_ *PubAck, retry bool, _ error) {
	switch {
	case err == nil:
		ack, err := acks.read(reply)
		return ack, false, err
	case err != hawser.ErrNoResponders:
		return nil, false, err
	case p.retries == 0:
		return nil, false, ErrNoStreamResponse
	}
	p.retries--
	return nil, true, nil
}

func (js *client) Publish(ctx context.Context, subject string, payload []byte, opts ...PublishOpt) (*PubAck, error) {
	return js.PublishMsg(ctx, &hawser.Msg{Subject: subject, Data: payload}, opts...)
}

func (js *client) PublishMsg(ctx context.Context, msg *hawser.Msg, opts ...PublishOpt) (*PubAck, error) {
	p, err := newPublication(msg, opts)
	switch {
	case err != nil:
		return nil, err
	case p.stallWait != 0:
		return nil, invalidOption("stall wait cannot be set to sync publish")
	case ctx == nil:
		return nil, hawser.ErrInvalidContext
	}
	ctx, cancel := js.bound(ctx)
	defer cancel()
	if err := js.checkPublishable(ctx, p.needs); err != nil {
		return nil, err
	}
	for {
		reply, err := js.nc.RequestMsgWithContext(ctx, p.msg)
		ack, retry, err := p.judge(new(ackReader), reply, err)
		if !retry {
			return ack, err
		}
		if err := js.awaitRetry(ctx, p.retryWait); err != nil {
			return nil, err
		}
	}
}

// awaitRetry waits for d, unless ctx ends or the connection closes first.
func (js *client) awaitRetry(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-js.port.Life().Done():
		return hawser.ErrConnectionClosed
	case <-ctx.Done():
		return ctx.Err()
	}
}
