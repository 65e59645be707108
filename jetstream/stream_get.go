package jetstream

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/internal/wire"
)

// RawStreamMsg is a message as its stream holds it. It needs no ack.
type RawStreamMsg struct {
	Subject  string
	Sequence uint64
	Header   hawser.Header
	Data     []byte
	Time     time.Time // when it was stored
}

// GetMsgOpt changes which message [Stream.GetMsg] reads.
type GetMsgOpt func(*getMsgRequest) error

type getMsgRequest struct {
	Sequence uint64 `json:"seq,omitempty"`
	NextFor  string `json:"next_by_subj,omitempty"`
	LastFor  string `json:"last_by_subj,omitempty"`
}

// WithGetMsgSubject reads the first message at or after the sequence that
// matches subject, which may have wildcards.
func WithGetMsgSubject(subject string) GetMsgOpt {
	return func(r *getMsgRequest) error {
		r.NextFor = subject
		return checkOptionalFilter(subject)
	}
}

func (s *stream) GetMsg(ctx context.Context, seq uint64, opts ...GetMsgOpt) (*RawStreamMsg, error) {
	request := getMsgRequest{Sequence: seq}
	if err := apply(&request, opts); err != nil {
		return nil, err
	}
	return s.get(ctx, request)
}

func (s *stream) GetLastMsgForSubject(ctx context.Context, subject string) (*RawStreamMsg, error) {
	if err := checkFilter(subject); err != nil {
		return nil, err
	}
	return s.get(ctx, getMsgRequest{LastFor: subject})
}

func (s *stream) get(ctx context.Context, request getMsgRequest) (*RawStreamMsg, error) {
	if s.CachedInfo().Config.AllowDirect {
		return s.getDirect(ctx, request)
	}
	return s.getFromLeader(ctx, request)
}

func (s *stream) getFromLeader(ctx context.Context, request getMsgRequest) (*RawStreamMsg, error) {
	type stored struct {
		Subject  string    `json:"subject"`
		Sequence uint64    `json:"seq"`
		Header   []byte    `json:"hdrs"`
		Data     []byte    `json:"data"`
		Time     time.Time `json:"time"`
	}
	reply, err := call[struct {
		Message stored `json:"message"`
	}](ctx, s.js, "STREAM.MSG.GET."+s.name, request)
	if err != nil {
		return nil, bare(err, ErrMsgNotFound)
	}
	m := reply.Message
	if m.Sequence == 0 {
		return nil, ErrInvalidJetStreamResponse
	}
	msg := &RawStreamMsg{Subject: m.Subject, Sequence: m.Sequence, Data: m.Data, Time: m.Time}
	if len(m.Header) > 0 {
		if msg.Header, err = hawser.DecodeHeadersMsg(m.Header); err != nil {
			return nil, err
		}
	}
	return msg, nil
}

func (s *stream) getDirect(ctx context.Context, request getMsgRequest) (_ *RawStreamMsg, err error) {
	endpoint := "DIRECT.GET." + s.name
	var body []byte
	if request.LastFor != "" {
		endpoint += "." + request.LastFor // where permissions can see it
	} else if body, err = json.Marshal(request); err != nil {
		return nil, err
	}
	reply, err := s.js.request(ctx, endpoint, body)
	if err != nil {
		return nil, err
	}
	// A stored message can have a Status header of its own, but a refusal has no sequence.
	if reply.Header.Get(SequenceHeader) == "" {
		return nil, directRefusal(reply.Header)
	}
	return directMsg(reply)
}

// directRefusal returns the error that the leader would have given.
func directRefusal(h hawser.Header) error {
	const notFound, badRequest = 404, 408
	status, err := strconv.Atoi(h.Get(wire.StatusKey))
	refusal := &APIError{Code: status, Description: h.Get(wire.DescriptionKey)}
	switch {
	case err != nil:
		return ErrInvalidJetStreamResponse
	case status == notFound:
		return ErrMsgNotFound
	case status == badRequest:
		refusal.ErrorCode = JSErrCodeBadRequest
	}
	return refusal
}

func directMsg(reply *hawser.Msg) (*RawStreamMsg, error) {
	// The server's values follow any that were stored, as on a republished message.
	last := func(key string) string {
		if values := reply.Header[key]; len(values) > 0 {
			return values[len(values)-1]
		}
		return ""
	}
	seq, seqErr := strconv.ParseUint(last(SequenceHeader), 10, 64)
	stored, timeErr := time.Parse(time.RFC3339Nano, last(TimeStampHeaer))
	if err := errors.Join(seqErr, timeErr); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrInvalidJetStreamResponse, err)
	}
	return &RawStreamMsg{Subject: last(SubjectHeader), Sequence: seq, Header: reply.Header, Data: reply.Data, Time: stored}, nil
}
