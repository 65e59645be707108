package work

import (
	"cmp"
	"fmt"
	"sync"
	"time"

	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/wire"
)

const (
	// checkInterval is how long a worker goes by the settings that it has seen.
	checkInterval = 10 * time.Second
	checkTimeout  = 2 * time.Second
	maxCached     = 8
)

// streamCache has the settings of the few streams that a worker deals with.
type streamCache struct {
	js *api.Client

	mu    sync.Mutex
	known map[string]cachedStream
}

type cachedStream struct {
	info *api.StreamInfo
	err  error
	at   time.Time
}

func (c *streamCache) info(name string) (*api.StreamInfo, error) {
	c.mu.Lock()
	s, found := c.known[name]
	c.mu.Unlock()
	if found && time.Since(s.at) < checkInterval {
		return s.info, s.err
	}
	return c.refresh(name)
}

// refresh remembers a denial too, which would otherwise be repeated for each job.
func (c *streamCache) refresh(name string) (*api.StreamInfo, error) {
	ctx, cancel := c.js.WithReplyTimeout(c.js.Conn.Context(), checkTimeout)
	defer cancel()
	info, err := c.js.StreamInfo(ctx, name, api.InfoRequest{})
	if err == nil || c.js.Conn.IsDeniedPublish(err) {
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.known == nil || len(c.known) == maxCached {
			c.known = make(map[string]cachedStream)
		}
		c.known[name] = cachedStream{info, err, time.Now()}
	}
	return info, err
}

func (w *Worker[M]) hasLetters() bool { return w.cfg.LetterSubject != "" }

// checkLetters refuses a set-up with which dead letters cannot work. What it may not
// look at, or does not exist yet, is checked when a letter is stored.
func (w *Worker[M]) checkLetters() error {
	ctx, cancel := w.js.WithReplyTimeout(w.js.Conn.Context(), checkTimeout)
	defer cancel()
	_, _ = w.consumer.Info(ctx) // without an answer, the last one holds
	info, subject := w.consumer.CachedInfo(), w.cfg.LetterSubject
	if info.Config.HeadersOnly {
		return w.js.Err.Option("WorkDeadLetter needs whole messages, and the consumer has HeadersOnly")
	}
	if err := w.checkLimit(info.Config.MaxDeliver); err != nil {
		return err
	}
	name, err := w.js.Quiet().OnlyStream(ctx, subject)
	if err == nil && name == "" {
		return nil
	}
	stream, _ := w.streams.info(cmp.Or(name, info.Stream))
	if stream == nil || !wire.MatchesAny(stream.Config.Subjects, subject) {
		return nil
	}
	filters := info.Config.FilterSubjects
	if single := info.Config.FilterSubject; single != "" {
		filters = []string{single}
	}
	if stream.Config.Name == info.Stream && (len(filters) == 0 || wire.MatchesAny(filters, subject)) {
		return w.js.Err.Option(fmt.Sprintf("the consumer would get its own dead letters on %q; give it a filter", subject))
	}
	return w.checkKeeps(&stream.Config)
}

// checkLetterStream is checkKeeps for the stream that took the last letter, as far as that can be seen.
func (w *Worker[M]) checkLetterStream() error {
	name := w.lettersIn.Load()
	if name == nil {
		return nil
	}
	stream, _ := w.streams.info(*name)
	if stream == nil || !wire.MatchesAny(stream.Config.Subjects, w.cfg.LetterSubject) {
		return nil
	}
	return w.checkKeeps(&stream.Config)
}

// checkKeeps refuses a stream that would not keep a letter, or would not say so.
func (w *Worker[M]) checkKeeps(cfg *api.StreamSettings) error {
	var fault string
	switch {
	case cfg.Retention == "interest":
		fault = "its Retention is InterestPolicy, which discards what no consumer wants"
	case cfg.MaxMsgsPerSubject == 1:
		fault = "its MaxMsgsPerSubject is 1, and all letters have one subject"
	case cfg.NoAck:
		fault = "it has NoAck, and would not confirm them"
	case cfg.Sealed:
		fault = "it is Sealed"
	default:
		return nil
	}
	return w.js.Err.Option(fmt.Sprintf("stream %q cannot keep dead letters: %s", cfg.Name, fault))
}

func (w *Worker[M]) maxDeliver() int { return w.consumer.CachedInfo().Config.MaxDeliver }

func (w *Worker[M]) checkLimit(maxDeliver int) error {
	if after := w.cfg.LetterAfter; maxDeliver > 0 && maxDeliver <= after {
		return w.js.Err.Option(fmt.Sprintf("WorkDeadLetter after %d deliveries needs a MaxDeliver above that or none, and the consumer has %d", after, maxDeliver))
	}
	return nil
}

// lastAttempt leaves one more delivery where it can, in case the process dies.
func (w *Worker[M]) lastAttempt() uint64 {
	if limit := w.maxDeliver(); limit > 0 {
		return uint64(max(min(w.cfg.LetterAfter, limit-1), 1))
	}
	return uint64(w.cfg.LetterAfter)
}

// hasAttemptsLeft asks the server before it says yes, since MaxDeliver may have been lowered.
func (w *Worker[M]) hasAttemptsLeft(attempts uint64) bool {
	if attempts < w.lastAttempt() {
		w.refreshLimit()
	}
	return attempts < w.lastAttempt()
}

// deliveryLimit keeps up with the consumer's MaxDeliver.
type deliveryLimit struct {
	checking  sync.Mutex // held during the request, which those who wait then share
	checkedAt time.Time
	reported  int // the MaxDeliver that the ErrorHandler knows of
}

// refreshLimit learns the consumer's MaxDeliver as of now.
func (w *Worker[M]) refreshLimit() {
	since, l := time.Now(), &w.limit
	l.checking.Lock()
	defer l.checking.Unlock()
	if l.checkedAt.After(since) {
		return
	}
	l.checkedAt = time.Now()
	ctx, cancel := w.js.WithReplyTimeout(w.js.Conn.Context(), checkTimeout)
	defer cancel()
	info, err := w.consumer.Info(ctx)
	if err != nil || info.Config.MaxDeliver == l.reported {
		return // the pulls report a consumer that does not answer
	}
	l.reported = info.Config.MaxDeliver
	if err := w.checkLimit(l.reported); err != nil {
		w.js.Conn.Report(fmt.Errorf("nats: consumer %q of stream %q has been changed: %w", info.Name, info.Stream, err))
	}
}

func (w *Worker[M]) watchLimit() {
	for {
		select {
		case <-w.Closed():
			return
		case <-time.After(checkInterval):
			w.refreshLimit()
		}
	}
}
