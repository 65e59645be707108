package consume

import (
	"fmt"
	"slices"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/wire"
)

// isLastDelivery reports whether MaxDeliver keeps a message from coming again.
func isLastDelivery(cfg *api.ConsumerSettings, reply string) bool {
	if cfg.MaxDeliver <= 0 {
		return false
	}
	ack, _ := api.ParseAck(reply)
	return ack.Deliveries >= uint64(cfg.MaxDeliver)
}

// handBack has messages that no handler has had delivered again at once.
func handBack(conn core.Conn, replies []string) {
	for _, reply := range replies {
		_ = conn.Send(wire.Pub{Subject: reply, Data: api.NakBody}) // without a link they come after their AckWait
	}
}

// lossOf returns an error if any of the messages that are given up will not come again.
// The caller has to report it.
func lossOf(conn core.Conn, info *api.ConsumerInfo, replies []string) error {
	var lost []uint64
	for _, reply := range replies {
		if isLastDelivery(&info.Config, reply) {
			ack, _ := api.ParseAck(reply)
			lost = append(lost, ack.StreamSeq)
			noteReported(conn, info, ack.StreamSeq)
		}
	}
	if lost == nil {
		return nil
	}
	return fmt.Errorf("%w: %d were not handled in the last delivery that MaxDeliver allows, from sequence %d to %d",
		core.ErrSlowConsumer, len(lost), slices.Min(lost), slices.Max(lost))
}

// awaitDrain waits for a channel of core.Inbox.Drain, for as long as the connection is open.
func awaitDrain(conn core.Conn, drained <-chan struct{}) {
	select {
	case <-drained:
	case <-conn.Context().Done():
	}
}
