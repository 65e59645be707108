package ordered_test

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/ordered"
	_ "github.com/hawser/hawser/internal/testseed"
)

const (
	modelBeat = 5 * time.Second
	// A tick outlasts any backoff, whose jitter so cannot change a run.
	tick = 3 * time.Second

	allSubjects = "abcd"
)

var errRefused = errors.New("refused")

// An account is what the application is owed from one stream.
type account struct {
	stream  *stream
	owed    selection
	allowed uint64          // later messages may come though they are not owed
	settled uint64          // the last sequence handed over or called gone
	excused map[uint64]bool // may be missing without a further word
	handed  map[uint64]bool
}

// settleThrough requires that nothing is still owed up to seq.
func (a *account) settleThrough(t *rapid.T, seq uint64) {
	for _, owed := range a.stream.selected(a.owed) {
		outdated := slices.Contains(a.owed.listed, owed) && a.stream.superseded(owed)
		if owed > a.settled && owed <= seq && !a.excused[owed] && !outdated {
			t.Fatalf("sequence %d was skipped", owed)
		}
	}
	a.settled = max(a.settled, seq)
}

func (a *account) hand(t *rapid.T, from *stream, seq uint64) {
	require.Same(t, a.stream, from, "a message of another stream came unannounced")
	require.Greater(t, seq, a.settled, "repeated or out of order")
	require.True(t, seq > a.allowed || slices.Contains(a.stream.selected(a.owed), seq), "sequence %d was not asked for", seq)
	a.settleThrough(t, seq-1)
	a.settled, a.handed[seq] = seq, true
}

// lose takes a report. With a filter, its range may hold messages that come, or have come.
func (a *account) lose(t *rapid.T, r goneError) {
	require.LessOrEqual(t, r.First, r.Last)
	if a.stream.filter == allSubjects {
		require.True(t, a.settled < r.First && r.Last <= a.stream.trimmed || len(a.owed.listed) > 0, "%v, with %d settled and %d trimmed", r, a.settled, a.stream.trimmed)
	}
	missed := slices.ContainsFunc(a.stream.matching(r.First), func(seq uint64) bool { return seq <= min(r.Last, a.stream.trimmed) && !a.handed[seq] })
	require.True(t, missed || r.Uncertain, "%v, but none was missed", r)
	for seq := r.First; seq <= r.Last; seq++ {
		a.excused[seq] = true
	}
	if a.stream.filter == allSubjects && len(a.owed.listed) == 0 {
		a.settleThrough(t, r.Last)
	}
}

// A world is an Engine between a model server and the application's account.
type world struct {
	t      *rapid.T
	engine *ordered.Engine
	calls  relay
	start  ordered.Position
	hidden bool // stream info is denied

	stream   *stream
	waiting  *call // an API call that has no answer yet
	beside   *call // likewise, the create of a guess
	consumer *consumer
	live     bool

	began    uint64 // the stream's last sequence when the application subscribed
	atCreate stream // as it was when the newest consumer was made
	account  *account
	reported []error
	reasons  []error
}

// run serves the Engine until it waits for an answer or for a failure.
func (w *world) run() {
	for c := w.calls.next(); c != nil; c = w.calls.next() {
		if c.spec.Guessed {
			w.beside = c
			continue
		}
		w.waiting = nil
		switch c.method {
		case streamCall, storedCall, openCall:
			w.waiting = c
			continue
		case retireCall:
			w.consumer, w.live = nil, false
			w.beside = nil
		case resumeCall:
			w.resume(c.reset)
		case reportCall:
			w.reported = append(w.reported, c.reported)
		}
		close(c.done)
	}
}

func (w *world) resume(reset *ordered.Reset) {
	require.NotNil(w.t, w.consumer)
	w.live = true
	if reset != nil && reset.Reason == ordered.ErrStreamReplaced {
		require.True(w.t, w.account == nil || w.account.stream != w.consumer.stream || w.account.settled == 0, "the stream is the same")
		w.account = w.offer(w.consumer.stream, ordered.Position{})
	}
	if w.account == nil {
		w.account = w.offer(w.consumer.stream, w.start)
	}
	if reset == nil {
		return
	}
	w.reasons = append(w.reasons, reset.Reason)
	if r, ok := errors.AsType[goneError](reset.Reason); ok {
		w.account.lose(w.t, r)
	}
	if reset.Next > 0 {
		w.account.settleThrough(w.t, reset.Next-1)
	}
}

// offer opens the account for a start, whose meaning the first consumer fixes.
func (w *world) offer(s *stream, start ordered.Position) *account {
	a := &account{stream: s, owed: w.atCreate.resolve(start), excused: map[uint64]bool{}, handed: map[uint64]bool{}}
	a.allowed = a.owed.from
	switch start.Policy {
	case ordered.FromSequence:
		a.owed.from, a.allowed = start.Sequence, start.Sequence
		w.excuseUnseenTrim(a)
	case ordered.FromNew, ordered.FromLastPerSubject:
		a.allowed = w.began // "now" is any moment of the set-up
	}
	return a
}

