package consume

import (
	"time"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/wire"
)

// standInTime is how long a server gets to send what a consumer had queued when it saw the UNSUB.
const standInTime = 250 * time.Millisecond

// A standIn receives what a push consumer sends while its subscriber leaves. A server
// before 2.15 miscounts a delivery that finds no subscriber, and can take it for the
// last one allowed: the message then never comes again.
//
// It subscribes in a queue group of its own, which does not keep the consumer sending.
// It acknowledges nothing, so what only it has received is delivered again.
type standIn struct {
	subject string
	used    bool
}

// newStandIn returns nil if the consumer needs none.
func newStandIn(conn core.Conn, cfg *api.ConsumerSettings) *standIn {
	if cfg.AckPolicy == "none" || !wire.IsBefore(conn.Link().ServerVersion, 2, 15) {
		return nil
	}
	return &standIn{subject: cfg.DeliverSubject}
}

// relieve unsubscribes inbox, once. A drain of the connection waits for the stand-in to end.
func (s *standIn) relieve(conn core.Conn, inbox core.Inbox) {
	if s.used {
		return
	}
	s.used = true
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
		case <-conn.Context().Done():
		}
	}()
}

func (*standIn) Borrows([]byte) bool { return true }
func (*standIn) Receive([]core.Msg)  {}
func (*standIn) Ended(error)         {} // permissions may forbid the group
func (*standIn) ConnDraining()       {}
func (*standIn) ConnClosed()         {}
