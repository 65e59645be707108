package consume

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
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
	if consumer.CachedInfo().Config.AckPolicy != "none" {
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
	e.backlog.Lock()
	defer e.backlog.Unlock()
	e.armed = false
	if e.conn.Context().Err() != nil {
		return
	}
	for m := range e.retained {
		e.extend(m.Reply)
	}
	waiting := !e.stopped && e.extendBacklogLocked()
	if waiting || len(e.retained) > 0 {
		e.startLocked()
	}
}

// extendBacklogLocked reports whether any messages wait.
func (e *extender) extendBacklogLocked() bool {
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
	case e.idleTicks > maxIdleTicks:
	case taken >= 4*int64(now.Msgs): // all will be taken long before the next tick
	default:
		for reply := range e.unexpiredLocked() {
			e.extend(reply)
		}
	}
	return now.Msgs > 0
}

func (e *extender) extend(reply string) {
	_ = e.conn.Send(reply, "", api.ProgressBody) // it fails without a link, which the connection reports
}

// unexpiredLocked leaves out the messages that another instance may have by now.
func (e *extender) unexpiredLocked() iter.Seq[string] {
	return func(yield func(string) bool) {
		position := e.backlog.BacklogLocked().Delivered
		for reply := range e.backlog.RepliesLocked() {
			position++
			if position > e.expired && !yield(reply) {
				return
			}
		}
	}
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
		_ = conn.Send(reply, "", api.NakBody) // without a link they come after their AckWait
	}
}

// lossOf returns an error if any of the messages that are given up will not come again.
func lossOf(cfg *api.ConsumerSettings, replies []string) error {
	var lost []uint64
	for _, reply := range replies {
		if isLastDelivery(cfg, reply) {
			ack, _ := api.ParseAck(reply)
			lost = append(lost, ack.StreamSeq)
		}
	}
	if lost == nil {
		return nil
	}
	return fmt.Errorf("%w: %d were not handled in the last delivery that MaxDeliver allows, from sequence %d to %d",
		core.ErrSlowConsumer, len(lost), slices.Min(lost), slices.Max(lost))
}