func (w *world) excuseUnseenTrim(a *account) {
	for seq := uint64(1); w.hidden && a != nil && seq <= w.atCreate.trimmed; seq++ {
		a.excused[seq] = true
	}
}

// answer ends an API call that waits, if there is one. Of two, either may be first.
func (w *world) answer(err error) {
	slot := &w.waiting
	if w.beside != nil && (w.waiting == nil || rapid.Bool().Draw(w.t, "create first")) {
		slot = &w.beside
	}
	c := *slot
	switch {
	case c == nil:
		return
	case err != nil:
		c.err = err
	case c.method == streamCall && w.hidden:
		c.err = ordered.ErrStreamHidden
	case c.method == streamCall:
		c.stream = w.stream.state()
	case c.method == storedCall:
		if c.sequence > w.stream.trimmed && c.sequence <= w.stream.last() {
			c.storedAt = w.stream.storedAt(c.sequence)
		}
	default:
		require.Nil(w.t, w.consumer, "the last consumer was not retired")
		w.consumer, w.atCreate = &consumer{stream: w.stream, left: w.stream.resolve(c.spec.Position)}, *w.stream
		c.consumer = w.consumer.info()
		w.excuseUnseenTrim(w.account)
	}
	*slot = nil
	close(c.done)
	w.run()
}

func (w *world) send() {
	if c := w.consumer; c != nil && !c.dead {
		c.send()
	}
}

func (w *world) takeFrame() (f frame, ok bool) {
	if c := w.consumer; w.live && len(c.wire) > 0 {
		f = c.wire[0]
		c.wire = c.wire[1:]
		ok = true
	}
	return f, ok
}

func (w *world) arrive() {
	f, ok := w.takeFrame()
	if !ok {
		return
	}
	w.excuse(f.passed)
	w.engine.Heard()
	admitted := false
	switch {
	case f.stalled:
		w.engine.Heartbeat(f.ConsumerSeq, f.StreamSeq, ordered.Waiting)
	case f.heartbeat:
		w.engine.Heartbeat(f.ConsumerSeq, f.StreamSeq, ordered.Idle)
	default:
		admitted = w.engine.Admit(f.Delivery)
	}
	if gone := w.engine.TakeGone(); gone != (ordered.Gone{}) {
		w.account.lose(w.t, goneError(gone))
	}
	if admitted {
		w.account.hand(w.t, w.consumer.stream, f.StreamSeq)
	}
}

// excuse takes messages that a consumer has passed over. Only without a filter, and outside a
// snapshot, does each of them show.
func (w *world) excuse(passed []uint64) {
	for _, seq := range passed {
		if w.hidden || w.stream.filter != allSubjects || w.start.Policy == ordered.FromLastPerSubject {
			w.account.excused[seq] = true
		}
	}
}

// drop loses a frame. After a lost heartbeat the consumer is still a live one.
func (w *world) drop() {
	if f, ok := w.takeFrame(); ok && f.heartbeat {
		w.excuse(f.passed)
	}
}

func (w *world) killConsumer() {
	if w.consumer != nil {
		w.consumer.dead = true
	}
}

func (w *world) loseLink() {
	if c := w.consumer; c != nil {
		c.dead, c.wire = true, nil
		w.engine.Break(core.ErrDisconnected)
	}
	if w.waiting != nil && w.beside != nil {
		w.answer(core.ErrDisconnected)
	}
	w.answer(core.ErrDisconnected)
}

func (w *world) publish() {
	subjects := rapid.SliceOfN(rapid.SampledFrom([]byte("abcd")), 0, 8).Draw(w.t, "subjects")
	w.stream.subjects = append(w.stream.subjects, subjects...)
}

func (w *world) trim() {
	w.stream.trimmed = rapid.Uint64Range(w.stream.trimmed, w.stream.last()).Draw(w.t, "trimmed")
}

// replace does nothing where stream info is denied, since nothing is promised then.
func (w *world) replace() {
	if old := w.stream; !w.hidden {
		w.killConsumer()
		w.stream = &stream{created: time.Unix((old.age+1)<<20, 0), age: old.age + 1, filter: old.filter, clamps: old.clamps}
		if w.account == nil {
			w.began = 0
		}
		w.publish()
	}
}

func (w *world) finishOpening() {
	for w.waiting != nil || w.beside != nil {
		w.answer(nil)
	}
}

