package kv

import (
	"context"
	"encoding/json"
	"errors"
	"strconv"
	"time"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/js/publish"
)

// An outcome is what has become of a swap whose ack was lost.
type outcome uint8

const (
	undecided outcome = iota // the key may still be at the base, so a copy can yet be stored
	stored
	overtaken // another write has followed the base
	forgotten // the key has changed, and nothing shows by whose write
)

// findOutcome looks for the write that followed the base. keyChanged says that the leader
// has refused the base, so that finding nothing does not mean that there was none.
func (s *swap) findOutcome(ctx context.Context, keyChanged bool) (outcome, error) {
	next, fromLeader, err := s.oldestAfterBase(ctx)
	switch {
	case err != nil:
		return undecided, err
	case next.Sequence == 0 && !keyChanged:
		return undecided, nil
	case next.Sequence == 0:
		return s.askForID(ctx)
	case next.Header.Get(api.HeaderMsgID) == s.id:
		return stored, nil
	case s.mayHaveExpired(ctx):
		return forgotten, nil
	case next.Sequence == s.base.Sequence+1:
		return overtaken, nil
	case next.Header.Get(api.HeaderExpectedSubject) != strconv.FormatUint(s.base.Sequence, 10):
	case s.base.Sequence != 0:
		return overtaken, nil
	default: // a key can be created twice, if its stream is purged in between
		switch revision, err := s.revisionOfID(ctx, s.id); {
		case err != nil:
			return undecided, err
		case revision != 0:
			return stored, nil
		}
		return overtaken, nil
	}
	if fromLeader && s.base.Sequence != 0 {
		// A key loses its oldest revisions first. So if the base is still there, none after it was missing.
		base, err := s.askOrigin(ctx, s.key, s.base.Sequence)
		if err != nil {
			return undecided, err
		}
		if base.Time.Equal(s.base.Time) {
			return overtaken, nil
		}
	}
	return s.askForID(ctx)
}

// oldestAfterBase returns the key's first revision after the base, if any. Where the leader may
// not be asked, it returns the latest that a replica has.
func (s *swap) oldestAfterBase(ctx context.Context) (_ api.StoredMsg, fromLeader bool, _ error) {
	m, err := s.nextAfter(ctx, s.key, s.base.Sequence)
	switch {
	case err == s.js.Err.MsgNotFound:
		return api.StoredMsg{}, true, nil
	case !isBarred(err) && !errors.Is(err, s.js.Err.StreamNotFound): // a promoted mirror has no origin
		return m, true, err
	}
	m, err = s.latest(ctx, s.key)
	if m.Sequence <= s.base.Sequence {
		m = api.StoredMsg{}
	}
	return m, false, err
}

// nextAfter asks the leader that takes the writes for the key's first revision after base.
func (b *Bucket) nextAfter(ctx context.Context, key string, base uint64) (api.StoredMsg, error) {
	ctx, cancel := b.js.BoundToHalf(ctx)
	defer cancel()
	return b.origin.GetFromLeader(ctx, api.GetRequest{Sequence: base + 1, NextFor: subjectPrefix(b.originName) + key})
}

// askForID turns to the ids that the leader remembers, which outlast a short history. The key
// must have changed, so that no copy can be stored from now on.
//
// A missing id proves nothing by itself: ids expire, and a restart keeps only those of messages
// that are still stored. But either would also have taken the id of the base, which is older.
// A replica that has caught up lacks the ids of what was removed meanwhile, so the leader must
// have led since the base was stored.
func (s *swap) askForID(ctx context.Context) (outcome, error) {
	revision, err := s.revisionOfID(ctx, s.id)
	baseID := s.base.Header.Get(api.HeaderMsgID)
	switch {
	case err != nil:
		return undecided, err
	case revision != 0:
		return stored, nil
	case baseID == "":
		return forgotten, nil
	}
	revision, err = s.revisionOfID(ctx, baseID)
	switch {
	case err != nil:
		return undecided, err
	case revision != s.base.Sequence:
		return forgotten, nil
	}
	state, err := s.originState(ctx)
	switch since := state.Cluster.LeaderSince; {
	case isBarred(err):
		return forgotten, nil
	case err != nil:
		return undecided, err
	case state.Config.Replicas > 1 && (since.IsZero() || since.After(s.base.Time)):
		return forgotten, nil
	}
	return overtaken, nil
}

// revisionOfID returns the revision that the leader remembers for a message id, or 0.
func (s *swap) revisionOfID(ctx context.Context, id string) (uint64, error) {
	m := publish.New("", core.Header{api.HeaderMsgID: {id}}, s.value)
	m.Msg = publish.Probe(&m)
	revision, err := s.send(ctx, m)
	// A 2.10 cluster keeps the id of a write that it has refused, as one in process.
	if publish.IsUnknownID(s.js, err) || s.js.Err.HasCode(err, api.CodeDuplicateInProcess) {
		return 0, nil
	}
	return revision, err
}

// mayHaveExpired reports whether the swap may have created the key, and left no trace since. The
// key is then absent as before, so that neither a copy's ack nor another creation proves anything.
// An entry outlasts its id, and while the server has that, it stores no copy.
func (s *swap) mayHaveExpired(ctx context.Context) bool {
	if s.base.Sequence != 0 {
		return false
	}
	cfg := &s.Stream.CachedInfo().Config
	window := cfg.Duplicates
	if cfg.Mirror != nil {
		if state, err := s.originState(ctx); err == nil {
			window = state.Config.Duplicates
		}
	}
	return time.Since(s.firstSent)+s.roundTrips(1) >= window
}

// originState is the view of the stream that takes the writes.
type originState struct {
	Config struct {
		Replicas   int           `json:"num_replicas"`
		Duplicates time.Duration `json:"duplicate_window"`
	}
	Cluster struct {
		LeaderSince time.Time `json:"leader_since"` // from server 2.12
	}
}

func (b *Bucket) originState(ctx context.Context) (state originState, _ error) {
	ctx, cancel := b.js.BoundToHalf(ctx)
	defer cancel()
	info, err := b.origin.Client.Unreported().StreamInfo(ctx, b.origin.Name, api.InfoRequest{})
	if err == nil {
		err = json.Unmarshal(info.JSON, &state)
	}
	return state, err
}
