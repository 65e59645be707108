package matrix_test

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/jetstream"
)

type faultKind string

const (
	undelivered   faultKind = "a message that is held and not delivered"
	silentLoss    faultKind = "a silent loss"
	falseReport   faultKind = "a false report"
	wrongDelivery faultKind = "a wrong delivery"
	wrongStart    faultKind = "a wrong answer at the start"
	wrongEnd      faultKind = "a wrong end"
	earlyCatchUp  faultKind = "an early CatchUp"
	failedCatchUp faultKind = "a CatchUp that fails or hangs"
	wrongListing  faultKind = "a wrong listing"
	deadKey       faultKind = "a dead key in a watcher"
	wrongAck      faultKind = "a wrong result of a publish"
	staleGet      faultKind = "a stale Get"
	notReady      faultKind = "a healthy stream that is not Ready"
)

type fault struct {
	kind   faultKind
	detail string
}

// An oracle judges a history: each acknowledged message is handled, or is covered by a
// report, or the feature refused the stream and named the setting. Every report is true.
type oracle struct {
	*history
	position []int // by id: 1 and up in the order of first delivery, or 0
	faults   []fault
}

// judge returns what is wrong so far. A fault can still go away, as when a report comes.
func judge(h *history) []fault {
	o := &oracle{history: h, position: make([]int, len(h.messages)), faults: slices.Clone(h.observed)}
	o.checkStart()
	if h.refusal != nil {
		return o.faults
	}
	o.checkDeliveries()
	for _, m := range h.messages {
		if m.outcome == stored && m.matches && !o.handled(m) {
			o.checkMissing(m)
		}
	}
	for _, r := range h.reports {
		o.checkReport(r)
	}
	o.checkEnd()
	for _, w := range h.waits {
		o.checkWait(w)
	}
	for _, l := range o.listings {
		o.checkListing(l)
	}
	if o.reader.family == watcher {
		o.checkMarkers()
	}
	return o.faults
}

func (o *oracle) fail(kind faultKind, format string, args ...any) {
	o.faults = append(o.faults, fault{kind, fmt.Sprintf(format, args...)})
}

var namesRetention = regexp.MustCompile(`(?i)interest|work.?queue`)

func (o *oracle) checkStart() {
	switch mustRefuse := o.mustRefuse(); {
	case o.refusal != nil && !mustRefuse:
		o.fail(wrongStart, "refused: %v", o.refusal)
	case o.refusal != nil && !namesRetention.MatchString(o.refusal.Error()):
		o.fail(wrongStart, "the refusal does not name the retention: %v", o.refusal)
	case o.refusal == nil && mustRefuse:
		o.fail(wrongStart, "a stream with %v retention was accepted", o.stream.config.Retention)
	}
}

func (c cell) mustRefuse() bool {
	switch c.stream.config.Retention {
	case jetstream.InterestPolicy:
		return c.reader.family == follower
	case jetstream.WorkQueuePolicy:
		return c.reader.family != durable
	}
	return false
}

func (o *oracle) checkDeliveries() {
	var generation int
	var sequence uint64
	for i, d := range o.deliveries {
		m := o.messages[d.id]
		if !o.handled(m) {
			o.position[m.id] = i + 1
		}
		switch {
		case !m.matches:
			o.fail(wrongDelivery, "%v does not match the filter", m)
		case m.outcome == notStored:
			o.fail(wrongAck, "%s was said not to be stored, and is at %d", m.key, d.sequence)
		case m.sequence != 0 && m.sequence != d.sequence:
			o.fail(wrongAck, "%v was delivered as %d", m, d.sequence)
		case d.sequence != o.deliveries[o.position[m.id]-1].sequence:
			o.fail(wrongAck, "%s is stored twice", m.key)
		case o.reader.family == durable: // at least once, in any order
		case m.generation < generation, m.generation == generation && d.sequence <= sequence:
			o.fail(wrongDelivery, "%v came after %d", m, sequence)
		}
		generation, sequence = m.generation, d.sequence
	}
}

// checkMissing judges a message that was stored for the reader and is not handled.
func (o *oracle) checkMissing(m *message) {
	switch {
	case o.end != nil: // checkEnd judges that
	case o.hasLostItsConsumer() && o.knowsConsumerIsGone():
	case o.mayHold(m):
		o.fail(undelivered, "%v", m)
	case !o.isLost(m), m.optional, o.isBeforeFirstDelivery(m):
	case o.publisher != nil && !o.stream.expires():
		o.fail(wrongAck, "%v was acknowledged, and a reader that kept up did not get it", m)
	case o.reader.family == watcher: // it promises the present values
	case o.reader.family == durable && o.stream.config.Retention == jetstream.LimitsPolicy:
		// The server keeps the position, and passes removed messages silently.
	case o.isReported(m), o.isUnknowable(m):
	default:
		o.fail(silentLoss, "%v", m)
	}
}

