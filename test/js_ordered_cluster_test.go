package test

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
)

// A clusterRig has a replica of the stream on each of three nodes. Its client
// and its witness stay with the node that leads the stream at first.
type clusterRig struct {
	*streamRig
	cluster *hawsertest.Cluster
	created testkit.Log[string] // the names of the client's consumers
}

func newClusterRig(t *testing.T) *clusterRig {
	t.Parallel()
	cluster := hawsertest.NewCluster(t, 3, hawsertest.JetStream(), hawsertest.Config("cluster { no_advertise: true }"))
	r := &clusterRig{streamRig: &streamRig{&rig{witness: connect(t, cluster.URL())}, t}, cluster: cluster}
	r.createStream(`,"num_replicas":3`)
	r.rig = rigOn(t, cluster.Server(r.awaitStream()))
	r.proxy.Filter(hawsertest.ToServer, func(f hawsertest.Frame) bool {
		if name, ok := strings.CutPrefix(f.Subject, "$JS.API.CONSUMER.CREATE.S."); ok {
			r.created.Add(name)
		}
		return true
	})
	return r
}

// leader returns the node that answers for a stream or a consumer, if one does.
func (r *streamRig) leader(infoSubject string) (node string, answered bool) {
	var info struct {
		Created time.Time
		Cluster struct{ Leader string }
	}
	reply, err := r.witness.Request("$JS.API."+infoSubject, nil, 500*time.Millisecond)
	answered = err == nil && json.Unmarshal(reply.Data, &info) == nil && !info.Created.IsZero()
	return info.Cluster.Leader, answered
}

// awaitStream waits until the stream is in service, and returns its leader.
func (r *streamRig) awaitStream() (node string) {
	r.t.Helper()
	testkit.Eventually(r.t, "the stream answers", func() (answered bool) {
		node, answered = r.leader("STREAM.INFO.S")
		return answered
	})
	return node
}

// consumersNode returns the node of the client's newest consumer, and calls
// replace until that is not the client's own, whose loss would end the link too.
func (r *clusterRig) consumersNode(replace func()) *hawsertest.Server {
	r.t.Helper()
	var node string
	testkit.Eventually(r.t, "the consumer is on another node", func() (answered bool) {
		names := r.created.All()
		node, answered = r.leader("CONSUMER.INFO.S." + names[len(names)-1])
		if node == r.server.Name() {
			replace()
		}
		return answered && node != r.server.Name()
	})
	return r.cluster.Server(node)
}

// A node that comes back makes its consumers again from their configuration.
// They count from 1 as before, so a client that has had nothing sees no gap.
func TestOrderedFromNewSurvivesARestartOfTheConsumersNode(t *testing.T) {
	r := newClusterRig(t)
	r.store("s.a", 1, 4, 0)
	cfg := hawser.OrderedConfig{Start: hawser.FromNew(), Heartbeat: noBeat}
	rd := r.read(cfg)
	node := r.consumersNode(func() {
		require.NoError(t, rd.Unsubscribe())
		rd = r.read(cfg)
	})
	lost := r.proxy.DropNext(hawsertest.ToClient, deliveryOf(4))
	r.store("s.a", 4, 5, 0)
	testkit.Receive(t, lost)

	require.NoError(t, node.Stop()) // unlike a kill, this leaves message 4 in its store
	require.NoError(t, node.Restart())
	require.NoError(t, r.cluster.WaitReady())
	r.store("s.a", 5, 6, 0)
	require.Equal(t, 4, numbers(rd.msgs.Await(t, 1))[0])
	rd.expect(t, []int{4, 5})
}
