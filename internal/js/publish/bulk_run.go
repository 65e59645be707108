package publish

import (
	"bytes"
	"encoding/json"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nuid"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/wire"
)

const (
	// maxFlow is the most messages for one ack that a server grants.
	maxFlow = 500
	// flowWindow is how many acks may be outstanding.
	flowWindow = 4

	// A Bulk that makes no progress is looked at each tick. Time without a link, or behind
	// a backlog, does not count.
	tick         = 250 * time.Millisecond
	ticksPerEnd  = 4  // between requests to end a run
	ticksForAcks = 20 // until single acks are given up
	ticksInAll   = 60 // until all is, which is longer than an election
)

// The operations of fast ingest.
const (
	opStart  = '0'
	opAppend = '1'
	opEnd    = '3' // stores nothing
)

type runState uint8

const (
	idle      runState = iota
	paused             // the last run could not begin
	opening            // its first message has been sent
	streaming          // the stream has answered that
	ending             // no more is sent
)

// A run is a series of messages, numbered from 1: a batch of fast ingest, or else
// publishes with an ack each.
//
// Whatever goes wrong, the run is ended. A server then says how many messages of a batch
// it has stored, and the rest begin the next run, so that nothing is lost or repeated. Only
// if it cannot say are they handed back.
type run struct {
	fast    bool
	state   runState
	reply   string // the start of its reply subjects
	base    uint64 // the index of its first message
	first   string // the subject of that
	flow    uint64 // messages for each ack
	link    uint64 // the reconnects when it began
	failure error  // why no answer is to be expected
}

// sendLocked sends what the run's window allows.
func (b *Bulk) sendLocked() {
	if b.state == streaming && b.link != b.js.Conn.Reconnects() {
		b.endRunLocked() // or messages would be stored behind those that the link has lost
	}
	if b.state == idle && b.next < b.tail {
		b.beginRunLocked()
	}
	for b.state == streaming && b.next < b.tail && b.next-b.head < flowWindow*b.flow {
		b.sendNextLocked(opAppend)
	}
	// A server acknowledges only whole flows, and at the end.
	if b.state == streaming && b.fast && (b.head < b.flushTo && b.flushTo <= b.next || b.next-b.head < b.flow && b.bytes >= b.maxBytes) {
		b.endRunLocked()
	}
}

func (b *Bulk) beginRunLocked() {
	e := b.at(b.next)
	b.run = run{
		fast: b.fast, state: opening, reply: b.prefix + nuid.Next() + ".",
		base: b.next, first: e.subject, flow: maxFlow, link: b.js.Conn.Reconnects(),
	}
	if b.fast {
		// Several flows of such messages must fit into the buffer.
		b.flow = uint64(min(max(b.maxBytes/flowWindow/max(len(e.body), 1), 1), maxFlow))
		b.reply += strconv.FormatUint(b.flow, 10) + ".fail."
	}
	b.sendNextLocked(opStart)
}

func (b *Bulk) sendNextLocked(op byte) {
	e := b.at(b.next)
	e.answered, e.err = false, nil
	switch err := b.sendFrameLocked(op, e.subject, e.body[:e.headerLen], e.body[e.headerLen:]); {
	case err == nil:
		b.next++
	case b.next > b.head:
		b.endRunLocked() // the message will be the first of the next
	case err == core.ErrDisconnected:
		b.state = paused
	default:
		b.finishLocked(err, false)
		b.movedLocked()
		b.state = paused
	}
}

// sendFrameLocked numbers a frame as the entry at next.
func (b *Bulk) sendFrameLocked(op byte, subject string, header, data []byte) error {
	token := strconv.AppendUint(b.token[:0], b.next-b.base+1, 10)
	if b.fast {
		token = append(token, '.', op, '.', '$', 'F', 'I')
	}
	b.frame = wire.Pub{Subject: subject, Reply: b.reply, Token: token, Header: header, Data: data}
	return b.js.Conn.Send(b.frame)
}

// endRunLocked may be repeated.
func (b *Bulk) endRunLocked() {
	if b.state < opening {
		return
	}
	b.state = ending
	if b.fast {
		// An old server would store the message, but for a rollup that none takes.
		_ = b.sendFrameLocked(opEnd, b.first, []byte("NATS/1.0\r\n"+api.HeaderRollup+": never\r\n\r\n"), nil) // watch repeats it
	}
}

// closeRunLocked settles a run whose entries before stored are dealt with. If doubt is
// nil, the server has none of the later ones.
func (b *Bulk) closeRunLocked(stored uint64, doubt error) {
	b.settleLocked(stored)
	// Those that nobody has heard, at the end, can be sent again in order.
	for b.next > b.head && b.at(b.next-1).err == core.ErrNoResponders {
		b.next--
	}
	for doubt != nil && b.head < b.next {
		if e := b.at(b.head); e.answered {
			b.finishAnsweredLocked(e)
		} else {
			b.finishLocked(doubt, true)
		}
	}
	if e := b.at(b.head); b.head < b.next && e.err != nil {
		b.finishAnsweredLocked(e) // the refusal that has ended a batch
	}
	b.next, b.state = b.head, idle
	b.movedLocked()
}

func (b *Bulk) settleLocked(upTo uint64) {
	for b.head < min(upTo, b.next) {
		b.finishAnsweredLocked(b.at(b.head))
	}
}

