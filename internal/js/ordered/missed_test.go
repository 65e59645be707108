package ordered

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// A lossyWorld is a cursor that reads a model stream, which removes messages in every way.
type lossyWorld struct {
	t        *rapid.T
	filtered bool // the reader takes only subject 0
	replaces bool // the stream keeps one message of each subject
	lags     bool // the first consumer is on a follower that has yet to store some messages

	miscounts bool // messages leave only from the front, and may stay in the pending count

	subjects []int // of every message ever stored, from sequence 1
	removed  map[uint64]bool
	lost     []uint64 // that matched, and were removed unread and without a successor

	cursor   cursor
	sent     uint64 // by the present consumer
	position uint64 // the next sequence that it looks at
	surplus  uint64 // in its pending count, until it reaches the stream's end
	reports  []Gone
}

func (w *lossyWorld) matches(seq uint64) bool { return !w.filtered || w.subjects[seq-1] == 0 }

func (w *lossyWorld) stored() (seqs []uint64) {
	for seq := uint64(1); seq <= uint64(len(w.subjects)); seq++ {
		if !w.removed[seq] {
			seqs = append(seqs, seq)
		}
	}
	return seqs
}

func (w *lossyWorld) pending() []uint64 {
	return slices.DeleteFunc(w.stored(), func(seq uint64) bool { return seq < w.position || !w.matches(seq) })
}

func (w *lossyWorld) state() *Stream {
	stored, last := w.stored(), uint64(len(w.subjects))
	s := &Stream{First: last + 1, Last: last, Messages: uint64(len(stored)), Replaces: w.replaces}
	if w.replaces {
		s.PerSubject = 1
	}
	if len(stored) > 0 {
		s.First = stored[0]
	}
	if w.lags {
		s.Followers = []Follower{{}}
	}
	return s
}

func (w *lossyWorld) publish() {
	subject := rapid.IntRange(0, 3).Draw(w.t, "subject")
	for _, seq := range w.stored() {
		w.removed[seq] = w.replaces && w.subjects[seq-1] == subject
	}
	w.subjects = append(w.subjects, subject)
}

func (w *lossyWorld) remove(seq uint64) {
	w.removed[seq] = true
	if w.cursor.next > 0 && seq >= w.cursor.next && w.matches(seq) {
		w.lost = append(w.lost, seq)
	}
}

func (w *lossyWorld) removeSome() {
	stored := w.stored()
	if len(stored) == 0 {
		return
	}
	i := rapid.IntRange(0, len(stored)-1).Draw(w.t, "index")
	if rapid.Bool().Draw(w.t, "from the front") {
		stored = stored[:i+1]
	} else {
		stored = stored[i : i+1]
	}
	for _, seq := range stored {
		w.remove(seq)
	}
}

func (w *lossyWorld) report(gone Gone) {
	if gone == (Gone{}) {
		return
	}
	w.reports = append(w.reports, gone)
	real := slices.ContainsFunc(w.lost, func(seq uint64) bool { return gone.First <= seq && seq <= gone.Last })
	if w.miscounts {
		real = gone.First < w.state().First
	}
	require.True(w.t, real || gone.Uncertain, "%+v, but lost are %v", gone, w.lost)
}

func (w *lossyWorld) open() {
	s := w.state()
	w.sent, w.position = 0, max(w.cursor.next, s.First)
	w.surplus = 0
	pending := uint64(len(w.pending()))
	if w.lags && w.cursor.next == 0 {
		pending = rapid.Uint64Range(0, pending).Draw(w.t, "pending on the follower")
	}
	w.report(w.cursor.opened(Consumer{StreamSeq: w.position - 1, Pending: pending}, s, s))
}

// send reports whether the consumer had anything left.
func (w *lossyWorld) send() bool {
	var v verdict
	pending := w.pending()
	if len(pending) == 0 {
		w.position, w.surplus = uint64(len(w.subjects))+1, 0
		v = w.cursor.heartbeat(w.sent, w.position-1, Idle)
	} else {
		w.sent++
		w.position = pending[0] + 1
		v = w.cursor.admit(Delivery{StreamSeq: pending[0], ConsumerSeq: w.sent, Pending: uint64(len(pending)-1) + w.surplus})
	}
	w.report(w.cursor.gone)
	w.cursor.gone = Gone{}
	if v == reopen {
		w.open()
	}
	return len(pending) > 0
}

// trimAndMiscount removes the first message just as the consumer passes it, which a server then goes on counting.
func (w *lossyWorld) trimAndMiscount() {
	stored, pending := w.stored(), w.pending()
	if len(pending) < 2 {
		return
	}
	for _, seq := range stored[:slices.Index(stored, pending[1])] {
		w.remove(seq)
	}
	w.surplus++
	w.send()
}

