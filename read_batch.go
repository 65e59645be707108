package hawser

import (
	"math"
	"strings"
	"sync/atomic"
	"unsafe"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/slab"
	"github.com/hawser/hawser/internal/view"
	"github.com/hawser/hawser/internal/wire"
)

// Small messages are cut from slabs, which are never reused, so a Msg belongs
// to its user for good. Keeping one keeps its slab mates, at most
// maxSlabMsgs*smallBody bytes of them. The sizes just fill allocator classes
// with long spans, which halves the collector's sweeping.
const (
	smallBody    = 512
	maxSlabMsgs  = 29
	maxSlabBytes = 3456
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

// A routeSlot serves one route at a time. Its slabs start at one message and double,
// so they never mix routes, and a route that is seldom heard wastes nothing.
// A route that is dropping gets none, or else each message that it kept would
// pin a slab of those that it dropped.
type routeSlot struct {
	sid       uint64
	route     *route
	list      msgList
	forEngine []core.Msg // in place of list
	subject   string     // the last one seen, which the next is likely to repeat

	msgs slab.Slab[Msg]
	data []byte
	text strings.Builder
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
		if !slot.isEmpty() && slot.route.mode == perReadLast {
			batch.deliver() // replies must not overtake what other slots hold
		}
		batch.deliverSlot(slot)
		*slot = routeSlot{sid: op.SID, route: r, subject: r.subject, forEngine: slot.forEngine}
	}

	r, m := slot.route, new(core.Msg)
	if r.engine != nil {
		slot.forEngine = append(slot.forEngine, core.Msg{})
		m = &slot.forEngine[len(slot.forEngine)-1]
	}
	if r.borrower != nil && r.borrower.Borrows(op.Reply) {
		borrow(op, m)
	} else if !slot.decode(op, m) {
		batch.nc.report(r.sub, ErrBadHeaderMsg)
	}
	switch {
	case r.engine != nil:
	case r.dropping:
		slot.list.push(newReceived(nil, m, r.sub))
	default:
		slot.list.push(newReceived(&slot.msgs, m, r.sub))
	}
	if batch.loaded = true; slot.route.mode == perMessage || len(slot.forEngine) == maxEngineBatch {
		batch.deliverSlot(slot)
	}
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
		slot.msgs, slot.data = slab.Slab[Msg]{}, nil
		slot.text.Reset()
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
	m.BodyLen, m.HeaderLen = int32(len(op.Body)), int32(op.HeaderLen)
	m.Memory = int32(min(view.Footprint(m), math.MaxInt32))
}

// asString is for a string that is dropped before b changes.
func asString(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }

// decode fills m with copies of the parts of op. It returns false if the header is malformed.
func (slot *routeSlot) decode(op *wire.Op, m *core.Msg) (ok bool) {
	copied, decoded := len(op.Body)+len(op.Reply), 0
	switch data := op.Body[op.HeaderLen:]; {
	case op.Owned:
		m.Data, copied = data, copied+op.HeaderLen // the body has the header block too
	case len(op.Body) > smallBody, slot.route.dropping:
		m.Data = append([]byte{}, data...)
	default:
		m.Data = slot.newData(data)
	}
	if string(op.Subject) != slot.subject {
		slot.subject = slot.newString(op.Subject)
		copied += len(op.Subject)
	}
	if len(op.Reply) > 0 {
		m.Reply = slot.newString(op.Reply)
	}
	if ok = op.HeaderLen == 0; !ok {
		var status int
		m.Header, status, ok = wire.DecodeHeader(slot.newString(op.Body[:op.HeaderLen]))
		m.Status, decoded = uint16(status), wire.DecodedSize(op.Body[:op.HeaderLen], len(m.Header))
	}
	// The allocator adds up to a fifth to what is copied.
	m.Subject, m.BodyLen, m.Memory = slot.subject, int32(len(op.Body)), int32(min(msgOverhead+copied+copied/5+decoded, math.MaxInt32))
	return ok
}

// newReceived returns from as a Msg of sub, which is cut from msgs if it is small.
// msgs may be nil.
func newReceived(msgs *slab.Slab[Msg], from *core.Msg, sub *Subscription) (m *Msg) {
	if msgs != nil && from.BodyLen <= smallBody {
		m = msgs.New(maxSlabMsgs)
	} else {
		m = new(Msg)
	}
	m.Subject, m.Reply, m.Header, m.Data, m.Sub = from.Subject, from.Reply, Header(from.Header), from.Data, sub
	m.size = from.BodyLen
	m.state = uint32(from.Status)<<stateStatusShift | uint32(min((int(from.Memory)-1)>>m.footprintShift()+1, stateFootprint))
	return m
}

// slabBytes sizes the slab that follows one of previous bytes, for items of n.
func slabBytes(previous, n int) int { return max(n, min(2*previous, n*maxSlabMsgs, maxSlabBytes)) }

// newData caps the slice, so that a user's append cannot reach a neighbour.
func (slot *routeSlot) newData(b []byte) []byte {
	n := len(b)
	if n == 0 {
		return []byte{}
	}
	if cap(slot.data)-len(slot.data) < n {
		slot.data = make([]byte, 0, slabBytes(cap(slot.data), n))
	}
	start := len(slot.data)
	slot.data = append(slot.data, b...)
	return slot.data[start : start+n : start+n]
}

// newString uses a Builder as a slab: it only ever appends, so its String can
// be sliced without a copy.
func (slot *routeSlot) newString(b []byte) string {
	if len(b) > smallBody {
		return string(b)
	}
	if slot.text.Cap()-slot.text.Len() < len(b) {
		size := slabBytes(slot.text.Cap(), len(b))
		slot.text.Reset()
		slot.text.Grow(size)
	}
	slot.text.Write(b)
	return slot.text.String()[slot.text.Len()-len(b):]
}
