package publish

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
)

// A single server stores the messages of a commit one by one, and keeps those that fit. It
// answers with one of these if the last does not, and is silent if an earlier one does not.
var storageCodes = []uint16{api.CodeAccountFull, api.CodeServerFull, api.CodeStoreFailed}

var errPartlyStored = errors.New("the stream has its first message and not its last, as when storage runs out in a batch")

// settleDoubt returns the ack if a commit was stored, and nothing only if it is sure that none was.
func (b *batch) settleDoubt(ctx context.Context) (*BatchAck, error) {
	if ack, err := b.findStored(ctx); ack != nil || err != nil {
		return ack, err
	}
	stream, err := b.streams.findByName(ctx, b.msgs[0].Subject, b.stream)
	if err != nil {
		return nil, err
	}
	if err := checkWindow(stream, b.doubt.since); err != nil {
		return nil, fmt.Errorf("its commit was not acknowledged, and %w", err)
	}
	return nil, nil
}

// afterStorageFailure finds out what a commit has left, which the storage has refused.
func (b *batch) afterStorageFailure(ctx context.Context, sent time.Time, refusal error) (*BatchAck, error) {
	before := b.doubt
	b.doubt.add(sent, refusal)
	ack, err := b.settleDoubt(ctx)
	switch {
	case ack != nil:
		return ack, nil
	// Only a cluster refuses a probe for its storage, and it judges a batch before it stores any.
	case err == nil, b.js.Err.HasCode(err, storageCodes...):
		b.doubt = before
		return nil, refusal
	}
	return nil, fmt.Errorf("%w, after: %v", err, refusal) //nolint:errorlint // a refusal would say that nothing is stored
}

// findStored returns the ack of the whole batch if the stream has it, and otherwise nil.
func (b *batch) findStored(ctx context.Context) (*BatchAck, error) {
	first, err := b.find(ctx, 0)
	if first == nil {
		return nil, err
	}
	last := first
	if len(b.msgs) > 1 {
		last, err = b.find(ctx, len(b.msgs)-1)
	}
	switch {
	case err != nil:
		return nil, err
	case last != nil && last.Sequence == first.Sequence+uint64(len(b.msgs)-1):
		return &BatchAck{Stream: last.Stream, Domain: last.Domain, Sequence: last.Sequence, Count: len(b.msgs), Duplicate: true}, nil
	case b.doubt.exists():
		return nil, errPartlyStored
	}
	return nil, nil // the ids are those of other messages
}

// find returns where the id of a message is stored, or nil.
func (b *batch) find(ctx context.Context, index int) (*Ack, error) {
	m := &b.msgs[index]
	empty := New(m.Subject, core.Header{api.HeaderMsgID: {m.id()}}, nil) // since no middleware sees it
	reply, err := within(ctx, b, func(ctx context.Context) (core.Msg, error) { return b.ask(ctx, Probe(&empty)) })
	if err != nil {
		return nil, err
	}
	if name := streamIn(reply.Data); name != "" {
		b.stream = name
	}
	ack, err := new(AckReader).Read(b.js.Err, reply.Data)
	if IsUnknownID(b.js, err) {
		return nil, nil
	}
	return ack, err
}
