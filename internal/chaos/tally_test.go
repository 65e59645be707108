package chaos_test

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// A call is one kind of call on one stream.
type call struct{ stream, kind string }

// outcomes is what the calls of one kind on one stream have returned.
type outcomes struct {
	succeeded, failed int
	failedAfterFaults int
	lastErr           error
	amongFaults       bool // one that began between the first fault and the last has succeeded
	afterFaults       bool // one that began after the last fault has succeeded
}

// A tally counts calls. One that fails has said so, which the other checks allow. So
// a feature that always fails would pass them, and only the tally finds it.
type tally struct {
	mu         sync.Mutex
	faults     span // either end is never until it has come
	calls      map[call]*outcomes
	unexpected map[call]bool
}

func newTally() *tally {
	return &tally{faults: span{never, never}, calls: map[call]*outcomes{}, unexpected: map[call]bool{}}
}

// expect names the calls that must succeed, so that one that is never made is missed.
func (t *tally) expect(stream string, kinds ...string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, kind := range kinds {
		t.calls[call{stream, kind}] = new(outcomes)
	}
}

func (t *tally) setFaults(during span) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.faults = during
}

func (t *tally) count(c call, began time.Duration, err error) (succeeded bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch o := t.calls[c]; {
	case o == nil:
		t.unexpected[c] = true
	case err != nil:
		o.failed++
		o.lastErr = err
		if began > t.faults.ended {
			o.failedAfterFaults++
		}
	default:
		o.succeeded++
		o.amongFaults = o.amongFaults || t.faults.began <= began && began <= t.faults.ended
		o.afterFaults = o.afterFaults || began > t.faults.ended
	}
	return err == nil
}

func (t *tally) worksAfterFaults(c call) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.calls[c].afterFaults
}

// deadAfterFaults describes each call that has not succeeded since the last fault.
func (t *tally) deadAfterFaults() (dead []string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for c, o := range t.calls {
		if !o.afterFaults {
			dead = append(dead, fmt.Sprintf("%s on %s does not work after the last fault: %d succeeded before, and %d failed, %d of them since, the last with %v",
				c.kind, c.stream, o.succeeded, o.failed, o.failedAfterFaults, o.lastErr))
		}
	}
	for c := range t.unexpected {
		dead = append(dead, fmt.Sprintf("%s on %s is counted, but nothing requires it to work", c.kind, c.stream))
	}
	slices.Sort(dead)
	return dead
}

// deadAmongFaults returns those of the kinds that succeeded on no stream between the
// first fault and the last. It asks no more, since a stream may be away for most of that time.
func (t *tally) deadAmongFaults(kinds []string) []string {
	t.mu.Lock()
	defer t.mu.Unlock()
	alive := map[string]bool{}
	for c, o := range t.calls {
		alive[c.kind] = alive[c.kind] || o.amongFaults
	}
	return slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(kinds))), func(kind string) bool { return alive[kind] })
}

func (t *tally) totals() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	succeeded, made := map[string]int{}, map[string]int{}
	for c, o := range t.calls {
		succeeded[c.kind] += o.succeeded
		made[c.kind] += o.succeeded + o.failed
	}
	var parts []string
	for _, kind := range slices.Sorted(maps.Keys(made)) {
		parts = append(parts, fmt.Sprintf("%s %d/%d", kind, succeeded[kind], made[kind]))
	}
	return strings.Join(parts, ", ")
}

func TestTallyFindsADeadCall(t *testing.T) {
	const before, among, after = time.Second, 3 * time.Second, 5 * time.Second
	for name, tc := range map[string]struct {
		succeeds, fails      []time.Duration // when each call began
		deadAmong, deadAfter bool
	}{
		"sound":                   {succeeds: []time.Duration{among, after}, fails: []time.Duration{among, after}},
		"never made":              {deadAmong: true, deadAfter: true},
		"always fails":            {fails: []time.Duration{before, among, after}, deadAmong: true, deadAfter: true},
		"dies in the first fault": {succeeds: []time.Duration{before}, deadAmong: true, deadAfter: true},
		"dies in the last fault":  {succeeds: []time.Duration{before, among}, fails: []time.Duration{after}, deadAfter: true},
		"works only without any":  {succeeds: []time.Duration{before, after}, deadAmong: true},
	} {
		calls := newTally()
		calls.expect("S", "Lead", "Put")
		calls.setFaults(span{2 * time.Second, 4 * time.Second})
		calls.count(call{"S", "Put"}, among, nil)
		calls.count(call{"S", "Put"}, after, nil)
		for _, began := range tc.succeeds {
			calls.count(call{"S", "Lead"}, began, nil)
		}
		for _, began := range tc.fails {
			calls.count(call{"S", "Lead"}, began, errors.New("planted"))
		}
		require.Equal(t, tc.deadAmong, len(calls.deadAmongFaults([]string{"Lead", "Put"})) == 1, name)
		require.Equal(t, tc.deadAfter, len(calls.deadAfterFaults()) == 1, name)
	}
}

func TestTallyRequiresEachStreamAndKnowsEachKind(t *testing.T) {
	calls := newTally()
	calls.expect("A", "Put")
	calls.expect("B", "Put")
	calls.setFaults(span{1, 2})
	calls.count(call{"A", "Put"}, 3, nil)
	calls.count(call{"B", "Put"}, 3, errors.New("planted"))
	calls.count(call{"A", "Get"}, 3, nil)
	require.Equal(t, []string{
		"Get on A is counted, but nothing requires it to work",
		"Put on B does not work after the last fault: 0 succeeded before, and 1 failed, 1 of them since, the last with planted",
	}, calls.deadAfterFaults())
}
