package outbound

import (
	"errors"
	"fmt"
	"math"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/outq"
	"github.com/hawser/hawser/internal/wire"
)

// maxReplays is how many links in a row may end on the same publish before it
// is given up. A server's reason for hanging up can get lost, so a message that
// it refuses cannot always be singled out.
const maxReplays = 10

// replayState is what a Writer remembers from one link for the next.
type replayState struct {
	doubtEnd  int64     // publishes before this position were written to an earlier link
	oldest    outq.Span // of the oldest publish carried over
	replays   int       // links that have ended on that publish
	withdrawn int       // bytes of requests given up in this outage

	// The sizes that the last server hung up over, or 0.
	refusedPayload, refusedLine int
}

// Dropped collects what a change of link cannot carry on. Its methods run under
// the Writer's lock.
type Dropped interface {
	// LosePublish gets a frame that is valid only during the call.
	LosePublish(f *wire.Frame, mayHaveArrived bool, err error)
	// FailRequest unregisters the request that waits on a reply subject, if any.
	FailRequest(reply string, err error)
	// FailRequests unregisters all that match.
	FailRequests(match func(*Request) bool, err error)
	// EndSub ends a subscription whose SUB cannot be sent.
	EndSub(sid uint64, err error)
}

// requeueLocked moves the publishes and live requests of old back into the queue.
// Those for which verdict returns an error go to dropped instead. Everything
// else had meaning only on its link.
func (w *Writer) requeueLocked(old *outq.Queue, dropped Dropped, verdict func(*outq.Frame) error) {
	doubtEnd := w.replay.doubtEnd
	w.replay.doubtEnd = 0
	w.replay.oldest = outq.Span{}
	w.replay.withdrawn = 0
	for f := range old.Frames() {
		switch {
		case f.Mark == outq.Request:
			r := w.config.FindRequest(string(f.Reply))
			if r == nil {
				continue // answered, or given up by its caller
			}
			if r.OnLink {
				dropped.FailRequest(string(f.Reply), core.ErrDisconnected)
			} else if err := verdict(f); err == nil {
				queued := w.appendRawLocked(f.Raw)
				r.updateTimeLeft(wire.FirstFrame(queued).Header)
				r.span = w.queue.MarkNewest(len(f.Raw), outq.Request)
			} else {
				dropped.FailRequest(string(f.Reply), err)
			}
		case f.IsPub && f.Mark != outq.LinkBound:
			inDoubt := f.Written || f.Span.End <= doubtEnd
			if err := verdict(f); err != nil {
				dropped.LosePublish(&f.Frame, inDoubt, err)
				continue
			}
			w.appendRawLocked(f.Raw)
			end := w.queue.End()
			if inDoubt {
				w.replay.doubtEnd = end
			}
			if w.replay.oldest.End == 0 {
				w.replay.oldest = outq.Span{Start: end - int64(len(f.Raw)), End: end}
			}
		}
	}
}

// compactLocked frees the room of requests that were given up in an outage.
func (w *Writer) compactLocked() {
	w.requeueLocked(w.queue.Salvage(), nil, func(*outq.Frame) error { return nil })
}

// dropLinkLocked forgets the link, and returns what it left unconfirmed.
func (w *Writer) dropLinkLocked(flushErr error) *outq.Queue {
	if l := w.link; l != nil {
		w.link = nil
		for l.pings.Len() > 0 {
			l.pings.Pop().trip.finishLocked(w, flushErr)
		}
	}
	w.wakePublishersLocked()
	return w.queue.Salvage()
}

