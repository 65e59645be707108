package ordered_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/js/ordered"
)

func scriptedAPI(answer func(ctx context.Context, body []byte) ([]byte, error)) *ordered.API {
	return &ordered.API{Filters: []string{">"}, Client: api.New(scriptedConn{answer: answer, shared: new(sync.Map)}, "", new(api.Errors))}
}

type scriptedConn struct {
	core.Conn
	answer func(ctx context.Context, body []byte) ([]byte, error)
	shared *sync.Map
}

func (c scriptedConn) Shared() *sync.Map                              { return c.shared }
func (scriptedConn) Link() core.Link                                  { return core.Link{Up: true} }
func (scriptedConn) IsDeniedPublish(error) bool                       { return false }
func (scriptedConn) RoundTrip(context.Context) error                  { return nil }
func (scriptedConn) AwaitBacklog(context.Context, time.Duration) bool { return true }

func (c scriptedConn) Request(ctx context.Context, m core.Msg, _ core.CallOptions) (core.Msg, error) {
	data, err := c.answer(ctx, m.Data)
	return core.Msg{Data: data}, err
}

func TestOnlyALeaderWithItsQuorumIsBelieved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		clusters := []string{
			"", // swallowed by an election
			`{"replicas":[{"name":"a"},{"name":"b"},{"name":"c"}]}`,
			`{"leader":"a","replicas":[{"name":"a"},{"name":"c"}]}`,
			`{"leader":"a","replicas":[{"name":"b","active":9000000000},{"name":"c","active":9000000000}]}`,
			`{"leader":"b","replicas":[{"name":"a","active":9000000000},{"name":"c","current":true}]}`,
		}
		var asked atomic.Int32
		began := time.Now()
		s, err := scriptedAPI(func(ctx context.Context, _ []byte) ([]byte, error) {
			if cluster := clusters[asked.Add(1)-1]; cluster != "" {
				return []byte(`{"cluster":` + cluster + `}`), nil
			}
			<-ctx.Done()
			return nil, ctx.Err()
		}).Stream(t.Context())
		require.NoError(t, err)
		require.Equal(t, "b", s.Leader)
		require.Equal(t, []ordered.Follower{{Name: "a", Behind: true, Silent: true}, {Name: "c"}}, s.Followers)
		require.Equal(t, 2*time.Second, time.Since(began))
	})
}

func TestNoSubjectFallsBetweenTwoPages(t *testing.T) {
	const total, pageSize = 7000, 3000
	for removed, whole := range map[int]bool{0: true, 500: true, 1400: true, 2500: false} {
		var names []string
		for i := range total {
			names = append(names, fmt.Sprintf("%05d", i))
		}
		counts, _, err := scriptedAPI(func(_ context.Context, body []byte) ([]byte, error) {
			var request struct{ Offset int }
			require.NoError(t, json.Unmarshal(body, &request))
			if request.Offset > 0 && len(names) == total {
				names = slices.Delete(names, 0, removed)
			}
			page := map[string]int{}
			for _, name := range names[request.Offset:min(request.Offset+pageSize, len(names))] {
				page[name] = 1
			}
			subjects, err := json.Marshal(page)
			return fmt.Appendf(nil, `{"total":%d,"state":{"subjects":%s}}`, len(names), subjects), err
		}).Subjects(t.Context())
		if whole {
			require.NoError(t, err)
			require.Len(t, counts, total)
		} else {
			require.ErrorContains(t, err, "change faster")
		}
	}
}

func TestNodeThatClaimsToBeTheOnlyReplicaIsBelievedLast(t *testing.T) {
	const alone = `{"config":{"num_replicas":3},"cluster":{"leader":"a"}}`
	for want, second := range map[string]string{
		"a": alone,
		"b": `{"config":{"num_replicas":3},"cluster":{"leader":"b","replicas":[{"name":"a"},{"name":"c","active":1}]}}`,
	} {
		synctest.Test(t, func(t *testing.T) {
			var asked atomic.Int32
			s, err := scriptedAPI(func(context.Context, []byte) ([]byte, error) {
				if asked.Add(1) == 2 {
					return []byte(second), nil
				}
				return []byte(alone), nil
			}).Stream(t.Context())
			require.NoError(t, err)
			require.Equal(t, want, s.Leader)
		})
	}
}

