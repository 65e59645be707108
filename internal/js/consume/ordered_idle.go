package consume

import (
	"slices"
	"sync"
	"time"

	"github.com/hawser/hawser/internal/core"
)

// An ordered consumer has no method to close it, and a stream allows only so many
// consumers. So one that no call uses is deleted after idleTime, or sooner if
// more than maxIdle are waiting.
const (
	idleTime = time.Second
	maxIdle  = 64
)

// idleConsumers holds a client's ordered consumers between their calls. While it
// has any, it is a member of the connection, so that Close deletes them too.
type idleConsumers struct {
	mu    sync.Mutex
	spare []*Ordered            // oldest first
	kept  map[*Ordered]struct{} // until their InactiveThreshold
}

func (idle *idleConsumers) add(c *Ordered) {
	idle.mu.Lock()
	defer idle.mu.Unlock()
	if len(idle.spare)+len(idle.kept) == 0 && c.js.Conn.Join(idle, core.PhaseReads) != nil {
		c.release()
		return
	}
	wait, threshold := idleTime, c.CachedInfo().Config.InactiveThreshold
	if stream := c.engine.Stream(); c.cfg.Inactive > 0 || stream == nil || stream.Interest {
		if idle.kept == nil {
			idle.kept = make(map[*Ordered]struct{})
		}
		idle.kept[c], wait = struct{}{}, threshold
	} else {
		idle.spare = append(idle.spare, c)
		if c.engine.InSnapshot() {
			wait = threshold // a new consumer would send the whole snapshot again
		}
	}
	var timer *time.Timer
	timer = time.AfterFunc(wait, func() {
		idle.mu.Lock()
		defer idle.mu.Unlock()
		if c.idleTimer == timer {
			idle.releaseLocked(c)
		}
	})
	c.idleTimer = timer
	if len(idle.spare) > maxIdle {
		idle.releaseLocked(idle.spare[0])
	}
}

// remove takes c out for a call.
func (idle *idleConsumers) remove(c *Ordered) {
	idle.mu.Lock()
	defer idle.mu.Unlock()
	idle.removeLocked(c)
}

func (idle *idleConsumers) removeLocked(c *Ordered) {
	if c.idleTimer == nil {
		return
	}
	c.idleTimer.Stop()
	c.idleTimer = nil
	delete(idle.kept, c)
	if i := slices.Index(idle.spare, c); i >= 0 {
		idle.spare = slices.Delete(idle.spare, i, i+1)
	}
	if len(idle.spare)+len(idle.kept) == 0 {
		c.js.Conn.Leave(idle)
	}
}

func (idle *idleConsumers) releaseLocked(c *Ordered) {
	c.release() // first, or a drain could end without the delete
	idle.removeLocked(c)
}

// release deletes the consumer, and has the next call make another.
func (c *Ordered) release() {
	c.removeAll()
	c.engine.Break(nil)
}

func (idle *idleConsumers) ConnDraining() { idle.ConnClosed() }

func (idle *idleConsumers) ConnClosed() {
	idle.mu.Lock()
	defer idle.mu.Unlock()
	for c := range idle.kept {
		idle.releaseLocked(c)
	}
	for len(idle.spare) > 0 {
		idle.releaseLocked(idle.spare[0])
	}
}
