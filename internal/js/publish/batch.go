package publish

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/nats-io/nuid"

	"github.com/hawser/hawser/internal/backoff"
	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/wire"
)

// noStreamWait is how long no stream may listen, where one has not answered yet.
const noStreamWait = defaultRetries * defaultRetryWait

// BatchAck has the fields of jetstream.BatchAck.
type BatchAck struct {
	Stream    string
	Sequence  uint64 `json:"seq"`
	Count     int
	Duplicate bool
	Domain    string
}

// A batch is one call of Batch.
type batch struct {
	js       *api.Client
	msgs     []Message // the first and the last always have a message id
	silences int       // steps that got no reply
	streams  *streams

	doubt  doubt  // about a commit
	stream string // once a reply has named it
}

// Batch is jetstream.PublishBatch.
func Batch(ctx context.Context, js *api.Client, msgs []core.Msg) (*BatchAck, error) {
	b, err := newBatch(js, msgs)
	if err != nil {
		return nil, err
	}
	ctx, cancel := js.Bound(ctx)
	defer cancel()
	for began, failures := time.Now(), 1; ; failures++ {
		ack, err := b.attempt(ctx)
		if err == nil {
			for i := range b.msgs {
				js.Changed(ack.Stream, b.msgs[i].Subject, ack.Sequence-uint64(len(b.msgs)-1-i))
			}
			noteAcked(js, b.msgs[0].Subject)
			return ack, nil
		}
		switch {
		case err == core.ErrNoResponders && b.hasNoStream(ctx, began):
			return nil, b.outcome(js.Err.NoStreamResponse)
		case !b.mayPass(err):
			return nil, b.outcome(err)
		}
		if backoff.Wait(ctx, min(failures, 4)) != nil || js.Conn.RoundTrip(ctx) != nil {
			return nil, b.outcome(fmt.Errorf("%w, after: %v", cmp.Or(ctx.Err(), core.ErrConnectionClosed), err)) //nolint:errorlint // it is not the outcome
		}
	}
}

func newBatch(js *api.Client, msgs []core.Msg) (*batch, error) {
	if len(msgs) == 0 {
		return nil, fmt.Errorf("%w: a batch needs a message", core.ErrInvalidArg)
	}
	b := &batch{js: js, streams: &streams{js: js}}
	ids, firstID := map[string]bool{}, ""
	for i, given := range msgs {
		m := New(given.Subject, given.Header, given.Data)
		if id := m.id(); ids[id] {
			return nil, fmt.Errorf("%w: message %d of the batch has the id of an earlier one", core.ErrInvalidArg, i+1)
		} else if id != "" {
			ids[id], firstID = true, cmp.Or(firstID, id)
		}
		b.msgs = append(b.msgs, m)
	}
	firstID = cmp.Or(firstID, nuid.Next())
	// A server judges the messages in order, so only an id on the first is sure to be
	// found ahead of an expectation that the stored batch has made false.
	if first := &b.msgs[0]; first.id() == "" {
		first.Set(api.HeaderMsgID, firstID+".batch")
	}
	// Only the last message proves the whole. The first may be all that the storage had room
	// for, or have the id of a single message, or of a batch of another size.
	if last := &b.msgs[len(b.msgs)-1]; last.id() == "" {
		last.Set(api.HeaderMsgID, firstID+".batch.end")
	}
	b.number(nuid.Next())
	for i := range b.msgs {
		if err := check(js, &b.msgs[i].Msg); err != nil {
			return nil, inMessage(i, err)
		}
	}
	return b, nil
}

// check refuses what a connection would.
func check(js *api.Client, m *core.Msg) error {
	header, ok := wire.AppendHeader(nil, m.Header)
	switch limit := js.Conn.MaxPayload(); {
	case !wire.IsSubject(m.Subject):
		return core.ErrBadSubject
	case !ok:
		return core.ErrBadHeaderMsg
	case limit > 0 && int64(len(header)+len(m.Data)) > limit:
		return core.ErrMaxPayload
	}
	return nil
}

func inMessage(index int, err error) error {
	return fmt.Errorf("message %d of the batch: %w", index+1, err)
}

// number gives the messages the headers of an attempt.
func (b *batch) number(id string) {
	for i := range b.msgs {
		b.msgs[i].Set(api.HeaderBatchID, id)
		b.msgs[i].Set(api.HeaderBatchSequence, strconv.Itoa(i+1))
	}
	b.msgs[len(b.msgs)-1].Set(api.HeaderBatchCommit, "1")
}

func (b *batch) mayPass(err error) bool {
	return isInterruption(b.js, err) || b.js.Err.HasCode(err, api.CodeBatchIncomplete, api.CodeTooManyBatches) ||
		b.js.Err.HasCode(err, api.CodeWriteInFlight) && !b.expectsOwnWrite()
}

