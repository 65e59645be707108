package hawser

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hawser/hawser/internal/js/consume"
	"github.com/hawser/hawser/internal/option"
	"github.com/hawser/hawser/internal/pending"
)

// PullOpt changes a fetch. [MaxWait] and [Context] are such options too.
type PullOpt interface {
	configurePull(*pullOpts) error
}

type pullOpts struct {
	callLimit
	maxBytes  int
	heartbeat time.Duration
}

// PullMaxBytes limits the bytes of a fetch, subjects and headers included.
type PullMaxBytes int

func (n PullMaxBytes) configurePull(o *pullOpts) error {
	o.maxBytes = max(int(n), 0)
	return nil
}

// PullHeartbeat ends a fetch with [ErrNoHeartbeat] if the consumer is silent for
// twice so long. It must be less than half of the time that the fetch waits.
type PullHeartbeat time.Duration

func (d PullHeartbeat) configurePull(o *pullOpts) error {
	o.heartbeat = time.Duration(d)
	if d <= 0 {
		return fmt.Errorf("%w: idle heartbeat has to be greater than 0", ErrInvalidArg)
	}
	return nil
}

// Fetch returns up to batch messages of a pull subscription. It waits for the first,
// and then takes only those that the consumer has ready. What arrives after it has
// returned is kept for the next fetch.
//
// Without a message it returns [ErrTimeout], or the error of its [Context], or why
// none could come, such as [ErrFetchDisconnected] or [ErrConsumerDeleted]. It waits for
// [MaxWait] or until the context's deadline, and without either as long as any call.
// It refuses context.Background().
//
// Messages that arrive after a fetch was cancelled count as pending, and the next fetch returns them,
// also during [Subscription.Drain]. One that is lost with its link comes again with [AckExplicit], but
// with [AckAll] the ack of a later one covers it.
//
// A deleted consumer gives ErrConsumerDeleted or [ErrNoResponders], from a later fetch if the context's
// deadline ends this one first. A connection that closes always gives [ErrConnectionClosed], where
// nats.go returns that or ErrFetchDisconnected by chance.
func (s *Subscription) Fetch(batch int, opts ...PullOpt) ([]*Msg, error) {
	f, err := s.newFetch(batch, opts)
	if err != nil {
		return nil, err
	}
	f.Prompt = true
	var msgs []*Msg
	err = f.run(func(m *Msg) {
		if msgs == nil {
			msgs = make([]*Msg, 0, min(f.Size.Msgs, 256))
		}
		msgs = append(msgs, m)
	})
	switch {
	case msgs != nil:
		return msgs, nil
	case err == nil && f.ctx != nil:
		return nil, context.DeadlineExceeded
	}
	return nil, cmp.Or(err, ErrTimeout)
}

// MessageBatch is the outcome of [Subscription.FetchBatch].
type MessageBatch interface {
	// Messages returns a channel that is closed when the fetch is over. It has room
	// for the whole batch, so nothing leaks if it is not read.
	Messages() <-chan *Msg

	// Error says, once the fetch is over, what cut it short. Running out of time is no error.
	Error() error

	// Done returns a channel that is closed when the fetch is over.
	Done() <-chan struct{}
}

// FetchBatch is [Subscription.Fetch] that returns at once, and delivers messages as
// they arrive until the batch is full or the time is up.
func (s *Subscription) FetchBatch(batch int, opts ...PullOpt) (MessageBatch, error) {
	f, err := s.newFetch(batch, opts)
	if err != nil {
		return nil, err
	}
	if f.ctx != nil {
		f.Wait = consume.ExpiryWithin(f.Wait) // so that the server ends it, and not the context
	}
	b := &messageBatch{msgs: make(chan *Msg, f.Size.Msgs), done: make(chan struct{})}
	go func() {
		defer close(b.msgs)
		defer close(b.done)
		b.err = f.run(func(m *Msg) { b.msgs <- m })
	}()
	return b, nil
}

type messageBatch struct {
	msgs chan *Msg
	done chan struct{}
	err  error // set before done is closed
}

func (b *messageBatch) Messages() <-chan *Msg { return b.msgs }
func (b *messageBatch) Done() <-chan struct{} { return b.done }

func (b *messageBatch) Error() error {
	select {
	case <-b.done:
		return b.err
	default:
		return nil
	}
}

// A fetch is one call of Fetch or FetchBatch whose arguments have been checked.
type fetch struct {
	consume.Request
	callLimit
	sub *Subscription
}

func (s *Subscription) newFetch(batch int, opts []PullOpt) (*fetch, error) {
	var o pullOpts
	switch err := cmp.Or(option.ApplyMethod(&o, opts, PullOpt.configurePull), o.check()); {
	case s == nil:
		return nil, ErrBadSubscription
	case batch < 1:
		return nil, ErrInvalidArg
	case err != nil:
		return nil, err
	case s.kind != PullSubscription:
		return nil, ErrTypeSubscription
	}
	wait, err := o.wait(s.consumer.timeout)
	if err != nil {
		return nil, err
	}
	s.queue.Lock()
	defer s.queue.Unlock()
	if s.queue.StateLocked() > pending.Open && s.lateMsgs().Msgs == 0 {
		return nil, errors.Join(ErrBadSubscription, ErrSubscriptionClosed)
	}
	size := pending.Amount{Msgs: min(batch, consume.MaxBatch, s.queue.WantedLocked()), Bytes: o.maxBytes}
	return &fetch{consume.Request{Size: size, Wait: wait, Heartbeat: o.heartbeat}, o.callLimit, s}, nil
}

// wait returns how long the fetch may take.
func (o *pullOpts) wait(byDefault time.Duration) (time.Duration, error) {
	wait := cmp.Or(o.timeout, byDefault)
	if deadline, ok := o.context().Deadline(); ok {
		wait = max(time.Until(deadline), 1)
	}
	switch {
	case o.ctx == context.Background():
		return 0, ErrNoDeadlineContext
	case o.context().Err() != nil:
		return 0, o.ctx.Err()
	case wait < 0:
		return 0, ErrTimeout
	case 2*o.heartbeat >= wait:
		return 0, fmt.Errorf("%w: idle heartbeat value too large", ErrInvalidArg)
	}
	return wait, nil
}

func (f *fetch) run(emit func(*Msg)) error {
	s := f.sub
	got, err := s.queue.Source().(*consume.PullSubscription[Msg]).Fetch(f.context(), f.Request, emit)
	s.queue.Lock()
	defer s.queue.Unlock()
	s.queue.CountDeliveredLocked(got)
	s.queue.WakeLocked()
	if s.consumer.onlyLateMsgs && s.lateMsgs().Msgs == 0 {
		s.queue.ExhaustLocked(nil)
	}
	switch {
	case err == ErrDisconnected:
		return ErrFetchDisconnected
	case err == ErrConnectionDraining && s.queue.ErrLocked() == ErrConnectionClosed:
		return ErrConnectionClosed
	case err == ErrConnectionDraining:
		return ErrBadSubscription
	}
	return err
}

// lateMsgs counts the messages that came after their fetch had returned.
func (s *Subscription) lateMsgs() pending.Amount {
	source, ok := s.queue.Source().(*consume.PullSubscription[Msg])
	if !ok || s.status == SubscriptionClosed {
		return pending.Amount{}
	}
	return source.LateMsgs()
}
