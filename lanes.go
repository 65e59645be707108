package hawser

import (
	"math"
	"strings"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/slab"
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
	laneCount = 16
	// maxEngineBatch bounds the memory that a lane keeps for an inbox of the engine.
	maxEngineBatch = 256
)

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
	sid       uint64
	route     *route
	list      msgList
	forEngine []core.Msg // in place of list
	subject   string     // the last one seen, which the next is likely to repeat

	msgs slab.Slab[Msg]
	data []byte
	text strings.Builder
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
		if !ln.isEmpty() && ln.route.pace == perReadLast {
			ls.handOver() // replies must not overtake what other lanes hold
		}
		ls.empty(ln)
		*ln = lane{sid: op.SID, route: r, subject: r.subject, forEngine: ln.forEngine}
	}

	var m core.Msg
	if !ln.decode(op, &m) {
		ls.nc.report(ln.route.sub, ErrBadHeaderMsg)
	}
	switch r := ln.route; {
	case r.engine != nil:
		ln.forEngine = append(ln.forEngine, m)
	case r.dropping:
		ln.list.push(newReceived(nil, &m, r.sub))
	default:
		ln.list.push(newReceived(&ln.msgs, &m, r.sub))
	}
	if ls.loaded = true; ln.route.pace == perMessage || len(ln.forEngine) == maxEngineBatch {
		ls.empty(ln)
	}
}

func (ln *lane) isEmpty() bool { return ln.list.head == nil && len(ln.forEngine) == 0 }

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
			if ln := &ls.bySID[i]; !ln.isEmpty() && ln.route.pace == pace {
				ls.empty(ln)
			}
		}
	}
}

func (ls *lanes) empty(ln *lane) {
	if ln.isEmpty() {
		return
	}
	ls.count()
	if r := ln.route; r.engine != nil {
		r.engine.Receive(ln.forEngine)
		clear(ln.forEngine)
		ln.forEngine = ln.forEngine[:0]
	} else {
		r.received.Add(int64(ln.list.count))
		r.to.receive(ln.list.take())
	}
	if ln.route.dropping {
		ln.msgs, ln.data = slab.Slab[Msg]{}, nil
		ln.text.Reset()
	}
}

func (ls *lanes) count() {
	if ls.msgs > 0 {
		ls.nc.inMsgs.Add(ls.msgs)
		ls.nc.inBytes.Add(ls.bytes)
		ls.msgs, ls.bytes = 0, 0
	}
}

// decode fills m with copies of the parts of op. It returns false if the header is malformed.
func (ln *lane) decode(op *wire.Op, m *core.Msg) (ok bool) {
	copied, decoded := len(op.Body)+len(op.Reply), 0
	switch data := op.Body[op.HeaderLen:]; {
	case op.Owned:
		m.Data, copied = data, copied+op.HeaderLen // the body has the header block too
	case len(op.Body) > smallBody, ln.route.dropping:
		m.Data = append([]byte{}, data...)
	default:
		m.Data = ln.newData(data)
	}
	if string(op.Subject) != ln.subject {
		ln.subject = ln.newString(op.Subject)
		copied += len(op.Subject)
	}
	if len(op.Reply) > 0 {
		m.Reply = ln.newString(op.Reply)
	}
	if ok = op.HeaderLen == 0; !ok {
		var status int
		m.Header, status, ok = wire.DecodeHeader(ln.newString(op.Body[:op.HeaderLen]))
		m.Status, decoded = uint16(status), wire.DecodedSize(op.Body[:op.HeaderLen], len(m.Header))
	}
	// The allocator adds up to a fifth to what is copied.
	m.Subject, m.BodyLen, m.Memory = ln.subject, int32(len(op.Body)), int32(min(msgOverhead+copied+copied/5+decoded, math.MaxInt32))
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
	m.size, m.status = from.BodyLen, from.Status
	m.footprintUnits = uint16(min((int(from.Memory)-1)>>m.footprintShift()+1, math.MaxUint16))
	return m
}

// slabBytes sizes the slab that follows one of previous bytes, for items of n.
func slabBytes(previous, n int) int { return max(n, min(2*previous, n*maxSlabMsgs, maxSlabBytes)) }

// newData caps the slice, so that a user's append cannot reach a neighbour.
func (ln *lane) newData(b []byte) []byte {
	n := len(b)
	if n == 0 {
		return []byte{}
	}
	if cap(ln.data)-len(ln.data) < n {
		ln.data = make([]byte, 0, slabBytes(cap(ln.data), n))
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
		size := slabBytes(ln.text.Cap(), len(b))
		ln.text.Reset()
		ln.text.Grow(size)
	}
	ln.text.Write(b)
	return ln.text.String()[ln.text.Len()-len(b):]
}
