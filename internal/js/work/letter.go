package work

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/hawser/hawser/internal/backoff"
	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/js/ordered"
	"github.com/hawser/hawser/internal/js/publish"
	"github.com/hawser/hawser/internal/wire"
)

// The headers of a letter, which package jetstream documents.
const (
	prefix           = "Hawser-Letter-"
	HeaderStream     = prefix + "Stream"
	HeaderConsumer   = prefix + "Consumer"
	HeaderSubject    = prefix + "Subject"
	HeaderSequence   = prefix + "Sequence"
	HeaderTime       = prefix + "Time"
	HeaderMsgID      = prefix + "Msg-Id"
	HeaderDeliveries = prefix + "Deliveries"
	HeaderError      = prefix + "Error"
)

const (
	// maxError bounds the text of an error, in bytes.
	maxError = 1 << 10
	// limitCheckInterval is how often a worker without failures asks for MaxDeliver.
	limitCheckInterval = 10 * time.Second
	limitCheckTimeout  = 2 * time.Second
	// drainAttempts is how often a worker that drains tries to store a letter.
	drainAttempts = 5
)

// newLetter returns the letter for a delivery that has failed.
func newLetter(subject string, m *core.Msg, cause error) publish.Message {
	at, _ := api.ParseAck(m.Reply)
	text := cause.Error()
	l := publish.New(subject, userHeader(m.Header), m.Data)
	// The time sets the messages of a stream apart from those of an earlier one of its name.
	l.Set(api.HeaderMsgID, fmt.Sprintf("%s.%s.%d.%d", at.Stream, at.Consumer, at.StreamSeq, at.UnixNano))
	l.Set(HeaderStream, at.Stream)
	l.Set(HeaderConsumer, at.Consumer)
	l.Set(HeaderSubject, m.Subject)
	l.Set(HeaderSequence, strconv.FormatUint(at.StreamSeq, 10))
	l.Set(HeaderTime, time.Unix(0, int64(at.UnixNano)).UTC().Format(time.RFC3339Nano))
	l.Set(HeaderMsgID, m.Header.Get(api.HeaderMsgID))
	l.Set(HeaderDeliveries, strconv.FormatUint(at.Deliveries, 10))
	l.Set(HeaderError, strings.ToValidUTF8(text[:min(len(text), maxError)], ""))
	return l
}

// userHeader leaves out what a stream would obey or refuse, and what cannot be sent.
func userHeader(from core.Header) core.Header {
	h := core.Header{}
	for key, values := range from {
		_, valid := wire.AppendHeader(nil, core.Header{key: nil})
		if valid && !strings.HasPrefix(strings.ToLower(key), "nats-") && !strings.HasPrefix(key, prefix) {
			h[key] = values
		}
	}
	return h
}

func (w *worker[M]) hasLetters() bool { return w.LetterSubject != "" }

// checkLetters refuses a consumer with which dead letters cannot work.
func (w *worker[M]) checkLetters() error {
	ctx, cancel := w.js.WithReplyTimeout(w.js.Conn.Context(), limitCheckTimeout)
	defer cancel()
	_, _ = w.consumer.Info(ctx) // without an answer, the last one holds
	info := w.consumer.CachedInfo()
	if err := w.checkLimit(info.Config.MaxDeliver); err != nil {
		return err
	}
	filters := info.Config.FilterSubjects
	if single := info.Config.FilterSubject; single != "" {
		filters = []string{single}
	}
	if len(filters) > 0 && !wire.MatchesAny(filters, w.LetterSubject) {
		return nil
	}
	if stream, err := w.js.Quiet().StreamInfo(ctx, info.Stream, api.InfoRequest{}); err == nil && wire.MatchesAny(stream.Config.Subjects, w.LetterSubject) {
		return w.js.Err.Option(fmt.Sprintf("the consumer would get its own dead letters on %q; give it a filter", w.LetterSubject))
	}
	return nil
}

func (w *worker[M]) checkLimit(maxDeliver int) error {
	if maxDeliver > 0 && maxDeliver <= w.LetterAfter {
		return w.js.Err.Option(fmt.Sprintf("WorkDeadLetter after %d deliveries needs a MaxDeliver above that or none, and the consumer has %d", w.LetterAfter, maxDeliver))
	}
	return nil
}

// lastDelivery leaves one more delivery where it can, in case the process dies.
func (w *worker[M]) lastDelivery() uint64 {
	if limit := w.maxDeliver(); limit > 0 {
		return uint64(max(min(w.LetterAfter, limit-1), 1))
	}
	return uint64(w.LetterAfter)
}

// hasDeliveriesLeft asks the server before it says yes, since MaxDeliver may have been lowered.
func (w *worker[M]) hasDeliveriesLeft(delivery uint64) bool {
	if delivery < w.lastDelivery() {
		w.refreshLimit()
	}
	return delivery < w.lastDelivery()
}

