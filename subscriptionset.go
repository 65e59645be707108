package hawser

import (
	"maps"
	"slices"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/wait"
)

// subscriptionSet tracks what a drain waits for, under routeTable.mu.
type subscriptionSet struct {
	open    map[*Subscription]struct{}
	members map[core.Member]core.Phase
	phases  [core.PhaseCount]drainPhase
	closed  bool
}

// A drainPhase counts the subscriptions and members that end in one phase of a drain.
type drainPhase struct {
	busy  int           // members, and subscriptions that are open or whose handler still runs
	idle  chan struct{} // closed when busy reaches 0
	begun bool          // no more are accepted
}

func (set *subscriptionSet) init() {
	set.open, set.members = make(map[*Subscription]struct{}), make(map[core.Member]core.Phase)
}

func (set *subscriptionSet) refusal(phase core.Phase) error {
	switch {
	case set.closed:
		return ErrConnectionClosed
	case set.phases[phase].begun:
		return ErrConnectionDraining
	}
	return nil
}

func (p *drainPhase) release() {
	if p.busy--; p.busy == 0 && p.idle != nil {
		close(p.idle)
		p.idle = nil
	}
}

// enrol adds s, and subscribes unless s has a source of its own.
func (t *routeTable) enrol(s *Subscription) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if err := t.subs.refusal(s.phase); err != nil {
		return err
	}
	if s.source == nil {
		if err := t.listenLocked(&s.route); err != nil {
			return err
		}
	}
	t.subs.open[s] = struct{}{}
	t.subs.phases[s.phase].busy++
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

func (t *routeTable) release(s *Subscription) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.subs.phases[s.phase].release()
}

// join counts m as busy until leave.
func (t *routeTable) join(m core.Member, phase core.Phase) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	err := t.subs.refusal(phase)
	if err == nil {
		t.subs.members[m] = phase
		t.subs.phases[phase].busy++
	}
	return err
}

func (t *routeTable) leave(m core.Member) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if phase, ok := t.subs.members[m]; ok {
		delete(t.subs.members, m)
		t.subs.phases[phase].release()
	}
}

// beginPhase refuses newcomers to a phase, and returns those that it has.
func (t *routeTable) beginPhase(phase core.Phase) (subs []*Subscription, members []core.Member) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.subs.phases[phase].begun = true
	for s := range t.subs.open {
		if s.phase == phase {
			subs = append(subs, s)
		}
	}
	for m, p := range t.subs.members {
		if p == phase {
			members = append(members, m)
		}
	}
	return subs, members
}

// whenIdle returns a channel that is closed once nothing of a phase is busy.
func (t *routeTable) whenIdle(phase core.Phase) <-chan struct{} {
	t.mu.Lock()
	defer t.mu.Unlock()
	p := &t.subs.phases[phase]
	return wait.Signal(p.busy == 0, &p.idle)
}

// refuseAll makes subscribing and joining fail from now on.
func (t *routeTable) refuseAll() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.subs.closed = true
}

func (t *routeTable) subscriptions() []*Subscription {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Collect(maps.Keys(t.subs.open))
}

func (t *routeTable) members() []core.Member {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Collect(maps.Keys(t.subs.members))
}
