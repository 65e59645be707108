package hawser

import (
	"context"
	"fmt"
	"iter"
	"time"

	"github.com/hawser/hawser/internal/option"
)

// RequestManyOption says when [Conn.RequestMany] has had all its replies.
type RequestManyOption func(*ending) error

type ending struct {
	count    int           // 0 for any number
	gap      time.Duration // 0 for any silence
	isMarker func(*Msg) bool
}

// MaxReplies ends the replies after n of them, error replies included.
func MaxReplies(n int) RequestManyOption {
	return func(e *ending) error {
		if n < 1 {
			return fmt.Errorf("%w: MaxReplies is %d, and must be at least 1", ErrInvalidArg, n)
		}
		e.count = n
		return nil
	}
}

// IdleGap ends the replies once the loop has waited d for another. The first
// may take as long as the context allows.
func IdleGap(d time.Duration) RequestManyOption {
	return func(e *ending) error {
		if d <= 0 {
			return fmt.Errorf("%w: IdleGap is %v, and must be positive", ErrInvalidArg, d)
		}
		e.gap = d
		return nil
	}
}

// EndMarker ends the replies at the first for which isMarker is true, without
// yielding it. By custom that is an empty one. An error reply ends them too, and
// if a deadline or an [IdleGap] passes first, that is an error.
func EndMarker(isMarker func(*Msg) bool) RequestManyOption {
	return func(e *ending) error {
		if isMarker == nil {
			return fmt.Errorf("%w: EndMarker needs a function", ErrInvalidArg)
		}
		e.isMarker = isMarker
		return nil
	}
}

var errIdle = fmt.Errorf("%w: the replies stopped before their end marker", ErrTimeout)

// RequestMany sends msg each time it is ranged over, and yields the replies until
// an option or the deadline of ctx ends them. Replies that came in time are
// yielded however slow the loop is. Leaving the loop unsubscribes.
//
// An error reply is yielded together with its [*ServiceError], and others may
// follow. Any other error comes with a nil message, is the last, and says that
// replies may be missing:
//
//   - those of [Conn.Request]: nobody listens, it is forbidden, or the link has
//     ended, be it for a move to another server
//   - [ErrSlowConsumer]: more than [SyncQueueLen] replies or 64 MiB waited for the loop
//   - that of ctx, if it is cancelled or its deadline passes without a reply
func (nc *Conn) RequestMany(ctx context.Context, msg *Msg, opts ...RequestManyOption) iter.Seq2[*Msg, error] {
	return func(yield func(*Msg, error) bool) {
		if err := nc.requestMany(ctx, msg, opts, yield); err != nil {
			yield(nil, err)
		}
	}
}

// requestMany returns the error that cut the replies short.
func (nc *Conn) requestMany(ctx context.Context, msg *Msg, opts []RequestManyOption, yield func(*Msg, error) bool) error {
	var end ending
	if err := option.Apply(&end, opts); err != nil {
		return err
	}
	if err := nc.checkSend(ctx, msg); err != nil {
		return err
	}

	var g *gathering
	defer func() { g.close() }()
	reply, err := nc.ask(ctx, msg, func(ctx context.Context, m *Msg) (*Msg, error) {
		g.close() // middleware may try again
		g = newGathering(nc)
		return g.begin(ctx, m)
	})
	if err != nil {
		return err
	}
	defer nc.workers.Enter()() // a drain waits for the loop, so a Shutdown in it must not wait for the drain
	// The deadline closes the door even while the loop is busy with a reply.
	defer context.AfterFunc(ctx, func() { g.expire(ctx.Err()) })()
	for n := 1; err == nil; n++ {
		failure := serviceErrorIn(reply)
		if failure == nil && end.isMarker != nil && end.isMarker(reply) {
			return nil
		}
		if !yield(reply, failure) || n == end.count || failure != nil && end.isMarker != nil {
			return nil
		}
		reply, err = g.next(ctx, end.gap)
	}
	if end.isMarker == nil && (err == errIdle || err == context.DeadlineExceeded) {
		return nil
	}
	return err
}
