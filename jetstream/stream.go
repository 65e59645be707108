package jetstream

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/option"
)

// Stream is a handle on one stream. It is safe for concurrent use.
type Stream interface {
	ConsumerManager

	// Info asks the server for a report, or returns ErrStreamNotFound.
	Info(ctx context.Context, opts ...StreamInfoOpt) (*StreamInfo, error)

	// CachedInfo returns the latest report that this handle got, without its
	// State.Subjects. It sends nothing.
	CachedInfo() *StreamInfo

	// Purge removes all messages, or those that opts select.
	Purge(ctx context.Context, opts ...StreamPurgeOpt) error

	// GetMsg reads the message with the given sequence, or returns ErrMsgNotFound.
	//
	// If CachedInfo has AllowDirect, any replica or mirror may answer, even one that lags or has a
	// filter. The message then has the headers StreamHeader, SubjectHeader, SequenceHeader and
	// TimeStampHeaer too, and a deleted stream gives hawser.ErrNoResponders.
	GetMsg(ctx context.Context, seq uint64, opts ...GetMsgOpt) (*RawStreamMsg, error)

	// GetLastMsgForSubject is GetMsg for the latest message on subject, which
	// may have wildcards.
	GetLastMsgForSubject(ctx context.Context, subject string) (*RawStreamMsg, error)

	// DeleteMsg removes one message, whose bytes may stay on disk for a time. A
	// refusal matches ErrMsgDeleteUnsuccessful, and wraps the server's APIError.
	DeleteMsg(ctx context.Context, seq uint64) error

	// SecureDeleteMsg is DeleteMsg that also overwrites the bytes, and is slower.
	SecureDeleteMsg(ctx context.Context, seq uint64) error
}

type stream struct {
	js     *client
	handle *api.Stream
	info   atomic.Pointer[StreamInfo]
}

func (js *client) newStream(name string, view *api.StreamInfo, err error) (Stream, error) {
	info, err := streamInfoOf(view, err)
	if err != nil {
		return nil, err
	}
	s := &stream{js: js, handle: js.api.NewStream(name, view)}
	s.info.Store(info)
	return s, nil
}

func streamInfoOf(view *api.StreamInfo, err error) (*StreamInfo, error) {
	if err != nil {
		return nil, err
	}
	info, err := api.Decode[StreamInfo](errs, view.JSON)
	if err == nil {
		info.State.Subjects = view.State.Subjects
	}
	return info, err
}

// StreamInfoOpt asks [Stream.Info] for more detail.
type StreamInfoOpt func(*streamInfoRequest) error

type streamInfoRequest api.InfoRequest

// WithDeletedDetails says whether to fill State.Deleted.
func WithDeletedDetails(deletedDetails bool) StreamInfoOpt {
	return func(r *streamInfoRequest) error {
		r.DeletedDetails = deletedDetails
		return nil
	}
}

// WithSubjectFilter fills State.Subjects with all the subjects that match.
// That takes a request for each 100,000, and they do not form a snapshot.
func WithSubjectFilter(subject string) StreamInfoOpt {
	return func(r *streamInfoRequest) error {
		r.SubjectsFilter = subject
		return errs.CheckOptionalFilter(subject)
	}
}

func (s *stream) CachedInfo() *StreamInfo { return s.info.Load() }

func (s *stream) Info(ctx context.Context, opts ...StreamInfoOpt) (*StreamInfo, error) {
	var request streamInfoRequest
	if err := option.Apply(&request, opts); err != nil {
		return nil, err
	}
	info, err := streamInfoOf(s.handle.Info(ctx, api.InfoRequest(request)))
	if err == nil {
		cached := *info
		cached.State.Subjects = nil // can be huge, and a handle lives long
		s.info.Store(&cached)
	}
	return info, err
}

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

type getMsgRequest api.GetRequest

// WithGetMsgSubject reads the first message at or after the sequence that
// matches subject, which may have wildcards.
func WithGetMsgSubject(subject string) GetMsgOpt {
	return func(r *getMsgRequest) error {
		r.NextFor = subject
		return errs.CheckOptionalFilter(subject)
	}
}

func (s *stream) GetMsg(ctx context.Context, seq uint64, opts ...GetMsgOpt) (*RawStreamMsg, error) {
	request := getMsgRequest{Sequence: seq}
	if err := option.Apply(&request, opts); err != nil {
		return nil, err
	}
	return rawMsgOf(s.handle.Get(ctx, api.GetRequest(request)))
}

func (s *stream) GetLastMsgForSubject(ctx context.Context, subject string) (*RawStreamMsg, error) {
	if err := errs.CheckFilter(subject); err != nil {
		return nil, err
	}
	return rawMsgOf(s.handle.Get(ctx, api.GetRequest{LastFor: subject}))
}

func rawMsgOf(m api.StoredMsg, err error) (*RawStreamMsg, error) {
	if err != nil {
		return nil, err
	}
	return &RawStreamMsg{m.Subject, m.Sequence, hawser.Header(m.Header), m.Data, m.Time}, nil
}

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
	err := option.Apply(&request, opts)
	if err == nil {
		_, err = s.handle.Purge(ctx, api.PurgeRequest(request))
	}
	return err
}

func (s *stream) DeleteMsg(ctx context.Context, seq uint64) error {
	return s.handle.DeleteMsg(ctx, seq, false)
}
func (s *stream) SecureDeleteMsg(ctx context.Context, seq uint64) error {
	return s.handle.DeleteMsg(ctx, seq, true)
}

