package hawser

import (
	"math"
	"strings"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/pending"
	"github.com/hawser/hawser/internal/slab"
	"github.com/hawser/hawser/internal/view"
	"github.com/hawser/hawser/internal/wire"
)

// The read buffer shrinks once no read has brought burstBytes for calmTime.
const (
	burstBytes = 2 << 10
	calmTime   = 5 * time.Second
)

// reader is the state of one readLoop.
type reader struct {
	nc    *Conn
	link  *link
	batch readBatch
	// An error that may have been the server's last word, until more follows.
	lastServerErr *ServerError
}

// readLoop reads l until it ends, and is the only place where reconnecting
// starts: whoever else finds a link dead closes its socket. It never waits for
// anything but the socket, so a slow handler cannot hide a PONG.
func (nc *Conn) readLoop(l *link) {
	r := &reader{nc: nc, link: l, batch: readBatch{nc: nc}}
	l.fail(r.run())
	nc.out.Stop(l.Link)
	<-l.flushed
	close(l.done)
	nc.linkEnded(l)
	close(l.replaced)
}

func (r *reader) run() error {
	l, lastBurst := r.link, time.Duration(0)
	if l.filling != nil {
		<-l.filling // the next read repeats its error
	}
	for {
		// The handshake may have left bytes, so parsing comes first.
		err := r.parse()
		r.batch.deliver()
		if err != nil {
			return err
		}
		if l.LastHeard()-lastBurst > calmTime {
			l.parser.Shrink()
		}
		n, err := l.fill()
		switch {
		case err != nil && r.lastServerErr != nil:
			return r.lastServerErr
		case err != nil:
			return l.transportError("read", err)
		case n >= burstBytes:
			lastBurst = l.LastHeard()
		}
	}
}

// parse acts on every whole operation in the buffer.
func (r *reader) parse() error {
	var op wire.Op
	for {
		ok, err := r.link.parser.Next(&op)
		if err != nil {
			return &ProtocolError{Server: r.link.server.String(), Err: err}
		}
		if !ok {
			return nil
		}
		r.lastServerErr = nil
		if op.Kind == wire.KindMsg {
			r.batch.add(&op)
			continue
		}
		// Whoever waits for this operation expects the messages before it.
		r.batch.deliver()
		if err := r.control(&op); err != nil {
			return err
		}
	}
}

func (r *reader) control(op *wire.Op) error {
	switch op.Kind {
	case wire.KindPing:
		r.nc.out.AnswerPing(r.link.Link)
	case wire.KindPong:
		if !r.link.owesPong {
			r.nc.out.Pong(r.link.Link)
		}
		r.link.owesPong = false
	case wire.KindInfo:
		return r.info(op.Body)
	case wire.KindErr:
		return r.serverError(newServerError(r.link.server.String(), op.Body))
	}
	return nil
}

func (r *reader) info(body []byte) error {
	nc := r.nc
	info, err := r.link.parseInfo(body, nc.info.Load())
	if err != nil {
		return &ProtocolError{Server: r.link.server.String(), Err: err}
	}
	nc.mu.Lock()
	defer nc.mu.Unlock()
	nc.applyInfoLocked(r.link, info, true)
	nc.out.SetLimits(info.limits())
	return nil
}

// serverError returns e if it ends the link, and otherwise passes it to whom it concerns.
func (r *reader) serverError(e *ServerError) error {
	nc := r.nc
	switch {
	case e.kind.fatal:
		return e
	case e.kind.refusal:
		if refused := nc.routes.removeRefused(r.link, e); refused != nil {
			refused.to.Ended(forCallbacks(e))
			return nil
		}
	case e.kind.denies != deniesNothing:
		nc.replies.deny(e)
		return nil
	}
	if e.kind.denies == deniesNothing {
		r.lastServerErr = e
	}
	r.link.reported = e
	nc.report(nil, forCallbacks(e))
	return nil
}

const (
	slotCount = 16
	// maxSlotMsgs bounds the memory that a slot keeps.
	maxSlotMsgs = 256
)

// readBatch turns parsed frames into messages, and gathers them by route so that each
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
	sid   uint64
	route *route
	msgs  []core.Msg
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
		if slot.route != nil {
			slot.route.sub.queue.ForgetSlab() // so that a quiet subscription holds no memory
		}
		*slot = routeSlot{sid: op.SID, route: r, msgs: slot.msgs, msgCopier: msgCopier{subject: r.subject}}
	}

	slot.msgs = append(slot.msgs, core.Msg{})
	r, m := slot.route, &slot.msgs[len(slot.msgs)-1]
	borrow(op, m)
	if r.to.Borrows(op.Reply) {
		m.Memory = int32(min(view.Footprint(m), math.MaxInt32))
	} else if !slot.keep(m, r.dropping) {
		batch.nc.report(r.sub, ErrBadHeaderMsg)
	}
	batch.loaded = true
	if r.mode == perMessage || len(slot.msgs) == maxSlotMsgs {
		batch.deliverEarly(slot)
	}
}