// sibling returns an API on the connection of a, as another face would make it.
func sibling(a *ordered.API, stream string) *ordered.API {
	return &ordered.API{StreamName: stream, Client: api.New(a.Client.Conn, "", new(api.Errors))}
}

// countingAPI answers after a delay, with the number of the request as the last sequence.
func countingAPI(asked *atomic.Uint64, delay time.Duration) *ordered.API {
	return scriptedAPI(func(ctx context.Context, _ []byte) ([]byte, error) {
		reply := fmt.Appendf(nil, `{"state":{"last_seq":%d}}`, asked.Add(1))
		select {
		case <-time.After(delay):
			return reply, nil
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	})
}

func TestCallersShareOnlyARequestThatIsNotSentYet(t *testing.T) {
	for _, delay := range []time.Duration{10 * time.Millisecond, 400 * time.Millisecond} {
		synctest.Test(t, func(t *testing.T) {
			var asked atomic.Uint64
			var callers sync.WaitGroup
			first, began := countingAPI(&asked, delay), time.Now()
			for i := range 100 {
				callers.Go(func() {
					s, err := sibling(first, "").Stream(t.Context())
					assert.NoError(t, err)
					assert.EqualValues(t, min(i+1, 2), s.Last)
				})
				synctest.Wait()
			}
			callers.Wait()
			require.EqualValues(t, 2, asked.Load())
			require.Equal(t, delay+min(delay, 100*time.Millisecond), time.Since(began))
		})
	}
}

func TestSharedRequestOutlivesTheCallerThatSentIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var asked atomic.Uint64
		var callers sync.WaitGroup
		a := countingAPI(&asked, 400*time.Millisecond)
		// The second gives up before it has sent, and the third after.
		for _, limit := range []time.Duration{time.Minute, 50 * time.Millisecond, 300 * time.Millisecond, time.Minute} {
			callers.Go(func() {
				ctx, cancel := context.WithTimeout(t.Context(), limit)
				defer cancel()
				_, err := a.Stream(ctx)
				assert.Equal(t, ctx.Err(), err)
			})
			synctest.Wait()
		}
		callers.Wait()
	})
}

func TestSharedRefusalIsTheErrorOfEachFace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var callers sync.WaitGroup
		first := scriptedAPI(func(context.Context, []byte) ([]byte, error) {
			time.Sleep(time.Millisecond)
			return []byte("not JSON"), nil
		})
		for range 4 {
			a := sibling(first, "")
			a.Client.Err.InvalidJetStreamResponse = errors.New("invalid")
			callers.Go(func() {
				_, err := a.Stream(t.Context())
				assert.ErrorIs(t, err, a.Client.Err.InvalidJetStreamResponse)
			})
		}
		callers.Wait()
	})
}

func TestTurnsAreBoundedAndOneStreamCannotTakeAll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var held atomic.Int32
		var callers sync.WaitGroup
		first := scriptedAPI(nil)
		ctx, cancel := context.WithCancel(t.Context())
		hold := func(stream string) int32 {
			for range 200 {
				callers.Go(func() {
					if end, err := sibling(first, stream).AwaitTurn(ctx); err == nil {
						defer end()
						held.Add(1)
						<-ctx.Done()
					}
				})
			}
			synctest.Wait()
			return held.Swap(0)
		}
		require.Equal(t, []int32{32, 32, 32, 32, 0}, []int32{hold("a"), hold("b"), hold("c"), hold("d"), hold("e")})
		cancel()
		callers.Wait()
		held.Store(0)

		ctx, cancel = context.WithCancel(t.Context())
		require.Equal(t, []int32{32, 32, 32, 32}, []int32{hold("e"), hold("d"), hold("c"), hold("b")}, "every turn came back")
		cancel()
		callers.Wait()
	})
}
