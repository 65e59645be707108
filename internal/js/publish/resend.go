package publish

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
)

// This file has the rules for sending again what has an id: a single message, sync or
// async, or a batch.

const (
	// A stream has minSilence and silenceRoundTrips to answer. An election swallows
	// messages without a reply, and a core subscriber hides "no responders".
	minSilence        = time.Second
	silenceRoundTrips = 4
	// quietTime is the part of a silence that passes on a timer, without a goroutine.
	quietTime = minSilence / 2
	// maxGrowth bounds how often the silence of a single message grows. Its first copy
	// still waits for a reply, so a slow server needs no more.
	maxGrowth = 2
)

var errSilence = fmt.Errorf("%w: the stream has not answered", core.ErrTimeout)

// silence returns how long to wait for a stream, after so many waits in vain.
func silence(js *api.Client, earlier int) time.Duration {
	first := minSilence + silenceRoundTrips*js.Conn.Link().RTT
	return first + time.Duration(earlier)*first/2
}

// awaitSilence waits out what follows the quietTime of a silence. Its first round trip shows
// that the server has what was sent, and its last that no reply is on its way.
func awaitSilence(ctx context.Context, js *api.Client, earlier int) error {
	whole := silence(js, min(earlier, maxGrowth))
	for _, part := range []time.Duration{whole/2 - quietTime, whole / 2} {
		if err := js.Sleep(ctx, part); err != nil {
			return err
		}
		if err := js.Conn.RoundTrip(ctx); err != nil {
			return err
		}
	}
	return nil
}

// isInterruption reports whether err comes from a lost link, a lost reply or an election.
func isInterruption(js *api.Client, err error) bool {
	return errors.Is(err, core.ErrDisconnected) || errors.Is(err, core.ErrNoResponders) || errors.Is(err, errSilence) ||
		js.Err.HasCode(err, api.CodeDuplicateInProcess, api.CodeUnavailable) || js.Err.IsStoreClosed(err)
}

// A doubt says that an attempt may have been stored, though it has no ack. The zero value is none.
type doubt struct {
	since time.Time // when the first such attempt was sent
	cause error
}

func (d *doubt) exists() bool { return d.cause != nil }

func (d *doubt) add(sent time.Time, cause error) {
	if !d.exists() {
		d.since, d.cause = sent, cause
	}
}

// checkWindow fails once a stream may have forgotten an id that was sent at that time. It
// leaves a quarter of the window for the way there.
func checkWindow(stream streamFacts, sent time.Time) error {
	switch {
	case stream.window == 0:
		return fmt.Errorf("stream %q has no duplicate window", stream.name)
	case time.Since(sent) <= stream.window-stream.window/4:
		return nil
	case !stream.found():
		return fmt.Errorf("a stream remembers ids for only %v by default", stream.window)
	}
	return fmt.Errorf("stream %q remembers ids for only %v", stream.name, stream.window)
}

// Probe returns a message that asks whether a stream has the id of m. A stream answers for a
// duplicate before it looks at these two headers, and either makes it refuse the message.
// Server 2.10 answers only to the expectation, and a later cluster sees the rollup first.
// It must: on 2.15, a wrong expected id that gets replicated stops the stream.
func Probe(m *Message) core.Msg {
	header := core.Header{api.HeaderMsgID: {m.id()}, api.HeaderExpectedLastID: {m.id() + ".never"}, api.HeaderRollup: {"never"}}
	for key, values := range m.Header {
		if !strings.HasPrefix(key, "Nats-") {
			header[key] = values
		}
	}
	return core.Msg{Subject: m.Subject, Header: header, Data: m.Data}
}

// IsUnknownID reports whether err is the answer to a probe whose id the stream does not have.
func IsUnknownID(js *api.Client, err error) bool {
	return js.Err.HasCode(err, api.CodeRollupFailed, api.CodeWrongLastMsgID)
}

// A nextStep follows a reply.
type nextStep uint8

const (
	finish nextStep = iota
	retry           // no stream has received the message
	resend          // if checkResend allows it
)

// begin precedes each attempt.
func (m *Message) begin() {
	m.hasID = len(m.Header) > 0 && m.id() != ""
	if m.hasID {
		m.sentAt = time.Now()
	}
}

// outgoing returns what an attempt sends.
func (m *Message) outgoing() core.Msg {
	if m.unsure != nil && m.unsure.conflict != nil {
		return Probe(m)
	}
	return m.Msg
}

