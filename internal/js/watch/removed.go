package watch

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/js/consume"
	"github.com/hawser/hawser/internal/js/ordered"
	"github.com/hawser/hawser/internal/pending"
)

// A key can leave its bucket without a marker that reaches the watcher: the marker is
// purged before its turn, the bucket starts over, or the key expires or is purged from
// the stream. Deliveries show none of that, so the watcher checks with the leader.
const (
	// checkEvery is the pause between checks, unless something calls for one sooner.
	checkEvery = time.Minute
	// minCheckPause is the least pause between two checks.
	minCheckPause = time.Second
	// checkCostFactor keeps the checks of a large bucket rare. The least pause is so many
	// times what the last listing took, and the usual one so many times the least.
	checkCostFactor = 10
	// maxDoublings bounds how the pause and the timeout grow while checks fail.
	maxDoublings = 6
	// deliveryGrace is how long a watcher that receives nothing may still have deliveries
	// on their way, since a reply can overtake them.
	deliveryGrace = 100 * time.Millisecond

	// A watcher with so much left to read may be holding the server back.
	behindMemory  = 512 << 10
	behindPending = 1024
)

var errResetting = errors.New("the watcher is replacing its consumer")

// A keyState is what a watcher has delivered of one subject. Its sequences are 0 if
// they were those of a bucket that has been replaced.
type keyState struct {
	first, last uint64
	live        bool  // the last entry was no marker
	expires     int64 // about when its own TTL ends that entry, in Unix nanoseconds; 0 for never
}

// A remover delivers the markers that the bucket no longer has, or never had.
type remover struct {
	leader ordered.API
	stream *api.Stream
	queue  *pending.Reader
	source *consume.OrderedPush
	mark   func(subject string, revision uint64)
	revert func(api.StoredMsg)
	whole  bool          // the watcher receives every subject of the stream
	due    chan struct{} // calls for a check

	// Owned by the watcher's goroutine.
	keys      map[string]*keyState
	position  uint64          // of the last delivery
	received  uint64          // how many there were
	caughtUp  bool            // the initial entries are over
	suspected bool            // a check has been called for, and has not begun
	replaced  int             // how often the bucket was
	verified  *ordered.Stream // no live key was gone in this state; nil if none is known
	checkedTo uint64          // the latest check took all deliveries up to here for done
}

func newRemover[T any](w *Watcher[T]) *remover {
	js, spec := w.js.Quiet(), &w.spec
	return &remover{
		leader:   ordered.API{StreamName: spec.Stream, Filters: spec.Subjects, Client: js},
		stream:   js.NewStream(spec.Stream, new(api.StreamInfo)),
		mark:     func(subject string, revision uint64) { w.send(spec.Marker(subject, revision)) },
		revert:   w.revert,
		whole:    spec.Unfiltered && !spec.UpdatesOnly && spec.ResumeFrom <= 1,
		due:      make(chan struct{}, 1),
		keys:     map[string]*keyState{},
		caughtUp: spec.UpdatesOnly,
	}
}

// attach takes the open subscription. It returns false if stream info is denied, which
// leaves nothing to check with.
func (r *remover) attach(queue *pending.Reader, source *consume.OrderedPush) bool {
	r.queue, r.source = queue, source
	r.verified = source.Before()
	return r.verified != nil
}

// note takes each entry before it is sent.
func (r *remover) note(m *core.Msg, at api.Ack, live bool) {
	key := r.keys[m.Subject]
	if key == nil {
		key = &keyState{first: at.StreamSeq}
		r.keys[strings.Clone(m.Subject)] = key // without a copy, it would keep its message alive
	}
	key.last, key.live = at.StreamSeq, live
	key.expires = expiryOf(m.Header, int64(at.UnixNano))
	r.position = at.StreamSeq
	r.received++
	switch {
	case at.StreamSeq <= r.checkedTo: // a replica that lags may still have what the leader has not
		r.verified = nil
		r.suspect()
	case at.Pending >= behindPending:
		r.suspect()
	}
}

