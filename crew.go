package hawser

import (
	"github.com/hawser/hawser/internal/workers"
)

// A crew runs the handler of a subscription on several workers. Delivery passes
// it each message at once, but a message counts as pending until its handler
// starts, so that the subscription's limits bound all that waits.
type crew struct {
	sub  *Subscription
	pool *workers.Keyed[*Msg]
	key  func(*Msg) (string, error) // nil if order does not matter
	held int                        // messages and notes that are not finished; guarded by Subscription.mu
}

func newCrew(nc *Conn, s *Subscription, size int, key func(*Msg) (string, error)) *crew {
	c := &crew{sub: s, key: key}
	c.pool = workers.NewKeyed(size, nc.background, func(m *Msg) {
		if c.begin(m) {
			s.guard(func() { s.handler(m) }, c.finish)
		}
		c.finish()
	})
	return c
}

// claim returns the subscription's next entry for take, or nil. It needs the
// subscription's lock. A message leaves the list, but stays in its counts.
func (c *crew) claim() *Msg {
	list := &c.sub.pending
	m := list.pop()
	if m == nil {
		return nil
	}
	c.held++
	if m.note == nil {
		list.add(tallyOf(m))
	}
	return m
}

func (c *crew) take(m *Msg) {
	switch {
	case m.note != nil:
		c.pool.After(func() {
			c.sub.guard(m.note, c.finish)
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
func (c *crew) begin(m *Msg) bool {
	s := c.sub
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed || s.quotaReached() {
		return false
	}
	s.pending.subtract(tallyOf(m))
	s.delivered++
	return true
}

func (c *crew) finish() {
	s := c.sub
	s.mu.Lock()
	defer s.mu.Unlock()
	c.held--
	s.rest()
}
