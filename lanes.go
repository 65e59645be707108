package hawser

import (
	"strings"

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

const laneCount = 16

// lanes turns parsed frames into Msgs, and gathers them by route so that each
// route is handed its messages once per read. It belongs to readLoop.
type lanes struct {
	nc          *Conn
	bySID       [laneCount]lane // a cache of the route table, indexed by sid
	loaded      bool            // some lane holds messages
	msgs, bytes uint64          // not yet in the statistics
}

// A lane serves one route at a time. Its slabs start at one message and double,
// so they never mix routes, and a route that is seldom heard wastes nothing.
// A route that is dropping gets none, or else each message that it kept would
// pin a slab of those that it dropped.
type lane struct {
	sid     uint64
	route   *route
	list    msgList
	subject string // the last one seen, which the next is likely to repeat

	slabSize int
	msgs     []Msg  // the length of both is what has been used, since
	data     []byte // changing only that costs no write barrier
	text     strings.Builder
}

func (ls *lanes) add(op *wire.Op) {
	ls.msgs++
	ls.bytes += uint64(len(op.Body))
	ln := &ls.bySID[op.SID%laneCount]
	if ln.sid != op.SID || ln.route == nil {
		r := ls.nc.routes.find(op.SID)
		if r == nil {
			return // sent before the server saw our UNSUB
		}
		ls.empty(ln)
		*ln = lane{sid: op.SID, route: r, subject: r.subject}
	}

	m, copied := ln.newMsg(op)
	decoded := 0
	if op.HeaderLen > 0 {
		header, status, ok := wire.DecodeHeader(ln.newString(op.Body[:op.HeaderLen]))
		if !ok {
			ls.nc.report(m.Sub, ErrBadHeaderMsg)
		}
		m.Header, m.status = header, uint16(status)
		if decoded = wire.DecodedSize(op.Body[:op.HeaderLen], len(header)); op.Owned {
			copied += op.HeaderLen // the body has the block too
		}
	}
	m.setFootprint(copied, decoded)
	ln.list.push(m)
	if ln.route.pace == perMessage {
		ls.empty(ln)
	} else {
		ls.loaded = true
	}
}

// handOver gives every route its messages. Replies go last, so that a request
// that returns finds the messages that came before its reply.
func (ls *lanes) handOver() {
	ls.count()
	if !ls.loaded {
		return
	}
	ls.loaded = false
	for _, pace := range [...]pace{perRead, perReadLast} {
		for i := range ls.bySID {
			if ln := &ls.bySID[i]; ln.list.head != nil && ln.route.pace == pace {
				ls.empty(ln)
			}
		}
	}
}

func (ls *lanes) empty(ln *lane) {
	if ln.list.head != nil {
		ls.count()
		ln.route.received.Add(int64(ln.list.count))
		ln.route.to.receive(ln.list.take())
		if ln.route.dropping {
			ln.slabSize, ln.msgs, ln.data = 0, nil, nil
			ln.text.Reset()
		}
	}
}

func (ls *lanes) count() {
	if ls.msgs > 0 {
		ls.nc.inMsgs.Add(ls.msgs)
		ls.nc.inBytes.Add(ls.bytes)
		ls.msgs, ls.bytes = 0, 0
	}
}

// newMsg also returns how many bytes of op the message has a copy of.
func (ln *lane) newMsg(op *wire.Op) (m *Msg, copied int) {
	copied = len(op.Body) + len(op.Reply)
	switch data := op.Body[op.HeaderLen:]; {
	case op.Owned:
		m = &Msg{Data: data}
	case len(op.Body) > smallBody, ln.route.dropping:
		m = &Msg{Data: append([]byte{}, data...)}
	default:
		if len(ln.msgs) == cap(ln.msgs) {
			ln.slabSize = min(max(2*ln.slabSize, 1), maxSlabMsgs)
			ln.msgs = make([]Msg, 0, ln.slabSize)
		}
		ln.msgs = ln.msgs[:len(ln.msgs)+1]
		m = &ln.msgs[len(ln.msgs)-1]
		m.Data = ln.newData(data)
	}
	if string(op.Subject) != ln.subject {
		ln.subject = ln.newString(op.Subject)
		copied += len(op.Subject)
	}
	if len(op.Reply) > 0 {
		m.Reply = ln.newString(op.Reply)
	}
	m.Subject, m.Sub, m.size = ln.subject, ln.route.sub, int32(len(op.Body))
	return m, copied
}

// slabBytes sizes a slab for items of n bytes.
func (ln *lane) slabBytes(n int) int { return max(n, min(n*ln.slabSize, maxSlabBytes)) }

// newData caps the slice, so that a user's append cannot reach a neighbour.
func (ln *lane) newData(b []byte) []byte {
	n := len(b)
	if n == 0 {
		return []byte{}
	}
	if cap(ln.data)-len(ln.data) < n {
		ln.data = make([]byte, 0, ln.slabBytes(n))
	}
	start := len(ln.data)
	ln.data = append(ln.data, b...)
	return ln.data[start : start+n : start+n]
}

// newString uses a Builder as a slab: it only ever appends, so its String can
// be sliced without a copy.
func (ln *lane) newString(b []byte) string {
	if len(b) > smallBody {
		return string(b)
	}
	if ln.text.Cap()-ln.text.Len() < len(b) {
		ln.text.Reset()
		ln.text.Grow(ln.slabBytes(len(b)))
	}
	ln.text.Write(b)
	return ln.text.String()[ln.text.Len()-len(b):]
}
