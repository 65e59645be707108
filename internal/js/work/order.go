package work

import (
	"fmt"
	"time"

	"github.com/hawser/hawser/internal/js/api"
)

const (
	// Jobs that wait for a retry in place leave room for others, up to these bounds.
	maxAside      = 1000
	maxAsideBytes = 64 << 20

	// maxExhausted bounds the jobs that are remembered until the server has given them up too.
	maxExhausted = 4096
	// sharingLooks is how often a worker asks, at doubling intervals, who has had a delivery that it missed.
	sharingLooks = 10
)

// keyOrder counts the jobs that wait in place, and those behind them. It is guarded by Worker.mu.
type keyOrder struct {
	failing   map[string]*failingKey
	aside     int // the jobs of those, and the jobs without a key that wait
	inBuffer  int // what the buffer knows of that
	exhausted map[jobID]struct{}
}

// A failingKey lasts until the jobs that have gathered behind a failure are done.
type failingKey struct {
	aside   int
	blocked bool // the job that has failed is not done, so later ones are set aside too
}

func newKeyOrder() keyOrder {
	return keyOrder{failing: make(map[string]*failingKey), exhausted: make(map[jobID]struct{})}
}

func (o *keyOrder) add(key string) {
	if k := o.failing[key]; k != nil && k.blocked {
		k.aside++
		o.aside++
	}
}

// remove keeps the key of a worker that drains, for the jobs that are still on their way.
func (o *keyOrder) remove(key string, draining bool) {
	k := o.failing[key]
	if k == nil {
		return
	}
	k.blocked = false
	if k.aside > 0 {
		k.aside--
		o.aside--
	}
	if k.aside == 0 && !draining {
		delete(o.failing, key)
	}
}

// holdUpKey notes that j, which is running, keeps the later jobs of its key waiting.
func (w *Worker[M]) holdUpKey(j *job) {
	if !j.keyed {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	k := &failingKey{aside: 1 + w.pool.Waiting(j.key), blocked: true}
	if before := w.order.failing[j.key]; before != nil {
		w.order.aside -= before.aside
	}
	w.order.failing[j.key] = k
	w.order.aside += k.aside
	w.setAsideLocked()
}

// mustYield reports whether j is to be handed back: since watchWaiting has said so, or in a drain, as
// the failing job before it is, or so that its partition moves at once.
func (w *Worker[M]) mustYield(j *job) bool {
	if j.yields.Load() {
		return true
	}
	if draining := w.Draining().Err() != nil; j.inPartition || !j.keyed || !draining {
		return j.inPartition && draining
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.order.failing[j.key] != nil
}

// waitAside is wait that lets other keys have the job's handler and its room meanwhile.
func (w *Worker[M]) waitAside(j *job, pause time.Duration) bool {
	if j.keyed {
		w.holdUpKey(j)
	} else {
		w.addAside(1)
		defer w.addAside(-1)
	}
	w.pool.Pause(func() { w.sleep(pause) })
	if w.Draining().Err() != nil {
		w.handBack(j)
		return false
	}
	return true
}

func (w *Worker[M]) addAside(n int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.order.aside += n
	w.setAsideLocked()
}

func (w *Worker[M]) setAsideLocked() {
	n := min(w.order.aside, maxAside)
	if w.bytes > maxAsideBytes {
		n = 0
	}
	n += len(w.takeover.collected) + w.takeover.missing // which MaxAckPending bounds
	if n != w.order.inBuffer {
		w.order.inBuffer = n
		w.SetAside(n)
	}
}

// noteExhausted remembers a job whose retries in place have used up MaxDeliver. The server
// has not counted those, and the job must not run again after later ones of its key.
func (w *Worker[M]) noteExhausted(j *job) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.order.exhausted) == maxExhausted {
		clear(w.order.exhausted)
	}
	if j.deliveries() < uint64(w.maxDeliver()) {
		w.order.exhausted[j.id] = struct{}{}
	}
}

// isExhausted reports whether j only has to use up a delivery.
func (w *Worker[M]) isExhausted(j *job) bool {
	if j.at.Deliveries == 1 {
		return false
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	_, exhausted := w.order.exhausted[j.id]
	limit := w.maxDeliver()
	if limit <= 0 || j.at.Deliveries >= uint64(limit) {
		delete(w.order.exhausted, j.id)
	}
	return exhausted && limit > 0
}

// sharing looks for another instance. A delivery that this one has missed is no proof, since it may
// be lost. But if it is settled without having come here again, another has had it. It is guarded by Worker.mu.
type sharing struct {
	last     uint64 // the consumer sequence of the latest delivery
	link     uint64 // on which that came
	missed   uint64 // a consumer sequence that has not come; 0 for none
	looking  bool
	reported bool
}

func (w *Worker[M]) checkSharing(at api.Ack) {
	if w.consumer.CachedInfo().Config.PriorityPolicy == "pinned_client" {
		return // instances take turns
	}
	link := w.js.Conn.Reconnects()
	w.mu.Lock()
	defer w.mu.Unlock()
	s := &w.sharing
	switch {
	case s.last == 0, link != s.link, at.Deliveries > 1, at.ConsumerSeq <= s.last:
		s.missed = 0
	case at.ConsumerSeq > s.last+1 && s.missed == 0:
		s.missed = s.last + 1
	}
	s.last, s.link = at.ConsumerSeq, link
	if s.missed > 0 && !s.looking && !s.reported {
		s.looking = true
		w.js.Conn.Workers().GoLoop(w.lookForOthers)
	}
}

func (w *Worker[M]) lookForOthers() {
	var floor uint64
	for looks := 1; ; looks++ {
		goesOn := looks <= sharingLooks && w.sleep(50*time.Millisecond<<looks)
		known := w.consumer.CachedInfo()
		if goesOn {
			if info, err := w.js.Unreported().ConsumerInfo(w.Draining(), known.Stream, known.Name); err == nil {
				floor = info.AckFloor.Consumer
			}
		}
		w.mu.Lock()
		s := &w.sharing
		s.reported = s.missed > 0 && floor >= s.missed
		s.looking = goesOn && s.missed > 0 && !s.reported
		if s.reported {
			w.js.Conn.Report(fmt.Errorf("nats: consumer %q of stream %q: %w", known.Name, known.Stream, ErrConsumerShared))
		}
		over := !s.looking
		w.mu.Unlock()
		if over {
			return
		}
	}
}
