package ordered

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
)

const (
	// resendEvery repeats a request that an election has swallowed.
	resendEvery = 500 * time.Millisecond
	// A follower answers its leader each second.
	silentAfter = 1500 * time.Millisecond
	// aloneWait is how long a replicated stream's real leader has to contradict a
	// node that claims to be its only replica.
	aloneWait = time.Second

	// steadyCreatedLevel is the API level of server 2.15.
	steadyCreatedLevel = 5
)

// API asks the server about one stream, for a Source to embed. It is safe for concurrent use.
type API struct {
	StreamName string
	Filters    []string
	Client     *api.Client

	// Asking again after a denial would only be reported again.
	infoDenied atomic.Pointer[error]
	getDenied  atomic.Bool
	alone      atomic.Bool // the leader has been believed to have no other replica
}

type streamInfo struct {
	Created time.Time
	Time    time.Time `json:"ts"`
	Config  struct {
		Retention, Storage string
		Replicas           int `json:"num_replicas"`
		Metadata           map[string]string
		Discard            string
		MaxAge             time.Duration `json:"max_age"`
		MaxMsgs            int64         `json:"max_msgs"`
		MaxBytes           int64         `json:"max_bytes"`
		MaxPerSubject      int64         `json:"max_msgs_per_subject"`
		AllowRollup        bool          `json:"allow_rollup_hdrs"`
		AllowTTL           bool          `json:"allow_msg_ttl"`
		Mirror             *struct{}
		Limits             struct {
			Inactive time.Duration `json:"inactive_threshold"`
		} `json:"consumer_limits"`
	}
	State struct {
		Messages  uint64
		Bytes     uint64
		Distinct  uint64    `json:"num_subjects"`
		First     uint64    `json:"first_seq"`
		Last      uint64    `json:"last_seq"`
		FirstTime time.Time `json:"first_ts"`
		LastTime  time.Time `json:"last_ts"`
		Subjects  map[string]uint64
	}
	Cluster api.Cluster
	Total   int // of subjects

	latency time.Duration
}

func (info *streamInfo) isAlone() bool { return info.Cluster.IsAlone(info.Config.Replicas) }

// describeRemoval fills in how the stream removes messages.
func (info *streamInfo) describeRemoval(s *Stream) {
	cfg, state := &info.Config, &info.State
	s.Messages, s.Subjects = state.Messages, state.Distinct
	s.Bytes = state.Bytes
	s.MaxAge, s.Expires = cfg.MaxAge, cfg.AllowTTL
	s.Mirror = cfg.Mirror != nil
	s.Replaces, s.RollsUp = cfg.MaxPerSubject > 0 || cfg.AllowRollup, cfg.AllowRollup
	s.PerSubject = uint64(max(cfg.MaxPerSubject, 0))
	s.Capped = cfg.Discard == "old" && (cfg.MaxMsgs > 0 || cfg.MaxBytes > 0)
	// Dropping a large message can leave a stream well below its limit in bytes.
	s.Full = s.Capped && (cfg.MaxMsgs > 0 && int64(state.Messages) >= cfg.MaxMsgs || cfg.MaxBytes > 0 && int64(state.Bytes) >= cfg.MaxBytes/2)
}

