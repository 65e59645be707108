package consume

import (
	"cmp"
	"iter"
	"sync"
	"time"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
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

// A backlog is the messages that wait for the application, in a Buffer or a Subscription.
type backlog interface {
	sync.Locker
	BacklogLocked() core.Backlog
	// RepliesLocked yields their ack subjects, oldest first.
	RepliesLocked() iter.Seq[string]
}

// An extender keeps the AckWait of messages from running out in the client, by telling
// the server that they are in progress. It is guarded by the lock of its backlog, and its
// timer runs only while there are such messages.
type extender struct {
	conn     core.Conn
	consumer Consumer
	backlog  backlog // nil if the messages need no acks

	timer     *time.Timer
	armed     bool
	stopped   bool  // the backlog has been given up
	handed    int64 // the backlog's Delivered at the last tick
	idleTicks int   // since that has changed
	expired   int64 // the messages up to this count have had their AckWait run out
	retained  map[*Retained]struct{}
}

func (e *extender) init(conn core.Conn, consumer Consumer, of backlog) {
	if consumer.needsAcks() {
		e.conn, e.consumer, e.backlog = conn, consumer, of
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
	if e.armed || e.backlog == nil {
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
	e.backlog.Lock()
	defer e.backlog.Unlock()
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
	now := e.backlog.BacklogLocked()
	taken := now.Delivered - e.handed
	e.handed = now.Delivered
	e.idleTicks++
	if taken > 0 || now.Msgs == 0 {
		e.idleTicks = 0
	}
	switch {
	case e.idleTicks >= maxIdleTicks+ticksPerAckWait:
		e.expired = now.Delivered + int64(now.Msgs)
	case e.idleTicks > maxIdleTicks, congested:
	case taken >= 4*int64(now.Msgs): // all will be taken long before the next tick
	default:
		position := now.Delivered
		for reply := range e.backlog.RepliesLocked() {
			position++
			if position > now.Delivered+maxExtended {
				break
			}
			if position > e.expired {
				e.extend(reply)
			}
		}
	}
	return now.Msgs > 0
}

func (e *extender) extend(reply string) {
	_ = e.conn.Send(reply, "", api.ProgressBody) // it fails without a link, which the connection reports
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
	if e.backlog == nil || e.stopped {
		return nil
	}
	e.stopped = true
	e.stopTimerLocked()
	lapsed := e.expired - e.backlog.BacklogLocked().Delivered
	cfg := &e.consumer.CachedInfo().Config
	for reply := range e.backlog.RepliesLocked() {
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
