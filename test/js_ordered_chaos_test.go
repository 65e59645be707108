package test

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
)

const (
	orderedChaosMsgs = 100_000
	orderedChaosSize = 100 // enough for flow control to take part
)

// A streamFault strikes while the proxy holds back a delivery in the middle of
// a batch, or at its end. It returns whether that delivery goes on.
type streamFault func(r *streamRig, rng *rand.Rand) (pass bool)

func dropDelivery(*streamRig, *rand.Rand) bool { return false }

func cutLink(r *streamRig, _ *rand.Rand) bool {
	r.proxy.Cut()
	return true
}

func cutInMidFrame(r *streamRig, rng *rand.Rand) bool {
	r.proxy.CutAfter(hawsertest.ToClient, rng.IntN(5000))
	return true
}

// cutDuringReset ends the link at one of the API calls that follow a gap.
func cutDuringReset(r *streamRig, rng *rand.Rand) bool {
	var calls atomic.Int64
	fatal := 1 + rng.Int64N(4)
	r.proxy.DropNext(hawsertest.ToServer, func(f hawsertest.Frame) bool {
		hit := strings.HasPrefix(f.Subject, "$JS.API.") && calls.Add(1) == fatal
		if hit {
			r.proxy.Cut()
		}
		return hit
	})
	return false
}

func dropFlowControl(r *streamRig, _ *rand.Rand) bool {
	r.proxy.DropNext(hawsertest.ToClient, func(f hawsertest.Frame) bool { return strings.HasPrefix(f.Reply, "$JS.FC.") })
	return true
}

// dropCreateReply costs the two seconds of an attempt.
func dropCreateReply(r *streamRig, _ *rand.Rand) bool {
	r.proxy.DropNext(hawsertest.ToClient, func(f hawsertest.Frame) bool {
		return bytes.Contains(f.Data, []byte("consumer_create_response"))
	})
	return false
}

func deleteConsumers(r *streamRig, _ *rand.Rand) bool {
	for _, name := range r.consumers() {
		// The client may be deleting it too, so any answer will do.
		require.NoError(r.t, r.witness.PublishRequest("$JS.API.CONSUMER.DELETE.S."+name, "unheard", nil))
	}
	return true
}

func killServer(r *streamRig, _ *rand.Rand) bool {
	require.NoError(r.t, r.server.Restart())
	r.awaitStream()
	return true
}

// faultPlan returns a shuffled plan with one of each rare fault, and the common ones in turn.
func faultPlan(rng *rand.Rand, rare []streamFault, common ...streamFault) []streamFault {
	common = append(common, dropDelivery, cutLink, cutInMidFrame, cutDuringReset, dropFlowControl, deleteConsumers)
	plan := slices.Clone(rare)
	for i := 0; len(plan) < *chaosFaults; i++ {
		plan = append(plan, common[i%len(common)])
	}
	rng.Shuffle(len(plan), func(i, j int) { plan[i], plan[j] = plan[j], plan[i] })
	return plan
}

// An ambush holds back the first delivery from a given number on.
type ambush struct {
	from   int
	sprung chan struct{}
	pass   chan bool
}

// runOrderedChaos stores a batch for each fault and one more, and requires that
// all of it arrives once and in order. It waits for no recovery between faults.
func runOrderedChaos(r *streamRig, rng *rand.Rand, plan []streamFault) {
	t := r.t
	var armed atomic.Pointer[ambush]
	r.proxy.Filter(hawsertest.ToClient, func(f hawsertest.Frame) bool {
		a := armed.Load()
		if a == nil || !isDelivery(f) || must(strconv.Atoi(string(bytes.TrimSpace(f.Data)))) < a.from || !armed.CompareAndSwap(a, nil) {
			return true
		}
		close(a.sprung)
		select {
		case pass := <-a.pass:
			return pass
		case <-t.Context().Done():
			return false
		}
	})

	var got testkit.Log[int]
	var resets testkit.Log[hawser.OrderedReset]
	must(r.SubscribeOrdered(testkit.Context(t), hawser.OrderedConfig{Stream: "S", Heartbeat: quickBeat, OnReset: resets.Add},
		func(m *hawser.Msg) { got.Add(numbers([]*hawser.Msg{m})[0]) }))

	batch := orderedChaosMsgs / (len(plan) + 1)
	for i, fault := range plan {
		a := &ambush{from: i*batch + min(rng.IntN(batch*5/4), batch-1), sprung: make(chan struct{}), pass: make(chan bool, 1)}
		armed.Store(a)
		r.store("s.a", i*batch, (i+1)*batch, orderedChaosSize)
		testkit.Receive(t, a.sprung)
		a.pass <- fault(r, rng)
	}
	r.store("s.a", len(plan)*batch, orderedChaosMsgs, orderedChaosSize)
	got.Until(t, func(all []int) bool { return len(all) > 0 && all[len(all)-1] == orderedChaosMsgs-1 })
	reports := r.Finish(t)

	for i, n := range got.All() {
		if n != i {
			t.Fatalf("seed %d: message %d came in the place of %d", *chaosSeed, n, i)
		}
	}
	reasons := map[error]int{}
	for _, reset := range resets.All() {
		reasons[reset.Reason]++
		require.Contains(t, []error{hawser.ErrSequenceGap, hawser.ErrMissedHeartbeats, hawser.ErrDisconnected}, reset.Reason)
	}
	require.NotEmpty(t, reasons)
	require.Empty(t, lossesIn(reports))
	require.Empty(t, testkit.Matching(reports, hawser.ErrSlowConsumer))
	t.Logf("seed %d, server %s, %d faults, %d links; resets: %v", *chaosSeed, r.server.Version(), len(plan), r.Stats().Reconnects+1, reasons)
}

func TestOrderedChaos(t *testing.T) {
	for _, version := range []string{"v2.15.3", "v2.10.27"} {
		t.Run(version, func(t *testing.T) {
			r, rng := newStreamRig(t, "", hawsertest.Version(version)), rand.New(rand.NewPCG(*chaosSeed, 0))
			runOrderedChaos(r, rng, faultPlan(rng, []streamFault{dropCreateReply}, killServer))
		})
	}
}

func TestOrderedChaosInAClusterThatLosesTheConsumersNode(t *testing.T) {
	r, rng := newClusterRig(t), rand.New(rand.NewPCG(*chaosSeed, 0))
	// The node stays down, so the rest must come through a consumer on another.
	killNode := func(*streamRig, *rand.Rand) bool {
		require.NoError(t, r.consumersNode(func() {
			made := len(r.created.All())
			r.proxy.Cut()
			r.created.Await(t, made+1)
		}).Kill())
		r.awaitStream()
		return true
	}
	runOrderedChaos(r.streamRig, rng, faultPlan(rng, []streamFault{killNode}))
}