// pauseBefore returns the time until the next attempt. The first resend has none, since it
// waits for a link and for the stream's facts.
func (m *Message) pauseBefore(next nextStep) time.Duration {
	if next == resend && !m.resent {
		return 0
	}
	return m.RetryWait
}

// canResend reports whether the message has an id, and the user's count is not used up.
func (m *Message) canResend() bool { return m.hasID && (!m.limited || m.Retries != 0) }

// handleReply returns the result of an attempt, or says how to make another.
func (m *Message) handleReply(js *api.Client, acks *AckReader, reply []byte, err error) (*Ack, nextStep, error) {
	if err == nil {
		var ack *Ack
		ack, err = acks.Read(js.Err, reply)
		if err == nil {
			js.Changed(ack.Stream, m.Subject, ack.Sequence)
			if m.hasID {
				noteAcked(js, m.Subject)
			}
			return ack, finish, nil
		}
	}
	next, err := m.handleFailure(js, err)
	return nil, next, err
}

func (m *Message) handleFailure(js *api.Client, err error) (nextStep, error) {
	if m.hasID && (errors.Is(err, core.ErrDisconnected) || js.Err.IsStoreClosed(err)) {
		m.unsure = m.withDoubt(err)
	}
	m.unheard = err == core.ErrNoResponders
	switch {
	case m.unheard && m.unsure == nil && m.Retries != 0:
		m.Retries--
		return retry, nil
	case m.canResend() && isInterruption(js, err):
		return resend, nil
	case m.unsure != nil:
		return m.handleFailureInDoubt(js, err)
	case m.unheard:
		return finish, js.Err.NoStreamResponse
	}
	return finish, err
}

// handleFailureInDoubt lets no error say that a message is not stored, unless the stream
// gave it after it had looked for the id.
func (m *Message) handleFailureInDoubt(js *api.Client, err error) (nextStep, error) {
	refusal := js.Err.ToAPI(err)
	switch {
	case refusal == nil && !m.unheard && !js.Err.WasUnheard(err) && err != core.ErrConnectionDraining:
		return finish, err // which makes no claim
	case refusal == nil:
	case m.unsure.conflict != nil && IsUnknownID(js, err):
		return finish, m.unsure.conflict
	case js.Err.HasCode(err, api.CodeAccountFull, api.CodeServerFull, api.CodeSealed): // judged ahead of the id
	case m.unsure.conflict == nil && js.Err.IsConflict(err): // on some servers, so are expectations
		m.unsure.conflict = err
		return resend, nil
	case refusal.ErrCode != api.CodeStoreFailed && api.IsTransient(refusal.ErrCode, refusal.Description):
		if m.canResend() {
			return resend, nil
		}
	case m.unsure.conflict == nil:
		return finish, err
	}
	return finish, m.inDoubt(err)
}

// withDoubt returns the message's uncertainty, given that its latest attempt may be stored too.
func (m *Message) withDoubt(cause error) *uncertainty {
	if m.unsure != nil {
		return m.unsure
	}
	return &uncertainty{doubt: doubt{m.sentAt, cause}}
}

// inDoubt is the error of a message that may be stored, and cannot be sent again.
func (m *Message) inDoubt(reason error) error {
	return fmt.Errorf("%w: the message may be stored, and sending it again failed: %v", m.unsure.cause, reason) //nolint:errorlint // it is not the outcome
}

// checkResend returns the error that ends a publish whose attempt has failed, or else counts
// the next attempt.
func (m *Message) checkResend(js *api.Client, stream streamFacts) error {
	switch {
	case m.unsure != nil:
		if err := checkWindow(stream, m.unsure.since); err != nil {
			return m.inDoubt(err)
		}
	case m.unheard && !stream.mayExist(js, m.Subject):
		return js.Err.NoStreamResponse
	}
	m.countResend()
	return nil
}

// allowRepeat reports whether a message that is met with silence may be sent again, and counts
// that. Either way its attempt goes on waiting.
func (m *Message) allowRepeat(stream streamFacts) bool {
	first := m.withDoubt(errSilence)
	if !m.canResend() || stream.noAck || checkWindow(stream, first.since) != nil {
		return false
	}
	m.unsure = first
	m.countResend()
	return true
}

func (m *Message) countResend() {
	m.resent = true
	if m.Retries > 0 {
		m.Retries--
	}
}
