package main

import (
	"encoding/json"
	"fmt"
	"hash/fnv"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	nats "github.com/hawser/hawser"
)

// sequencesArgument runs seeded sequences of calls in place of the scenarios.
const sequencesArgument = "sequences"

const (
	sequenceLength = 7
	atOnce         = 100
)

// calls are things to do, by name. Each returns what is to be compared.
type calls map[string]func() []any

// A subject is something to make calls on.
type subject struct {
	calls calls
	facts calls // looked at after each call
	drain string
	stop  string // names of calls that end it, if it has such
}

// A sequence is the setting of one run.
type sequence struct {
	*site
	settle time.Duration // for the effects of a call to show
	short  time.Duration // for a call that may run out of time
	events text          // of callbacks
	busy   sync.RWMutex  // locked while handlers are held up
	held   bool
}

// note records a callback.
func (q *sequence) note(values ...any) {
	fmt.Fprintln(&q.events, strings.Join(show(values), " "))
}

// handle is the body of every message handler.
func (q *sequence) handle(data []byte) {
	q.note("handled", string(data))
	q.busy.RLock()
	defer q.busy.RUnlock()
}

func (q *sequence) hold(held bool) []any {
	if held && !q.held {
		q.busy.Lock()
	} else if !held && q.held {
		q.busy.Unlock()
	}
	q.held = held
	return nil
}

// surroundings are the calls that put any subject into another state.
func (q *sequence) surroundings() calls {
	return calls{
		"store": func() []any {
			q.store("m")
			return nil
		},
		"hold":    func() []any { return q.hold(true) },
		"release": func() []any { return q.hold(false) },
		"cut": func() []any {
			q.hangUp()
			return nil
		},
		"restore": func() []any {
			q.reopen()
			return nil
		},
		"nc.Drain": func() []any { return results(q.nc.Drain()) },
		"nc.Close": func() []any {
			q.nc.Close()
			return nil
		},
	}
}

// prelude returns the calls that lead to a state.
func (s *subject) prelude(state string) []string {
	return slices.DeleteFunc(map[string][]string{
		"in use":        {"store", "hold", "store", "store"},
		"draining":      {"hold", "store", "store", s.drain},
		"shutting down": {"hold", "store", "store", "nc.Drain"},
		"stopped":       {"store", s.stop},
		"closed":        {"store", "nc.Close"},
		"reconnecting":  {"store", "cut"},
	}[state], func(call string) bool { return call == "" })
}

// runSequences prints a line for each id, which is subject/state/seed.
func runSequences(url string, settle time.Duration, ids []string) {
	var all sync.WaitGroup
	defer all.Wait()
	slots := make(chan struct{}, atOnce)
	for _, id := range ids {
		slots <- struct{}{}
		time.Sleep(settle / 25) // so that they do not move in step
		all.Go(func() {
			defer func() { <-slots }()
			fmt.Printf("%s\t%s\n", id, must(json.Marshal(runSequence(url, settle, id))))
		})
	}
}

// A step has the name of a call, its result, and the facts after it.
type step map[string]string

func runSequence(url string, settle time.Duration, id string) (steps []step) {
	q := &sequence{settle: settle, short: settle / 2}
	q.site = newSite(url, nats.ErrorHandler(func(_ *nats.Conn, sub *nats.Subscription, err error) {
		if sub != nil {
			q.note("error", err)
		}
	}))
	defer q.close()
	defer q.hold(false)

	parts := strings.Split(id, "/")
	s, around := subjects[parts[0]](q), q.surroundings()
	seed := fnv.New64()
	must(seed.Write([]byte(id)))
	random, names := rand.New(rand.NewPCG(seed.Sum64(), 0)), s.prelude(parts[1])
	for range sequenceLength {
		from := []calls{s.calls, s.calls, around}[random.IntN(3)]
		names = append(names, slices.Sorted(maps.Keys(from))[random.IntN(len(from))])
	}
	maps.Copy(s.calls, around)

	time.Sleep(settle)
	for _, name := range names {
		now := step{"call": name, "result": "waits"}
		select {
		case now["result"] = <-started(func() string { return strings.Join(outcome(s.calls[name]), " ") }):
		case <-time.After(3*time.Second + 4*settle):
		}
		time.Sleep(settle) // no event says that nothing more will happen
		for fact, look := range s.facts {
			now[fact] = strings.Join(outcome(look), " ")
		}
		now["callbacks"] = strings.Join(slices.Sorted(strings.Lines(q.events.take())), "")
		steps = append(steps, now)
	}
	return steps
}
