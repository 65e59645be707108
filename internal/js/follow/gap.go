package follow

import (
	"github.com/hawser/hawser/internal/backoff"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/js/ordered"
)

// reset runs inside the queue's Next. The feed has told the ErrorHandler.
func (f *Follower) reset(r ordered.Reset) {
	f.locked(func() { f.passed = max(f.passed, r.Gone.Last) })
	if r.Reason == ordered.ErrStreamReplaced || r.Gone != (ordered.Range{}) && f.endsAtGaps() {
		f.endAt(r.Reason)
	}
}

func (f *Follower) endAt(reason error) {
	f.end(reason)
	f.queue.Close(reason)
}

// endsAtGaps is false with a filter, since what is gone may have been of no interest.
func (f *Follower) endsAtGaps() bool { return !f.cfg.PastGaps && len(f.cfg.Subjects) == 0 }

// reach looks into a jump ahead of a message. The feed notices only what is removed between
// two consumers: a server passes in silence over what goes while its consumer is behind.
func (f *Follower) reach(sequence uint64) error {
	var jumps bool
	f.locked(func() { jumps = sequence > f.passed+1 && len(f.cfg.Subjects) == 0 })
	if jumps {
		if err := f.learnFirst(); err != nil {
			return err
		}
		if err := f.passRemoved(min(f.first, sequence)); err != nil {
			return err
		}
	}
	f.locked(func() { f.passed = max(f.passed, sequence) })
	return nil
}

// learnFirst asks where the stream begins. One answer serves all messages that had arrived by then.
func (f *Follower) learnFirst() error {
	for failures := 0; f.finished >= f.firstServes; failures++ {
		if err := backoff.Wait(f.waiting(), failures); err != nil {
			return err
		}
		arrived := f.finished + f.unfinished()
		switch s, err := f.stream(f.waiting()); {
		case isLasting(f.js.Err, err):
			return err
		case err != nil:
		case isReplaced(&s, f.last): // the feed will find that
			f.first, f.firstServes = 0, arrived
		default:
			f.first, f.firstServes = s.First, arrived
		}
	}
	return nil
}

// passRemoved deals with the sequences before first that have not come. It returns an error
// if that is the end. Deletions inside the stream leave its start alone, and are no gap.
func (f *Follower) passRemoved(first uint64) (gone error) {
	f.locked(func() {
		if first > f.passed+1 && len(f.cfg.Subjects) == 0 {
			gone, f.passed = f.js.Err.SequencesGone(f.cfg.Stream, api.Gone{First: f.passed + 1, Last: first - 1}), first-1
		}
	})
	if gone != nil && !f.endsAtGaps() {
		f.js.Conn.Report(gone)
		return nil
	}
	return gone
}
