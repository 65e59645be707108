package api

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"sync/atomic"
	"time"
)

// StreamSettings is the view of a stream's configuration.
type StreamSettings struct {
	Name              string
	Subjects          []string
	Retention         string
	Discard           string
	Sealed            bool
	SubjectTransform  *Transform    `json:"subject_transform"`
	DenyDelete        bool          `json:"deny_delete"`
	NoAck             bool          `json:"no_ack"`
	Duplicates        time.Duration `json:"duplicate_window"`
	MaxAge            time.Duration `json:"max_age"`
	MaxMsgsPerSubject int64         `json:"max_msgs_per_subject"`
	MaxMsgSize        int           `json:"max_msg_size"`
	AllowDirect       bool          `json:"allow_direct"`
	Mirror            *Source
	Sources           []*Source

	AllowMsgTTL            bool          `json:"allow_msg_ttl"`
	SubjectDeleteMarkerTTL time.Duration `json:"subject_delete_marker_ttl"`
	AllowMsgCounter        bool          `json:"allow_msg_counter"`
	AllowAtomicPublish     bool          `json:"allow_atomic"`
	AllowMsgSchedules      bool          `json:"allow_msg_schedules"`
	PersistMode            string        `json:"persist_mode"`
	AllowBatchPublish      bool          `json:"allow_batched"`
}

// Source is the view of a stream that another copies.
type Source struct {
	Name              string
	OptStartSeq       uint64      `json:"opt_start_seq"`
	OptStartTime      *time.Time  `json:"opt_start_time"`
	FilterSubject     string      `json:"filter_subject"`
	SubjectTransforms []Transform `json:"subject_transforms"`
	External          *struct{ API string }
	Consumer          *struct{}
}

// Transform rewrites subjects.
type Transform struct {
	Source      string `json:"src"`
	Destination string `json:"dest"`
}

func (cfg *StreamSettings) copiesThroughConsumer() bool {
	named := func(source *Source) bool { return source != nil && source.Consumer != nil }
	return named(cfg.Mirror) || slices.ContainsFunc(cfg.Sources, named)
}

// StreamInfo is the view of a report on a stream. Its JSON has only the first
// page of the subjects.
type StreamInfo struct {
	Report
	Config StreamSettings
	State  struct {
		LastSeq  uint64 `json:"last_seq"`
		Subjects map[string]uint64
	}
	Domain     string
	Cluster    *struct{ Name, Leader string }
	Alternates []struct{}
	Total      int // of subjects
}

// InfoRequest asks for details in a StreamInfo.
type InfoRequest struct {
	Offset         int    `json:"offset,omitempty"` // into the subjects
	DeletedDetails bool   `json:"deleted_details,omitempty"`
	SubjectsFilter string `json:"subjects_filter,omitempty"`
}

// StreamInfo gets a report, with every page of its subjects.
func (c *Client) StreamInfo(ctx context.Context, name string, request InfoRequest) (*StreamInfo, error) {
	var info *StreamInfo
	subjects := map[string]uint64{}
	err := c.PageSubjects(subjects, func(offset int) (map[string]uint64, int, error) {
		request.Offset = offset
		page, err := Call[StreamInfo](ctx, c, EndpointStreamInfo+name, request)
		switch {
		case err != nil:
			return nil, 0, Bare(err, c.Err.StreamNotFound)
		case page.Config.Name == "":
			return nil, 0, c.Err.InvalidJetStreamResponse
		case info == nil:
			info, request.DeletedDetails = page, false
		}
		return page.State.Subjects, page.Total, nil
	})
	if err != nil {
		return nil, err
	}
	if len(subjects) > 0 {
		info.State.Subjects = subjects
	}
	return info, nil
}

// subjectOverlap is how many subjects two pages have in common at first.
const subjectOverlap = 1000

// PageSubjects adds to counts every subject that exists all the while. A server sorts them
// anew for each page, so one that is removed moves the rest forward. Hence pages overlap,
// and one that starts after the end of the last is asked for again from further back.
func (c *Client) PageSubjects(counts map[string]uint64, pageAt func(offset int) (page map[string]uint64, total int, err error)) error {
	var (
		reached   string // no subject up to this one is missing
		end, size int    // of the page that had it
	)
	for overlap := subjectOverlap; ; {
		offset := end - min(overlap, size/2)
		page, total, err := pageAt(offset)
		if err != nil {
			return err
		}
		maps.Copy(counts, page)
		more := offset+len(page) < total
		if offset == 0 && !more {
			return nil
		}
		names := slices.Collect(maps.Keys(page))
		joins := len(names) > 0 && (offset == 0 || slices.Min(names) <= reached)
		switch {
		case joins && !more:
			return nil
		case joins && offset+len(names) > end:
			reached = slices.Max(names)
			end, size = offset+len(names), len(names)
		case overlap < size/2:
			overlap *= 8
		default:
			return fmt.Errorf("%w: the stream's subjects change faster than they can be read", c.Err.IncompleteList)
		}
	}
}