// noteWait follows a wait for the application.
func (r *remover) noteWait() {
	if r.suspected {
		return
	}
	r.queue.Lock()
	backlog := r.queue.WaitingLocked()
	r.queue.Unlock()
	if backlog.Memory >= behindMemory {
		r.suspect()
	}
}

func (r *remover) noteReset(reset ordered.Reset) {
	if reset.Reason == ordered.ErrStreamReplaced {
		for _, key := range r.keys {
			key.first, key.last = 0, 0
		}
		r.position = 0
		r.checkedTo = 0
		r.verified = nil
		r.replaced++
	}
	if !r.removedNothing(r.source.Engine().Stream()) {
		r.suspect()
	}
}

func (r *remover) noteCaughtUp() {
	r.caughtUp = true
	if r.suspected {
		r.suspect()
	}
}

func (r *remover) suspect() {
	r.suspected = true
	if r.caughtUp {
		select {
		case r.due <- struct{}{}:
		default:
		}
	}
}

// removedNothing reports whether s has lost no message since the verified state.
func (r *remover) removedNothing(s *ordered.Stream) bool {
	was := r.verified
	return was != nil && s != nil && s.Last-s.Messages == was.Last-was.Messages
}

// hasAllSubjects reports whether s holds as many subjects as were delivered up to its end.
// It holds no others, so none is gone.
func (r *remover) hasAllSubjects(s *ordered.Stream) bool {
	if !r.whole {
		return false
	}
	var known uint64
	for _, key := range r.keys {
		if key.first <= s.Last {
			known++
		}
	}
	return known == s.Subjects
}

// run makes the checks until ctx ends.
func (r *remover) run(ctx context.Context) {
	for wait, failures := checkEvery, 0; ; {
		select {
		case <-r.due:
		case <-time.After(wait):
		case <-ctx.Done():
			return
		}
		listing, err := r.check(ctx, r.leader.Client.Timeout<<min(failures, maxDoublings))
		pause := max(minCheckPause, checkCostFactor*listing)
		switch {
		case ctx.Err() != nil:
			return
		case errors.Is(err, ordered.ErrStreamHidden): // the permission was taken away
			r.queue.Report(core.RecoveringError{Err: err})
			return
		case err == nil:
			wait, failures = max(checkEvery, checkCostFactor*pause), 0
		case !r.source.IsLive(): // the subscription reports an outage
			wait, failures = minCheckPause, 0
		default:
			if failures > 0 { // an election can take one request with it
				err = fmt.Errorf("nats: checking stream %q for removed keys failed and will be retried: %w", r.leader.StreamName, err)
				r.queue.Report(core.RecoveringError{Err: err})
			}
			wait = pause<<min(failures, maxDoublings) - pause
			failures++
		}
		sleep(ctx, pause)
	}
}

// check delivers what has left the bucket without a marker. It returns how long its listing took, if it made one.
func (r *remover) check(ctx context.Context, limit time.Duration) (listing time.Duration, _ error) {
	var needed bool
	var replaced int
	err := r.inOrder(ctx, func() {
		needed, replaced = r.caughtUp && len(r.keys) > 0, r.replaced
		r.suspected = r.suspected && !r.caughtUp
	})
	if err != nil || !needed {
		return 0, err
	}
	if !r.source.IsLive() {
		return 0, core.ErrDisconnected // its recovery needs the turn more
	}
	state, err := ask(ctx, &r.leader, limit, r.leader.Stream)
	if err != nil {
		return 0, err
	}
	listing, err = r.findMissing(ctx, limit, replaced, &state)
	if err != nil {
		return listing, err
	}
	return listing, r.revertExpired(ctx, replaced, &state)
}

