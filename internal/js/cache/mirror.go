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

// awaitCopied waits until the mirror has all that it is to copy of what the origin holds now.
func (m *mirror) awaitCopied(ctx context.Context) error {
	ours, err := m.look(ctx, &m.ours)
	if err != nil {
		return err
	}
	target, err := m.target(ctx, &ours)
	if errors.Is(err, m.js.Err.StreamNotFound) {
		return nil // a mirror outlives its origin
	}
	if err != nil {
		return fmt.Errorf("comparing the mirror with its origin %q: %w", m.origin.Name, err)
	}
	// The wait is bounded, since the origin may remove the target before it is copied.
	began := time.Now()
	for pause := time.Duration(0); ours.Last < target; pause = min(max(2*pause, time.Millisecond), maxMirrorPause) {
		if time.Since(began) > m.js.Timeout {
			return fmt.Errorf("the mirror is at sequence %d, and its origin %q at %d", ours.Last, m.origin.Name, target)
		}
		if err := m.js.Sleep(ctx, pause); err != nil {
			return err
		}
		ours, err = m.look(ctx, &m.ours)
		if err != nil {
			return err
		}
	}
	return nil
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
