package main

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestLinkDelaysEachWay(t *testing.T) {
	s, err := startPlainServer()
	require.NoError(t, err)
	defer s.Close()
	s.link, err = startLink(s.Addr())
	require.NoError(t, err)
	took, err := s.link.roundTrip()
	require.NoError(t, err)
	require.GreaterOrEqual(t, took, 2*oneWay)
}

func TestWrongJobsFail(t *testing.T) {
	for want, jobs := range map[string][]int{
		"job 1 came twice":                           {0, 1, 1},
		"gap: job 1001 came before job 1 of its key": {0, jobKeys, jobKeys + 1},
	} {
		tally := newJobTally(time.Millisecond, true)
		for _, n := range jobs {
			tally.handle(numbered(n, 8))
		}
		require.EqualError(t, errorOf(tally.work(0)), want)
	}
}
