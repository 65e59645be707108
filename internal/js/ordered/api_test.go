package ordered_test

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/js/ordered"
)

func scriptedAPI(answer func(ctx context.Context, body []byte) ([]byte, error)) *ordered.API {
	return &ordered.API{Filters: []string{">"}, Client: api.New(scriptedConn{answer: answer}, "", new(api.Errors))}
}

type scriptedConn struct {
	core.Conn
	answer func(ctx context.Context, body []byte) ([]byte, error)
}

func (scriptedConn) IsDeniedPublish(error) bool                       { return false }
func (scriptedConn) RoundTrip(context.Context) error                  { return nil }
func (scriptedConn) AwaitBacklog(context.Context, time.Duration) bool { return true }

func (c scriptedConn) Request(ctx context.Context, m core.Msg, _ time.Duration, _ bool) (core.Msg, error) {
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
	for removed, whole := range map[int]bool{0: true, 500: true, 2500: false} {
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
		"b": `{"config":{"num_replicas":3},"cluster":{"leader":"b","replicas":[{"name":"a"},{"name":"c"}]}}`,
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