func (batch *readBatch) deliverEarly(slot *routeSlot) {
	if !slot.isEmpty() && slot.route.mode == perReadLast {
		batch.deliver() // replies must not overtake what other slots hold
	}
	batch.deliverSlot(slot)
}

func (slot *routeSlot) isEmpty() bool { return len(slot.msgs) == 0 }

// deliver gives every route its messages. Replies go last, so that a request
// that returns finds the messages that came before its reply.
func (batch *readBatch) deliver() {
	batch.count()
	if !batch.loaded {
		return
	}
	batch.loaded = false
	for _, mode := range [...]deliveryMode{perRead, perReadLast} {
		for i := range batch.bySID {
			if slot := &batch.bySID[i]; !slot.isEmpty() && slot.route.mode == mode {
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
	slot.route.received.Add(int64(len(slot.msgs)))
	slot.route.to.Receive(slot.msgs)
	clear(slot.msgs)
	slot.msgs = slot.msgs[:0]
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
	m.Subject, m.Reply = asString(op.Subject), asString(op.Reply)
	m.Data, m.OwnsData = op.Body, op.Owned
	m.BodyLen, m.HeaderLen = int32(len(op.Body)), int32(op.HeaderLen)
}

// asString is for a string that is dropped before b changes.
func asString(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }

// maxSlabBytes bounds a slab of data or text, whose messages come from slabs too; see pending.SmallBody.
const maxSlabBytes = 3456

// A msgCopier moves the messages of one route out of the read buffer. Its slabs start at
// one message and double, so a route that is seldom heard wastes nothing.
type msgCopier struct {
	subject string            // the last one seen, which the next is likely to repeat
	values  slab.Slab[string] // of headers
	data    []byte
	text    strings.Builder
}

// keep replaces the parts of a borrowed message with copies, which with alone share
// no slab. It returns false if the header is malformed.
func (c *msgCopier) keep(m *core.Msg, alone bool) (ok bool) {
	header, data := m.RawHeader(), m.Data[m.HeaderLen:]
	copied, decoded := len(m.Data)+len(m.Reply), 0
	switch {
	case m.OwnsData:
		m.Data, copied = data, copied+len(header) // the body has the header block too
	case len(m.Data) > pending.SmallBody, alone:
		m.Data = append([]byte{}, data...)
	default:
		m.Data = c.newData(data)
	}
	if m.Subject != c.subject {
		c.subject = c.newString(m.Subject)
		copied += len(m.Subject)
	}
	m.Reply = c.newString(m.Reply)
	ok = len(header) == 0
	if !ok {
		var status int
		values := &c.values
		if alone || m.BodyLen > pending.SmallBody {
			values = nil
		}
		m.Header, status, ok = wire.DecodeHeaderIn(values, c.newString(asString(header)))
		m.Status, decoded = uint16(status), wire.DecodedSize(header, len(m.Header))
	}
	m.Subject, m.HeaderLen = c.subject, 0
	m.Memory = int32(min(msgOverhead+copied+copied/5+decoded, math.MaxInt32)) // the allocator adds up to a fifth
	return ok
}

// slabBytes sizes the slab that follows one of previous bytes, for items of n.
func slabBytes(previous, n int) int {
	return max(n, min(2*previous, n*pending.MaxSlabMsgs, maxSlabBytes))
}

// newData caps the slice, so that a user's append cannot reach a neighbour.
func (c *msgCopier) newData(b []byte) []byte {
	n := len(b)
	if n == 0 {
		return []byte{}
	}
	if cap(c.data)-len(c.data) < n {
		c.data = make([]byte, 0, slabBytes(cap(c.data), n))
	}
	start := len(c.data)
	c.data = append(c.data, b...)
	return c.data[start : start+n : start+n]
}

// newString uses a Builder as a slab: it only ever appends, so its String can
// be sliced without a copy.
func (c *msgCopier) newString(b string) string {
	if b == "" || len(b) > pending.SmallBody {
		return strings.Clone(b)
	}
	if c.text.Cap()-c.text.Len() < len(b) {
		size := slabBytes(c.text.Cap(), len(b))
		c.text.Reset()
		c.text.Grow(size)
	}
	c.text.WriteString(b)
	return c.text.String()[c.text.Len()-len(b):]
}
