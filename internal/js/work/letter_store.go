package work

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"

	"github.com/hawser/hawser/internal/backoff"
	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/js/publish"
)

const (
	// drainAttempts is how often a worker that drains tries to store a letter.
	drainAttempts = 5
	// spareDeliveries is how many deliveries beyond the last attempt are taken for lost or handed back.
	spareDeliveries = 2
)

// letterPlace says where a letter is stored.
type letterPlace struct {
	stream   string
	sequence uint64
	deleted  bool
}

// putLetter stores l, and makes sure that an ack means that.
func (w *Worker[M]) putLetter(ctx context.Context, l *publish.Message) (*letterPlace, error) {
	if err := w.checkLetterStream(); err != nil {
		return nil, err
	}
	for id := l.Header.Get(api.HeaderMsgID); ; {
		ack, err := publish.Sync(ctx, w.js, *l)
		if err != nil {
			return nil, err
		}
		w.lettersIn.Store(&ack.Stream)
		place := &letterPlace{stream: ack.Stream, sequence: ack.Sequence}
		if !ack.Duplicate || !isGone(ctx, w.js.Unreported(), place) {
			return place, w.checkLetterStream()
		}
		// The stream remembers the id of a letter that it no longer has.
		l.Set(api.HeaderMsgID, id+"."+strconv.FormatUint(ack.Sequence, 10))
	}
}

// isGone is false without an answer.
func isGone(ctx context.Context, js *api.Client, l *letterPlace) bool {
	_, err := js.NewStream(l.stream, new(api.StreamInfo)).GetFromLeader(ctx, api.GetRequest{Sequence: l.sequence})
	return errors.Is(err, js.Err.MsgNotFound)
}

// storeLetter keeps trying, and reports whether the letter is stored.
func (w *Worker[M]) storeLetter(j *job, cause error) bool {
	ctx, l := w.contextAfter(j), newLetter(w.cfg.LetterSubject, j, cause)
	var reported string
	for failures, left := 1, drainAttempts; left > 0; failures++ {
		_, err := w.putLetter(ctx, &l)
		if err == nil {
			return true
		}
		tooLarge := errors.Is(err, core.ErrMaxPayload) || w.js.Err.HasCode(err, api.CodeMsgTooLarge, api.CodeHeaderTooLarge)
		if tooLarge && l.Header[HeaderError] != nil {
			delete(l.Header, HeaderError) // which the ErrorHandler gets too
			continue
		}
		if err.Error() != reported {
			reported = err.Error()
			w.report(j, fmt.Errorf("%w; cannot store its dead letter on %q: %w", cause, w.cfg.LetterSubject, err))
		}
		// That will not pass soon, and the message must not hold the others up.
		if tooLarge && w.maxDeliver() <= 0 || backoff.Wait(w.Stopped(), failures) != nil {
			break
		}
		if w.Draining().Err() != nil {
			left--
		}
	}
	return false
}

// terminate waits for the consumer, since a lost Term could mean a second letter.
func (w *Worker[M]) terminate(j *job) error {
	if j.inPartition {
		return w.send(j, api.TermBody)
	}
	for failures := range drainAttempts {
		if backoff.Wait(w.Stopped(), failures) != nil {
			break
		}
		if j.delivery.Confirm(w.Stopped(), api.TermBody) == nil {
			return nil
		}
	}
	return j.delivery.Term()
}

// mayCrash reports whether so many deliveries of j have had no outcome that it may be what ends the process.
func (w *Worker[M]) mayCrash(j *job) bool {
	if !w.hasLetters() {
		return false
	}
	last := w.lastAttempt()
	return j.at.Deliveries > last && (j.at.Deliveries > last+spareDeliveries || w.isLastDelivery(j))
}

func (w *Worker[M]) isLastDelivery(j *job) bool {
	limit := w.maxDeliver()
	return limit > 0 && j.deliveries() >= uint64(limit)
}

// storeLetterFirst makes the job a letter, and then calls the handler, whose success deletes that
// again. Only so can a job that ends the process be told from one whose deliveries were lost.
// Such jobs take turns, or one that ends the process would take the others with it.
func (w *Worker[M]) storeLetterFirst(j *job) {
	if !w.isLastDelivery(j) {
		w.pool.Pause(func() { // the job that has the turn may need this slot
			select {
			case w.lastTries <- struct{}{}:
				j.endTurn = sync.OnceFunc(func() { <-w.lastTries })
			case <-w.Draining().Done():
			}
		})
		if j.endTurn != nil {
			defer j.endTurn()
		}
		if w.hasLostPartition() || w.Draining().Err() != nil {
			w.handBack(j)
			return
		}
	}
	w.replaceByLetter(j)
	if j.letter == nil && w.isStopped() {
		w.handBack(j)
		return
	}
	w.attempt(j) // without a letter it is an ordinary job, whose failure reports what is wrong
}

// replaceByLetter stores a letter for a job that has not failed, and terminates the job. It
// asks a few times if it does not learn whether the letter is stored.
func (w *Worker[M]) replaceByLetter(j *job) {
	l := newLetter(w.cfg.LetterSubject, j, w.js.Err.TooManyDeliveries)
	for failures := 1; ; failures++ {
		place, err := w.putLetter(w.cfg.Handler.Context, &l)
		switch errs := w.js.Err; {
		case err == nil:
			w.mu.Lock()
			j.letter = place
			w.mu.Unlock()
			w.settle(j, func() error { return w.terminate(j) })
			return
		case failures == 1 && (errs.IsRefusal(err) || errs.WasUnheard(err) || errors.Is(err, errs.InvalidOption)):
			return
		case failures == drainAttempts, backoff.Wait(w.Draining(), failures) != nil:
			w.report(j, fmt.Errorf("a letter for it may be stored on %q, and then stays even if it succeeds: %w", w.cfg.LetterSubject, err))
			return
		}
	}
}

// deleteLetter follows the success of a job. Whoever has redriven it may have more rights.
func (w *Worker[M]) deleteLetter(j *job) {
	err := deleteLetter(w.js.Conn.Context(), w.js.Unreported(), j.letter)
	if err != nil && !j.id.redriven {
		w.report(j, fmt.Errorf("it is done, but its letter %d stays in stream %q: %w", j.letter.sequence, j.letter.stream, err))
	}
}

func deleteLetter(ctx context.Context, js *api.Client, l *letterPlace) (err error) {
	for failures := 0; failures < drainAttempts && backoff.Wait(ctx, failures) == nil; failures++ {
		err = js.NewStream(l.stream, new(api.StreamInfo)).DeleteMsg(ctx, l.sequence, false)
		if err == nil || isGone(ctx, js, l) {
			l.deleted = true
			return nil
		}
		if !core.Retryable(err) {
			break
		}
	}
	return cmp.Or(err, ctx.Err())
}