// refreshLimit learns the consumer's MaxDeliver as of now.
func (w *worker[M]) refreshLimit() {
	since := time.Now()
	w.checking.Lock()
	defer w.checking.Unlock()
	if w.checkedAt.After(since) {
		return
	}
	w.checkedAt = time.Now()
	ctx, cancel := w.js.WithReplyTimeout(w.js.Conn.Context(), limitCheckTimeout)
	defer cancel()
	info, err := w.consumer.Info(ctx)
	if err != nil || info.Config.MaxDeliver == w.reported {
		return // the pulls report a consumer that does not answer
	}
	w.reported = info.Config.MaxDeliver
	if err := w.checkLimit(w.reported); err != nil {
		w.js.Conn.Report(fmt.Errorf("nats: consumer %q of stream %q has been changed: %w", info.Name, info.Stream, err))
	}
}

func (w *worker[M]) watchLimit(ended <-chan struct{}) {
	for {
		select {
		case <-ended:
			return
		case <-time.After(limitCheckInterval):
			w.refreshLimit()
		}
	}
}

// storeLetter reports whether the letter is stored. ctx has the handler's values.
func (w *worker[M]) storeLetter(ctx context.Context, j job, cause error) bool {
	m, reported := newLetter(w.LetterSubject, &j.Msg.Msg, cause), ""
	for failures, left := 1, drainAttempts; left > 0; failures++ {
		_, err := publish.Sync(ctx, w.js, m)
		if err == nil {
			return true
		}
		tooLarge := errors.Is(err, core.ErrMaxPayload) || w.js.Err.HasCode(err, api.CodeMsgTooLarge, api.CodeHeaderTooLarge)
		if tooLarge && m.Header[HeaderError] != nil {
			delete(m.Header, HeaderError) // which the ErrorHandler has had
			continue
		}
		if err.Error() != reported {
			reported = err.Error()
			w.report(j, fmt.Errorf("cannot store its dead letter on %q: %w", w.LetterSubject, err))
		}
		// That will not pass soon, and the message must not hold the others up.
		if tooLarge && w.maxDeliver() <= 0 || backoff.Wait(j.Stopped(), failures) != nil {
			break
		}
		if j.IsDraining() {
			left--
		}
	}
	return false
}

// terminate waits for the consumer, since a lost Term could mean a second letter.
func (j job) terminate() error {
	for failures := range drainAttempts {
		if backoff.Wait(j.Stopped(), failures) != nil {
			break
		}
		if j.Confirm(j.Stopped(), api.TermBody) == nil {
			return nil
		}
	}
	return j.Term()
}

// Redrive is jetstream.Redrive.
func Redrive(ctx context.Context, js *api.Client, name, filter string) (sent int, _ error) {
	stream := js.NewStream(name, new(api.StreamInfo))
	info, err := stream.Info(ctx, api.InfoRequest{})
	if err != nil {
		return 0, err
	}
	if info.Config.DenyDelete {
		return 0, js.Err.Option(fmt.Sprintf("stream %q denies deletes, so its letters would be sent again and again", name))
	}
	// Messages that fail again get new letters, behind this end.
	bounded, cancel := js.Bound(ctx)
	defer cancel()
	state, err := (&ordered.API{Client: js, StreamName: name}).Stream(bounded)
	for next := max(state.First, 1); err == nil && next <= state.Last; {
		var l api.StoredMsg
		l, err = stream.GetFromLeader(ctx, api.GetRequest{Sequence: next, NextFor: filter})
		if err != nil || l.Sequence > state.Last {
			break
		}
		next = l.Sequence + 1
		if l.Header.Get(HeaderSubject) == "" {
			continue
		}
		fresh, err := sendBack(ctx, stream, l)
		if fresh {
			sent++
		}
		if err != nil {
			return sent, fmt.Errorf("nats: letter %d of stream %q: %w", l.Sequence, name, err)
		}
	}
	if err == js.Err.MsgNotFound {
		err = nil
	}
	return sent, err
}

// sendBack reports whether the message is new to its stream. It is not if another call was first.
func sendBack(ctx context.Context, stream *api.Stream, l api.StoredMsg) (fresh bool, _ error) {
	js := stream.Client
	m := publish.New(l.Header.Get(HeaderSubject), userHeader(l.Header), l.Data)
	m.Set(api.HeaderMsgID, "redrive."+cmp.Or(l.Header.Get(api.HeaderMsgID), fmt.Sprint(stream.Name, ".", l.Sequence)))
	ack, err := publish.Sync(ctx, js, m)
	for failures := 1; js.Err.HasCode(err, api.CodeDuplicateInProcess) && failures < 6 && backoff.Wait(ctx, failures) == nil; failures++ {
		ack, err = publish.Sync(ctx, js, m)
	}
	if err != nil {
		return false, err
	}
	if err = stream.DeleteMsg(ctx, l.Sequence, false); err != nil {
		if _, missing := stream.GetFromLeader(ctx, api.GetRequest{Sequence: l.Sequence}); errors.Is(missing, js.Err.MsgNotFound) {
			err = nil
		}
	}
	return !ack.Duplicate, err
}
