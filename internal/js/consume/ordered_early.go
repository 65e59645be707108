package consume

import (
	"bytes"
	"cmp"
	"strings"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/ordered"
)

// A consumer with little to send does so while the engine takes its last look at the stream, which
// saves a round trip. One with more has to wait, or on a slow link it would hold up the reply.
const (
	maxEarlyBytes = 64 << 10
	// deliveryOverhead is about what a delivery has beside the stored message, and
	// headersOnlySize what one without its data has in all.
	deliveryOverhead = 96
	headersOnlySize  = 192

	// maxEarlyMemory bounds what is held where that estimate was wrong.
	maxEarlyMemory = 4 << 20
)

// Prefetch implements ordered.Source.
func (o *OrderedPush) Prefetch(s *ordered.Stream, c ordered.Consumer) {
	size := cmp.Or(o.cfg.MessageSize, s.Bytes/max(s.Messages, 1)) + deliveryOverhead
	if o.cfg.HeadersOnly {
		size = headersOnlySize
	}
	o.queue.Lock()
	isFirst := !o.resumed
	if isFirst {
		o.before = s
	}
	if o.current != nil && c.Pending <= maxEarlyBytes/size {
		o.current.push.inbox.Resume()
	}
	o.queue.Unlock()
	if isFirst && o.onCreated != nil {
		o.onCreated(s)
	}
}

// earlyMsgs holds what a consumer sends before its messages may be admitted.
type earlyMsgs struct {
	msgs   []core.Msg
	memory int
}

// hold drops what comes beyond the bound, which then shows as a gap.
func (e *earlyMsgs) hold(msgs []core.Msg, borrowed bool) {
	for _, m := range msgs {
		if e.memory > maxEarlyMemory {
			return
		}
		if borrowed {
			m.Subject, m.Reply = strings.Clone(m.Subject), strings.Clone(m.Reply)
			m.Data = bytes.Clone(m.Data)
		}
		e.msgs = append(e.msgs, m)
		e.memory += int(m.Memory)
	}
}

func (e *earlyMsgs) take() []core.Msg {
	msgs := e.msgs
	*e = earlyMsgs{}
	return msgs
}