// findMissing lists the bucket's subjects only if its state leaves room for a missing one, and
// returns how long that took. A key is marked if the leader lacked it after its last
// entry was stored, so any later entry of it is yet to come.
func (r *remover) findMissing(ctx context.Context, limit time.Duration, replaced int, state *ordered.Stream) (time.Duration, error) {
	var needed bool
	err := r.inOrder(ctx, func() { needed = !r.removedNothing(state) })
	if err != nil || !needed {
		return 0, err
	}
	// What follows a replacement is left to the check that it calls for.
	err = r.afterReaching(ctx, state.Last, func() {
		needed = r.replaced == replaced
		if needed {
			r.checkedTo, needed = state.Last, !r.hasAllSubjects(state)
		}
	})
	if err != nil || !needed {
		return 0, err
	}
	listed, err := r.list(ctx, limit, state)
	if err != nil {
		return 0, err
	}
	return listed.took, r.afterReaching(ctx, listed.last, func() {
		if r.replaced == replaced {
			r.markMissing(listed.subjects, state)
		}
	})
}

// A subjectList is the leader's count of entries by subject.
type subjectList struct {
	subjects map[string]uint64
	last     uint64        // the stream's last sequence at the time
	took     time.Duration // without the wait for a turn
}

// list fails unless the subjects are from some time after state.
func (r *remover) list(ctx context.Context, limit time.Duration, state *ordered.Stream) (subjectList, error) {
	return ask(ctx, &r.leader, limit, func(ctx context.Context) (subjectList, error) {
		began := time.Now()
		subjects, last, err := r.leader.Subjects(ctx)
		if err == nil && last < state.Last {
			err = errors.New("the stream is changing")
		}
		return subjectList{subjects, last, time.Since(began)}, err
	})
}

// markMissing takes the subjects that the stream had at some time after state.
func (r *remover) markMissing(subjects map[string]uint64, state *ordered.Stream) {
	var gone []string
	for subject, key := range r.keys {
		if subjects[subject] > 0 || key.last > state.Last {
			continue
		}
		delete(r.keys, subject)
		if key.live {
			gone = append(gone, subject)
		}
	}
	r.verified = state
	slices.Sort(gone)
	for _, subject := range gone {
		r.mark(subject, r.position)
	}
}

// afterReaching is inOrder once the watcher has come to sequence, or receives no more.
func (r *remover) afterReaching(ctx context.Context, sequence uint64, f func()) error {
	var received uint64
	for waited := false; ; waited = true {
		var reached bool
		err := r.inOrder(ctx, func() {
			reached = r.position >= sequence || waited && r.received == received
			received = r.received
			if reached {
				f()
			}
		})
		if err != nil || reached {
			return err
		}
		sleep(ctx, deliveryGrace)
	}
}

// ifContinues is inOrder for a watcher that has a consumer, and whose bucket was replaced so many times.
func (r *remover) ifContinues(ctx context.Context, replaced int, f func()) error {
	result := errResetting
	live := r.source.IsLive()
	err := r.inOrder(ctx, func() {
		if live && r.replaced == replaced {
			result = nil
			f()
		}
	})
	if err != nil {
		return err
	}
	return result
}

// inOrder runs f on the watcher's goroutine, after the entries that have arrived. After
// an error f may still run, so the caller must leave alone what that writes, named results too.
func (r *remover) inOrder(ctx context.Context, f func()) error {
	done := make(chan struct{})
	r.queue.Lock()
	r.queue.PushCallbackLocked(func() {
		defer close(done)
		f()
	})
	r.queue.WakeLocked()
	r.queue.Unlock()
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// ask makes a request in the background.
func ask[T any](ctx context.Context, leader *ordered.API, limit time.Duration, request func(context.Context) (T, error)) (none T, _ error) {
	end, err := leader.AwaitTurn(ctx)
	if err != nil {
		return none, err
	}
	defer end()
	ctx, cancel := leader.Client.WithReplyTimeout(ctx, limit)
	defer cancel()
	return request(ctx)
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}
