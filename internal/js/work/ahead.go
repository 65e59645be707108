package work

import (
	"encoding/json"
	"time"
)

const (
	// aheadPatience is how long a job that was fetched ahead may wait, beyond the round
	// trips for which it was fetched, before it is offered to other workers.
	aheadPatience = 500 * time.Millisecond
	// ticksPerLook spaces the requests of a worker that stays slow, as in an outage of its database.
	ticksPerLook = 4
)

// noteAheadLocked has a new job watched if no handler is free for it. A partition has no other
// worker, and with MaxDeliver a job has no delivery to spare.
func (w *Worker[M]) noteAheadLocked(j *job) {
	if j.id.redriven || j.inPartition || len(w.jobs)-w.order.aside <= w.cfg.Concurrency || w.maxDeliver() > 0 {
		return
	}
	j.waitsAhead.Store(true)
	if !w.watchesWaiting {
		w.watchesWaiting = true
		go w.watchWaiting()
	}
}

// watchWaiting keeps the jobs that were fetched ahead from holding up a drain, or from
// waiting while another worker idles, when the handlers have turned slow.
func (w *Worker[M]) watchWaiting() {
	for slowTicks := 0; ; {
		select {
		case <-w.Closed():
			return
		case <-time.After(aheadPatience + 4*w.js.Conn.Link().RTT):
		}
		overdue, waiting := w.overdueJobs()
		if !waiting {
			return
		}
		if len(overdue) == 0 {
			slowTicks = 0
			continue
		}
		looks := w.cfg.Handler.Key == nil && slowTicks%ticksPerLook == 0 // with OrderBy there is to be no other worker
		slowTicks++
		if w.Draining().Err() != nil || looks && w.isOtherWaiting() {
			w.ForgetRate()
			for _, j := range overdue {
				j.yields.Store(true)
			}
			w.pool.RunNow(func(j *job) bool { return j.yields.Load() })
		}
	}
}

// overdueJobs returns the jobs that were waiting at the last call too, and whether any waits.
func (w *Worker[M]) overdueJobs() (overdue []*job, waiting bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, j := range w.jobs {
		if !j.waitsAhead.Load() {
			continue
		}
		waiting = true
		if j.seen {
			overdue = append(overdue, j)
		}
		j.seen = true
	}
	w.watchesWaiting = waiting
	return overdue, waiting
}

// isOtherWaiting reports whether another worker has a request open. One that may not ask assumes so.
func (w *Worker[M]) isOtherWaiting() bool {
	ctx, cancel := w.js.WithReplyTimeout(w.Draining(), checkTimeout)
	defer cancel()
	own := 0
	if w.IsPulling() {
		own = 1
	}
	known := w.consumer.CachedInfo()
	info, err := w.js.Quiet().ConsumerInfo(ctx, known.Stream, known.Name)
	if err != nil {
		return w.js.Conn.IsDeniedPublish(err)
	}
	var requests struct {
		Waiting int `json:"num_waiting"`
	}
	return json.Unmarshal(info.JSON, &requests) == nil && requests.Waiting > own
}
