package jetstream

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/wire"
)

// statusError is a refusal of a pull that has no sentinel.
type statusError struct {
	code int
	text string
}

func (e *statusError) Error() string { return fmt.Sprintf("nats: %s (status %d)", e.text, e.code) }

// Retryable answers for hawser.Retryable.
func (e *statusError) Retryable() bool { return e.code == 408 || e.code == 409 }

// status acts on what the server says about a request. It needs s.mu.
func (p *pull) status(code int, m *hawser.Msg) {
	text := m.Header.Get(wire.DescriptionKey)
	says := func(start string) bool { return strings.HasPrefix(strings.ToLower(text), start) }
	if code == wire.StatusControl {
		p.worked = true
		if beat, ok := api.ParseHeartbeat(m.Header); ok && p.engine != nil {
			p.engine.Heartbeat(beat.LastConsumer, beat.LastStream, p.inOrder)
			p.endIfResetIsDue()
		}
		return
	}

	request, _ := strconv.Atoi(strings.TrimPrefix(m.Subject, p.inbox))
	if request <= p.stale {
		return
	}
	number := func(header string) int {
		n, _ := strconv.Atoi(m.Header.Get(header)) // absent is nothing
		return max(n, 0)
	}
	newest, unused := request == p.asked, amount{number("Nats-Pending-Messages"), number("Nats-Pending-Bytes")}
	switch filled := says("batch completed") || says("message size exceeds"); {
	case newest && (!filled || !p.plan.overlap):
		// Requests expire in order, so the end of the newest clears any drift.
		p.owed, p.cleared = amount{}, p.asked
	case p.plan.overlap && request > p.cleared:
		p.repaid(unused)
	}
	switch {
	case code == 404, code == 408 && p.plan.noWait:
		p.runDry()
	case code == 408 && says("request timeout"):
		p.worked = true
		if p.plan.isFetch() && time.Until(p.plan.deadline) < time.Millisecond {
			p.end(nil)
		}
	case says("batch completed"): // the count has shown that already
	case says("message size exceeds"):
		if p.plan.windowed {
			p.oversized = p.oversized || unused.bytes > p.window()/2
			p.s.js.pullWindow.filled(time.Since(p.askedAt))
		} else if newest {
			p.tooLarge()
		}
	case code == 423:
		p.pin.Store(nil)
		p.end(ErrPinIDMismatch)
	default:
		p.end(refusalOf(code, text, says))
	}
}

func (p *pull) runDry() {
	if p.plan.isFetch() {
		p.end(nil)
	} else {
		p.end(ErrNoMessages) // it did not ask for no_wait, and must not ask again at once
	}
}

// tooLarge handles a next message that did not fit into the last request.
func (p *pull) tooLarge() {
	plan := &p.plan
	switch whole := tighter(plan.buffer.bytes, plan.perPull.bytes); {
	case p.got > 0 && (!plan.isFetch() || p.last.MaxBytes == plan.perPull.bytes):
		// The next request has room again.
	case plan.isFetch() && p.s.held.msgs > 0:
		p.end(nil)
	case p.last.MaxBytes < whole:
		p.needAll = true
	default:
		p.end(ErrMaxBytesExceeded)
	}
}

func refusalOf(code int, text string, says func(string) bool) error {
	switch {
	case code == wire.StatusNoResponders:
		return hawser.ErrNoResponders
	case code == 400:
		return fmt.Errorf("%w: %s", ErrBadRequest, text)
	case says("consumer deleted"):
		return ErrConsumerDeleted
	case says("consumer is push based"):
		return ErrNotPullConsumer
	case says("leadership change"):
		return ErrConsumerLeadershipChanged
	case says("server shutdown"):
		return ErrServerShutdown
	}
	return &statusError{code, text}
}

// isTerminal reports whether pulling again cannot help.
func isTerminal(err error) bool {
	for _, target := range []error{
		ErrConsumerDeleted, ErrNotPullConsumer, ErrBadRequest,
		hawser.ErrConnectionClosed, hawser.ErrPermissionViolation, hawser.ErrMaxControlLine, hawser.ErrMaxPayload,
	} {
		if errors.Is(err, target) {
			return true
		}
	}
	return false
}
