package chaos_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"sync"

	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/jetstream"
)

// serverDrops distinguishes a fault of an old server from a fault of the client. Before 2.12 a
// server can give up a push delivery that crosses the end of a link, though nobody has
// acknowledged it. On 2.10 any durable consumer can skip a message when the quorum is lost.
type serverDrops struct {
	settled sync.Map // of delivery: those that a client has acknowledged or terminated
}

type delivery struct {
	stream, durable string
	sequence        uint64
}

// watchAcks sees only the clients that connect through the proxies.
func watchAcks(proxies []*hawsertest.Proxy) *serverDrops {
	d := new(serverDrops)
	for _, proxy := range proxies {
		proxy.Filter(hawsertest.ToServer, func(f hawsertest.Frame) bool {
			staysOpen := bytes.HasPrefix(f.Data, []byte("-NAK")) || bytes.HasPrefix(f.Data, []byte("+WPI"))
			if ack, ok := api.ParseAck(f.Subject); ok && !staysOpen {
				d.settled.Store(delivery{ack.Stream, ack.Consumer, ack.StreamSeq}, true)
			}
			return true
		})
	}
	return d
}

// isDroppedByServer reports whether an old server has nothing left for the durable,
// although no client has settled any of the sequences.
func (r *round) isDroppedByServer(ctx context.Context, stream, durable string, sequences []uint64) bool {
	if r.drops == nil {
		return false
	}
	state, err := r.consumerState(ctx, stream, durable)
	isSettled := func(sequence uint64) bool {
		_, ok := r.drops.settled.Load(delivery{stream, durable, sequence})
		return ok
	}
	mayDrop := state.Config.DeliverSubject != "" || !r.cluster.Servers()[0].AtLeast("2.11")
	if err != nil || !mayDrop || state.NumPending > 0 || state.NumAckPending > 0 || slices.ContainsFunc(sequences, isSettled) {
		return false
	}
	r.t.Logf("the server dropped %d deliveries to %s on %s", len(sequences), durable, stream)
	return true
}

// consumerState serves pull and push consumers alike.
func (r *round) consumerState(ctx context.Context, stream, durable string) (state jetstream.ConsumerInfo, _ error) {
	reply, err := r.admin.Conn().RequestWithContext(ctx, "$JS.API.CONSUMER.INFO."+stream+"."+durable, nil)
	if err != nil {
		return state, err
	}
	if err := json.Unmarshal(reply.Data, &state); err != nil || state.Name == durable {
		return state, err
	}
	return state, fmt.Errorf("the server answered %s", reply.Data)
}
