package matrix_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
)

// slowStep is how long a slow handler takes for each message.
const slowStep = 2 * time.Millisecond

// A program is one life of a user's program, from Connect to Shutdown. It reports to its
// trial what it sees, from any goroutine.
type program struct {
	t     *trial
	ctx   context.Context // ends with the test
	nc    *hawser.Conn
	js    jetstream.JetStream
	older hawser.JetStreamContext

	resumeAt uint64                                  // the sequence after the last that an earlier life handled, or 0
	catchUp  func(context.Context, uint64) error     // nil unless the reader can wait for a sequence
	listKeys func(context.Context) ([]string, error) // nil unless it reads a bucket

	closed     chan struct{}
	stopping   atomic.Bool
	background sync.WaitGroup
}

func (t *trial) connect(url string) *program {
	p := &program{t: t, ctx: t.Context()}
	t.Cleanup(p.background.Wait) // after the connection has closed
	client := testkit.Connect(t, url, hawser.UserInfo(t.account, password), hawser.Timeout(testkit.Patience), hawser.MaxReconnects(-1))
	t.Cleanup(func() { p.stopping.Store(true) })
	p.nc, p.closed = client.Conn, client.Closed

	var err error
	p.js, err = jetstream.New(p.nc, jetstream.WithDefaultTimeout(attemptTimeout), jetstream.WithPublishAsyncTimeout(attemptTimeout))
	require.NoError(t, err)
	p.older, err = p.nc.JetStream(hawser.MaxWait(attemptTimeout))
	require.NoError(t, err)
	return p
}

// shutdown returns when the program has said all that it will.
func (p *program) shutdown() {
	p.stopping.Store(true)
	ctx, cancel := context.WithTimeout(p.ctx, *patience)
	defer cancel()
	if err := p.nc.Shutdown(ctx); errors.Is(err, hawser.ErrDrainTimeout) {
		p.observe(wrongEnd, "Shutdown: "+err.Error())
	}
	<-p.closed
	p.background.Wait()
}

// handle is the handler of every reader.
func (p *program) handle(data []byte, sequence uint64) {
	t := p.t
	t.record(func() { t.entered = true })
	if t.condition.holds {
		select {
		case <-t.released:
			time.Sleep(slowStep)
		case <-p.ctx.Done():
		}
	}
	id, err := idOf(data)
	t.record(func() {
		if err != nil || id >= len(t.messages) {
			t.observed = append(t.observed, fault{wrongDelivery, "a message that nobody published"})
			return
		}
		t.deliveries = append(t.deliveries, delivery{id, sequence})
		t.slowest = max(t.slowest, time.Since(t.messages[id].sent))
	})
}

// handleEntry is the handler of every watcher.
func (p *program) handleEntry(key string, value []byte, revision uint64, isPut bool) {
	switch {
	case !isPut:
		p.t.record(func() { p.t.markers = append(p.t.markers, key) })
	case revision >= p.resumeAt: // the older API cannot resume, so the program passes over what it has
		p.handle(value, revision)
	}
}

func (p *program) observe(kind faultKind, detail string) {
	p.t.record(func() { p.t.observed = append(p.t.observed, fault{kind, detail}) })
}

// report takes every error that the reader gives, and nil.
func (p *program) report(err error) {
	if err != nil {
		p.t.record(func() { p.t.reports = append(p.t.reports, report{err, p.t.generation}) })
	}
}

// ended takes the reason why the reader has ended.
func (p *program) ended(err error) {
	if p.stopping.Load() && !isCertainLoss(err) && !errors.Is(err, hawser.ErrStreamReplaced) {
		return
	}
	if err == nil {
		err = errors.New("the reader ended without an error")
	}
	p.report(err)
	p.t.record(func() { p.t.end = err })
}

// loop calls step until the connection closes, and reports its errors.
func (p *program) loop(step func() error) {
	p.background.Go(func() {
		for !p.nc.IsClosed() {
			err := step()
			if err == nil || errors.Is(err, hawser.ErrTimeout) {
				continue
			}
			p.report(err)
			select {
			case <-p.closed:
			case <-time.After(50 * time.Millisecond): // so that a lasting error does not spin
			}
		}
	})
}

// filter returns the reader's subject filter, or "".
func (p *program) filter() string {
	if !p.t.filtered {
		return ""
	}
	return p.t.storedPrefix + filteredKeys
}

func (p *program) filters() []string {
	return strings.Fields(p.filter())
}

func (p *program) bucket() string {
	return strings.TrimPrefix(p.t.streamName, "KV_")
}
