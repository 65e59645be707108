package outbound

import (
	"github.com/hawser/hawser/internal/wire"
)

// Most -ERRs that refuse a SUB do not say which. But the server answers in
// order, so with a PING between any two SUBs, an -ERR is about the one SUB that
// the next PONG would confirm.

// Sub is one SUB on the wire.
type Sub struct {
	Subject, Queue string
	SID            uint64 // never 0
	Max            int64  // the messages after which the server ends it; 0 for no end
}

// Subscribe queues a SUB. Without a link it has no meaning.
func (w *Writer) Subscribe(s Sub) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.link != nil {
		w.appendSubLocked(s)
	}
}

// appendSubLocked needs a link.
func (w *Writer) appendSubLocked(s Sub) {
	l := w.link
	if l.unpingedSub != 0 {
		w.pingLocked(l, l.Now()).separator = true
	}
	w.appendRawLocked(wire.AppendSub(make([]byte, 0, 128), s.Subject, s.Queue, s.SID))
	l.unpingedSub = s.SID
	if s.Max > 0 {
		w.appendUnsubLocked(s.SID, s.Max)
	}
}

// NextUnconfirmedSub returns the sid of the SUB that the next PONG would confirm, or 0.
func (w *Writer) NextUnconfirmedSub(l *Link) uint64 {
	w.mu.Lock()
	defer w.mu.Unlock()
	if l.pings.Len() > 0 {
		return l.pings.Items()[0].sub
	}
	return l.unpingedSub
}

// Unsubscribe queues an UNSUB, which takes effect after so many messages, or with
// 0 at once. Without a link it has no meaning.
func (w *Writer) Unsubscribe(sid uint64, after int64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.link != nil {
		w.appendUnsubLocked(sid, after)
	}
}

// UnsubscribeOn queues an UNSUB for each sid, unless l is no longer the link.
func (w *Writer) UnsubscribeOn(l *Link, sids []uint64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.link != l {
		return
	}
	for _, sid := range sids {
		w.appendUnsubLocked(sid, 0)
	}
}

func (w *Writer) appendUnsubLocked(sid uint64, after int64) {
	w.appendRawLocked(wire.AppendUnsub(make([]byte, 0, 32), sid, after))
}
