package consume

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/wire"
)

// nextRequest is the body of a pull.
type nextRequest struct {
	Batch     int           `json:"batch"`
	MaxBytes  int           `json:"max_bytes,omitempty"`
	Expires   time.Duration `json:"expires,omitempty"`
	Heartbeat time.Duration `json:"idle_heartbeat,omitempty"`
	NoWait    bool          `json:"no_wait,omitempty"`
	PinID     string        `json:"id,omitempty"`
	Priority
}

// receivedLocked lowers what is outstanding. A request ends as soon as either of its parts is used up.
func (p *pull) receivedLocked(a Amount) {
	p.outstanding = Amount{p.outstanding.Msgs - a.Msgs, p.outstanding.Bytes - a.Bytes}
	if p.outstanding.Msgs <= 0 || p.last.MaxBytes > 0 && p.outstanding.Bytes <= 0 {
		p.outstanding, p.cleared = Amount{}, p.asked
	}
}

// mayOverlapLocked reports whether a request may be made while another waits.
func (p *pull) mayOverlapLocked() bool {
	return p.effective.overlap && p.last.MaxBytes > 0 && !p.oversized && p.outstanding.Bytes <= p.windowLocked()
}

func (p *pull) windowLocked() int {
	return tighter(p.b.js.pullWindow.size(), p.effective.PerPull.Bytes)
}

// limitLocked returns the counts of a request for room.
func (p *pull) limitLocked(room Amount) Amount {
	limit := Amount{tighter(room.Msgs, p.effective.PerPull.Msgs), tighter(room.Bytes, p.effective.PerPull.Bytes)}
	if p.effective.windowed {
		limit.Bytes = p.windowLocked()
	}
	switch {
	case p.oversized, p.effective.windowed && limit.Msgs == 1 && p.outstanding.Msgs == 0:
		p.oversized = false
		return Amount{Msgs: 1}
	case !p.snapshotUntil.IsZero():
		size := cmp.Or(p.largest, int(p.b.js.Conn.MaxPayload()), 1)
		return Amount{Msgs: min(limit.Msgs, max(limit.Bytes/size, 1))}
	}
	return limit
}

// advanceLocked asks for more if the plan says so.
func (p *pull) advanceLocked() {
	b, plan := p.b, &p.effective
	if b.held.Msgs+p.outstanding.Msgs > plan.Low.Msgs || p.over || b.dormant || p.outstanding.Msgs > 0 && !p.mayOverlapLocked() {
		return
	}
	room := Amount{Msgs: min(plan.Buffer.Msgs-b.held.Msgs, b.quota) - p.outstanding.Msgs}
	if plan.Buffer.Bytes > 0 {
		if room.Bytes = plan.Buffer.Bytes - b.held.Bytes; room.Bytes <= 0 || b.held.Bytes > plan.Low.Bytes {
			room.Msgs = 0
		}
	}
	switch {
	case plan.windowed && !plan.isFetch() && b.held.Bytes-b.current.Bytes >= maxBufferedBytes:
	case plan.isFetch() && (room.Msgs <= 0 || p.asked > p.stale && time.Until(plan.deadline) <= 0):
		p.endLocked(nil)
	case room.Msgs > 0 && (!p.needAll || b.held.Msgs == 0) && b.drainCtx.Err() == nil:
		p.askLocked(room)
	}
}

