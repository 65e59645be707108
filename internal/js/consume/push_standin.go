package consume

import (
	"math"
	"time"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/wire"
)

const (
	// standInTime is how long a consumer gets to notice the UNSUB, and to stop queuing deliveries.
	standInTime = 250 * time.Millisecond
	// unusedSequence is one that no stream reaches. An ack for sequence 0 would get no reply.
	unusedSequence = math.MaxInt64
)

// A standIn receives what a push consumer sends while its subscriber leaves. A server
// before 2.15 miscounts a delivery that finds no subscriber, and can take it for the
// last one allowed: the message then never comes again.
//
// It subscribes in a queue group of its own, which does not keep the consumer sending.
// It acknowledges nothing, so what only it has received is delivered again.
type standIn struct {
	js         *api.Client
	subject    string
	ackSubject string // of no message
	used       bool
}

// newStandIn returns nil if the consumer needs none.
func newStandIn(js *api.Client, info *api.ConsumerInfo) *standIn {
	if info.Config.AckPolicy == "none" || !wire.IsBefore(js.Conn.Link().ServerVersion, 2, 15) {
		return nil
	}
	unused := api.Ack{Stream: info.Stream, Consumer: info.Name, Deliveries: 1, StreamSeq: unusedSequence, ConsumerSeq: 1}
	return &standIn{js: js, subject: info.Config.DeliverSubject, ackSubject: unused.Subject()}
}

// relieve unsubscribes inbox, once. A drain of the connection waits for the stand-in to end.
func (s *standIn) relieve(inbox core.Inbox) {
	if s.used {
		return
	}
	s.used = true
	conn := s.js.Conn
	own, err := conn.Subscribe(s.subject, conn.NewInbox(), true, s)
	if err != nil {
		return // the connection has closed
	}
	_ = conn.Join(s, core.PhaseReads) // if that has begun, it lasts as long as it can
	unsubscribed := inbox.Drain()
	go func() {
		defer conn.Leave(s)
		defer own.Close()
		awaitDrain(conn, unsubscribed)
		select {
		case <-time.After(standInTime):
			s.awaitQueued()
		case <-conn.Context().Done():
		}
	}()
}

// awaitQueued waits until the server has sent what it had queued, or the client's timeout passes.
// The reply to an ack leaves through the same queue as the deliveries.
func (s *standIn) awaitQueued() {
	ctx, cancel := s.js.Bound(s.js.Conn.Context())
	defer cancel()
	_ = s.js.ConfirmAck(ctx, s.ackSubject, api.ProgressBody, core.InBackgroundOnLink) // a failure leaves nothing to wait for
}

func (*standIn) Borrows([]byte) bool { return true }
func (*standIn) Receive([]core.Msg)  {}
func (*standIn) Ended(error)         {} // permissions may forbid the group
func (*standIn) ConnDraining()       {}
func (*standIn) ConnClosed()         {}
