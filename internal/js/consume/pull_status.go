package consume

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/wire"
)

// statusLocked takes what the server says about a request.
func (p *pull) statusLocked(m *core.Msg) {
	if m.Status == wire.StatusControl {
		p.worked = true
		beat, ok := api.ParseHeartbeat(m.Header)
		if ok && p.b.stalls != nil {
			p.b.stalls.progress.heartbeat(beat, time.Now())
		}
		if ok && p.engine != nil && !p.over {
			p.engine.Heartbeat(beat.LastConsumer, beat.LastStream, stateOf(p.inOrder, true))
			p.endIfResetIsDueLocked()
		}
		return
	}
	if p.engine != nil && says(m, "request timeout") {
		p.engine.Unfilled()
		p.endIfResetIsDueLocked()
	}
	number, _ := strconv.Atoi(strings.TrimPrefix(m.Subject, p.inbox))
	if number <= p.stale {
		return
	}
	s := parseStatus(m)
	if s.reason == stillOpen {
		p.endLocked(refusalOf(p.b.js.Err, m))
		return
	}
	p.account.close(number, s)
	if p.missesDeliveriesLocked(number, s) {
		p.account.settle()
	}
}

// missesDeliveriesLocked reports whether what is still expected after a status was lost on its way.
func (p *pull) missesDeliveriesLocked(number int, s status) bool {
	if info := p.b.consumer.CachedInfo(); info.Config.AckPolicy == "none" && !isAssumed(info) && p.account.isOwed() {
		return true // such a consumer holds nothing back
	}
	// Requests expire in order. If a message comes all the same, only a fetch has no room for it.
	return s.reason == expired && number == p.account.asked && !p.effective.isFetch()
}

// parseStatus gives no reason for a status that ends the whole pull.
func parseStatus(m *core.Msg) (s status) {
	switch {
	case m.Status == 404:
		s.reason = noMessages
	case m.Status == 423:
		s.reason = unpinned
	case says(m, "request timeout"):
		s.reason = expired
	case says(m, "requests pending"):
		s.reason = othersWait
	case says(m, "batch completed"):
		s.reason = batchFull
	case says(m, "message size exceeds"):
		s.reason = tooLarge
	}
	msgs, err := strconv.Atoi(m.Header.Get("Nats-Pending-Messages"))
	bytes, _ := strconv.Atoi(m.Header.Get("Nats-Pending-Bytes")) // absent is nothing
	s.unused, s.counted = Amount{Msgs: max(msgs, 0), Bytes: max(bytes, 0)}, err == nil
	return s
}

// says reports whether the description of a status starts with text, in any case.
func says(m *core.Msg, text string) bool {
	description := m.Header.Get(wire.DescriptionKey)
	return len(description) >= len(text) && strings.EqualFold(description[:len(text)], text)
}

// completeLocked acts on the status of a request whose messages have all arrived.
func (p *pull) completeLocked(r request) {
	plan := &p.effective
	timeIsUp := plan.isFetch() && time.Until(plan.deadline) < time.Millisecond
	switch reason := r.status.reason; {
	case reason == batchFull:
	case reason == tooLarge:
		p.tooLargeLocked(r)
	case reason == unpinned:
		p.pin.Store(nil)
		p.endLocked(p.b.js.Err.PinIDMismatch)
	case plan.Prompt:
		p.worked = true
		if p.b.heldLocked().Msgs > 0 || timeIsUp {
			p.endLocked(nil)
		} else if reason != expired {
			plan.Prompt = false // other pulls are ahead of it, so it has to queue
		}
	case reason == expired && !plan.NoWait:
		p.worked = true
		if timeIsUp {
			p.endLocked(nil)
		}
	case plan.isFetch():
		p.endLocked(nil)
	default:
		p.endLocked(p.b.js.Err.NoMessages) // it did not ask for no_wait, and must not ask again at once
	}
}

// tooLargeLocked handles a next message that did not fit into what was left of r.
func (p *pull) tooLargeLocked(r request) {
	plan := &p.effective
	switch whole := tighter(plan.Buffer.Bytes, plan.PerPull.Bytes); {
	case plan.windowed:
		p.oversized = p.oversized || r.status.unused.Bytes > r.limit.Bytes/2
		p.b.js.pullWindow.filled(time.Since(r.sentAt) - p.b.js.Conn.Link().LeastRTT)
	case r.sent() > 0 && (!plan.isFetch() || r.limit.Bytes == plan.PerPull.Bytes):
		// The next request has room again.
	case plan.isFetch() && p.b.heldLocked().Msgs > 0:
		p.endLocked(nil)
	case r.limit.Bytes < whole:
		p.needAll = true
	default:
		p.endLocked(p.b.js.Err.MaxBytesExceeded)
	}
}

// statusError is a refusal of a pull that has no sentinel.
type statusError struct {
	code int
	text string
}

func (e *statusError) Error() string {
	return "nats: " + cmp.Or(e.text, "status "+strconv.Itoa(e.code))
}

// Retryable answers for core.Retryable.
func (e *statusError) Retryable() bool { return e.code == 408 || e.code == 409 }

// exceedsLimit reports whether a pull was refused for one of a consumer's MaxRequest settings.
func exceedsLimit(err error) bool {
	refusal, ok := errors.AsType[*statusError](err)
	return ok && strings.HasPrefix(refusal.text, "Exceeded MaxRequest")
}

func refusalOf(errs *api.Errors, m *core.Msg) error {
	text := m.Header.Get(wire.DescriptionKey)
	switch {
	case m.Status == wire.StatusNoResponders:
		return core.ErrNoResponders
	case m.Status == 400:
		return fmt.Errorf("%w: %s", errs.BadRequest, text)
	case says(m, "consumer deleted"):
		return errs.ConsumerDeleted
	case says(m, "consumer is push based"):
		return errs.NotPullConsumer
	case says(m, "leadership change"):
		return errs.ConsumerLeadershipChanged
	case says(m, "server shutdown"):
		return errs.ServerShutdown
	}
	return &statusError{int(m.Status), text}
}

// isTerminal reports whether pulling again cannot help.
func (js *Client) isTerminal(err error) bool {
	for _, target := range []error{
		js.Err.ConsumerDeleted, js.Err.NotPullConsumer, js.Err.BadRequest,
		core.ErrConnectionClosed, core.ErrPermissionViolation, core.ErrMaxControlLine, core.ErrMaxPayload,
	} {
		if errors.Is(err, target) {
			return true
		}
	}
	return false
}
