package ordered_test

import (
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser/internal/js/ordered"
)

// keeps puts the next consumer on server, and reports whether the Engine goes on to its second look.
func (b *bench) keeps(server string) bool {
	b.answerOpen(server)
	c := <-b.calls
	close(c.done)
	return c.method == streamCall
}

func TestAReadBeginsOnTheLeaderIfAFollowerMayCountWhatIsGone(t *testing.T) {
	type stream = ordered.Stream
	for name, c := range map[string]struct {
		change      func(*stream)
		policy      ordered.GonePolicy
		needsLeader bool
	}{
		"whole":        {change: func(*stream) {}},
		"a hole":       {change: func(s *stream) { s.Messages = 4 }, needsLeader: true},
		"purged front": {change: func(s *stream) { s.First, s.Messages = 3, 3 }, needsLeader: true},
		"interest":     {change: func(s *stream) { s.Interest = true }, needsLeader: true},
		"TTLs":         {change: func(s *stream) { s.Expires = true }, needsLeader: true},
		"replacements": {change: func(s *stream) { s.Messages, s.Replaces = 4, true }},
		"no reports":   {change: func(s *stream) { s.Messages = 4 }, policy: ordered.ReportNoneGone},
	} {
		t.Run(name, func(t *testing.T) {
			s := holding(5, ordered.Follower{Name: "follower"})
			s.Messages = 5
			c.change(&s)
			synctest.Test(t, func(t *testing.T) {
				b := &bench{t: t, calls: make(relay)}
				b.Engine = ordered.New(b.calls, ordered.Config{GonePolicy: c.policy})
				defer b.calls.start(b.Engine)()
				b.answerLook(s)
				require.Equal(t, !c.needsLeader, b.keeps("follower"))
				if c.needsLeader {
					require.True(t, b.keeps("leader"))
				}
			})
		})
	}
}

func TestAReadGoesOnAtAFollowerOfAStreamWithHoles(t *testing.T) {
	s := holding(5, ordered.Follower{Name: "follower"})
	s.Messages = 4
	afterReading(t, s, func(t *testing.T, b *bench) {
		b.answerLook(s)
		require.True(t, b.keeps("follower"))
	})
}

func TestAReadOfAnInterestStreamGoesOnOnlyAtItsLeader(t *testing.T) {
	s := holding(5, ordered.Follower{Name: "follower"})
	s.Interest = true
	afterReading(t, s, func(t *testing.T, b *bench) {
		b.answerLook(s)
		require.False(t, b.keeps("follower"))
		require.True(t, b.keeps("leader"))
	})
}