// Stream is a handle on a stream, which remembers the latest report.
type Stream struct {
	Client *Client
	Name   string // valid

	info         atomic.Pointer[StreamInfo]
	leaderDenied atomic.Bool
}

// NewStream returns a handle on the stream that info reports on.
func (c *Client) NewStream(name string, info *StreamInfo) *Stream {
	s := &Stream{Client: c, Name: name}
	s.remember(*info)
	return s
}

func (s *Stream) remember(info StreamInfo) {
	info.JSON, info.State.Subjects = nil, nil // they can be huge, and a handle lives long
	s.info.Store(&info)
}

// CachedInfo returns the latest report, without its JSON and subjects.
func (s *Stream) CachedInfo() *StreamInfo { return s.info.Load() }

// Info asks for a report.
func (s *Stream) Info(ctx context.Context, request InfoRequest) (*StreamInfo, error) {
	info, err := s.Client.StreamInfo(ctx, s.Name, request)
	if err == nil {
		s.remember(*info)
	}
	return info, err
}

// Refresh renews CachedInfo, if the server answers. The program need not be allowed to ask.
func (s *Stream) Refresh(ctx context.Context) {
	if info, err := s.Client.Unreported().StreamInfo(ctx, s.Name, InfoRequest{}); err == nil {
		s.remember(*info)
	}
}

// Seal makes the stream read-only, and keeps each setting that the server has.
func (s *Stream) Seal(ctx context.Context) error {
	info, err := s.Info(ctx, InfoRequest{})
	if err != nil {
		return err
	}
	whole, err := Decode[struct{ Config json.RawMessage }](s.Client.Err, info.JSON)
	if err == nil {
		_, err = s.Client.PutStream(ctx, Update, SetField(whole.Config, "sealed", true))
	}
	return err
}

// DeleteStream removes a stream.
func (c *Client) DeleteStream(ctx context.Context, name string) error {
	if err := c.Err.CheckStreamName(name); err != nil {
		return err
	}
	return Bare(c.succeeded(callRaw[outcome](ctx, c, streamDelete+name, nil)), c.Err.StreamNotFound)
}

// PurgeRequest selects the messages to remove. A field at its zero value spares nothing.
type PurgeRequest struct {
	Sequence uint64 `json:"seq,omitempty"`
	Subject  string `json:"filter,omitempty"`
	Keep     uint64 `json:"keep,omitempty"`
}

// Purge removes messages, and returns how many.
func (s *Stream) Purge(ctx context.Context, request PurgeRequest) (uint64, error) {
	if request.Keep != 0 && request.Sequence != 0 {
		return 0, s.Client.Err.Option("both 'keep' and 'sequence' cannot be provided in purge request")
	}
	if err := s.Client.Err.CheckOptionalFilter(request.Subject); err != nil {
		return 0, err
	}
	if request.Sequence == 1 {
		// Nothing comes before it, but server 2.10 would remove everything.
		request.Sequence, request.Keep = 0, math.MaxInt64
	}
	reply, err := Call[outcome](ctx, s.Client, streamPurge+s.Name, request)
	if err := s.Client.succeeded(reply, err); err != nil {
		return 0, err
	}
	s.Client.Changed(s.Name, request.Subject, UnknownSequence)
	return reply.Purged, nil
}

// DeleteMsg removes one message. With erase, the server overwrites its bytes.
func (s *Stream) DeleteMsg(ctx context.Context, sequence uint64, erase bool) error {
	err := s.Client.succeeded(Call[outcome](ctx, s.Client, msgDelete+s.Name, struct {
		Sequence uint64 `json:"seq"`
		NoErase  bool   `json:"no_erase,omitempty"`
	}{sequence, !erase}))
	if err == nil {
		s.Client.Changed(s.Name, "", UnknownSequence)
	}
	if s.Client.Err.IsAnswer(err) {
		return fmt.Errorf("%w: %w", s.Client.Err.MsgDeleteUnsuccessful, err)
	}
	return err
}
