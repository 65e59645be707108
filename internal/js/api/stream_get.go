package api

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/wire"
)

// StoredMsg is a message as its stream holds it.
type StoredMsg struct {
	Subject  string
	Sequence uint64
	Header   core.Header
	Data     []byte
	Time     time.Time
}

// GetRequest selects a message.
type GetRequest struct {
	Sequence uint64 `json:"seq,omitempty"`
	NextFor  string `json:"next_by_subj,omitempty"`
	LastFor  string `json:"last_by_subj,omitempty"`

	direct string // the subject of a direct get, if it has been built
}

// LastOf selects the last message of the subject prefix+key, with one allocation for
// that subject and the request's.
func (s *Stream) LastOf(prefix, key string) GetRequest {
	direct := s.Client.Prefix + directGet + s.Name + "." + prefix + key // where permissions can see it
	return GetRequest{LastFor: direct[len(direct)-len(prefix)-len(key):], direct: direct}
}

// Get reads a message from any replica, if the stream allows that.
func (s *Stream) Get(ctx context.Context, request GetRequest) (StoredMsg, error) {
	if s.CachedInfo().Config.AllowDirect {
		return s.GetDirect(ctx, request)
	}
	return s.Client.getFromLeader(ctx, s.Name, request)
}

// GetFromLeader is for a caller that may be allowed only direct gets. It remembers a denial.
func (s *Stream) GetFromLeader(ctx context.Context, request GetRequest) (msg StoredMsg, err error) {
	if s.leaderDenied.Load() {
		return StoredMsg{}, core.ErrPermissionViolation
	}
	info := s.CachedInfo() // nil for a stream that is known only by its name
	clustered := info != nil && info.Cluster != nil && info.Cluster.Name != ""
	err = s.Client.AllowForNewStream(ctx, clustered, func() (err error) {
		msg, err = s.Client.Unreported().getFromLeader(ctx, s.Name, request)
		return err
	})
	if errors.Is(err, core.ErrPermissionViolation) {
		s.leaderDenied.Store(true)
	}
	return msg, err
}

func (c *Client) getFromLeader(ctx context.Context, stream string, request GetRequest) (StoredMsg, error) {
	type stored struct {
		Subject  string    `json:"subject"`
		Sequence uint64    `json:"seq"`
		Header   []byte    `json:"hdrs"`
		Data     []byte    `json:"data"`
		Time     time.Time `json:"time"`
	}
	reply, err := Call[struct {
		Message stored `json:"message"`
	}](ctx, c, EndpointMsgGet+stream, request)
	if err != nil {
		return StoredMsg{}, Bare(err, c.Err.MsgNotFound)
	}
	m := reply.Message
	if m.Sequence == 0 {
		return StoredMsg{}, c.Err.InvalidJetStreamResponse
	}
	msg := StoredMsg{Subject: m.Subject, Sequence: m.Sequence, Data: m.Data, Time: m.Time}
	if len(m.Header) > 0 {
		var ok bool
		if msg.Header, _, ok = wire.DecodeHeader(string(m.Header)); !ok {
			return StoredMsg{Sequence: m.Sequence}, core.ErrBadHeaderMsg
		}
	}
	return msg, nil
}

// GetDirect reads a message from any replica.
func (s *Stream) GetDirect(ctx context.Context, request GetRequest) (_ StoredMsg, err error) {
	var body []byte
	switch {
	case request.direct != "":
	case request.LastFor != "":
		request = s.LastOf("", request.LastFor)
	default:
		request.direct = s.Client.Prefix + directGet + s.Name
		if body, err = json.Marshal(request); err != nil {
			return StoredMsg{}, err
		}
	}
	reply, err := s.Client.requestTo(ctx, request.direct, body)
	if err != nil {
		return StoredMsg{}, err
	}
	// A stored message can have a Status header of its own, but a refusal has no sequence.
	if reply.Header.Get("Nats-Sequence") == "" {
		return StoredMsg{}, s.Client.directRefusal(reply.Header)
	}
	return s.Client.directMsg(reply)
}

// directRefusal returns the error that the leader would have given.
func (c *Client) directRefusal(h core.Header) error {
	const notFound, badRequest = 404, 408
	status, err := strconv.Atoi(h.Get(wire.StatusKey))
	refusal := &Error{Code: status, Description: h.Get(wire.DescriptionKey)}
	switch {
	case err != nil:
		return c.Err.InvalidJetStreamResponse
	case status == notFound:
		return c.Err.MsgNotFound
	case status == badRequest:
		refusal.ErrCode = codeBadRequest
	}
	return c.Err.FromAPI(refusal)
}

func (c *Client) directMsg(reply core.Msg) (StoredMsg, error) {
	// The server's values follow any that were stored, as on a republished message.
	last := func(key string) string {
		if values := reply.Header[key]; len(values) > 0 {
			return values[len(values)-1]
		}
		return ""
	}
	seq, seqErr := strconv.ParseUint(last("Nats-Sequence"), 10, 64)
	stored, timeErr := time.Parse(time.RFC3339Nano, last("Nats-Time-Stamp"))
	if err := errors.Join(seqErr, timeErr); err != nil {
		return StoredMsg{}, fmt.Errorf("%w: %w", c.Err.InvalidJetStreamResponse, err)
	}
	return StoredMsg{Subject: last("Nats-Subject"), Sequence: seq, Header: reply.Header, Data: reply.Data, Time: stored}, nil
}
