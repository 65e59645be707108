package hawsertest

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"
)

// A real server is in this state too briefly for a test to find it there.
func TestAClusterIsNotReadyBetweenAnElectionAndTheLeadersTakeover(t *testing.T) {
	leader, follower := &report{name: "n1"}, &report{name: "n2"}
	leader.varz.ID = "ID1"
	leader.jsz.Meta.Leader, follower.jsz.Meta.Leader = "n1", "n1"
	leader.jsz.Meta.Replicas = []replicaReport{{Name: "n2", Current: true}}
	require.ErrorContains(t, checkJetStream([]*report{leader, follower}), "n1 is elected meta leader, and has yet to take over")

	const routez = `{"routes":[{"remote_id":"ID1","subscriptions_list_detail":[{"subject":"$SYS.JSC.STREAM.ASSIGNMENT.RESULT"}]}]}`
	require.NoError(t, json.Unmarshal([]byte(routez), &follower.routez))
	require.NoError(t, checkJetStream([]*report{leader, follower}))
}