func (o *oracle) checkReport(r report) {
	if isStall(r) && !o.condition.pauses {
		o.fail(falseReport, "%v", r.err)
	}
	if errors.Is(r.err, hawser.ErrStreamReplaced) && r.generation == 0 {
		o.fail(falseReport, "%v", r.err)
	}
	gone, ok := errors.AsType[*hawser.SequencesGoneError](r.err)
	if !ok {
		return
	}
	isTrue := slices.ContainsFunc(o.messages, func(m *message) bool { return covers(gone, m) && o.isLost(m) })
	switch {
	case !gone.Uncertain && !isTrue:
		o.fail(falseReport, "nothing was lost: %v", gone)
	case !gone.Uncertain:
	case o.seesEveryGap():
		o.fail(falseReport, "uncertain where the reader can know: %v", gone)
	case isTrue:
	case o.mayRepeatALoss(gone):
	case gone.First >= o.state.FirstSeq:
		o.fail(falseReport, "the stream's front has not passed the reader: %v", gone)
	case o.keptUp():
		o.fail(falseReport, "the reader kept up: %v", gone)
	}
}

// mayRepeatALoss reports whether gone follows a range with a proven loss. A filtered reader whose
// pending count falls again inside that range cannot know on which side of its end the message was.
func (o *oracle) mayRepeatALoss(gone *hawser.SequencesGoneError) bool {
	return slices.ContainsFunc(o.reports, func(r report) bool {
		proven, ok := errors.AsType[*hawser.SequencesGoneError](r.err)
		return ok && !proven.Uncertain && proven.First <= gone.First && gone.First <= proven.Last+1
	})
}

func (o *oracle) checkEnd() {
	endsAtLoss := o.reader.family == follower && !o.reader.passesGaps
	switch {
	case o.end == nil:
		if endsAtLoss && slices.ContainsFunc(o.reports, func(r report) bool { return isCertainLoss(r.err) }) {
			o.fail(wrongEnd, "the follower goes on after a certain loss")
		}
	case endsAtLoss && isCertainLoss(o.end):
		o.checkEndedAtOnce()
	case o.reader.family == follower && errors.Is(o.end, hawser.ErrStreamReplaced):
	case o.hasLostItsConsumer():
	default:
		o.fail(wrongEnd, "%v", o.end)
	}
}

// checkEndedAtOnce requires that a follower has handled nothing after a loss that it could see at once.
func (o *oracle) checkEndedAtOnce() {
	for _, m := range o.messages {
		if !o.seesEveryGap() || !o.isLost(m) || m.optional || o.isBeforeFirstDelivery(m) {
			continue
		}
		// Among older holes, only a count shows a new one.
		amongHoles := !m.afterStart && slices.ContainsFunc(o.messages, func(m *message) bool { return m.copied && (m.goneAtStart || m.optional) })
		if !amongHoles && slices.ContainsFunc(o.messages[m.id:], o.handled) {
			o.fail(wrongEnd, "the follower went past %v before it ended", m)
		}
	}
}

func (o *oracle) checkWait(w *wait) {
	switch {
	case !w.returned:
		o.fail(failedCatchUp, "the call after %d messages has not returned", w.published)
		return
	case w.err != nil:
		if o.end == nil && !o.condition.restarts {
			o.fail(failedCatchUp, "%v", w.err)
		}
		return
	}
	inTime := func(m *message) bool { return o.handled(m) && o.position[m.id] <= w.handled }
	for _, m := range o.messages[:w.published] {
		if m.outcome != stored || !m.matches || m.goneAtStart || inTime(m) {
			continue
		}
		later := o.replacements(m)
		if o.handled(m) || o.state.holds(m) || len(later) > 0 && !slices.ContainsFunc(later, inTime) {
			o.fail(earlyCatchUp, "nil without %v", m)
		}
	}
}

// checkListing requires each key that has existed from the call until now, and none that was gone before.
func (o *oracle) checkListing(l listing) {
	if l.err != nil {
		if !o.condition.endsLink && o.generation == 0 && !isTransient(l.err) && !errors.Is(l.err, hawser.ErrIncompleteList) {
			o.fail(wrongListing, "%v", l.err)
		}
		return
	}
	for _, m := range o.messages[:l.published] {
		listed := slices.Contains(l.keys, m.key)
		later := o.replacements(m)
		switch {
		case m.outcome != stored || !m.matches:
		case !listed && (o.state.holds(m) || slices.ContainsFunc(later, o.state.holds)):
			o.fail(wrongListing, "it lacks %v", m)
		case listed && m.goneAtStart && len(later) == 0:
			o.fail(wrongListing, "it has %v, which was gone", m)
		}
	}
}

