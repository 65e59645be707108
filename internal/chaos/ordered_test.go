package chaos_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/internal/wait"
	"github.com/hawser/hawser/jetstream"
)

// A reading is what one ordered reader or watcher has been handed.
type reading struct {
	what   string
	opened span

	mu      sync.Mutex
	got     []write // without times
	reports int     // of a replaced stream, or of sequences that are gone
	newest  time.Duration
}

func (rd *reading) add(key, value string, sequence uint64) {
	rd.mu.Lock()
	defer rd.mu.Unlock()
	rd.got = append(rd.got, write{key: key, value: value, sequence: sequence})
	rd.newest = max(rd.newest, writtenAt(value))
}

func (rd *reading) report(err error) {
	rd.mu.Lock()
	defer rd.mu.Unlock()
	if _, gone := errors.AsType[*hawser.SequencesGoneError](err); gone || errors.Is(err, hawser.ErrStreamReplaced) {
		rd.reports++
	}
}

// awaitNewWrite requires that the reader is still alive.
func (r *round) awaitNewWrite(rd *reading) {
	for began := r.now(); ; time.Sleep(10 * time.Millisecond) {
		rd.mu.Lock()
		newest, count := rd.newest, len(rd.got)
		rd.mu.Unlock()
		if newest > began {
			return
		}
		if r.now()-began > testkit.Patience {
			r.violate(began, "%s, opened %v, went deaf after %d messages, the last written at %v", rd.what, rd.opened, count, newest)
			return
		}
	}
}

// checkReading requires the messages in order, with each acknowledged write that
// is owed up to the last of them, and none that is not allowed.
func (l *writeLog) checkReading(h *history, rd *reading, owed, allowed func(write) bool) {
	rd.mu.Lock()
	defer rd.mu.Unlock()
	wrong := func(at time.Duration, format string, args ...any) {
		h.violate(max(at, rd.opened.began), "%s, opened %v, %s", rd.what, rd.opened, fmt.Sprintf(format, args...))
	}
	got, last := map[uint64]string{}, uint64(0)
	for _, m := range rd.got {
		if m.sequence <= last {
			wrong(writtenAt(m.value), "got sequence %d after %d", m.sequence, last)
			return
		}
		got[m.sequence], last = m.value, m.sequence
	}
	for _, writes := range l.byKey {
		for _, w := range writes {
			switch value, ok := got[w.sequence]; {
			case w.sequence == 0 || w.sequence > last:
				continue
			case ok && value != w.value:
				wrong(w.began, "got %q in place of %v", value, w)
			case ok && !allowed(w):
				wrong(w.began, "got %v, which lies outside of what it asked for", w)
			case !ok && owed(w):
				wrong(w.began, "skipped %v", w)
			default:
				continue
			}
			return
		}
	}
}

// An orderedStart is a start position as each API spells it.
type orderedStart struct {
	position hawser.StartPosition
	config   jetstream.OrderedConsumerConfig
	older    hawser.SubOpt
}

func (s *streamLoad) pickStart(rng *rand.Rand) orderedStart {
	type config = jetstream.OrderedConsumerConfig
	sequence := max(s.latest.Load(), 50) - uint64(rng.IntN(50))
	at := time.Now().Add(-upTo(rng, 2*time.Second))
	return pick(rng,
		orderedStart{},
		orderedStart{hawser.FromNew(), config{DeliverPolicy: jetstream.DeliverNewPolicy}, hawser.DeliverNew()},
		orderedStart{hawser.FromLast(), config{DeliverPolicy: jetstream.DeliverLastPolicy}, hawser.DeliverLast()},
		orderedStart{hawser.FromLastPerSubject(), config{DeliverPolicy: jetstream.DeliverLastPerSubjectPolicy}, hawser.DeliverLastPerSubject()},
		orderedStart{hawser.FromSequence(sequence), config{DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: sequence}, hawser.StartSequence(sequence)},
		orderedStart{hawser.FromTime(at), config{DeliverPolicy: jetstream.DeliverByStartTimePolicy, OptStartTime: &at}, hawser.StartTime(at)},
	)
}

// orderedForms returns the ways to read in order.
func (s *streamLoad) orderedForms() []string {
	if s.volatile() { // only these show each break, and who was notified of it
		return []string{"SubscribeOrdered", "ordered Consume"}
	}
	return []string{"SubscribeOrdered", "ordered Consume", "ordered Fetch", "older ordered Subscribe"}
}

func (s *streamLoad) readInOrder(rng *rand.Rand) {
	js, start := s.client(s.layout, rng), s.pickStart(rng)
	filter, form := s.name+pick(rng, ".>", ".a.>"), pick(rng, s.orderedForms()...)
	if s.volatile() {
		filter = s.name + ".>"
		if start.config.DeliverPolicy != jetstream.DeliverLastPolicy {
			start = orderedStart{}
		}
	}
	start.config.FilterSubjects = []string{filter}
	rd := &reading{what: fmt.Sprintf("%s of %s with %v", form, filter, start.config.DeliverPolicy)}
	rd.opened.began = s.now()
	stop, err := s.open(js, form, start, rd)
	rd.opened.ended = s.now()
	if !s.count(call{s.stream(), form}, rd.opened.began, err) {
		return
	}
	s.linger(rng)
	s.awaitNewWrite(rd)
	stop()
	s.checkLater(func() {
		if s.volatile() {
			s.checkBreaksAreReported(rd)
		} else {
			s.checkOrdered(rd, start.config)
		}
	})
}