// ConsumerManager is the part of [Stream] that manages its consumers. The
// methods without a comment are described at [StreamConsumerManager].
type ConsumerManager interface {
	CreateOrUpdateConsumer(ctx context.Context, cfg ConsumerConfig) (Consumer, error)
	CreateConsumer(ctx context.Context, cfg ConsumerConfig) (Consumer, error)
	UpdateConsumer(ctx context.Context, cfg ConsumerConfig) (Consumer, error)
	OrderedConsumer(ctx context.Context, cfg OrderedConsumerConfig) (Consumer, error)
	Consumer(ctx context.Context, consumer string) (Consumer, error)
	DeleteConsumer(ctx context.Context, consumer string) error
	PauseConsumer(ctx context.Context, consumer string, pauseUntil time.Time) (*ConsumerPauseResponse, error)
	ResumeConsumer(ctx context.Context, consumer string) (*ConsumerPauseResponse, error)
	ResetConsumer(ctx context.Context, consumer string) (*ConsumerResetResponse, error)
	ResetConsumerToSequence(ctx context.Context, consumer string, seq uint64) (*ConsumerResetResponse, error)
	CreateOrUpdatePushConsumer(ctx context.Context, cfg ConsumerConfig) (PushConsumer, error)
	CreatePushConsumer(ctx context.Context, cfg ConsumerConfig) (PushConsumer, error)
	UpdatePushConsumer(ctx context.Context, cfg ConsumerConfig) (PushConsumer, error)
	PushConsumer(ctx context.Context, consumer string) (PushConsumer, error)

	// ListConsumers reports on each consumer.
	ListConsumers(context.Context) ConsumerInfoLister

	// ConsumerNames names each consumer, which costs the server less than ListConsumers.
	ConsumerNames(context.Context) ConsumerNameLister

	// UnpinConsumer takes a priority group's pin from the client that holds it,
	// so that another can get it. Server 2.11.
	UnpinConsumer(ctx context.Context, consumer string, group string) error
}

func (s *stream) CreateOrUpdateConsumer(ctx context.Context, cfg ConsumerConfig) (Consumer, error) {
	return s.js.CreateOrUpdateConsumer(ctx, s.handle.Name, cfg)
}

func (s *stream) CreateConsumer(ctx context.Context, cfg ConsumerConfig) (Consumer, error) {
	return s.js.CreateConsumer(ctx, s.handle.Name, cfg)
}

func (s *stream) UpdateConsumer(ctx context.Context, cfg ConsumerConfig) (Consumer, error) {
	return s.js.UpdateConsumer(ctx, s.handle.Name, cfg)
}

func (s *stream) OrderedConsumer(ctx context.Context, cfg OrderedConsumerConfig) (Consumer, error) {
	return s.js.OrderedConsumer(ctx, s.handle.Name, cfg)
}

func (s *stream) Consumer(ctx context.Context, consumer string) (Consumer, error) {
	return s.js.Consumer(ctx, s.handle.Name, consumer)
}

func (s *stream) DeleteConsumer(ctx context.Context, consumer string) error {
	return s.js.DeleteConsumer(ctx, s.handle.Name, consumer)
}

func (s *stream) PauseConsumer(ctx context.Context, consumer string, pauseUntil time.Time) (*ConsumerPauseResponse, error) {
	return s.js.PauseConsumer(ctx, s.handle.Name, consumer, pauseUntil)
}

func (s *stream) ResumeConsumer(ctx context.Context, consumer string) (*ConsumerPauseResponse, error) {
	return s.js.ResumeConsumer(ctx, s.handle.Name, consumer)
}

func (s *stream) ResetConsumer(ctx context.Context, consumer string) (*ConsumerResetResponse, error) {
	return s.js.ResetConsumer(ctx, s.handle.Name, consumer)
}

func (s *stream) ResetConsumerToSequence(ctx context.Context, consumer string, seq uint64) (*ConsumerResetResponse, error) {
	return s.js.ResetConsumerToSequence(ctx, s.handle.Name, consumer, seq)
}

func (s *stream) CreateOrUpdatePushConsumer(ctx context.Context, cfg ConsumerConfig) (PushConsumer, error) {
	return s.js.CreateOrUpdatePushConsumer(ctx, s.handle.Name, cfg)
}

func (s *stream) CreatePushConsumer(ctx context.Context, cfg ConsumerConfig) (PushConsumer, error) {
	return s.js.CreatePushConsumer(ctx, s.handle.Name, cfg)
}

func (s *stream) UpdatePushConsumer(ctx context.Context, cfg ConsumerConfig) (PushConsumer, error) {
	return s.js.UpdatePushConsumer(ctx, s.handle.Name, cfg)
}

func (s *stream) PushConsumer(ctx context.Context, consumer string) (PushConsumer, error) {
	return s.js.PushConsumer(ctx, s.handle.Name, consumer)
}

func (s *stream) UnpinConsumer(ctx context.Context, name, group string) error {
	return s.js.api.UnpinConsumer(ctx, s.handle.Name, name, group)
}

func (s *stream) ListConsumers(ctx context.Context) ConsumerInfoLister {
	return api.NewLister(ctx, s.js.api, api.ConsumerInfos(ctx, s.handle, func(info *ConsumerInfo) string { return info.Name }), api.Each)
}

func (s *stream) ConsumerNames(ctx context.Context) ConsumerNameLister {
	return api.NewLister(ctx, s.js.api, s.handle.ConsumerNames(ctx), api.Each)
}
