package hawser

import (
	"errors"
	"fmt"
	"math"

	"github.com/hawser/hawser/internal/outq"
)

// maxReplays is how many links in a row may end on the same publish before it
// is given up. A server's reason for hanging up can get lost, so a message that
// it refuses cannot always be singled out.
const maxReplays = 10

// replayState is what outbound remembers from one link for the next.
type replayState struct {
	doubtEnd  int64     // publishes before this position were written to an earlier link
	oldest    outq.Span // of the oldest publish carried over
	replays   int       // links that have ended on that publish
	withdrawn int       // bytes of requests given up in this outage

	// The sizes that the last server hung up over, or 0.
	refusedPayload, refusedLine int
}

// leftovers is what a change of link could not carry on.
type leftovers struct {
	losses []*LossError
	failed []func() // each tells a request or a route its error
}

// notify must run without locks.
func (left *leftovers) notify() {
	for _, tell := range left.failed {
		tell()
	}
}

func (left *leftovers) failCall(c *call, err error) {
	left.failed = append(left.failed, func() { c.done(nil, err) })
}

func (left *leftovers) endRoute(r *route, err error) {
	left.failed = append(left.failed, func() { r.to.ended(err) })
}

func (left *leftovers) lossFor(cause error) *LossError {
	for _, loss := range left.losses {
		if loss.Err == cause {
			return loss
		}
	}
	loss := &LossError{Err: cause}
	left.losses = append(left.losses, loss)
	return loss
}

// requeue moves the publishes and live requests of old back into the queue.
// Those for which verdict returns an error go to left instead. Everything else
// had meaning only on its link.
func (o *outbound) requeue(old *outq.Queue, left *leftovers, verdict func(*outq.Frame) error) {
	replies, doubtEnd := &o.nc.replies, o.replay.doubtEnd
	o.replay.doubtEnd, o.replay.oldest, o.replay.withdrawn = 0, outq.Span{}, 0
	for f := range old.Frames() {
		switch {
		case f.Mark == outq.Request:
			c := replies.find(string(f.Reply))
			if c == nil {
				continue // answered, or given up by its caller
			}
			if err := verdict(f); err == nil {
				o.appendRaw(f.Raw)
				c.span = o.queue.MarkNewest(len(f.Raw), outq.Request)
			} else if replies.remove(c) {
				left.failCall(c, err)
			}
		case f.IsPub && f.Mark != outq.LinkBound:
			inDoubt := f.Written || f.Span.End <= doubtEnd
			if err := verdict(f); err != nil {
				left.lossFor(err).add(&f.Frame, inDoubt)
				continue
			}
			o.appendRaw(f.Raw)
			end := o.queue.End()
			if inDoubt {
				o.replay.doubtEnd = end
			}
			if o.replay.oldest.End == 0 {
				o.replay.oldest = outq.Span{Start: end - int64(len(f.Raw)), End: end}
			}
		}
	}
}

// compact frees the room of requests that were given up in an outage.
func (o *outbound) compact() {
	o.requeue(o.queue.Salvage(), nil, func(*outq.Frame) error { return nil })
}

// dropLink forgets the link, and returns what it left unconfirmed. It needs o.mu.
func (o *outbound) dropLink(flushErr error) *outq.Queue {
	if l := o.link; l != nil {
		o.link = nil
		for l.pings.Len() > 0 {
			l.pings.Pop().trip.finish(o.nc, flushErr)
		}
	}
	o.wakePublishers()
	return o.queue.Salvage()
}

// detach sorts the queue after l has ended: what was not written stays for the
// next link, and what was is reported or, with ResendUnconfirmed, stays too.
func (o *outbound) detach(l *link, cause error, left *leftovers) {
	o.mu.Lock()
	defer o.mu.Unlock()
	old := o.dropLink(ErrDisconnected)
	o.noteRefusal(old, l, cause)

	resend := o.nc.opts.ResendUnconfirmed
	switch oldest := o.replay.oldest; {
	case oldest.End <= old.Confirmed(), oldest.End <= old.Taken() && !resend:
		o.replay.replays = 0
	case oldest.Start < old.Taken():
		o.replay.replays++
	}
	giveUp := o.replay.replays >= maxReplays
	if giveUp {
		o.replay.replays = 0
		cause = fmt.Errorf("gave up after resending on %d links: %w", maxReplays, cause)
	}
	o.requeue(old, left, func(f *outq.Frame) error {
		switch {
		case f.Written && f.Mark == outq.Request:
			return ErrDisconnected
		case f.Written && !resend, f.Begun && giveUp:
			return cause
		}
		return nil
	})
	if l.isLeftInOrder() {
		return // the inbox is back in a moment, and a slow reply will find it
	}
	// The reply to a confirmed request may have been sent to the dead link.
	for _, c := range o.nc.replies.removeIf(func(c *call) bool { return c.span.End <= old.End() }) {
		left.failCall(c, ErrDisconnected)
	}
}

// noteRefusal learns from a server that hung up over a size. It does not say
// which frame it meant, but the largest one that it saw begin is surely too large.
func (o *outbound) noteRefusal(old *outq.Queue, l *link, cause error) {
	payload, line := errors.Is(cause, ErrMaxPayload), errors.Is(cause, ErrMaxControlLine)
	if !payload && !line {
		return
	}
	for f := range old.Frames() {
		if f.Begun && payload {
			o.replay.refusedPayload = max(o.replay.refusedPayload, f.PayloadLen())
		}
		if f.Begun && line && f.ArgsLen > l.connectLen {
			o.replay.refusedLine = max(o.replay.refusedLine, f.ArgsLen)
		}
	}
}

// attach makes l the link. subscribe queues the SUBs, which go ahead of the
// backlog. Both are held to l's limits, so that nothing can kill link after link.
func (o *outbound) attach(l *link, left *leftovers, subscribe func(frameLimits)) {
	o.mu.Lock()
	defer o.mu.Unlock()
	backlog := o.queue.Salvage()
	o.link, l.work.L = l, &o.mu
	o.watch(l)
	o.adopt(l.greeting)

	limits := o.limits
	limits.payload = min(limits.payload, below(o.replay.refusedPayload))
	limits.line = min(limits.line, below(o.replay.refusedLine))
	o.replay.refusedPayload, o.replay.refusedLine = 0, 0

	subscribe(limits)
	o.requeue(backlog, left, func(f *outq.Frame) error {
		return limits.check(f.ArgsLen, f.PayloadLen(), len(f.Header) > 0)
	})
	if o.queue.Unsent() > 0 || o.parked != nil {
		o.ping(l, l.now()).trip, o.parked = o.parked, nil
	} else {
		l.proven = true // it has nothing to choke on
	}
	o.schedule(l, l.now())
}

func below(refused int) int {
	if refused == 0 {
		return math.MaxInt
	}
	return refused - 1
}

// abandon gives up all that is not confirmed, as the connection closes.
func (o *outbound) abandon(cause error, left *leftovers) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.requeue(o.dropLink(ErrConnectionClosed), left, func(*outq.Frame) error { return cause })
}