// Stream implements Source. Calls at about the same time share one request, which is
// sent after each of them began.
func (a *API) Stream(ctx context.Context) (Stream, error) {
	if denied := a.infoDenied.Load(); denied != nil {
		return Stream{}, *denied
	}
	info, err := a.askShared(ctx)
	if a.Client.Conn.IsDeniedPublish(err) {
		err = fmt.Errorf("nats: %w: %w", ErrStreamHidden, err)
		a.infoDenied.Store(new(err))
		a.remember(nil)
	}
	if err != nil {
		return Stream{}, api.Bare(err, a.Client.Err.StreamNotFound)
	}
	a.alone.Store(info.isAlone())
	s := Stream{
		Created: info.Created, First: info.State.First, Last: info.State.Last,
		Interest: info.Config.Retention == "interest", WorkQueue: info.Config.Retention == "workqueue",
		LimitsInactivity: info.Config.Limits.Inactive > 0, Memory: info.Config.Storage == "memory",
		Clustered: info.Cluster.Name != "", Leader: info.Cluster.Leader, Time: info.Time, Latency: info.latency,
	}
	info.describeRemoval(&s)
	level, _ := strconv.Atoi(info.Config.Metadata["_nats.level"]) // 2.10 has none
	s.CreatedDrifts = level < steadyCreatedLevel
	if info.State.Messages > 0 {
		s.FirstTime, s.LastTime = info.State.FirstTime, info.State.LastTime
	}
	for _, r := range info.Cluster.Replicas {
		s.Followers = append(s.Followers, Follower{Name: r.Name, Behind: !r.Current, Silent: !r.Offline && r.Active > silentAfter})
	}
	a.remember(&s)
	return s, nil
}

// askLeader keeps asking until the leader answers. It gives up no earlier
// request, which a slow server may still be working on.
func (a *API) askLeader(ctx context.Context) (*streamInfo, error) {
	type answer struct {
		info *streamInfo
		err  error
	}
	asking, stop := context.WithCancel(ctx)
	defer stop()
	first, firstAsked := make(chan answer, 1), time.Now()
	ask := func() {
		began := time.Now()
		info, err := api.Call[streamInfo](asking, a.Client, api.EndpointStreamInfo+a.StreamName, struct{}{})
		if err == nil {
			info.latency = time.Since(began)
		}
		if err != nil || info.Cluster.IsFromLeader() && (!info.isAlone() || began.Sub(firstAsked) >= aloneWait) {
			select {
			case first <- answer{info, err}:
			default:
			}
			stop()
		}
	}
	var resend func()
	resend = func() {
		// The round trip keeps requests from piling up behind a slow link.
		if asking.Err() == nil && a.Client.Conn.RoundTrip(asking) == nil {
			timer := time.AfterFunc(resendEvery, resend)
			context.AfterFunc(asking, func() { timer.Stop() })
			ask()
		}
	}
	defer time.AfterFunc(resendEvery, resend).Stop()
	ask()
	<-asking.Done()
	select {
	case got := <-first:
		return got.info, got.err
	default:
		return nil, ctx.Err()
	}
}

// StoredAt implements Source.
func (a *API) StoredAt(ctx context.Context, sequence uint64) (time.Time, error) {
	if a.getDenied.Load() {
		return time.Time{}, nil
	}
	type stored struct{ Message struct{ Time time.Time } }
	reply, err := api.Call[stored](ctx, a.Client, api.EndpointMsgGet+a.StreamName, map[string]uint64{"seq": sequence})
	switch {
	case err == nil:
		return reply.Message.Time, nil
	case ctx.Err() != nil, errors.Is(err, core.ErrDisconnected):
		return time.Time{}, err
	case a.Client.Conn.IsDeniedPublish(err):
		a.getDenied.Store(true)
	}
	return time.Time{}, nil // it is gone, or the account does not export this call
}

// Subjects implements Source.
func (a *API) Subjects(ctx context.Context) (counts map[string]uint64, last uint64, err error) {
	counts = map[string]uint64{}
	for _, filter := range a.Filters {
		err := a.Client.PageSubjects(counts, func(offset int) (map[string]uint64, int, error) {
			page, err := api.Call[streamInfo](ctx, a.Client, api.EndpointStreamInfo+a.StreamName, api.InfoRequest{SubjectsFilter: filter, Offset: offset})
			switch {
			case err != nil:
				return nil, 0, err
			case !page.Cluster.IsFromLeader() || page.isAlone() && !a.alone.Load():
				return nil, 0, errors.New("the stream has no leader")
			}
			last = max(last, page.State.Last)
			return page.State.Subjects, page.Total, nil
		})
		if err != nil {
			return nil, 0, err
		}
	}
	return counts, last, nil
}