func (p *pull) askLocked(room Amount) {
	plan, limit := &p.effective, p.limitLocked(room)
	if plan.Prompt && p.b.held.Msgs > 0 {
		plan.Prompt, plan.NoWait = false, true
	}
	r := nextRequest{
		Batch: limit.Msgs, MaxBytes: limit.Bytes,
		Expires: plan.Expiry, NoWait: plan.NoWait, Priority: plan.Priority,
	}
	if id := p.pin.Load(); id != nil {
		r.PinID = *id
	}
	if plan.isFetch() {
		r.Expires = min(r.Expires, max(time.Until(plan.deadline), time.Millisecond))
	}
	wait := r.Expires + expiryGrace
	if r.Heartbeat = min(plan.Heartbeat, r.Expires/2); r.Heartbeat < MinHeartbeat || r.NoWait {
		r.Heartbeat = 0
	} else {
		wait = silenceTimeout(r.Heartbeat)
	}
	if r.NoWait {
		r.Expires, wait = 0, expiryGrace
	}
	r.NoWait = r.NoWait || plan.Prompt // with an expiry, a server waits for the first message

	body, err := json.Marshal(r)
	if err == nil {
		err = p.b.js.Conn.Send(p.subject, p.inbox+strconv.Itoa(p.asked+1), body)
	}
	if err != nil {
		p.endLocked(err)
		return
	}
	if p.outstanding.Msgs == 0 || r.Heartbeat == 0 {
		p.silence.Allow(wait)
	}
	p.outstanding, p.last, p.asked, p.got = Amount{p.outstanding.Msgs + r.Batch, p.outstanding.Bytes + r.MaxBytes}, r, p.asked+1, 0
	p.askedAt = time.Now()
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

// statusLocked acts on what the server says about a request.
func (p *pull) statusLocked(code int, m *core.Msg) {
	text := m.Header.Get(wire.DescriptionKey)
	says := func(start string) bool { return strings.HasPrefix(strings.ToLower(text), start) }
	if code == wire.StatusControl {
		p.worked = true
		if beat, ok := api.ParseHeartbeat(m.Header); ok && p.engine != nil {
			p.engine.Heartbeat(beat.LastConsumer, beat.LastStream, p.inOrder)
			p.endIfResetIsDueLocked()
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
	newest, unused := request == p.asked, Amount{number("Nats-Pending-Messages"), number("Nats-Pending-Bytes")}
	switch filled := says("batch completed") || says("message size exceeds"); {
	case newest && (!filled || !p.effective.overlap):
		// Requests expire in order, so the end of the newest clears any drift.
		p.outstanding, p.cleared = Amount{}, p.asked
	case p.effective.overlap && request > p.cleared:
		p.receivedLocked(unused)
	}
	switch {
	case p.effective.Prompt && (code == 404 || code == 408):
		if p.worked = true; p.b.held.Msgs > 0 || time.Until(p.effective.deadline) < time.Millisecond {
			p.endLocked(nil)
		} else if !says("request timeout") {
			p.effective.Prompt = false // other pulls are ahead of it, so it has to queue
		}
	case code == 404, code == 408 && p.effective.NoWait:
		p.runDryLocked()
	case code == 408 && says("request timeout"):
		p.worked = true
		if p.effective.isFetch() && time.Until(p.effective.deadline) < time.Millisecond {
			p.endLocked(nil)
		}
	case says("batch completed"): // the count has shown that already
	case says("message size exceeds"):
		if p.effective.windowed {
			p.oversized = p.oversized || unused.Bytes > p.windowLocked()/2
			p.b.js.pullWindow.filled(time.Since(p.askedAt))
		} else if newest {
			p.tooLargeLocked()
		}
	case code == 423:
		p.pin.Store(nil)
		p.endLocked(p.b.js.Err.PinIDMismatch)
	default:
		p.endLocked(refusalOf(p.b.js.Err, code, text, says))
	}
}

func (p *pull) runDryLocked() {
	if p.effective.isFetch() {
		p.endLocked(nil)
	} else {
		p.endLocked(p.b.js.Err.NoMessages) // it did not ask for no_wait, and must not ask again at once
	}
}

// tooLargeLocked handles a next message that did not fit into the last request.
func (p *pull) tooLargeLocked() {
	plan := &p.effective
	switch whole := tighter(plan.Buffer.Bytes, plan.PerPull.Bytes); {
	case p.got > 0 && (!plan.isFetch() || p.last.MaxBytes == plan.PerPull.Bytes):
		// The next request has room again.
	case plan.isFetch() && p.b.held.Msgs > 0:
		p.endLocked(nil)
	case p.last.MaxBytes < whole:
		p.needAll = true
	default:
		p.endLocked(p.b.js.Err.MaxBytesExceeded)
	}
}

func refusalOf(errs *api.Errors, code int, text string, says func(string) bool) error {
	switch {
	case code == wire.StatusNoResponders:
		return core.ErrNoResponders
	case code == 400:
		return fmt.Errorf("%w: %s", errs.BadRequest, text)
	case says("consumer deleted"):
		return errs.ConsumerDeleted
	case says("consumer is push based"):
		return errs.NotPullConsumer
	case says("leadership change"):
		return errs.ConsumerLeadershipChanged
	case says("server shutdown"):
		return errs.ServerShutdown
	}
	return &statusError{code, text}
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
