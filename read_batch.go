package hawser

import (
	"math"
	"sync/atomic"
	"unsafe"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/view"
	"github.com/hawser/hawser/internal/wire"
)

const (
	slotCount = 16
	// maxEngineBatch bounds the memory that a slot keeps for an inbox of the engine.
	maxEngineBatch = 256
)

// readBatch turns parsed frames into Msgs, and gathers them by route so that each
// route is handed its messages once per read. It belongs to readLoop.
type readBatch struct {
	nc          *Conn
	bySID       [slotCount]routeSlot // a cache of the route table, indexed by sid
	loaded      bool                 // some slot holds messages
	msgs, bytes uint64               // not yet in the statistics
}

// A routeSlot serves one route at a time, so slabs never mix routes. A route that is
// dropping gets none, or else each message that it kept would pin those that it dropped.
type routeSlot struct {
	sid       uint64
	route     *route
	list      msgList
	forEngine []core.Msg // in place of list
	msgCopier
}

func (batch *readBatch) add(op *wire.Op) {
	batch.msgs++
	batch.bytes += uint64(len(op.Body))
	slot := &batch.bySID[op.SID%slotCount]
	if slot.sid != op.SID || slot.route == nil {
		r := batch.nc.routes.find(op.SID)
		if r == nil {
			return // sent before the server saw our UNSUB
		}
		batch.deliverEarly(slot)
		*slot = routeSlot{sid: op.SID, route: r, forEngine: slot.forEngine, msgCopier: msgCopier{subject: r.subject}}
	}

	r, m := slot.route, new(core.Msg)
	if r.engine != nil {
		slot.forEngine = append(slot.forEngine, core.Msg{})
		m = &slot.forEngine[len(slot.forEngine)-1]
	}
	borrow(op, m)
	if r.borrower != nil && r.borrower.Borrows(op.Reply) {
		m.Memory = int32(min(view.Footprint(m), math.MaxInt32))
	} else if !slot.keep(m, r.dropping) {
		batch.nc.report(r.sub, ErrBadHeaderMsg)
	}
	switch {
	case r.engine != nil:
	case r.dropping:
		slot.list.push(newReceived(nil, m, r.sub))
	default:
		slot.list.push(newReceived(&slot.msgs, m, r.sub))
	}
	if batch.loaded = true; r.mode == perMessage || len(slot.forEngine) == maxEngineBatch {
		batch.deliverEarly(slot)
	}
}

func (batch *readBatch) deliverEarly(slot *routeSlot) {
	if !slot.isEmpty() && slot.route.mode == perReadLast {
		batch.deliver() // replies must not overtake what other slots hold
	}
	batch.deliverSlot(slot)
}

func (slot *routeSlot) isEmpty() bool { return slot.list.head == nil && len(slot.forEngine) == 0 }

// deliver gives every route its messages. Replies go last, so that a request
// that returns finds the messages that came before its reply.
func (batch *readBatch) deliver() {
	batch.count()
	if !batch.loaded {
		return
	}
	batch.loaded = false
	for _, pace := range [...]deliveryMode{perRead, perReadLast} {
		for i := range batch.bySID {
			if slot := &batch.bySID[i]; !slot.isEmpty() && slot.route.mode == pace {
				batch.deliverSlot(slot)
			}
		}
	}
}

func (batch *readBatch) deliverSlot(slot *routeSlot) {
	if slot.isEmpty() {
		return
	}
	batch.count()
	if r := slot.route; r.engine != nil {
		r.received.Add(int64(len(slot.forEngine)))
		r.engine.Receive(slot.forEngine)
		clear(slot.forEngine)
		slot.forEngine = slot.forEngine[:0]
	} else {
		r.received.Add(int64(slot.list.count))
		r.to.receive(slot.list.take())
	}
	if slot.route.dropping {
		slot.msgCopier = msgCopier{subject: slot.subject}
	}
}

func (batch *readBatch) count() {
	if batch.msgs > 0 {
		atomic.AddUint64(&batch.nc.InMsgs, batch.msgs)
		atomic.AddUint64(&batch.nc.InBytes, batch.bytes)
		batch.msgs, batch.bytes = 0, 0
	}
}

// borrow points m at the read buffer, which stays as it is until the batch is delivered.
func borrow(op *wire.Op, m *core.Msg) {
	m.Subject, m.Reply, m.Data = asString(op.Subject), asString(op.Reply), op.Body
	m.BodyLen, m.HeaderLen, m.OwnsData = int32(len(op.Body)), int32(op.HeaderLen), op.Owned
}

// asString is for a string that is dropped before b changes.
func asString(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }
