package publish

import (
	"bytes"
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/wire"
)

// Borrows implements core.Receiver.
func (*Bulk) Borrows([]byte) bool { return false }

// Receive implements core.Receiver.
func (b *Bulk) Receive(msgs []core.Msg) {
	b.mu.Lock()
	defer b.mu.Unlock()
	var acks AckReader
	for i := range msgs {
		m := &msgs[i]
		rest, ours := strings.CutPrefix(m.Subject, b.reply)
		number, op, _ := strings.Cut(rest, ".")
		sequence, err := strconv.ParseUint(number, 10, 32)
		switch index := b.base + sequence - 1; {
		case !ours && m.Subject == b.traceSubject:
			b.onTraceLocked(m.Data)
		case !ours || err != nil || sequence == 0 || b.state < opening:
		case b.fast:
			b.onBatchReplyLocked(m, index, strings.HasPrefix(op, string(opEnd)))
		case b.head <= index && index < b.next:
			b.onAckLocked(m, index, &acks)
		}
	}
	b.movedLocked()
	b.sendLocked()
}

// noteReplyLocked takes a reply of the server's for the entry at index.
func (b *Bulk) noteReplyLocked(index uint64) {
	b.silent = 0
	if index == b.base && !b.began.IsZero() {
		b.answerTime, b.began = time.Since(b.began), time.Time{}
	}
}

// onTraceLocked takes the trace of a request to end a batch. One that is only traced
// does not pass a service import, unless the export allows that.
func (b *Bulk) onTraceLocked(data []byte) {
	type event struct{ Type string }
	var trace struct{ Events []event }
	if json.Unmarshal(data, &trace) == nil && slices.Contains(trace.Events, event{"si"}) {
		b.stopTracingLocked()
	}
}

// stopTracingLocked repeats the request to end a batch as an ordinary message.
func (b *Bulk) stopTracingLocked() {
	repeat := !b.cannotTrace && b.askedOn != ""
	b.cannotTrace = true
	if repeat {
		b.endRunLocked()
	}
}

// batchReply is any reply in fast ingest.
type batchReply struct {
	Type      string
	Seq       uint64
	Msgs      uint64
	Error     *api.Error
	Stream    string
	Batch     string
	Count     uint64
	Duplicate bool
}

// A replyTarget is the frame that a reply answers.
type replyTarget struct {
	first, end    bool // the batch's first message, or the request to end it
	afterRefusals bool // there are earlier messages, and each was refused
}

// A replyKind is what a reply means for its batch.
type replyKind uint8

const (
	replyForeign     replyKind = iota // of some other subscriber
	replyFlowAck                      // the messages up to Seq are dealt with
	replyFlowError                    // message Seq was refused
	replyInterrupted                  // a gap, or no leader
	replyNotBegun                     // no leader, or no room for another batch
	replyFinalAck                     // the batch has ended after Count messages
	replyPlainAck                     // an old server has stored the first message
	replyDisabled                     // the stream has no fast ingest, and has stored nothing
	replyNeverOpened                  // the refusal of its first message has ended the batch
	replyBatchGone                    // the server takes no more of the batch
	replyRefusal                      // of the message that it answers
)

// readBatchReply has no I/O, and changes nothing.
func readBatchReply(m *core.Msg, to replyTarget) (r batchReply, _ replyKind) {
	switch unheard := m.Status == wire.StatusNoResponders; {
	case unheard && to.first:
		return r, replyNotBegun
	case unheard:
		return r, replyInterrupted
	case json.Unmarshal(m.Data, &r) != nil:
		return r, replyForeign
	case r.Type == "ack":
		return r, replyFlowAck
	case r.Type == "err" && r.Error != nil:
		return r, replyFlowError
	case r.Type != "":
		return r, replyInterrupted
	case r.Error != nil:
		return r, kindOfError(r.Error.ErrCode, to)
	case r.Batch != "":
		return r, replyFinalAck
	case r.Stream != "" && to.first:
		return r, replyPlainAck
	}
	return r, replyForeign
}

