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

// A msgCopier moves the messages of one route out of the read buffer. Its slabs start at
// one message and double, so a route that is seldom heard wastes nothing.
type msgCopier struct {
	subject string // the last one seen, which the next is likely to repeat
	msgs    slab.Slab[Msg]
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
	case len(m.Data) > smallBody, alone:
		m.Data = append([]byte{}, data...)
	default:
		m.Data = c.newData(data)
	}
	if m.Subject != c.subject {
		c.subject = c.newString(m.Subject)
		copied += len(m.Subject)
	}
	m.Reply = c.newString(m.Reply)
	if ok = len(header) == 0; !ok {
		var status int
		values := &c.values
		if alone || m.BodyLen > smallBody {
			values = nil
		}
		m.Header, status, ok = wire.DecodeHeaderIn(values, c.newString(asString(header)))
		m.Status, decoded = uint16(status), wire.DecodedSize(header, len(m.Header))
	}
	// The allocator adds up to a fifth to what is copied.
	m.Subject, m.HeaderLen, m.Memory = c.subject, 0, int32(min(msgOverhead+copied+copied/5+decoded, math.MaxInt32))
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
	if b == "" || len(b) > smallBody {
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
