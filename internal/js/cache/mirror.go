package cache

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/js/kv"
	"github.com/hawser/hawser/internal/js/ordered"
)

// maxMirrorPause is the longest pause between two looks at a mirror that is behind.
const maxMirrorPause = 500 * time.Millisecond

// A mirror is only as current as its copy of the origin, which also takes its writes.
type mirror struct {
	js           *api.Client
	source       *api.Source
	origin       *api.Stream
	ours, theirs ordered.API
}

// mirrorOf returns nil for a bucket that is no mirror.
func mirrorOf(b *kv.Bucket) *mirror {
	js, source := b.Stream.Client, b.Stream.CachedInfo().Config.Mirror
	if source == nil {
		return nil
	}
	origin := b.Origin()
	return &mirror{
		js: js, source: source, origin: origin,
		ours:   ordered.API{StreamName: b.Stream.Name, Client: js.Quiet()},
		theirs: ordered.API{StreamName: origin.Name, Client: origin.Client.Quiet()},
	}
}

// awaitCopied waits until the mirror has, of each key that it is to copy, what the origin holds now
// or something later. To reach the origin's end is no proof: an entry that is replaced before its
// turn is skipped, and its successor lies beyond that end. So it asks again, until nothing is left.
// A busy origin never allows that, and there the last round is the one after the backlog was sent.
func (m *mirror) awaitCopied(ctx context.Context) error {
	ours, err := m.look(ctx, &m.ours)
	if err != nil || !ours.Mirror { // it may have been promoted since it was opened
		return err
	}
	for began, isLast := time.Now(), false; ; {
		target, err := m.target(ctx, &ours)
		switch {
		case errors.Is(err, m.js.Err.StreamNotFound):
			return nil // a mirror outlives its origin
		case err != nil:
			return fmt.Errorf("comparing the mirror with its origin %q: %w", m.origin.Name, err)
		case ours.Last >= target:
			return nil
		case !isLast && time.Since(began) > m.js.Timeout:
			return m.behind(ours.Last, target)
		}
		if ours, err = m.reach(ctx, target); err != nil || isLast {
			return err
		}
		if isLast, err = m.hasNoBacklog(ctx); err != nil {
			return err
		}
	}
}

// reach waits for a bounded time, since the origin may remove the target before it is copied.
func (m *mirror) reach(ctx context.Context, target uint64) (ordered.Stream, error) {
	for began, pause := time.Now(), time.Millisecond; ; pause = min(2*pause, maxMirrorPause) {
		ours, err := m.look(ctx, &m.ours)
		if err != nil || ours.Last >= target {
			return ours, err
		}
		if time.Since(began) > m.js.Timeout {
			return ours, m.behind(ours.Last, target)
		}
		if err := m.js.Sleep(ctx, pause); err != nil {
			return ours, err
		}
	}
}

// hasNoBacklog reports whether at most one entry was waiting behind the last that the mirror has copied.
func (m *mirror) hasNoBacklog(ctx context.Context) (bool, error) {
	ctx, cancel := m.js.Bound(ctx)
	defer cancel()
	info, err := api.Call[struct{ Mirror struct{ Lag uint64 } }](ctx, m.ours.Client, api.EndpointStreamInfo+m.ours.StreamName, api.InfoRequest{})
	if err != nil {
		return false, err
	}
	return info.Mirror.Lag == 0, nil
}

func (m *mirror) behind(last, target uint64) error {
	return fmt.Errorf("the mirror is at sequence %d, and its origin %q at %d", last, m.origin.Name, target)
}

// target returns the sequence that the mirror has to reach. ours was taken before.
func (m *mirror) target(ctx context.Context, ours *ordered.Stream) (uint64, error) {
	theirs, err := m.look(ctx, &m.theirs)
	switch {
	case err != nil:
		return 0, err
	case theirs.Last < ours.Last && ours.Messages > 0:
		return 0, fmt.Errorf("it ends at sequence %d, before the mirror, and so has been replaced", theirs.Last)
	case theirs.Last <= ours.Last:
		return ours.Last, nil
	}
	// The origin's last messages may be gone, or be left out.
	ctx, cancel := m.js.Bound(ctx)
	defer cancel()
	var target uint64
	for _, filter := range m.filters() {
		switch last, err := m.origin.GetFromLeader(ctx, api.GetRequest{LastFor: filter}); {
		case errors.Is(err, m.js.Err.MsgNotFound):
		case err != nil && ctx.Err() == nil: // as after a denial; the end is right for most mirrors
			return theirs.Last, nil
		case err != nil:
			return 0, err
		case last.Sequence >= m.source.OptStartSeq && (m.source.OptStartTime == nil || !last.Time.Before(*m.source.OptStartTime)):
			target = max(target, last.Sequence)
		}
	}
	return target, nil
}

func (m *mirror) filters() []string {
	if len(m.source.SubjectTransforms) == 0 {
		return []string{cmp.Or(m.source.FilterSubject, ">")}
	}
	var filters []string
	for _, t := range m.source.SubjectTransforms {
		filters = append(filters, cmp.Or(t.Source, ">"))
	}
	return filters
}

func (m *mirror) look(ctx context.Context, leader *ordered.API) (ordered.Stream, error) {
	ctx, cancel := m.js.Bound(ctx)
	defer cancel()
	return leader.Stream(ctx)
}