func kindOfError(code uint16, to replyTarget) replyKind {
	switch {
	case code == api.CodeTooManyFast && to.first:
		return replyNotBegun
	case code == api.CodeFastDisabled && to.first:
		return replyDisabled
	case code == api.CodeFastUnknown && to.afterRefusals:
		return replyNeverOpened
	case to.end, code == api.CodeFastUnknown && !to.first, code == api.CodeFastDisabled:
		return replyBatchGone
	}
	return replyRefusal
}

// onBatchReplyLocked takes a reply to the entry at index, or to the end of the batch.
func (b *Bulk) onBatchReplyLocked(m *core.Msg, index uint64, toEnd bool) {
	r, kind := readBatchReply(m, replyTarget{
		first: index == b.base && !toEnd, end: toEnd,
		afterRefusals: b.head == b.base && index > b.base && b.allAnsweredLocked(index),
	})
	if kind != replyForeign {
		b.noteReplyLocked(index)
	}
	switch kind {
	case replyFlowAck:
		b.confirmLocked(b.base + r.Seq)
		b.flow = min(max(r.Msgs, 1), maxFlow)
		if b.state == opening {
			b.state = streaming
		}
	case replyFlowError:
		b.refuseEntryLocked(b.base+r.Seq-1, r.Error)
	case replyInterrupted:
		b.breakRunLocked()
	case replyNotBegun:
		b.next, b.state = b.head, paused
	case replyFinalAck:
		b.confirmLocked(b.base + r.Count)
		b.closeRunLocked(b.head, nil)
		if r.Duplicate { // a first message that is one ends its batch, and more may follow
			b.useSingleAcksLocked(singlesAfterRefusal)
		}
		if b.denials != nil { // more are on their way, which must not be taken for those of the next run
			b.state = paused
		}
	case replyPlainAck:
		b.allowsBatches = false
		b.closeRunLocked(b.base+1, nil)
	case replyDisabled:
		b.allowsBatches = false
		b.closeRunLocked(b.base, nil)
	case replyNeverOpened:
		b.closeRunLocked(index, nil)
	case replyBatchGone:
		b.state, b.failure = ending, b.js.Err.FromAPI(r.Error) // the final ack may still be on its way
	case replyRefusal:
		// The batch may go on behind such a refusal, and store what has been sent since.
		b.refuseEntryLocked(index, r.Error)
		if b.next > b.head {
			b.closeIfAnsweredLocked()
		}
	}
}

func (b *Bulk) refuseEntryLocked(index uint64, refusal *api.Error) {
	if b.head <= index && index < b.next {
		e := b.at(index)
		e.answered, e.err = true, b.js.Err.FromAPI(refusal)
	}
	b.useSingleAcksLocked(singlesAfterRefusal)
	b.breakRunLocked()
}

// confirmLocked takes the server's word that it has received the batch up to an entry.
func (b *Bulk) confirmLocked(upTo uint64) {
	for i := b.head; b.denials != nil && i < min(upTo, b.next); i++ {
		if e := b.at(i); e.denied { // the denial was of another message
			e.denied, e.err = false, nil
		}
	}
	b.settleLocked(upTo)
}

// onAckLocked takes the reply to a publish of its own.
func (b *Bulk) onAckLocked(m *core.Msg, index uint64, acks *AckReader) {
	e, unheard := b.at(index), m.Status == wire.StatusNoResponders
	if !unheard && !bytes.Contains(m.Data, []byte(`"stream"`)) {
		return // of some other subscriber
	}
	b.noteReplyLocked(index)
	if e.denied { // the denial was of an earlier message
		e.denied = false
		b.markDeniedLocked(e.subject, e.err)
	}
	e.answered = true
	if unheard {
		e.err, b.state = core.ErrNoResponders, ending
	} else {
		_, e.err = acks.Read(b.js.Err, m.Data)
	}
	if e.err != nil && !unheard && !e.risky {
		b.useSingleAcksLocked(singlesAfterRefusal)
	}
	b.finishSinglesLocked()
}

// finishSinglesLocked follows an answer in a run of single acks.
func (b *Bulk) finishSinglesLocked() {
	if b.state == opening {
		b.state = streaming
	}
	for e := b.at(b.head); b.head < b.next && e.answered && e.err != core.ErrNoResponders; e = b.at(b.head) {
		b.finishAnsweredLocked(e)
	}
	b.closeIfAnsweredLocked()
}