func (b *Bulk) finishAnsweredLocked(e *entry) {
	if e.err == core.ErrNoResponders {
		e.err = b.js.Err.NoStreamResponse
	}
	b.finishLocked(e.err, e.err != nil && !b.js.Err.IsRefusal(e.err) && !b.js.Err.WasUnheard(e.err))
}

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
		case !ours || err != nil || sequence == 0 || b.state < opening:
		case b.fast:
			b.onBatchReplyLocked(m, index, strings.HasPrefix(op, string(opEnd)))
		case b.head <= index && index < b.next:
			b.onAckLocked(m, b.at(index), &acks)
		}
	}
	b.movedLocked()
	b.sendLocked()
}

// batchReply is any reply in fast ingest.
type batchReply struct {
	Type   string
	Seq    uint64
	Msgs   uint64
	Error  *api.Error
	Stream string
	Batch  string
	Count  uint64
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
	switch kind {
	case replyFlowAck:
		b.settleLocked(b.base + r.Seq)
		b.flow = min(max(r.Msgs, 1), maxFlow)
		if b.state == opening {
			b.state = streaming
		}
	case replyFlowError:
		b.refuseEntryLocked(b.base+r.Seq-1, r.Error)
	case replyInterrupted:
		if b.state != ending {
			b.endRunLocked()
		}
	case replyNotBegun:
		b.next, b.state = b.head, paused
	case replyFinalAck:
		b.closeRunLocked(b.base+r.Count, nil)
	case replyPlainAck:
		b.fast = false
		b.closeRunLocked(b.base+1, nil)
	case replyDisabled:
		b.fast = false
		b.closeRunLocked(b.base, nil)
	case replyNeverOpened:
		b.closeRunLocked(index, nil)
	case replyBatchGone:
		b.state, b.failure = ending, b.js.Err.FromAPI(r.Error) // the final ack may still be on its way
	case replyRefusal:
		// The batch may go on behind such a refusal, and store what has been sent since.
		b.refuseEntryLocked(index, r.Error)
		if b.next > b.head && b.allAnsweredLocked(b.next) {
			b.closeRunLocked(b.next, nil)
		}
	}
}

func (b *Bulk) refuseEntryLocked(index uint64, refusal *api.Error) {
	if b.head <= index && index < b.next {
		e := b.at(index)
		e.answered, e.err = true, b.js.Err.FromAPI(refusal)
	}
	if b.state == streaming {
		b.endRunLocked()
	}
}

// onAckLocked takes the reply to a publish of its own.
func (b *Bulk) onAckLocked(m *core.Msg, e *entry, acks *AckReader) {
	switch {
	case m.Status == wire.StatusNoResponders:
		e.err, b.state = core.ErrNoResponders, ending
	case !bytes.Contains(m.Data, []byte(`"stream"`)):
		return // of some other subscriber
	default:
		_, e.err = acks.Read(b.js.Err, m.Data)
		if b.state == opening {
			b.state = streaming
		}
	}
	e.answered = true
	for e := b.at(b.head); b.head < b.next && e.answered && e.err != core.ErrNoResponders; e = b.at(b.head) {
		b.finishAnsweredLocked(e)
	}
	if b.state == ending && b.allAnsweredLocked(b.next) {
		b.closeRunLocked(b.head, core.ErrNoResponders)
		b.state = paused
	}
}

// allAnsweredLocked looks at the sent entries before one. In fast ingest, only a refusal answers an entry.
func (b *Bulk) allAnsweredLocked(before uint64) bool {
	for i := min(before, b.next); i > b.head; i-- {
		if !b.at(i - 1).answered {
			return false
		}
	}
	return true
}

// watch runs while there are entries, and acts when they stand still.
func (b *Bulk) watch() {
	for quiet, seen := 0, uint64(0); ; {
		pause := time.NewTimer(tick)
		select {
		case <-pause.C:
		case <-b.ctx.Done():
		case <-b.js.Conn.Context().Done():
		}
		pause.Stop()
		b.mu.Lock()
		quiet++
		if b.progress != seen {
			quiet, seen = 0, b.progress
		}
		if quiet > 0 {
			b.onQuietLocked(quiet)
		}
		b.watched = b.head < b.tail || b.state != idle && b.ctx.Err() == nil && b.js.Conn.Context().Err() == nil
		watched := b.watched
		b.mu.Unlock()
		if !watched {
			return
		}
		if quiet > 0 {
			_ = b.js.Conn.RoundTrip(b.ctx) // it fails only once all has been given up
		}
	}
}

func (b *Bulk) onQuietLocked(ticks int) {
	switch {
	case b.head == b.tail:
		if b.state != ending {
			b.endRunLocked() // or the server would time it out
		}
		b.state = idle
	case ticks >= ticksInAll:
		b.giveUpLocked(b.js.Err.NoStreamResponse)
	case b.state == paused:
		b.state = idle
	case b.fast && b.failure != nil && ticks > 1:
		b.closeRunLocked(b.head, b.failure)
	case b.fast && (b.state != ending || ticks%ticksPerEnd == 0 || b.link != b.js.Conn.Reconnects()):
		b.endRunLocked()
	case b.fast:
	case b.link != b.js.Conn.Reconnects() && ticks > 1:
		b.closeRunLocked(b.head, core.ErrDisconnected)
	case ticks%ticksForAcks == 0:
		progress := b.progress
		b.closeRunLocked(b.head, b.js.Err.AsyncPublishTimeout)
		b.progress = progress // the stream is as silent as before
	}
	b.sendLocked()
}