// checkMarkers requires that a map built from a watcher has no key of an earlier bucket.
func (o *oracle) checkMarkers() {
	for _, m := range o.messages {
		if m.generation < o.generation && o.handled(m) && !slices.Contains(o.markers, m.key) {
			o.fail(deadKey, "%v", m)
		}
	}
	for _, m := range o.messages {
		if m.outcome == stored && o.state.holds(m) && slices.Contains(o.markers, m.key) {
			o.fail(falseReport, "a marker for %v, which the bucket holds", m)
		}
	}
}

func (o *oracle) handled(m *message) bool {
	return o.position[m.id] > 0
}

// mayHold reports whether the stream holds m, or has no reason to have removed it.
func (o *oracle) mayHold(m *message) bool {
	if m.sequence != 0 {
		return o.state.holds(m)
	}
	mayHaveExpired := o.stream.expires() && time.Since(m.sent) > lifetime/2
	return m.generation == o.generation && !mayHaveExpired
}

// isLost reports whether m was removed unread, after the read began, and not by a later one of its subject.
func (o *oracle) isLost(m *message) bool {
	isUnread := m.outcome == stored && m.matches && !o.handled(m)
	return isUnread && !m.goneAtStart && !o.mayHold(m) && len(o.replacements(m)) == 0
}

func (o *oracle) replacements(m *message) (later []*message) {
	for _, other := range o.messages[m.id+1:] {
		if other.key == m.key && other.outcome == stored {
			later = append(later, other)
		}
	}
	return later
}

// isBeforeFirstDelivery reports whether m may have expired before the read found its start.
func (o *oracle) isBeforeFirstDelivery(m *message) bool {
	return o.stream.expires() && (len(o.deliveries) == 0 || m.sequence < o.deliveries[0].sequence)
}

func (o *oracle) isReported(m *message) bool {
	return slices.ContainsFunc(o.reports, func(r report) bool {
		gone, ok := errors.AsType[*hawser.SequencesGoneError](r.err)
		return ok && covers(gone, m) || m.generation < r.generation && errors.Is(r.err, hawser.ErrStreamReplaced)
	})
}

// isUnknowable reports whether the reader has no sign of the loss of m. Where sequences skip
// anyway, it can go only by the count of pending messages, and by the stream's front after a wait.
// That count never had a message that came and went between two deliveries, and does not
// outlast the program.
func (o *oracle) isUnknowable(m *message) bool {
	fromMiddle := m.fate == removedDuringRead && (m.afterStart || o.condition.restarts)
	// A burst can pass the limit before the server has turned to a consumer that nothing holds back.
	inBurst := o.stream.config.MaxMsgs > 0 && m.afterStart && !o.wasHeldBack() && !o.condition.endsLink
	return o.skipsSequences() && (fromMiddle || inBurst)
}

// wasHeldBack is false if the reader got its whole backlog in spite of the ballast, as after a reset.
func (o *oracle) wasHeldBack() bool {
	return o.condition.ballast && slices.ContainsFunc(o.messages, func(m *message) bool { return !m.afterStart && o.isLost(m) })
}

func (o *oracle) skipsSequences() bool {
	return o.filtered || o.stream.copies == mirrored
}

// seesEveryGap reports whether each jump in the sequences is a loss.
func (o *oracle) seesEveryGap() bool {
	return !o.skipsSequences() && !o.stream.replaces() && !o.usesBucket()
}

// keptUp is false if a busy machine has held a healthy reader back.
func (o *oracle) keptUp() bool {
	return o.condition.healthy && o.slowest < lifetime/2 && !slices.ContainsFunc(o.messages, o.isLost)
}

// hasLostItsConsumer is false for a witness, which is given a new one.
func (o *oracle) hasLostItsConsumer() bool {
	return o.reader.family == durable && o.generation > 0 && o.publisher == nil
}

// knowsConsumerIsGone reports whether the reader has learned that its consumer went with the stream.
func (o *oracle) knowsConsumerIsGone() bool {
	signs := []error{
		jetstream.ErrConsumerDeleted, jetstream.ErrConsumerNotFound, jetstream.ErrNoHeartbeat,
		hawser.ErrConsumerDeleted, hawser.ErrConsumerNotActive, hawser.ErrNoResponders,
	}
	return slices.ContainsFunc(o.reports, func(r report) bool { return r.generation > 0 && isAny(r.err, signs...) })
}

func isAny(err error, targets ...error) bool {
	return slices.ContainsFunc(targets, func(target error) bool { return errors.Is(err, target) })
}

func covers(gone *hawser.SequencesGoneError, m *message) bool {
	return gone.First <= m.sequence && m.sequence <= gone.Last
}

func isCertainLoss(err error) bool {
	gone, ok := errors.AsType[*hawser.SequencesGoneError](err)
	return ok && !gone.Uncertain
}
