package api

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser/internal/core"
)

// leaderConn reaches a stream of three replicas over a link with the given round trip.
type leaderConn struct {
	core.Conn
	rtt     time.Duration
	cluster func() string
}

func (leaderConn) Context() context.Context { return context.Background() }
func (c leaderConn) Link() core.Link        { return core.Link{Up: true, RTT: c.rtt} }

func (leaderConn) AwaitBacklog(ctx context.Context, _ time.Duration) bool { return ctx.Err() == nil }

func (c leaderConn) Request(ctx context.Context, _ core.Msg, _ core.CallOptions) (core.Msg, error) {
	time.Sleep(c.rtt / 2)
	cluster := c.cluster()
	time.Sleep(c.rtt / 2)
	return core.Msg{Data: fmt.Appendf(nil, `{"config":{"name":"S","num_replicas":3},"cluster":%s}`, cluster)}, ctx.Err()
}

var errNoLeader = errors.New("no leader")

func (c leaderConn) ready(timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	return New(c, "", new(Errors)).Ready(ctx, []string{"S"}, errNoLeader)
}

func oneFollowerHeard(at time.Time) string {
	return fmt.Sprintf(`{"leader":"a","replicas":[{"name":"b","active":%d},{"name":"c","active":%d}]}`, time.Since(at)+1, time.Hour)
}

func TestReadyPassesAnIdleStreamAtAnyMomentAndDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, rtt := range []time.Duration{0, 80 * time.Millisecond, 600 * time.Millisecond} {
			for spare := 50 * time.Millisecond; spare < 4*time.Second; spare += 450 * time.Millisecond {
				for age := time.Duration(0); age < 2*time.Second; age += 390 * time.Millisecond {
					first := time.Now().Add(-age)
					conn := leaderConn{rtt: rtt, cluster: func() string {
						return oneFollowerHeard(first.Add(time.Since(first).Truncate(2 * time.Second)))
					}}
					require.NoError(t, conn.ready(rtt+spare), "round trip %v, %v to spare, silent for %v", rtt, spare, age)
				}
			}
		}
	})
}

func TestReadyMissesALossOnlyByWhatItsDeadlineLacks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for timeout, ago := range map[time.Duration]time.Duration{
			time.Minute: 0, 2500 * time.Millisecond: 0, time.Second: 1500 * time.Millisecond,
		} {
			died := time.Now().Add(-ago)
			conn := leaderConn{cluster: func() string { return oneFollowerHeard(died) }}
			require.ErrorIs(t, conn.ready(timeout), errNoLeader, timeout)
		}
	})
}

func TestReadyBelievesNoNodeButALeaderWithItsQuorum(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, cluster := range []string{
			`{"replicas":[{"name":"a","active":1},{"name":"b","active":1},{"name":"c","active":1}]}`,
			`{"leader":"b","replicas":[{"name":"b","active":1},{"name":"c","active":1}]}`,
			`{"leader":"a"}`,
			`{"leader":"a","replicas":[{"name":"b"},{"name":"c","current":true,"offline":true}]}`,
			`{"leader":"a","replicas":[{"name":"b","active":1},{"name":"c"},{"name":"d"}]}`,
		} {
			conn := leaderConn{cluster: func() string { return cluster }}
			require.ErrorIs(t, conn.ready(time.Second), errNoLeader, cluster)
		}
	})
}