// expectsOwnWrite reports whether a message expects a sequence for a subject that an
// earlier one writes. A server refuses that with the code of a conflict that passes.
func (b *batch) expectsOwnWrite() bool {
	written := map[string]bool{}
	for _, m := range b.msgs {
		if m.Header[api.HeaderExpectedSubject] != nil && written[cmp.Or(m.Header.Get(api.HeaderExpectedSubject+"-Subject"), m.Subject)] {
			return true
		}
		written[m.Subject] = true
	}
	return false
}

// hasNoStream distinguishes a subject without a stream from a stream without a leader.
func (b *batch) hasNoStream(ctx context.Context, since time.Time) bool {
	if time.Since(since) < noStreamWait || b.stream != "" {
		return false
	}
	stream, err := b.streams.find(ctx, b.msgs[0].Subject)
	return err == nil && !stream.mayExist(b.js, b.msgs[0].Subject)
}

// outcome adds to err what the caller has to know.
func (b *batch) outcome(err error) error {
	if b.js.Err.HasCode(err, api.CodeWriteInFlight) {
		return &lastingError{fmt.Errorf("a message expects a sequence for a subject that the batch has written: %w", err)}
	}
	// An earlier commit would fail the same expectation.
	if !b.doubt.exists() || b.js.Err.IsConflict(err) {
		return err
	}
	return fmt.Errorf("%w: %w", b.js.Err.BatchOutcomeUnknown, err)
}

type lastingError struct{ error }

func (e *lastingError) Unwrap() error { return e.error }

// Retryable answers for core.Retryable.
func (*lastingError) Retryable() bool { return false }

// within bounds one step of an attempt. A later one gets longer.
func within[T any](ctx context.Context, b *batch, step func(context.Context) (T, error)) (T, error) {
	waiting, cancel := b.js.WithReplyTimeout(ctx, silence(b.js, b.silences))
	defer cancel()
	result, err := step(waiting)
	if errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
		b.silences++
		err = errSilence
	}
	return result, err
}

func (b *batch) attempt(ctx context.Context) (*BatchAck, error) {
	if _, err := within(ctx, b, func(ctx context.Context) (struct{}, error) {
		return struct{}{}, b.js.CheckPublishable(ctx, api.Requirement{Name: "PublishBatch", Release: api.Release2_12})
	}); err != nil {
		return nil, err
	}
	if b.doubt.exists() {
		if ack, err := b.settleDoubt(ctx); ack != nil || err != nil {
			return ack, err
		}
	}
	b.number(nuid.Next())
	if err := b.stage(ctx); err != nil {
		return nil, err
	}
	sent := time.Now()
	ack, err := b.commit(ctx)
	switch {
	case b.js.Err.HasCode(err, api.CodeBatchHasDuplicate): // that says only that one of the ids is known
		if ack, findErr := b.findStored(ctx); ack != nil || findErr != nil {
			return ack, findErr
		}
	case len(b.msgs) > 1 && b.js.Err.HasCode(err, storageCodes...):
		return b.afterStorageFailure(ctx, sent, err)
	}
	return ack, err
}

func (b *batch) commit(ctx context.Context) (*BatchAck, error) {
	last, sent := len(b.msgs)-1, time.Now()
	var raw []byte
	reply, err := within(ctx, b, func(ctx context.Context) (core.Msg, error) {
		return b.js.Conn.Request(ctx, b.msgs[last].Msg, core.CallOptions{Origin: core.OnLink, Refusal: func(reply []byte) error {
			raw = reply
			return b.js.RefusalOf(reply)
		}})
	})
	var ack *BatchAck
	if err == nil {
		if ack, err = api.Decode[BatchAck](b.js.Err, reply.Data); err == nil && ack.Count == len(b.msgs) {
			return ack, nil
		}
		raw = reply.Data
		if err == nil {
			err = errOldServer
		}
	}
	refused := b.js.Err.IsRefusal(err) || errors.Is(err, core.ErrNoResponders) || b.js.Err.WasUnheard(err)
	// A middleware may have repeated a commit that was stored.
	if !refused || b.js.Err.HasCode(err, api.CodeBatchIncomplete) {
		b.doubt.add(sent, err)
	}
	if refused && last > 0 {
		return nil, b.abandon(ctx, last, raw, err)
	}
	return nil, err
}

var errOldServer = fmt.Errorf("nats: %w: a server that is too old for PublishBatch has stored a message of it alone", errors.ErrUnsupported)

// streamIn returns the stream that a reply names, or "".
func streamIn(reply []byte) string {
	var named struct{ Stream string }
	_ = json.Unmarshal(reply, &named) // then it names none
	return named.Stream
}
