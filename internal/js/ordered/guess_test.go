package ordered_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser/internal/js/ordered"
)

// A guessCase is a first consumer, and the look that is answered beside it.
type guessCase struct {
	start    ordered.Policy
	expected ordered.Stream
	found    ordered.Stream
	consumer ordered.Consumer
	late     time.Duration // the look is answered so much later
	silent   bool          // the create is never answered
}

// isKept reports whether the read goes on with that consumer.
func (g *guessCase) isKept(t *testing.T) (kept bool) {
	synctest.Test(t, func(t *testing.T) {
		b := &bench{t: t, calls: make(relay)}
		cfg := ordered.Config{Start: ordered.Position{Policy: g.start}, Heartbeat: beat, ReplicatedHeartbeat: time.Second}
		b.Engine = ordered.New(guessingRelay{b.calls, g.expected}, cfg)
		defer b.calls.start(b.Engine)()
		close(b.calls.next().done) // the Retire that each attempt begins with
		look, create := b.calls.next(), b.calls.next()
		if look.method == openCall {
			look, create = create, look
		}
		if !g.silent {
			create.consumer = g.consumer
			close(create.done)
		}
		time.Sleep(g.late)
		look.stream = g.found
		close(look.done)
		began := time.Now()
		next := <-b.calls
		close(next.done)
		kept = next.method == streamCall
		if !kept {
			second, _ := b.await(openCall)
			close(second.done)
			require.False(t, second.spec.Guessed)
			require.Less(t, time.Since(began), time.Second)
		}
	})
	return kept
}

func TestAGuessIsKeptOnlyIfItIsAsGoodAsAConsumerAfterTheLook(t *testing.T) {
	last := func(g *guessCase) { g.start = ordered.FromLast }
	written := func(g *guessCase) { g.found.LastTime = g.consumer.Created }
	mirror := func(g *guessCase) { g.found.Mirror = true }
	clustered := func(g *guessCase) { g.found.Clustered = true }
	replicated := func(g *guessCase) { g.found.Followers = []ordered.Follower{{Name: "behind", Behind: true}} }
	inCluster := func(g *guessCase) { g.expected.Followers = make([]ordered.Follower, 1) }
	seen := func(g *guessCase) { g.expected = g.found }
	type changes []func(*guessCase)
	for name, c := range map[string]struct {
		kept    bool
		changes changes
	}{
		"a quiet stream":                       {true, changes{last}},
		"a write that the start does not mind": {true, changes{written}},
		"a write since the create":             {false, changes{last, written}},
		"a mirror, whose times prove nothing":  {false, changes{last, mirror}},
		"a mirror that is as it was":           {true, changes{last, mirror, seen}},
		"a mirror that has grown":              {false, changes{last, mirror, seen, func(g *guessCase) { g.found.Last++ }}},
		"a quiet stream in a cluster":          {true, changes{last, clustered}},
		"a write by another node's clock": {false, changes{last, clustered, func(g *guessCase) {
			g.late, g.found.Time = 10*time.Millisecond, g.found.LastTime.Add(5*time.Millisecond)
		}}},
		"new messages in a cluster":         {false, changes{clustered, func(g *guessCase) { g.start = ordered.FromNew }}},
		"a stream that a restart empties":   {false, changes{clustered, func(g *guessCase) { g.found.Memory = true }}},
		"replicas":                          {true, changes{inCluster, replicated}},
		"replicas, and too slow a beat":     {false, changes{replicated}},
		"a replica that is behind":          {false, changes{inCluster, replicated, func(g *guessCase) { g.consumer.Server = "behind" }}},
		"a replica that is dead":            {false, changes{inCluster, replicated, func(g *guessCase) { g.silent = true }}},
		"replicas, where it needs a leader": {false, changes{last, replicated}},
		"an interest stream":                {false, changes{func(g *guessCase) { g.found.Interest = true }}},
		"a stream made since":               {false, changes{func(g *guessCase) { g.found.Created = g.consumer.Created.Add(1) }}},
		"a front that has moved":            {false, changes{func(g *guessCase) { g.found.First = 2 }}},
		"a look that took long":             {false, changes{func(g *guessCase) { g.late = 3 * time.Second }}},
	} {
		g := guessCase{found: holding(5), consumer: ordered.Consumer{Pending: 5, Created: time.Unix(6, 0)}}
		g.found.Messages, g.found.Time = 5, time.Unix(7, 0)
		for _, change := range c.changes {
			change(&g)
		}
		require.Equal(t, c.kept, g.isKept(t), name)
	}
}
