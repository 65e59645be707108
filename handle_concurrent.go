package hawser

import (
	"github.com/hawser/hawser/internal/workers"
)

// A concurrentDelivery runs the handler of a subscription on several workers. Delivery passes
// it each message at once, but a message counts as pending until its handler
// starts, so that the subscription's limits bound all that waits.
type concurrentDelivery struct {
	sub  *Subscription
	pool *workers.Keyed[*Msg]
	key  func(*Msg) (string, error) // nil if order does not matter
	held int                        // messages and notes that are not finished; guarded by Subscription.mu
}

func newConcurrentDelivery(nc *Conn, s *Subscription, size int, key func(*Msg) (string, error)) *concurrentDelivery {
	c := &concurrentDelivery{sub: s, key: key}
	c.pool = workers.NewKeyed(size, nc.background, func(m *Msg) {
		if c.begin(m) {
			s.guard(func() { s.handler(m) }, c.finish)
		}
		c.finish()
	})
	return c
}

// nextLocked returns the subscription's next entry for dispatch, or nil. A message leaves the list, but stays in its counts.
func (c *concurrentDelivery) nextLocked() *Msg {
	list := &c.sub.pending
	m := list.pop()
	if m == nil {
		return nil
	}
	c.held++
	if m.callback == nil {
		list.add(tallyOf(m))
	}
	return m
}

func (c *concurrentDelivery) dispatch(m *Msg) {
	switch {
	case m.callback != nil:
		c.pool.After(func() {
			c.sub.guard(m.callback, c.finish)
			c.finish()
		})
	case c.key == nil:
		c.pool.Add(m)
	default:
		var key string
		var err error
		workers.Guard(func() { key, err = c.key(m) }, func() {
			if c.begin(m) {
				c.sub.callerOf(m).refuse(workers.ErrGoexit)
			}
			c.finish()
		})
		if err == nil {
			c.pool.AddKeyed(key, m)
			return
		}
		if c.begin(m) {
			c.sub.fail(c.sub.callerOf(m), err)
		}
		c.finish()
	}
}

// begin ends the wait of m, and reports whether it is still to be handled.
func (c *concurrentDelivery) begin(m *Msg) bool {
	s := c.sub
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed || s.quotaReachedLocked() {
		return false
	}
	s.pending.subtract(tallyOf(m))
	s.delivered++
	return true
}

func (c *concurrentDelivery) finish() {
	s := c.sub
	s.mu.Lock()
	defer s.mu.Unlock()
	c.held--
	s.idleLocked()
}
