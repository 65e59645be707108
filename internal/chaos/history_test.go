package chaos_test

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"time"
)

// never is when a write was acknowledged whose outcome is unknown. It may take
// effect at any time after it began.
const never = time.Duration(math.MaxInt64)

// A span is the time of a call, since the round began.
type span struct{ began, ended time.Duration }

func (s span) overlaps(other span) bool { return s.began <= other.ended && other.began <= s.ended }

func (s span) String() string {
	if s.ended == never {
		return fmt.Sprintf("%.3fs to unknown", s.began.Seconds())
	}
	return fmt.Sprintf("%.3fs to %.3fs", s.began.Seconds(), s.ended.Seconds())
}

// A write is a publish, a put or a delete.
type write struct {
	span
	key      string // or subject
	value    string // unique; empty for a delete
	sequence uint64 // 0 if unknown
}

func (w write) String() string {
	return fmt.Sprintf("%s=%q (sequence %d, %v)", w.key, w.value, w.sequence, w.span)
}

// writeLog holds the writes to one stream, by key.
type writeLog struct {
	mu    sync.Mutex
	byKey map[string][]write
}

// record calls store, and logs it as acknowledged unless it fails.
func (l *writeLog) record(h *history, c call, key, value string, store func() (sequence uint64, err error)) error {
	w := write{span: span{h.now(), never}, key: key, value: value}
	sequence, err := store()
	if h.count(c, w.began, err) {
		w.sequence, w.ended = sequence, h.now()
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.byKey == nil {
		l.byKey = map[string][]write{}
	}
	l.byKey[key] = append(l.byKey[key], w)
	return err
}

// mayHold returns the values that key can have had at some moment of the span.
// The empty value stands for a key that is absent or deleted. It needs the
// writers to have ended.
func (l *writeLog) mayHold(key string, during span) (values []string) {
	latest := time.Duration(-1) // the beginning of the last write that was acknowledged in time
	for _, w := range l.byKey[key] {
		if w.ended < during.began {
			latest = max(latest, w.began)
		}
	}
	if latest < 0 {
		values = []string{""}
	}
	for _, w := range l.byKey[key] {
		if w.began < during.ended && w.ended > latest {
			values = append(values, w.value)
		}
	}
	return values
}

// A snapshot is what a listing or a read said that keys hold.
type snapshot struct {
	span
	what     string
	covers   func(key string) bool
	values   map[string]string // a key that is left out is absent
	keysOnly bool              // a value only says that the key exists
}

// checkSnapshot requires each key to be in a state that it had during the call.
func (l *writeLog) checkSnapshot(h *history, s snapshot) {
	for key, writes := range l.byKey {
		if !s.covers(key) || writes[0].began > s.ended {
			continue
		}
		got := s.values[key]
		fits := func(value string) bool { return value == got || s.keysOnly && value != "" && got != "" }
		if possible := l.mayHold(key, s.span); !slices.ContainsFunc(possible, fits) {
			writes = slices.DeleteFunc(slices.Clone(writes), func(w write) bool { return w.began > s.ended })
			h.violate(s.began, "%s (%v) has %q for %s, which held one of %q; its last writes were %v",
				s.what, s.span, got, key, possible, writes[max(len(writes)-3, 0):])
			return
		}
	}
}

// history holds the faults of a round, its counts, and what was found wrong.
type history struct {
	*tally
	began time.Time

	mu         sync.Mutex
	notes      []entry
	violations []entry
	checks     []func()
}

type entry struct {
	at   time.Duration
	text string
}

func newHistory() *history { return &history{tally: newTally(), began: time.Now()} }

func (h *history) now() time.Duration { return time.Since(h.began) }

func (h *history) note(format string, args ...any) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.notes = append(h.notes, entry{h.now(), fmt.Sprintf(format, args...)})
}

func (h *history) violate(at time.Duration, format string, args ...any) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.violations = append(h.violations, entry{at, "WRONG: " + fmt.Sprintf(format, args...)})
}

// checkLater defers a check until the outcome of every write is in the log.
func (h *history) checkLater(check func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.checks = append(h.checks, check)
}

// report returns the first violations among the faults, or "" if there are none.
func (h *history) report() string {
	const shown = 12
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.violations) == 0 {
		return ""
	}
	byTime := func(a, b entry) int { return cmp.Compare(a.at, b.at) }
	slices.SortStableFunc(h.violations, byTime)
	entries := slices.Concat(h.notes, h.violations[:min(len(h.violations), shown)])
	slices.SortStableFunc(entries, byTime)
	var b strings.Builder
	fmt.Fprintf(&b, "%d violations; the first are:\n", len(h.violations))
	for _, e := range entries {
		fmt.Fprintf(&b, "%8.3fs %s\n", e.at.Seconds(), e.text)
	}
	return b.String()
}
