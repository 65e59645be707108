package work

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/hawser/hawser/internal/handler"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/wait"
	"github.com/hawser/hawser/internal/workers"
)

const (
	// slowAckWaits is after how many AckWaits a handler is reported.
	slowAckWaits = 10
	// scheduleDelay is how long a schedule stays away. The server forgets the delivery when it fires.
	scheduleDelay = 24 * time.Hour
)

var (
	errPutOff   = errors.New("the handler has asked for it again")
	errRunning  = errors.New("a worker is running its job already")
	errStopping = errors.New("the worker is stopping")
)

// conclude acts on the result of a call, and reports whether the handler is to be called again.
func (w *Worker[M]) conclude(j *job, err error) (again bool) {
	own, sent := j.endCall()
	if j.endTurn != nil {
		j.endTurn()
	}
	switch retry := handler.RetryOf(err); {
	case own == nil && err != nil && w.hasLostPartition():
		w.handBack(j) // the end of its context is no fault of the job
	case own == nil && retry != nil && !j.id.redriven:
		if retry.Err != nil {
			w.report(j, err)
		}
		return w.wait(j, retry.Pause)
	case j.letter != nil:
		return w.concludeLetter(j, own, err)
	case own != nil:
		return w.concludeOwn(j, own, sent, err)
	case err == nil:
		w.settle(j, func() error { return w.send(j, api.AckBody) })
	default:
		return w.fail(j, err)
	}
	return false
}

// concludeOwn lets the handler's answer stand. It repeats one that could not be sent.
func (w *Worker[M]) concludeOwn(j *job, own []byte, sent bool, err error) (again bool) {
	answer := func() error {
		if sent {
			return nil
		}
		return w.send(j, own)
	}
	if err != nil && bytes.Equal(own, api.TermBody) {
		w.giveUp(j, err, answer)
		return false
	}
	if err != nil {
		w.report(j, err)
	}
	if delay, putOff := api.DelayOfNak(own); putOff && j.inPartition {
		return w.waitAside(j, delay)
	}
	w.settle(j, answer)
	return false
}

func (w *Worker[M]) fail(j *job, err error) (again bool) {
	attempts := j.attempts()
	pause := w.pauseAfter(attempts)
	if handler.IsUndecodable(err) {
		pause = slices.Max(w.cfg.Backoff) // only a deploy can help
	}
	switch limit := w.maxDeliver(); {
	case w.hasLetters():
		if mayPass(err) && w.hasAttemptsLeft(attempts) {
			w.report(j, err)
			break
		}
		if w.isOwedAttempts(j, err) {
			w.report(j, err)
			return w.retryInPlace(j, w.pauseAfter(w.failuresOf(j)))
		}
		if w.storeLetter(j, err) {
			w.giveUp(j, err, func() error { return w.terminate(j) })
			return false
		}
		pause = max(pause, time.Second)
	case handler.IsPermanent(err):
		w.giveUp(j, err, func() error { return w.send(j, api.TermBody) })
		return false
	case limit > 0 && attempts >= uint64(limit):
		w.noteExhausted(j)
		w.giveUp(j, err, j.delivery.Nak) // Term would delete it from a work queue, and withhold the server's advisory
		return false
	default:
		w.report(j, err)
	}
	if j.keyed || j.inPartition {
		return w.retryInPlace(j, pause)
	}
	w.noteFailures(j)
	w.settle(j, func() error { return j.delivery.NakWithDelay(pause) })
	return false
}

func (w *Worker[M]) retryInPlace(j *job, pause time.Duration) (again bool) {
	j.countRetry()
	return w.waitAside(j, pause)
}

// concludeLetter is conclude for a job that only its letter keeps. So that stays unless the job is done.
func (w *Worker[M]) concludeLetter(j *job, own []byte, err error) (again bool) {
	delay, putOff := api.DelayOfNak(own)
	done := !putOff && (err == nil || bytes.Equal(own, api.AckBody))
	if !done && !putOff && !j.id.redriven && (own != nil || !w.isOwedAttempts(j, err)) {
		w.giveUp(j, err, nil)
		return false
	}
	if err != nil {
		w.report(j, err)
	}
	switch {
	case done:
		w.deleteLetter(j)
	case j.id.redriven:
		j.outcome = cmp.Or(err, errPutOff)
	case putOff:
		return w.waitAside(j, delay)
	default:
		return w.retryInPlace(j, w.pauseAfter(w.failuresOf(j)))
	}
	return false
}

