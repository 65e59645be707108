package api

import (
	"context"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/wire"
)

// Heartbeat is what an idle consumer says about itself.
type Heartbeat struct {
	LastConsumer uint64 // the last consumer sequence sent
	LastStream   uint64 // the consumer's cursor in the stream
	Stalled      string // the subject of an unanswered flow control request
}

// ParseHeartbeat reads the header of a status message, if it is a heartbeat's.
func ParseHeartbeat(h core.Header) (Heartbeat, bool) {
	lastConsumer, consumerErr := strconv.ParseUint(h.Get("Nats-Last-Consumer"), 10, 64)
	lastStream, streamErr := strconv.ParseUint(h.Get("Nats-Last-Stream"), 10, 64)
	return Heartbeat{lastConsumer, lastStream, h.Get("Nats-Consumer-Stalled")}, consumerErr == nil && streamErr == nil
}

// HeartbeatTimeout is two heartbeats, and a little for one that is just on time.
func HeartbeatTimeout(heartbeat time.Duration) time.Duration {
	return 2*heartbeat + min(heartbeat/2, 500*time.Millisecond)
}

// Silence is the deadline for a consumer's next sign of life. It takes no lock,
// and any goroutine may read it while one moves it.
type Silence struct {
	epoch time.Time
	due   atomic.Int64 // since epoch, which keeps it on the monotonic clock
}

// NewSilence returns a deadline that has passed.
func NewSilence() Silence { return Silence{epoch: time.Now()} }

// Allow puts the deadline d from now.
func (s *Silence) Allow(d time.Duration) { s.due.Store(int64(time.Since(s.epoch) + d)) }

// Extend is Allow that never brings the deadline forward.
func (s *Silence) Extend(d time.Duration) {
	s.due.Store(max(s.due.Load(), int64(time.Since(s.epoch)+d)))
}

// Left is the time until the deadline.
func (s *Silence) Left() time.Duration { return time.Duration(s.due.Load()) - time.Since(s.epoch) }

// Outlasts reports whether the deadline has passed, and still has after a round
// trip to the server. That waits out an outage, and lets a backlog arrive first.
func (s *Silence) Outlasts(ctx context.Context, roundTrip func(context.Context) error) bool {
	return s.Left() <= 0 && roundTrip(ctx) == nil && s.Left() <= 0
}

// Flow is the answer that a push consumer waits for before it sends more. It is
// due only when the application has reached the request, which is how a slow
// reader slows the server. The zero value owes nothing.
type Flow struct {
	reply string
	after int64
}

// Note takes a status message of code 100 that came after so many deliveries.
// A heartbeat repeats a request that is unanswered, since it may have been lost.
func (f *Flow) Note(reply string, header map[string][]string, position int64) {
	if beat, ok := ParseHeartbeat(header); ok {
		reply = beat.Stalled
	}
	if reply != f.reply && wire.IsSubject(reply) {
		f.reply, f.after = reply, position
	}
}

// Due returns the subject to answer on, once, when enough have been handed over.
func (f *Flow) Due(handed int64) (string, bool) {
	reply := f.reply
	if reply == "" || handed < f.after {
		return "", false
	}
	f.reply = ""
	return reply, true
}

// IsOwed reports whether a request waits for its answer.
func (f *Flow) IsOwed() bool { return f.reply != "" }
