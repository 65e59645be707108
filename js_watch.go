package hawser

import (
	"context"

	"github.com/hawser/hawser/internal/bridge"
	"github.com/hawser/hawser/internal/js/ordered"
)

func (p port) Watch(ctx context.Context, w bridge.Watch) (bridge.Feed[*Msg], error) {
	cfg := OrderedConfig{
		APIPrefix: w.APIPrefix, Stream: w.Stream, Subjects: w.Subjects,
		Start: StartPosition{w.Start}, HeadersOnly: w.HeadersOnly, Heartbeat: w.Heartbeat,
	}
	if w.Replaced != nil {
		cfg.OnReset = func(reset OrderedReset) {
			if reset.Reason == ErrStreamReplaced {
				w.Replaced()
			}
		}
	}
	extras := orderedExtras{gone: ordered.ReportNoneGone, caughtUp: w.CaughtUp}
	if w.ReportGone {
		extras.gone = ordered.ReportNewGone
	}
	s, err := p.nc.subscribeOrdered(ctx, cfg, extras, &Subscription{kind: SyncSubscription, phase: bridge.Reads})
	if err != nil {
		return nil, err
	}
	return s, nil
}

// orderedExtras is what a watch asks of an ordered subscription beyond its config.
type orderedExtras struct {
	gone     ordered.GonePolicy
	caughtUp func(ordered.Progress)
}

// markCaughtUp queues the call of caughtUp, if it is due. It needs sub.mu.
func (src *orderedSource) markCaughtUp() {
	tell := src.caughtUp
	if tell == nil {
		return
	}
	if progress := src.engine.Progress(); progress != ordered.Behind {
		src.caughtUp = nil
		src.sub.pending.push(newNote(func() {
			if src.sub.IsValid() {
				tell(progress)
			}
		}))
	}
}

func (src *orderedSource) progressed() {
	src.sub.mu.Lock()
	defer src.sub.mu.Unlock()
	src.markCaughtUp()
	src.sub.arrived()
}
