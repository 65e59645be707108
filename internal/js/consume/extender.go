package consume

import (
	"cmp"
	"time"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/pending"
	"github.com/hawser/hawser/internal/wire"
)

const (
	defaultAckWait = 30 * time.Second // the server's

	// ticksPerAckWait leaves a handler most of the AckWait, and lets an extension go missing.
	ticksPerAckWait = 4
	// maxIdleTicks is how long waiting messages are extended while the application takes
	// none. After that the server may give them to an instance that is not stuck.
	maxIdleTicks = 2 * ticksPerAckWait

	// Extensions must not hold up the application's own acks. So only the oldest messages of
	// a backlog get them, and none does while the link has so many bytes left to write.
	maxExtended = 2048
	maxUnsent   = 256 << 10
)

// An extender keeps the AckWait of messages from running out in the client, by telling
// the server that they are in progress. It is guarded by the lock of their queue, and its
// timer runs only while there are such messages.
type extender struct {
	conn     core.Conn
	consumer Consumer
	queue    *pending.Queue // nil if the messages need no acks

	timer     *time.Timer
	armed     bool
	stopped   bool  // the backlog has been given up
	handed    int64 // the queue's count of deliveries at the last tick
	idleTicks int   // since that has changed
	expired   int64 // the messages up to this count have had their AckWait run out
	retained  map[*Retained]struct{}
}

func (e *extender) init(conn core.Conn, consumer Consumer, queue *pending.Queue) {
	if consumer.needsAcks() {
		*e = extender{conn: conn, consumer: consumer, queue: queue}
	}
}

// ackWaitOf returns the least time that a consumer allows for an ack.
func ackWaitOf(cfg *api.ConsumerSettings) time.Duration {
	ackWait := cfg.AckWait
	for _, step := range cfg.BackOff {
		ackWait = tighter(ackWait, step)
	}
	return cmp.Or(max(ackWait, 0), defaultAckWait)
}

// startLocked follows the arrival of messages.
func (e *extender) startLocked() {
	if e.armed || e.queue == nil || e.queue.WaitingLocked().Msgs+len(e.retained) == 0 {
		return
	}
	e.armed = true
	period := max(ackWaitOf(&e.consumer.CachedInfo().Config)/ticksPerAckWait, time.Millisecond)
	if e.timer == nil {
		e.timer = time.AfterFunc(period, e.tick)
	} else {
		e.timer.Reset(period)
	}
}

func (e *extender) tick() {
	congested := e.conn.Link().Unsent > maxUnsent
	e.queue.Lock()
	defer e.queue.Unlock()
	e.armed = false
	if e.conn.Context().Err() != nil {
		return
	}
	for m := range e.retained {
		e.extend(m.Reply)
	}
	waiting := !e.stopped && e.extendBacklogLocked(congested)
	if waiting || len(e.retained) > 0 {
		e.startLocked()
	}
}

// extendBacklogLocked reports whether any messages wait.
func (e *extender) extendBacklogLocked(congested bool) bool {
	delivered, waiting := e.queue.DeliveredLocked(), int64(e.queue.WaitingLocked().Msgs)
	taken := delivered - e.handed
	e.handed = delivered
	e.idleTicks++
	if taken > 0 || waiting == 0 {
		e.idleTicks = 0
	}
	switch {
	case e.idleTicks >= maxIdleTicks+ticksPerAckWait:
		e.expired = delivered + waiting
	case e.idleTicks > maxIdleTicks, congested:
	case taken >= 4*waiting: // all will be taken long before the next tick
	default:
		position := delivered
		for reply := range e.queue.RepliesLocked() {
			position++
			if position > delivered+maxExtended {
				break
			}
			if position > e.expired {
				e.extend(reply)
			}
		}
	}
	return waiting > 0
}

func (e *extender) extend(reply string) {
	_ = e.conn.Send(wire.Pub{Subject: reply, Data: api.ProgressBody}) // it fails without a link, which the connection reports
}

// retainLocked extends m until releaseLocked, however long that takes.
func (e *extender) retainLocked(m *Retained) {
	if e.retained == nil {
		e.retained = make(map[*Retained]struct{})
	}
	e.retained[m] = struct{}{}
	e.startLocked()
}

func (e *extender) releaseLocked(m *Retained) {
	delete(e.retained, m)
	e.stopTimerLocked()
}

// stopLocked gives the backlog up, and returns the ack subjects of the messages to hand back.
func (e *extender) stopLocked() (unread []string) {
	if e.queue == nil {
		return nil
	}
	e.stopped = true
	e.stopTimerLocked()
	lapsed := e.expired - e.queue.DeliveredLocked()
	cfg := &e.consumer.CachedInfo().Config
	for reply := range e.queue.RepliesLocked() {
		if lapsed <= 0 || isLastDelivery(cfg, reply) {
			unread = append(unread, reply)
		}
		lapsed--
	}
	return unread
}

func (e *extender) stopTimerLocked() {
	if e.stopped && len(e.retained) == 0 && e.armed && e.timer.Stop() {
		e.armed = false
	}
}