// Detach sorts the queue after l has ended: what was not written stays for the
// next link, and what was is reported or, with ResendUnconfirmed, stays too.
// Confirmed requests fail, unless the link was left in order.
func (w *Writer) Detach(l *Link, cause error, leftInOrder bool, dropped Dropped) {
	w.mu.Lock()
	defer w.mu.Unlock()
	old := w.dropLinkLocked(core.ErrDisconnected)
	w.noteRefusalLocked(old, l, cause)

	resend := w.config.ResendUnconfirmed
	switch oldest := w.replay.oldest; {
	case oldest.End <= old.Confirmed(), oldest.End <= old.Taken() && !resend:
		w.replay.replays = 0
	case oldest.Start < old.Taken():
		w.replay.replays++
	}
	giveUp := w.replay.replays >= maxReplays
	if giveUp {
		w.replay.replays = 0
		cause = fmt.Errorf("gave up after resending on %d links: %w", maxReplays, cause)
	}
	w.requeueLocked(old, dropped, func(f *outq.Frame) error {
		switch {
		case f.Written && f.Mark == outq.Request:
			return core.ErrDisconnected
		case f.Written && !resend, f.Begun && giveUp:
			return cause
		}
		return nil
	})
	if leftInOrder {
		return // the inbox is back in a moment, and a slow reply will find it
	}
	// The reply to a confirmed request may have been sent to the dead link.
	dropped.FailRequests(func(r *Request) bool { return r.span.End <= old.End() }, core.ErrDisconnected)
}

// noteRefusalLocked learns from a server that hung up over a size. It does not say
// which frame it meant, but the largest one that it saw begin is surely too large.
func (w *Writer) noteRefusalLocked(old *outq.Queue, l *Link, cause error) {
	payload, line := errors.Is(cause, core.ErrMaxPayload), errors.Is(cause, core.ErrMaxControlLine)
	if !payload && !line {
		return
	}
	for f := range old.Frames() {
		if f.Begun && payload {
			w.replay.refusedPayload = max(w.replay.refusedPayload, f.PayloadLen())
		}
		if f.Begun && line && f.ArgsLen > l.connectLen {
			w.replay.refusedLine = max(w.replay.refusedLine, f.ArgsLen)
		}
	}
}

// Attachment is what a link starts with.
type Attachment struct {
	Limits     ServerLimits
	ConnectLen int // a control line that the server is known to accept
	Subs       []Sub
	// Fail is called without locks to give the link up: with ErrStaleConnection,
	// or with os.ErrDeadlineExceeded if a write hangs.
	Fail func(error)
}

// Attach makes l the link. The SUBs go ahead of the backlog.
// Both are held to l's limits, so that nothing can kill link after link.
func (w *Writer) Attach(l *Link, a Attachment, dropped Dropped) {
	w.mu.Lock()
	defer w.mu.Unlock()
	backlog := w.queue.Salvage()
	w.link = l
	l.work.L = &w.mu
	l.connectLen = a.ConnectLen
	w.startWatchdogLocked(l, a.Fail)
	w.limits.set(a.Limits)

	limits := w.limits
	limits.payload = min(limits.payload, below(w.replay.refusedPayload))
	limits.line = min(limits.line, below(w.replay.refusedLine))
	w.replay.refusedPayload, w.replay.refusedLine = 0, 0

	for _, s := range a.Subs {
		if wire.SubArgsLen(s.Subject, s.Queue, s.SID) > limits.line {
			dropped.EndSub(s.SID, core.ErrMaxControlLine)
		} else {
			w.appendSubLocked(s)
		}
	}
	w.requeueLocked(backlog, dropped, func(f *outq.Frame) error {
		return limits.check(f.ArgsLen, f.PayloadLen(), len(f.Header) > 0)
	})
	if w.queue.Unsent() > 0 || w.parked != nil {
		w.pingLocked(l, l.Now()).trip, w.parked = w.parked, nil
	} else {
		l.proven = true // it has nothing to choke on
	}
	w.scheduleLocked(l, l.Now())
}

func below(refused int) int {
	if refused == 0 {
		return math.MaxInt
	}
	return refused - 1
}

// Abandon gives up all that is not confirmed, as the connection closes.
func (w *Writer) Abandon(cause error, dropped Dropped) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.requeueLocked(w.dropLinkLocked(core.ErrConnectionClosed), dropped, func(*outq.Frame) error { return cause })
}