var events = map[string]func(*world){
	"publish": (*world).publish,
	"trim":    (*world).trim,
	"replace": (*world).replace,
	"send":    (*world).send,
	"arrive":  (*world).arrive,
	"deliver": func(w *world) {
		w.send()
		w.arrive()
	},
	"drop": func(w *world) {
		w.send()
		w.drop()
	},
	"kill consumer": (*world).killConsumer,
	"lose link":     (*world).loseLink,
	"answer":        func(w *world) { w.answer(nil) },
	"answer all":    (*world).finishOpening,
	"refuse":        func(w *world) { w.answer(errRefused) },
	"tick":          func(*world) { time.Sleep(tick) },
	"stall": func(w *world) {
		if c := w.consumer; c != nil && !c.dead {
			c.stall()
		}
	},
}

// eventMix repeats the events that make progress, or most runs would make none.
var eventMix = []string{
	"deliver", "answer all", "answer", "publish", "drop", "lose link", "trim", "deliver", "tick", "answer", "deliver",
	"answer all", "send", "arrive", "refuse", "kill consumer", "stall", "replace",
}

// heal ends the faults, and requires that a last message arrives.
func (w *world) heal() {
	for done := false; !done; done = w.stream.last() >= w.start.Sequence {
		w.stream.subjects = append(w.stream.subjects, 'a')
	}
	for range 1000 {
		w.finishOpening()
		if a := w.account; w.live && a.stream == w.stream {
			owed := w.stream.selected(a.owed)
			if len(owed) == 0 {
				w.stream.subjects = append(w.stream.subjects, 'a')
			} else if a.settled >= owed[len(owed)-1] {
				return
			}
		}
		w.send()
		if !w.live || len(w.consumer.wire) == 0 {
			time.Sleep(tick)
		} else {
			w.arrive()
		}
		w.run()
	}
	w.t.Fatalf("delivery never caught up")
}

func (w *world) auditReports() {
	among := func(errs []error, match func(error) bool) []error {
		return slices.DeleteFunc(slices.Clone(errs), func(err error) bool { return !match(err) })
	}
	isGone := func(err error) bool { return errors.As(err, new(goneError)) }
	require.ElementsMatch(w.t, among(w.reasons, isGone), among(w.reported, isGone))

	replaced := among(w.reported, func(err error) bool { return errors.Is(err, ordered.ErrStreamReplaced) })
	require.LessOrEqual(w.t, int64(len(replaced)), w.stream.age, "a replacement was reported twice")
	require.Equal(w.t, slices.Contains(w.reasons, ordered.ErrStreamReplaced), len(replaced) > 0)

	warnings := among(w.reported, func(err error) bool { return errors.Is(err, ordered.ErrStreamHidden) })
	require.Equal(w.t, w.hidden, len(warnings) > 0)
	require.LessOrEqual(w.t, len(warnings), 1)
}

func checkModel(t *rapid.T, policy ordered.Policy) {
	w := &world{t: t, calls: make(relay), start: ordered.Position{Policy: policy}, hidden: rapid.IntRange(0, 3).Draw(t, "hidden") == 3}
	w.stream = &stream{
		created: time.Unix(0, 0),
		filter:  rapid.SampledFrom([]string{allSubjects, "abc", "a"}).Draw(t, "filter"),
		clamps:  rapid.Bool().Draw(t, "clamps"),
	}
	w.publish()
	w.publish()
	w.began = w.stream.last()
	switch policy {
	case ordered.FromSequence:
		w.start.Sequence = rapid.Uint64Range(1, w.began+5).Draw(t, "sequence")
	case ordered.FromTime:
		w.start.Time = time.Unix(rapid.Int64Range(0, int64(w.began)+5).Draw(t, "time"), 0)
	}
	var source ordered.Source = w.calls
	guesses := rapid.Bool().Draw(t, "guesses")
	if guesses {
		source = guessingRelay{relay: w.calls}
	}
	w.engine = ordered.New(source, ordered.Config{Start: w.start, Heartbeat: modelBeat, Gone: gone, OnGone: func() {}, Unfiltered: w.stream.filter == allSubjects})
	defer w.calls.start(w.engine)()

	w.run()
	if guesses { // or few runs would change the stream between the two answers
		w.answer(nil)
		events[rapid.SampledFrom([]string{"publish", "trim", "replace", "answer"}).Draw(t, "between")](w)
	}
	// A list of lists, since rapid keeps each one short.
	episodes := rapid.SliceOfN(rapid.SliceOfN(rapid.SampledFrom(eventMix), 1, 20), 1, 20).Draw(t, "events")
	for _, event := range slices.Concat(episodes...) {
		events[event](w)
		w.run()
	}
	w.heal()
	w.auditReports()
}

func TestEachMessageComesOnceAndInOrderOrIsCalledGone(t *testing.T) {
	for name, policy := range map[string]ordered.Policy{
		"first": ordered.FromFirst, "new": ordered.FromNew, "last": ordered.FromLast,
		"last per subject": ordered.FromLastPerSubject, "sequence": ordered.FromSequence, "time": ordered.FromTime,
	} {
		t.Run(name, rapid.MakeCheck(func(t *rapid.T) {
			rapid.SyncTest(t, func(t *rapid.T) { checkModel(t, policy) })
		}))
	}
}
