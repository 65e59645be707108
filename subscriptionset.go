package hawser

import (
	"maps"
	"slices"
	"sync"

	"github.com/hawser/hawser/internal/bridge"
)

// subscriptionSet tracks a connection's subscriptions, under routeTable.mu.
type subscriptionSet struct {
	open    map[*Subscription]struct{}
	members map[bridge.Member]struct{}
	busy    int           // members, and subscriptions that are open or whose handler still runs
	idle    chan struct{} // closed when busy reaches 0
	refusal error         // why no more are accepted
}

// enrol adds s, and subscribes unless s has a source of its own.
func (t *routeTable) enrol(s *Subscription) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.subs.refusal != nil {
		return t.subs.refusal
	}
	if s.source == nil {
		if err := t.listenLocked(&s.route); err != nil {
			return err
		}
	}
	t.subs.open[s] = struct{}{}
	t.subs.busy++
	return nil
}

// withdraw removes s, which stays busy until release.
func (t *routeTable) withdraw(s *Subscription) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.muteLocked(&s.route)
	t.forget(&s.route)
	delete(t.subs.open, s)
}

func (t *routeTable) release() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.subs.busy--; t.subs.busy == 0 && t.subs.idle != nil {
		close(t.subs.idle)
		t.subs.idle = nil
	}
}

// whenIdle returns a channel that is closed once no subscription is busy.
func (t *routeTable) whenIdle() <-chan struct{} {
	t.mu.Lock()
	defer t.mu.Unlock()
	return signalWhen(t.subs.busy == 0, &t.subs.idle)
}

func (t *routeTable) subscriptions() []*Subscription {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Collect(maps.Keys(t.subs.open))
}

// refuse makes subscribing fail from now on.
func (t *routeTable) refuse(reason error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.subs.refusal = reason
}

// join counts m as busy until leave is called.
func (t *routeTable) join(m bridge.Member) (leave func(), err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.subs.refusal != nil {
		return nil, t.subs.refusal
	}
	t.subs.members[m] = struct{}{}
	t.subs.busy++
	return sync.OnceFunc(func() {
		t.mu.Lock()
		delete(t.subs.members, m)
		t.mu.Unlock()
		t.release()
	}), nil
}

func (t *routeTable) members() []bridge.Member {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Collect(maps.Keys(t.subs.members))
}