func (s *streamLoad) open(js jetstream.JetStream, form string, start orderedStart, rd *reading) (stop func(), err error) {
	ctx := context.Background()
	handle := func(m *hawser.Msg) {
		meta, _ := m.Metadata() // a nil one fails the test all the same
		rd.add(m.Subject, string(m.Data), meta.Sequence.Stream)
	}
	switch form {
	case "SubscribeOrdered":
		sub, err := js.Conn().SubscribeOrdered(ctx, hawser.OrderedConfig{
			Stream: s.stream(), Subjects: start.config.FilterSubjects, Start: start.position,
			OnReset: func(reset hawser.OrderedReset) { rd.report(reset.Reason) },
		}, handle)
		return func() { _ = sub.Unsubscribe() }, err
	case "older ordered Subscribe":
		sub, err := s.older[js].Subscribe(start.config.FilterSubjects[0], handle, hawser.OrderedConsumer(), start.older)
		return func() { _ = sub.Unsubscribe() }, err
	}
	consumer, err := js.OrderedConsumer(ctx, s.stream(), start.config)
	if err != nil {
		return nil, err
	}
	add := func(m jetstream.Msg) {
		meta, _ := m.Metadata()
		rd.add(m.Subject(), string(m.Data()), meta.Sequence.Stream)
	}
	if form == "ordered Consume" {
		consuming, err := consumer.Consume(add, jetstream.ConsumeErrHandler(func(_ jetstream.ConsumeContext, err error) { rd.report(err) }))
		return func() {
			consuming.Stop()
			<-consuming.Closed()
		}, err
	}
	fetching := group{stopped: make(chan struct{})}
	fetching.Go(func() {
		for !wait.IsClosed(fetching.stopped) {
			if batch, err := consumer.Fetch(100, jetstream.FetchMaxWait(300*time.Millisecond)); err == nil {
				for m := range batch.Messages() {
					add(m)
				}
			}
			time.Sleep(10 * time.Millisecond)
		}
	})
	return fetching.stop, nil
}

// checkOrdered knows what each start position promises. Whatever the position,
// nothing may be missing after the first message, or the first of its subject.
func (s *streamLoad) checkOrdered(rd *reading, cfg jetstream.OrderedConsumerConfig) {
	matches, perSubject := matcher(cfg.FilterSubjects[0]), cfg.DeliverPolicy == jetstream.DeliverLastPerSubjectPolicy
	groupOf := func(w write) string {
		if perSubject {
			return w.key
		}
		return ""
	}
	first, lastBefore := map[string]uint64{}, map[string]uint64{}
	for _, m := range rd.got {
		if first[groupOf(m)] == 0 {
			first[groupOf(m)] = m.sequence
		}
	}
	for key, writes := range s.log.byKey {
		for _, w := range writes {
			if matches(key) && w.ended < rd.opened.began {
				lastBefore[groupOf(w)] = max(lastBefore[groupOf(w)], w.sequence)
			}
		}
	}

	isNew := func(w write) bool { return w.began > rd.opened.ended }
	owed, allowed := func(write) bool { return true }, func(write) bool { return true }
	switch cfg.DeliverPolicy {
	case jetstream.DeliverNewPolicy:
		owed, allowed = isNew, func(w write) bool { return w.ended > rd.opened.began }
	case jetstream.DeliverLastPolicy, jetstream.DeliverLastPerSubjectPolicy:
		owed = func(w write) bool { return isNew(w) || w.sequence == lastBefore[groupOf(w)] && first[groupOf(w)] == 0 }
		allowed = func(w write) bool { return w.sequence >= lastBefore[groupOf(w)] }
	case jetstream.DeliverByStartSequencePolicy:
		owed = func(w write) bool { return w.sequence >= cfg.OptStartSeq }
		allowed = owed
	case jetstream.DeliverByStartTimePolicy:
		at := cfg.OptStartTime.Sub(s.began)
		owed, allowed = func(w write) bool { return w.began > at }, func(w write) bool { return w.ended > at }
	}
	s.log.checkReading(s.history, rd,
		func(w write) bool {
			return matches(w.key) && (owed(w) || first[groupOf(w)] != 0 && w.sequence > first[groupOf(w)])
		},
		func(w write) bool { return matches(w.key) && allowed(w) })
}

func (r *round) checkBreaksAreReported(rd *reading) {
	rd.mu.Lock()
	defer rd.mu.Unlock()
	breaks := 0
	for i := 1; i < len(rd.got); i++ {
		before, m := rd.got[i-1], rd.got[i]
		if m.sequence == before.sequence+1 {
			continue
		}
		breaks++
		if breaks > rd.reports {
			r.violate(writtenAt(m.value), "%s, opened %v, went from sequence %d to %d without a report", rd.what, rd.opened, before.sequence, m.sequence)
			return
		}
	}
}