// giveUp settles the job with answer, which may be nil, whatever the hook does to the goroutine.
func (w *Worker[M]) giveUp(j *job, cause error, answer func() error) {
	w.describe(j, cause, true)
	if answer != nil {
		j.delivery.NoteGivenUp()
		defer w.settle(j, answer)
	}
	if w.cfg.OnLastFailure == nil {
		return
	}
	workers.Guard(func() {
		if err := w.cfg.OnLastFailure(w.contextAfter(j), w.msgOf(j), cause); err != nil {
			w.report(j, fmt.Errorf("WorkOnLastFailure: %w", err))
		}
	}, func() { w.report(j, workers.ErrGoexit) })
}

func (w *Worker[M]) settle(j *job, answer func() error) {
	if j.inPartition && !isSchedule(j.msg) { // there any other answer ends the job
		w.noteFinished(j)
	}
	j.markSettled()
	if err := answer(); err != nil {
		w.report(j, fmt.Errorf("cannot tell the server the outcome: %w", err))
	}
}

// wait reports whether the pause has passed. If the worker is to end first, it hands the job back.
func (w *Worker[M]) wait(j *job, pause time.Duration) bool {
	if w.sleep(pause) {
		return true
	}
	w.handBack(j)
	return false
}

func (w *Worker[M]) sleep(pause time.Duration) bool {
	select {
	case <-time.After(max(pause, time.Millisecond)):
	case <-w.Draining().Done():
	}
	return w.Draining().Err() == nil
}

// handBack leaves a job to another worker, and all that follow it under its key.
func (w *Worker[M]) handBack(j *job) {
	w.holdUpKey(j)
	if j.letter == nil && w.hasLetters() && w.isLastDelivery(j) {
		w.replaceByLetter(j) // it would not come again
	}
	switch {
	case j.id.redriven:
		j.outcome = errStopping
	case j.letter != nil:
		w.giveUp(j, fmt.Errorf("%w, and %w", w.js.Err.TooManyDeliveries, errStopping), nil)
	default:
		if j.keyed {
			w.pullEnded.Do(w.dropEndedPull)
		}
		j.markSettled()
		j.delivery.HandBack()
	}
}

// dropEndedPull has the server forget the worker's last pull, as a report on the consumer does. It would
// otherwise try that with the first job that is handed back, and then put the job behind the others.
func (w *Worker[M]) dropEndedPull() {
	w.AwaitBacklogRequest()
	ctx, cancel := w.js.WithReplyTimeout(w.js.Conn.Context(), checkTimeout)
	defer cancel()
	known := w.consumer.CachedInfo()
	_, _ = w.js.Unreported().ConsumerInfo(ctx, known.Stream, known.Name) // the jobs go back all the same
}

// passOver settles a schedule, of which the server makes a job when it is due. An ack would
// delete it, unless its stream keeps messages regardless.
func (w *Worker[M]) passOver(j *job) {
	stream, err := w.streams.info(j.at.Stream)
	if err == nil && stream.Config.Retention == "limits" && (stream.Config.AllowMsgSchedules || stream.Config.Mirror != nil || stream.Config.Sources != nil) {
		w.settle(j, j.delivery.Ack)
		return
	}
	if !w.sawSchedule.Swap(true) {
		w.report(j, w.js.Err.Option("it is a schedule, which takes up one of MaxAckPending until it fires; give the consumer a filter that leaves schedules out"))
	}
	delay := scheduleDelay
	if j.inPartition {
		delay = w.consumer.AckWait() // for which the next owner waits
	}
	w.settle(j, func() error { return j.delivery.NakWithDelay(delay) })
}

// watchHandlers reports the calls that seem to hang, since their jobs are kept alive without limit.
func (w *Worker[M]) watchHandlers() {
	for {
		ackWait := w.consumer.AckWait()
		select {
		case <-w.Closed():
			return
		case <-time.After(max(ackWait, 10*time.Millisecond)):
		}
		limit := max(slowAckWaits*min(ackWait, wait.Never/slowAckWaits), wait.Later(w.cfg.Timeout, ackWait))
		var slow []*job
		w.mu.Lock()
		for _, j := range w.jobs {
			if j.noteSlow(limit) {
				slow = append(slow, j)
			}
		}
		w.mu.Unlock()
		for _, j := range slow {
			w.report(j, fmt.Errorf("%w after %v, and keeps its job; WorkTimeout bounds a call", ErrSlowHandler, limit))
		}
	}
}
