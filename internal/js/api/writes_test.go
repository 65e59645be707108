package api

import (
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser/internal/core"
)

type sharingConn struct {
	core.Conn
	shared sync.Map
}

func (c *sharingConn) Shared() *sync.Map { return &c.shared }

func newWrites() (*Client, *Writes) {
	c := New(new(sharingConn), "", new(Errors))
	return c, core.SharedBy[Writes](c.Conn)
}

func TestWritesAreBoundedAndNoFloorFalls(t *testing.T) {
	const keys = 3*writeGeneration + 10
	c, w := newWrites()
	for i := uint64(1); i <= keys; i++ {
		c.Changed("KV_b", "$KV.b."+strconv.FormatUint(i, 10), i)
		require.LessOrEqual(t, len(w.recent)+len(w.older), 2*writeGeneration)
	}
	for i := uint64(1); i <= keys; i++ {
		floor := w.Floor("", "b", strconv.FormatUint(i, 10))
		require.False(t, floor.Admits(i-1), i)
		require.True(t, floor.Admits(i) || i <= keys-writeGeneration, i)
	}
}

func TestALeadersAnswerLowersOnlyTheFloorOfEarlierWrites(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, w := newWrites()
		c.Changed("KV_b", "$JS.hub.API.$KV.b.k", 9)
		c.Changed("KV_b", "$KV.b.k", 8)
		time.Sleep(time.Millisecond)
		answer := Floor{Sequence: 2, Since: time.Now()}
		w.Answered("here", "b", "k", answer)
		require.EqualValues(t, 2, w.Floor("here", "b", "k").Sequence)
		require.EqualValues(t, 9, w.Floor("namesake", "b", "k").Sequence)

		c.Changed("KV_b", "$KV.b.k", 3) // while the leader is asked
		w.Answered("here", "b", "k", answer)
		w.Waive("b", "k", answer.Since.Add(-1))
		require.False(t, w.Floor("here", "b", "k").Admits(2))
	})
}
