package consume

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	_ "github.com/hawser/hawser/internal/testseed"
)

// A modelServer is a replicated pull consumer. It serves its open requests in any order.
// Deliveries reach the client in order, and so do statuses, but either may pass the other.
// Only a status without counts waits for the deliveries before it.
type modelServer struct {
	sizes      []int // of the messages that it has yet to give out
	open       []*modelRequest
	deliveries []modelDelivery
	statuses   []modelStatus
	given      map[int]int // by request
	givenInAll int
}

type modelRequest struct {
	number int
	left   Amount
}

type modelDelivery struct{ request, size int }

type modelStatus struct {
	request int
	status
	after int // deliveries that come before it
}

func (s *modelServer) end(r *modelRequest, with *status) {
	s.open = slices.DeleteFunc(s.open, func(other *modelRequest) bool { return other == r })
	switch {
	case with == nil:
	case with.counted:
		s.statuses = append(s.statuses, modelStatus{r.number, *with, 0})
	default:
		s.statuses = append(s.statuses, modelStatus{r.number, *with, s.givenInAll})
	}
}

func (s *modelServer) serve(r *modelRequest) {
	size, limitsBytes := s.sizes[0], r.left.Bytes > 0
	if limitsBytes && size > r.left.Bytes {
		s.end(r, &status{tooLarge, r.left, true})
		return
	}
	s.sizes = s.sizes[1:]
	s.deliveries = append(s.deliveries, modelDelivery{r.number, size})
	s.given[r.number]++
	s.givenInAll++
	r.left.Msgs--
	if limitsBytes {
		r.left.Bytes -= size
	}
	switch {
	case r.left.Msgs == 0 && r.left.Bytes > 0:
		s.end(r, &status{batchFull, r.left, true})
	case r.left.Msgs == 0, limitsBytes && r.left.Bytes == 0:
		s.end(r, nil)
	}
}

// canBring returns the most messages that can still reach the client.
func (s *modelServer) canBring() int {
	n := len(s.deliveries)
	for _, r := range s.open {
		n += r.left.Msgs
	}
	return n
}

func TestAccountFollowsAServerThatSendsInAnyOrder(t *testing.T) {
	overtaken := 0
	rapid.Check(t, func(t *rapid.T) {
		var a account
		// Few sizes make it likely that a request is used up to its last byte.
		server := &modelServer{sizes: rapid.SliceOfN(rapid.IntRange(1, 3), 0, 60).Draw(t, "sizes"), given: map[int]int{}}
		overlaps := rapid.Bool().Draw(t, "overlaps")
		arrived, completed, closed := map[int]int{}, map[int]bool{}, map[int]bool{}

		anyOpen := func(t *rapid.T) *modelRequest {
			if len(server.open) == 0 {
				t.Skip()
			}
			return server.open[rapid.IntRange(0, len(server.open)-1).Draw(t, "request")]
		}
		receiveDelivery := func() {
			d := server.deliveries[0]
			server.deliveries = server.deliveries[1:]
			arrived[d.request]++
			a.deliver(d.size)
		}
		receiveStatus := func() {
			s := server.statuses[0]
			server.statuses = server.statuses[1:]
			if arrived[s.request] < server.given[s.request] {
				overtaken++
			}
			closed[s.request] = s.reason != batchFull // that one may follow the last delivery, and says nothing new
			a.close(s.request, s.status)
		}
		check := func(t *rapid.T) {
			require.GreaterOrEqual(t, a.expected.Msgs, server.canBring(), "a message would come that nobody expects")
			if a.isOwed() {
				require.Empty(t, server.open)
			}
			for r, ok := a.next(); ok; r, ok = a.next() {
				require.False(t, completed[r.number], "request %d is complete twice", r.number)
				completed[r.number] = true
				if r.status.counted {
					require.Equal(t, server.given[r.number], r.sent())
				}
				if !overlaps {
					require.Equal(t, server.given[r.number], arrived[r.number], "request %d is complete before its messages", r.number)
				}
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"": check,
			"ask": func(t *rapid.T) {
				limit := Amount{Msgs: rapid.IntRange(1, 6).Draw(t, "msgs"), Bytes: rapid.IntRange(0, 12).Draw(t, "bytes")}
				if overlaps && limit.Bytes == 0 || !overlaps && !a.isSettled() {
					t.Skip()
				}
				a.ask(limit, time.Time{})
				server.open = append(server.open, &modelRequest{a.asked, limit})
			},
			"serve": func(t *rapid.T) {
				r := anyOpen(t)
				for n := rapid.IntRange(1, 6).Draw(t, "count"); n > 0 && len(server.sizes) > 0 && slices.Contains(server.open, r); n-- {
					server.serve(r)
				}
			},
			"expire": func(t *rapid.T) {
				r := anyOpen(t)
				if overlaps || rapid.Bool().Draw(t, "counted") {
					server.end(r, &status{expired, r.left, true})
				} else {
					server.end(r, &status{reason: noMessages})
				}
			},
			"delivery": func(t *rapid.T) {
				if len(server.deliveries) == 0 {
					t.Skip()
				}
				receiveDelivery()
			},
			"status": func(t *rapid.T) {
				if len(server.statuses) == 0 || a.delivered < server.statuses[0].after {
					t.Skip()
				}
				receiveStatus()
			},
			"wait": func(*rapid.T) {},
		})

		for len(server.open) > 0 {
			server.end(server.open[0], &status{expired, server.open[0].left, true})
		}
		for len(server.deliveries) > 0 {
			receiveDelivery()
			check(t)
		}
		for len(server.statuses) > 0 {
			receiveStatus()
			check(t)
		}
		require.True(t, a.isSettled(), "it still expects %v", a.expected)
		require.Empty(t, a.requests)
		for number, says := range closed {
			require.True(t, completed[number] || !says, "the status of request %d was never acted on", number)
		}
	})
	require.Positive(t, overtaken, "no status overtook a delivery")
}

func TestAccountIgnoresWhatNoServerShouldSend(t *testing.T) {
	var a account
	a.ask(Amount{Msgs: 5, Bytes: 100}, time.Time{})
	a.close(7, status{expired, Amount{Msgs: 1, Bytes: 1}, true})
	require.Equal(t, Amount{Msgs: 5, Bytes: 100}, a.expected, "an unknown request")
	a.close(1, status{expired, Amount{Msgs: 2, Bytes: 10}, true})
	a.close(1, status{expired, Amount{Msgs: 2, Bytes: 10}, true})
	require.Equal(t, Amount{Msgs: 3, Bytes: 90}, a.expected, "a repeated status")
	for range 9 {
		a.deliver(1)
	}
	require.Equal(t, Amount{}, a.expected, "more than was asked for")
}
