package consume

import (
	"slices"
	"time"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
)

// A consumer has to go without a new message for a third of its AckWait, within these
// bounds, before that is a stall.
const (
	minStall = time.Second
	maxStall = 10 * time.Second
	// maxCheckGap is the longest wait between two requests about a suspicion that lasts.
	maxCheckGap = time.Minute
)

func stallTimeOf(cfg *api.ConsumerSettings) time.Duration {
	return min(max(ackWaitOf(cfg)/3, minStall), maxStall)
}

type stallReason uint8

const (
	notStalled stallReason = iota
	atMaxAckPending
	paused
)

// progress follows a consumer by its deliveries and heartbeats, so that the server is
// asked about a stall only when there is a sign of one. It does no I/O.
type progress struct {
	known       *api.ConsumerInfo // the report that the counts start from
	cursor      uint64            // the stream sequence up to which all has been delivered once
	sent        uint64            // the consumer sequence of the latest delivery to anybody
	received    uint64            // and of the latest to this reader
	backlogEnd  uint64            // sent gets this far with the messages that are known to wait
	pausedUntil time.Time
	alone       bool // every delivery comes here

	episode
}

// An episode lasts for as long as the cursor stays.
type episode struct {
	since      time.Time // zero until the next tick, which spares each read the clock
	idle       bool      // a heartbeat has shown that the cursor stays
	firstRetry time.Time
	retrying   bool // redeliveries recur, unlike those that follow one deploy
	reported   stallReason
	nextCheck  time.Time
	checkGap   time.Duration
}

// readerState is what the application is doing with its messages.
type readerState struct {
	busy    bool // it has some to handle
	failing bool // it keeps some for a retry
	freed   bool // it has acknowledged one since the latest came, which made room for the next
	pin     string
}

func newProgress(info *api.ConsumerInfo) progress {
	p := progress{alone: info.Config.DeliverSubject != "" && info.Config.DeliverGroup == ""}
	p.learn(info)
	return p
}

func (p *progress) learn(info *api.ConsumerInfo) {
	p.known, p.sent = info, info.Delivered.Consumer
	p.backlogEnd = p.sent + info.NumPending
	p.pausedUntil = time.Time{}
	if info.Paused && info.Config.PauseUntil != nil {
		p.pausedUntil = *info.Config.PauseUntil
	}
	p.moveTo(max(p.cursor, info.Delivered.Stream))
}

func (p *progress) moveTo(cursor uint64) {
	if cursor != p.cursor {
		p.cursor, p.episode = cursor, episode{}
	}
}

// read takes the messages of one read, and reports whether any is a delivery. It
// looks no further back than the last new one.
func (p *progress) read(msgs []core.Msg, now func() time.Time) (delivered bool) {
	for i := range slices.Backward(msgs) {
		ack, ok := api.ParseAck(msgs[i].Reply)
		if !ok {
			continue
		}
		if !delivered {
			delivered = true
			p.sent, p.received = ack.ConsumerSeq, ack.ConsumerSeq
			p.backlogEnd = ack.ConsumerSeq + ack.Pending
		}
		if ack.Deliveries == 1 {
			p.moveTo(ack.StreamSeq)
			return true
		}
		p.moveTo(max(p.cursor, ack.StreamSeq))
	}
	if delivered {
		p.redelivered(now())
	}
	return delivered
}

func (p *progress) redelivered(now time.Time) {
	if p.firstRetry.IsZero() {
		p.firstRetry = now
	}
	p.retrying = now.Sub(p.firstRetry) >= stallTimeOf(&p.known.Config)/10
}

func (p *progress) heartbeat(beat api.Heartbeat, now time.Time) {
	if beat.LastStream == p.cursor && beat.LastConsumer > p.sent {
		p.redelivered(now) // to another reader
	}
	p.moveTo(beat.LastStream)
	p.sent, p.idle = beat.LastConsumer, true
}

// pause takes the end of a pause, which is past if the consumer has been resumed.
func (p *progress) pause(until time.Time) {
	p.pausedUntil = until
	p.nextCheck, p.checkGap = time.Time{}, 0
}

// isCheckDue reports whether to ask the server now.
func (p *progress) isCheckDue(r readerState, now time.Time) bool {
	isPaused := now.Before(p.pausedUntil)
	if p.since.IsZero() {
		p.since = now
	}
	if p.reported == paused && !isPaused {
		p.episode = episode{since: now}
	}
	stallTime, still := stallTimeOf(&p.known.Config), now.Sub(p.since)
	if still < stallTime || now.Before(p.nextCheck) {
		return false
	}
	due := isPaused && p.reported != paused || p.reported == notStalled && p.isSuspect(r, still)
	if due {
		p.checkGap = min(max(2*p.checkGap, stallTime), maxCheckGap)
		p.nextCheck = now.Add(p.checkGap)
	}
	return due
}

// isStandby reports whether another reader has the pin, and so is the one to report.
func (p *progress) isStandby(r readerState) bool {
	return slices.ContainsFunc(p.known.PriorityGroups, func(g api.PriorityGroup) bool { return g.Pin != "" && g.Pin != r.pin })
}

// isSuspect reports whether there is a sign of a stall, other than the news of a pause.
func (p *progress) isSuspect(r readerState, still time.Duration) bool {
	cfg := &p.known.Config
	waiting := p.sent < p.backlogEnd
	mayBeFull := p.fills(uint64(max(p.known.NumAckPending, 0)) + p.sent - min(p.known.Delivered.Consumer, p.sent))
	switch {
	case p.hasLatest() && r.freed:
		return waiting && !r.busy && (p.idle || p.alone) // it may be paused
	case mayBeFull && (p.retrying || r.failing):
		return true
	case r.busy:
		return false
	case p.hasLatest():
		return mayBeFull || waiting && (p.idle || p.alone)
	}
	// Another reader may be at work, and a priority policy may be keeping messages for it.
	wasFull := p.sent == p.known.Delivered.Consumer && mayBeFull
	isCurrent := p.idle || cfg.DeliverSubject != ""
	return (wasFull || waiting && len(cfg.PriorityGroups) == 0) && isCurrent && still >= ackWaitOf(cfg)
}

// hasLatest reports whether the consumer's latest delivery has come to this reader.
func (p *progress) hasLatest() bool { return p.received > 0 && p.received == p.sent }

func (p *progress) fills(unacked uint64) bool {
	cfg := &p.known.Config
	return cfg.AckPolicy != "none" && cfg.MaxAckPending > 0 && unacked >= uint64(cfg.MaxAckPending)
}

// judge takes the server's answer, and returns what is to be reported.
func (p *progress) judge(info *api.ConsumerInfo, r readerState, now time.Time) stallReason {
	if info.Delivered.Stream <= p.cursor && info.Delivered.Consumer > p.sent {
		p.redelivered(now)
	}
	p.learn(info)
	// A delivery, a delayed nak and an in-progress ack all count as activity.
	untouched, allowed := info.Timestamp.Sub(info.Delivered.LastActive), ackWaitOf(&info.Config)
	if p.hasLatest() && !r.busy {
		allowed = stallTimeOf(&info.Config) // its handler has returned without an ack
	}
	reason := notStalled
	switch {
	case p.since.IsZero(), info.NumPending == 0, p.isStandby(r):
	case info.Paused:
		reason = paused
	case p.fills(uint64(max(info.NumAckPending, 0))) && (p.retrying || r.failing || untouched >= allowed):
		reason = atMaxAckPending
	}
	if reason == notStalled || reason == p.reported {
		return notStalled
	}
	p.reported = reason
	return reason
}
