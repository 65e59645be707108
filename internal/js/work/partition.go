package work

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/hawser/hawser/internal/backoff"
	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
)

// confirmTimeout is how long a consumer gets to confirm an ack before that is sent again.
const confirmTimeout = time.Second

// Partition makes a worker its consumer's only one for a time, which keeps each key's order across
// owners. The consumer's cached info must be fresh, and the handler's context end with the ownership.
//
// Three rules keep the order. Jobs begin only once the worker has all that was unacknowledged at its
// start. It stops at a delivery that it has missed. And a key goes on only after a confirmed ack.
type Partition struct {
	IsOwned    func() bool
	PullExpiry time.Duration
}

// takeover puts the deliveries to a partition's worker in stream order. It is guarded by Worker.mu.
type takeover struct {
	delivered uint64 // the consumer sequence of the latest delivery
	until     uint64 // the stream sequence up to which earlier owners have had messages
	missing   int    // those of them that are unacknowledged, and have yet to come again
	collected map[jobID]*job
	overdue   *time.Timer
	finished  recentJobs[struct{}] // since a redelivery can cross the ack of one
}

func (w *Worker[M]) prepareTakeover() {
	info := w.consumer.CachedInfo()
	w.takeover = takeover{delivered: info.Delivered.Consumer, until: info.Delivered.Stream, missing: info.NumAckPending, collected: make(map[jobID]*job)}
}

// awaitTakeover bounds the wait, since a message that is acknowledged late, or removed, does not come again.
func (w *Worker[M]) awaitTakeover() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if t := &w.takeover; t.missing > 0 {
		t.overdue = time.AfterFunc(w.takeoverWait(), w.Stop)
		w.setAsideLocked()
		context.AfterFunc(w.Draining(), w.abandonTakeover)
	}
}

func (w *Worker[M]) takeoverWait() time.Duration {
	ackWait := w.consumer.AckWait()
	return ackWait + ackWait/2 + 2*w.js.Conn.Link().RTT
}

func (w *Worker[M]) abandonTakeover() {
	w.mu.Lock()
	w.takeover.overdue.Stop()
	jobs := w.takeover.takeCollected()
	w.mu.Unlock()
	for _, j := range jobs {
		j.markSettled()
		j.delivery.HandBack()
		j.delivery.Release(0)
	}
}

func (t *takeover) takeCollected() []*job {
	jobs := slices.SortedFunc(maps.Values(t.collected), func(a, b *job) int { return cmp.Compare(a.id.sequence, b.id.sequence) })
	t.missing, t.collected = 0, nil
	return jobs
}

// checkFollows stops the worker if a delivery before this one has gone missing.
func (w *Worker[M]) checkFollows(at api.Ack) {
	w.mu.Lock()
	follows := at.ConsumerSeq == w.takeover.delivered+1
	w.takeover.delivered = at.ConsumerSeq
	w.mu.Unlock()
	if !follows {
		w.Stop()
	}
}

func (w *Worker[M]) noteFinished(j *job) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.takeover.finished.put(j.id, struct{}{})
}

func (w *Worker[M]) isFinished(j *job) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	_, finished := w.takeover.finished.get(j.id)
	return finished
}

// enqueueInOrder keeps j back until the takeover is complete.
func (w *Worker[M]) enqueueInOrder(j *job) {
	w.mu.Lock()
	t, ready := &w.takeover, []*job{j}
	if t.missing > 0 {
		t.collected[j.id], ready = j, nil
		if j.id.sequence <= t.until {
			t.missing--
			if t.overdue != nil {
				t.overdue.Reset(w.takeoverWait())
			}
		}
		if t.missing == 0 {
			ready = t.takeCollected()
			if t.overdue != nil {
				t.overdue.Stop()
			}
		}
		w.setAsideLocked()
	}
	w.mu.Unlock()
	w.enqueueAll(ready)
}

// enqueueAll goes on if the function for the key ends the goroutine.
func (w *Worker[M]) enqueueAll(jobs []*job) {
	defer func() {
		if len(jobs) > 0 {
			w.enqueueAll(jobs[1:])
		}
	}()
	for ; len(jobs) > 0; jobs = jobs[1:] {
		w.enqueue(jobs[0])
	}
}

// hasLostPartition looks at the clock, since a process that was frozen may run before its timers do.
func (w *Worker[M]) hasLostPartition() bool {
	if w.cfg.Partition == nil || w.cfg.Partition.IsOwned() {
		return false
	}
	w.Stop()
	return true
}

// send sends an answer that ends a job. In a partition it waits for the consumer, without a handler's slot.
func (w *Worker[M]) send(j *job, body []byte) (err error) {
	if w.cfg.Partition == nil {
		return j.delivery.Answer(body)
	}
	w.addAside(1)
	defer w.addAside(-1)
	w.pool.Pause(func() {
		for failures, left := 1, drainAttempts; ; failures++ {
			err = w.confirm(j, body)
			if w.Draining().Err() != nil {
				left--
			}
			if err == nil || left == 0 || w.hasLostPartition() {
				return
			}
			if failures == drainAttempts {
				w.report(j, fmt.Errorf("its key waits until the server has confirmed the outcome: %w", err))
			}
			_ = backoff.Wait(w.cfg.Handler.Context, min(failures, 4)) // the next round notices the end
		}
	})
	return err
}

func (w *Worker[M]) confirm(j *job, body []byte) error {
	ctx, cancel := w.js.WithReplyTimeout(w.js.Conn.Context(), confirmTimeout)
	defer cancel()
	return w.js.ConfirmAck(ctx, j.msg.Reply, body, core.ByLibrary)
}
