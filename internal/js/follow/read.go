package follow

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/js/consume"
	"github.com/hawser/hawser/internal/js/ordered"
	"github.com/hawser/hawser/internal/pending"
)

// A read is the ordered read from one checkpoint on. A Resume to outside it replaces it.
type read struct {
	queue    *pending.Reader
	source   *consume.OrderedPush
	trims    bool          // the stream's own limits remove messages
	finished atomic.Int64  // messages taken from the queue and dealt with
	replaced chan struct{} // closed when the Follower has another

	// Owned by run.
	stored uint64 // up to here, a Resume has said that the messages are handled
	halt   error  // why it cannot go beyond the messages that are taken
	atLoss bool   // that is a proven loss
}

// unfinished counts the messages that have arrived and are not dealt with.
func (r *read) unfinished() int64 {
	finished := r.finished.Load() // first, so that the count is never too low
	r.queue.Lock()
	defer r.queue.Unlock()
	return r.queue.ArrivedLocked() - finished
}

// open begins a read after from, once that has proved to be of this stream.
func (f *Follower) open(ctx context.Context, from Checkpoint) (permanent bool, err error) {
	r := &read{queue: pending.NewReader(f.js.Conn), replaced: make(chan struct{})}
	cfg := consume.OrderedPushConfig{Resumable: true, OnReset: f.reset, OnPassed: f.pass}
	cfg.Stream, cfg.Subjects = f.cfg.Stream, f.cfg.Subjects
	if !f.cfg.PastGaps {
		cfg.Gone = ordered.EndAtGone
	}
	if from.continues() {
		cfg.Start = ordered.Position{Policy: ordered.FromSequence, Sequence: from.position() + 1}
		cfg.Resume = &ordered.Resume{HolesUntil: from.HolesUntil, Unread: from.Unread, Time: from.Time}
	}
	ctx, cancel := f.js.Bound(ctx)
	defer cancel()
	// The source notices what changes after its start, so the check has to follow that.
	var stored *api.Answer[api.StoredMsg]
	defer func() { stored.Abandon() }()
	cfg.OnCreated = func(s *ordered.Stream) {
		stored.Abandon()
		stored = f.askForMessage(ctx, s, from)
	}
	if r.source, err = consume.Subscribe(ctx, f.js, cfg, &r.queue.Queue); err != nil {
		return f.refuses(err), err
	}
	if err := r.queue.SetUp(func() error { return f.adopt(ctx, r, from, stored) }); err != nil {
		return r.atLoss || f.refuses(err), err
	}
	return false, nil
}

// refuses reports whether another attempt to open a read would fail in the same way. A stream
// that is missing is waited for, as a running read does: a node that lags may not know it.
func (f *Follower) refuses(err error) bool {
	return errors.Is(err, core.ErrPermissionViolation) || errors.Is(err, ordered.ErrStreamReplaced) || errors.Is(err, f.cfg.Behind)
}

// adopt checks c against the stream that r has found, and moves the Follower there. stored is for checkStream.
func (f *Follower) adopt(ctx context.Context, r *read, c Checkpoint, stored *api.Answer[api.StoredMsg]) (err error) {
	engine := r.source.Engine()
	began, s := r.source.Began()
	if s == nil {
		if s, err = engine.Look(ctx); err != nil { // which gives the denial
			return err
		}
	}
	if !c.continues() {
		c.Unread = r.source.InitialPending()
	} else if err := f.checkStream(ctx, s, c, stored); err != nil {
		return err
	}
	if lost := r.source.Lost(); lost != (ordered.Gone{}) && lost.First <= began && !f.cfg.PastGaps {
		r.atLoss = true
		return f.js.Err.SequencesGone(f.cfg.Stream, lost)
	}
	c.Stream, c.Filters = f.cfg.Stream, strings.Join(f.filters(), " ")
	c.Created = s.Created.UTC()
	if s.CreatedDrifts { // older servers change it in a restart or an update
		c.Created = time.Time{}
	}
	c.Passed, c.HolesUntil = 0, engine.HolesUntil()
	r.trims = s.Trims()
	f.last, f.passed = c.at(c.Sequence, c.Time), began
	f.held, f.atomic = held{}, ""

	f.mu.Lock()
	defer f.mu.Unlock()
	if f.read != nil {
		close(f.read.replaced)
	}
	f.read, f.checkpoint = r, f.last
	f.skipped = ordered.Range{First: min(began, 1)} // what lies before its start may have been replaced too
	f.advanceLocked(began)
	return nil
}

// reset runs inside the queue's Next. The messages that are ready still get handled.
func (f *Follower) reset(reset ordered.Reset) {
	if reset.Gone != (ordered.Gone{}) && f.cfg.PastGaps {
		f.last.Unread = 0 // or the next follower would report the same loss
	}
	r := f.read
	r.atLoss = reset.Gone != ordered.Gone{} && !reset.Gone.Uncertain && !f.cfg.PastGaps
	if r.atLoss || reset.Reason == ordered.ErrStreamReplaced {
		r.halt = reset.Reason
		r.queue.Close(reset.Reason)
	}
}
