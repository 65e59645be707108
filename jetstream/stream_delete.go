package jetstream

import (
	"context"
	"errors"
	"fmt"
	"math"
)

// StreamPurgeRequest selects the messages that [Stream.Purge] removes. A field
// at its zero value spares nothing.
type StreamPurgeRequest struct {
	Sequence uint64 `json:"seq,omitempty"`    // WithPurgeSequence
	Subject  string `json:"filter,omitempty"` // WithPurgeSubject
	Keep     uint64 `json:"keep,omitempty"`   // WithPurgeKeep
}

// StreamPurgeOpt changes a [StreamPurgeRequest].
type StreamPurgeOpt func(*StreamPurgeRequest) error

// WithPurgeSubject removes only messages that match subject. The empty subject
// matches them all.
func WithPurgeSubject(subject string) StreamPurgeOpt {
	return func(r *StreamPurgeRequest) error {
		r.Subject = subject
		return nil
	}
}

// WithPurgeSequence spares the messages from sequence on. It excludes [WithPurgeKeep].
func WithPurgeSequence(sequence uint64) StreamPurgeOpt {
	return func(r *StreamPurgeRequest) error {
		r.Sequence = sequence
		return nil
	}
}

// WithPurgeKeep spares the latest keep messages. It excludes [WithPurgeSequence].
func WithPurgeKeep(keep uint64) StreamPurgeOpt {
	return func(r *StreamPurgeRequest) error {
		r.Keep = keep
		return nil
	}
}

func (s *stream) Purge(ctx context.Context, opts ...StreamPurgeOpt) error {
	var request StreamPurgeRequest
	if err := apply(&request, opts); err != nil {
		return err
	}
	if request.Keep != 0 && request.Sequence != 0 {
		return invalidOption("both 'keep' and 'sequence' cannot be provided in purge request")
	}
	if err := checkOptionalFilter(request.Subject); err != nil {
		return err
	}
	if request.Sequence == 1 {
		// Nothing comes before it, but server 2.10 would remove everything.
		request.Sequence, request.Keep = 0, math.MaxInt64
	}
	return succeeded(call[outcome](ctx, s.js, "STREAM.PURGE."+s.name, request))
}

type deleteMsgRequest struct {
	Sequence uint64 `json:"seq"`
	NoErase  bool   `json:"no_erase,omitempty"`
}

func (s *stream) DeleteMsg(ctx context.Context, seq uint64) error {
	return s.deleteMsg(ctx, deleteMsgRequest{Sequence: seq, NoErase: true})
}

func (s *stream) SecureDeleteMsg(ctx context.Context, seq uint64) error {
	return s.deleteMsg(ctx, deleteMsgRequest{Sequence: seq})
}

func (s *stream) deleteMsg(ctx context.Context, request deleteMsgRequest) error {
	err := succeeded(call[outcome](ctx, s.js, "STREAM.MSG.DELETE."+s.name, request))
	if _, refused := errors.AsType[*APIError](err); refused {
		return fmt.Errorf("%w: %w", ErrMsgDeleteUnsuccessful, err)
	}
	return err
}