// pass is the consumer's answer to a WaitFor.
func (w *lossyWorld) pass() {
	if len(w.pending()) == 0 && w.cursor.missed.fallsTo(0, w.cursor.next) {
		w.open()
	}
}

func (w *lossyWorld) look() {
	w.cursor.missed.beginLook(w.cursor.next)
	w.report(w.cursor.missed.endLook(w.state()))
}

func newLossyWorld(t *rapid.T, filtered, replaces bool) *lossyWorld {
	w := &lossyWorld{t: t, filtered: filtered, replaces: replaces, removed: map[uint64]bool{}, cursor: newCursor(Position{}, false)}
	w.cursor.missed.unfiltered = !filtered
	w.lags = !filtered && rapid.Bool().Draw(t, "lags") // a filtered reader has only its consumer's count
	for range rapid.IntRange(0, 30).Draw(t, "stored") {
		w.publish()
	}
	for range rapid.IntRange(0, 2).Draw(t, "removals before the read") {
		w.removeSome()
	}
	w.open()
	return w
}

func (w *lossyWorld) run(events ...func()) {
	for _, i := range rapid.SliceOfN(rapid.IntRange(0, len(events)-1), 0, 40).Draw(w.t, "events") {
		events[i]()
	}
	for w.send() {
	}
}

func (w *lossyWorld) step() { w.send() }

func (w *lossyWorld) requireCovered() {
	for _, seq := range w.lost {
		covered := slices.ContainsFunc(w.reports, func(gone Gone) bool { return gone.First <= seq && seq <= gone.Last })
		require.True(w.t, covered, "%d is lost, and the reports are %+v", seq, w.reports)
	}
}

func TestACertainReportAlwaysHoldsALostMessage(t *testing.T) {
	reports := 0
	rapid.Check(t, func(t *rapid.T) {
		w := newLossyWorld(t, rapid.Bool().Draw(t, "filtered"), rapid.Bool().Draw(t, "replaces"))
		w.run(w.publish, w.publish, w.step, w.step, w.removeSome, w.open, w.look)
		reports += len(w.reports)
	})
	require.Positive(t, reports)
}

func TestACountThatIsTooHighReportsNothingThatTheStreamHolds(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := &lossyWorld{t: t, filtered: true, miscounts: true, removed: map[uint64]bool{}, cursor: newCursor(Position{}, false)}
		for range rapid.IntRange(10, 60).Draw(t, "stored") {
			w.publish()
		}
		w.open()
		w.run(w.publish, w.step, w.step, w.trimAndMiscount, w.look, w.pass)
	})
}

func TestACountThatTheLeaderRefutesIsUncertainOnlyWhereReplicasExpireMessages(t *testing.T) {
	counted, doubted := Gone{First: 3, Last: 4}, Gone{First: 3, Last: 4, Uncertain: true}
	followers := []Follower{{}}
	for name, c := range map[string]struct {
		stream Stream
		want   Gone
	}{
		"MaxAge":      {Stream{Followers: followers, MaxAge: time.Hour}, doubted},
		"TTLs":        {Stream{Followers: followers, Expires: true}, doubted},
		"no expiry":   {Stream{Followers: followers}, Gone{}},
		"one replica": {Stream{MaxAge: time.Hour}, Gone{}},
	} {
		c.stream.First, c.stream.Last = 1, 5
		c.stream.Messages = 5
		require.Equal(t, c.want, new(missed).confirm(counted, &c.stream), name)
	}
}

func TestNeitherOldHolesNorReplacementsAreReported(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := newLossyWorld(t, rapid.Bool().Draw(t, "filtered"), rapid.Bool().Draw(t, "replaces"))
		w.run(w.publish, w.publish, w.step, w.open, w.look)
		require.Empty(t, w.reports)
	})
}

func TestEachLossIsCoveredWhereEachSequenceHadAMessage(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := newLossyWorld(t, false, false)
		for w.send() { // past the holes
		}
		w.run(w.publish, w.publish, w.step, w.removeSome, w.open)
		w.requireCovered()
	})
}

// Nothing hides a removal from the counts, if each message was counted before it.
func TestEachLossOfACountedMessageIsCovered(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := newLossyWorld(t, rapid.Bool().Draw(t, "filtered"), false)
		w.run(w.step, w.removeSome, w.open)
		w.requireCovered()
	})
}

func TestNewMessagesDoNotHideALossFromACount(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := newLossyWorld(t, rapid.Bool().Draw(t, "filtered"), false)
		pending := w.pending()
		if len(pending) == 0 {
			t.Skip()
		}
		w.remove(rapid.SampledFrom(pending).Draw(t, "removed"))
		w.run(w.publish, w.publish, w.step, w.open)
		w.requireCovered()
	})
}
