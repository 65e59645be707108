package publish

import (
	"strconv"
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

	// singlesAfterRisk is how many messages get an ack each after one that is likely to be
	// refused. It spreads the round trips of the change.
	singlesAfterRisk = flowWindow * maxFlow
	// singlesAfterRefusal is the same after a refusal that was not foreseen. A batch that
	// ends so repeats up to one window, which this keeps to a tenth of the messages.
	singlesAfterRefusal = 10 * flowWindow * maxFlow
)

// The operations of fast ingest.
const (
	opStart  = '0'
	opAppend = '1'
	opCommit = '2' // stores its message, and ends the batch
	opEnd    = '3' // stores nothing
)

type runState uint8

const (
	idle      runState = iota
	paused             // the next run waits for a tick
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
//
// Plain subscribers receive all that is sent to the stream's subjects. So a batch ends with
// one of the program's messages, and the latest is held back for that. And since a refusal
// ends a batch, whose later messages must be sent again, single acks are used where
// refusals are likely. A batch could instead pass over refusals and gaps, but its count
// would then prove nothing after a lost link.
type run struct {
	fast    bool
	state   runState
	reply   string    // the start of its reply subjects
	base    uint64    // the index of its first message
	sentTo  uint64    // next, when it was closed
	first   string    // the subject of its first message
	flow    uint64    // messages for each ack
	link    uint64    // the reconnects when it began, or its end was last asked for
	began   time.Time // zero once its first message is answered
	silent  int       // ticks since the latest reply
	failure error     // why no answer is to be expected

	committed bool             // its last message has been sent as such
	broken    bool             // a reply has ended it early
	askedOn   string           // the subject of the latest request to end it
	denials   map[string]error // by subject
}

// sendLocked sends what the run's window allows.
func (b *Bulk) sendLocked() {
	if b.state == streaming && b.link != b.js.Conn.Reconnects() {
		b.endRunLocked() // or messages would be stored behind those that the link has lost
	}
	for b.next < b.tail && (b.state == idle || b.state == streaming && b.next-b.head < flowWindow*b.flow) {
		batched := b.suitsBatchLocked(b.next)
		switch {
		case batched && b.state == streaming && !b.fast:
			b.endRunLocked()
		case batched && b.next+1 == b.tail && !b.isLatestDueLocked():
			b.lingerLocked()
			return
		case b.state == idle:
			b.beginRunLocked(batched)
		default:
			b.sendNextLocked(opAppend)
		}
	}
}

func (b *Bulk) suitsBatchLocked(index uint64) bool {
	return b.allowsBatches && index >= b.singleTo && !b.at(index).risky
}

// useSingleAcksLocked keeps so many of the next messages out of batches.
func (b *Bulk) useSingleAcksLocked(count uint64) { b.singleTo = max(b.singleTo, b.next+count) }

// isLatestDueLocked reports whether the latest message must end its batch, and not wait
// for another. A server acknowledges only whole flows, and at the end.
func (b *Bulk) isLatestDueLocked() bool {
	return b.head < b.flushTo || b.next < b.dueTo || b.bytes >= b.maxBytes && b.next-b.head < max(b.flow, 1)
}

// endsBatchLocked reports whether the entry at next is the last of its batch.
func (b *Bulk) endsBatchLocked() bool {
	after := b.next + 1
	return after == b.tail || !b.suitsBatchLocked(after) || b.head < b.flushTo && b.flushTo <= after
}

func (b *Bulk) beginRunLocked(fast bool) {
	e := b.at(b.next)
	b.run = run{
		fast: fast, state: opening, reply: b.prefix + nuid.Next() + ".",
		base: b.next, first: e.subject, flow: maxFlow, link: b.js.Conn.Reconnects(), began: time.Now(),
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
	e.denied = false
	if e.risky {
		b.useSingleAcksLocked(singlesAfterRisk)
	}
	if b.fast && b.endsBatchLocked() {
		op = opCommit
	}
	switch err := b.sendFrameLocked(op, e.subject, e.body[:e.headerLen], e.body[e.headerLen:]); {
	case err == nil && op == opCommit:
		b.next++
		b.state, b.committed = ending, true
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

// endRunLocked sends no more of the run, and asks the server to end a batch. It may be repeated.
func (b *Bulk) endRunLocked() {
	if b.state < opening {
		return
	}
	b.state = ending
	if !b.fast {
		b.closeIfAnsweredLocked()
		return
	}
	subject, err := b.allowedSubjectLocked()
	if err != nil {
		b.failure = err
		return
	}
	// An old server would store the message, but for a rollup that none takes.
	header := "NATS/1.0\r\n" + api.HeaderRollup + ": never\r\n"
	if !b.cannotTrace {
		// A message that is only traced reaches the stream, and no subscriber.
		header += "Nats-Trace-Only: true\r\nNats-Trace-Dest: " + b.traceSubject + "\r\n"
	}
	link := b.js.Conn.Reconnects()
	if b.sendFrameLocked(opEnd, subject, []byte(header+"\r\n"), nil) == nil { // or else watch repeats it
		b.link, b.askedOn = link, subject
	}
}

// breakRunLocked sends no more of a batch. The server mostly ends it unasked, or else watch asks.
func (b *Bulk) breakRunLocked() { b.state, b.broken = ending, true }

// closeIfAnsweredLocked closes an ending run that needs no word of the server.
func (b *Bulk) closeIfAnsweredLocked() {
	if b.state != ending || !b.allAnsweredLocked(b.next) {
		return
	}
	b.closeRunLocked(b.head, core.ErrNoResponders)
	if b.head < b.sentTo {
		b.state = paused
	}
}

// closeRunLocked settles a run whose entries before stored are dealt with. If doubt is
// nil, the server has none of the later ones.
func (b *Bulk) closeRunLocked(stored uint64, doubt error) {
	b.sentTo = b.next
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

// allAnsweredLocked looks at the sent entries before one. In fast ingest, only a refusal answers an entry.
func (b *Bulk) allAnsweredLocked(before uint64) bool {
	for i := min(before, b.next); i > b.head; i-- {
		if !b.at(i - 1).answered {
			return false
		}
	}
	return true
}
