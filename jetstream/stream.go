package jetstream

import (
	"context"
	"fmt"
	"maps"
	"sync/atomic"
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
	// If CachedInfo has AllowDirect, any replica may answer, even one that lags.
	// The message then has the headers StreamHeader, SubjectHeader, SequenceHeader
	// and TimeStampHeaer too, and a deleted stream gives hawser.ErrNoResponders.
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
	js   *client
	name string // valid
	info atomic.Pointer[StreamInfo]
}

// StreamInfoOpt asks [Stream.Info] for more detail.
type StreamInfoOpt func(*streamInfoRequest) error

type streamInfoRequest struct {
	Offset         int    `json:"offset,omitempty"` // into the subjects
	DeletedDetails bool   `json:"deleted_details,omitempty"`
	SubjectsFilter string `json:"subjects_filter,omitempty"`
}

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
		return checkOptionalFilter(subject)
	}
}

func (s *stream) CachedInfo() *StreamInfo { return s.info.Load() }

func (s *stream) Info(ctx context.Context, opts ...StreamInfoOpt) (*StreamInfo, error) {
	var request streamInfoRequest
	if err := apply(&request, opts); err != nil {
		return nil, err
	}
	info, err := s.js.streamInfo(ctx, s.name, request)
	if err != nil {
		return nil, err
	}
	cached := *info
	cached.State.Subjects = nil // can be huge, and a handle lives long
	s.info.Store(&cached)
	return info, nil
}

// streamInfo gets a report, with every page of its subjects.
func (js *client) streamInfo(ctx context.Context, name string, request streamInfoRequest) (*StreamInfo, error) {
	type infoPage struct {
		StreamInfo
		Total int `json:"total"`
	}
	var info *StreamInfo
	for {
		page, err := call[infoPage](ctx, js, "STREAM.INFO."+name, request)
		switch {
		case err != nil:
			return nil, bare(err, ErrStreamNotFound)
		case page.Config.Name == "":
			return nil, ErrInvalidJetStreamResponse
		case len(page.State.Subjects) == 0 && request.Offset < page.Total:
			return nil, fmt.Errorf("%w: got %d of %d subjects", ErrIncompleteList, request.Offset, page.Total)
		case info == nil:
			info = &page.StreamInfo
		default:
			maps.Copy(info.State.Subjects, page.State.Subjects)
		}
		request.Offset += len(page.State.Subjects)
		if request.Offset >= page.Total {
			return info, nil
		}
		request.DeletedDetails = false // came with the first page
	}
}
