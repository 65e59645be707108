package ordered_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/hawser/hawser/internal/js/ordered"
)

func TestMain(m *testing.M) {
	// A run of the model is cheap, and some faults need a long chain of events.
	if err := flag.Set("rapid.checks", "1000"); err != nil {
		panic(err)
	}
	goleak.VerifyTestMain(m)
}

type goneError ordered.Gone

func (e goneError) Error() string { return fmt.Sprintf("%d to %d are gone", e.First, e.Last) }

func gone(r ordered.Gone) error { return goneError(r) }

type method string

const (
	syncCall   method = "Sync"
	streamCall method = "Stream"
	storedCall method = "StoredAt"
	openCall   method = "Open"
	resumeCall method = "Resume"
	retireCall method = "Retire"
	reportCall method = "Report"
)

// A call is one call of a Source's method, which waits until done is closed.
type call struct {
	method method
	done   chan struct{}

	spec     ordered.Spec
	sequence uint64
	reset    *ordered.Reset
	reported error

	stream   ordered.Stream
	consumer ordered.Consumer
	storedAt time.Time
	err      error
}

// A relay is a Source that passes each call to the test's goroutine, so that
// the test decides what happens between any two steps of the Engine.
type relay chan *call

// A guessingRelay has the first consumer made beside the first look.
type guessingRelay struct {
	relay
	expected ordered.Stream
}

func (r guessingRelay) Expected() *ordered.Stream { return &r.expected }

func (r relay) pass(ctx context.Context, c *call) *call {
	c.done = make(chan struct{})
	r <- c
	select {
	case <-c.done:
		return c
	case <-ctx.Done():
		return &call{err: ctx.Err()}
	}
}

func (r relay) Sync(ctx context.Context) error { return r.pass(ctx, &call{method: syncCall}).err }

func (r relay) AwaitTurn(context.Context) (func(), error) { return func() {}, nil }

// AwaitBacklog stands for a link without one.
func (r relay) AwaitBacklog(context.Context, time.Duration) bool { return true }

func (r relay) Stream(ctx context.Context) (ordered.Stream, error) {
	c := r.pass(ctx, &call{method: streamCall})
	return c.stream, c.err
}

func (r relay) Expected() *ordered.Stream { return nil }

func (r relay) Prefetch(*ordered.Stream, ordered.Consumer) {}

func (r relay) Withdraw() { r.Retire() }

func (r relay) IsAlive(context.Context) bool { return false }

func (r relay) StoredAt(ctx context.Context, sequence uint64) (time.Time, error) {
	c := r.pass(ctx, &call{method: storedCall, sequence: sequence})
	return c.storedAt, c.err
}

func (r relay) Subjects(context.Context) (map[string]uint64, uint64, error) {
	return nil, 0, errors.New("these tests track no progress")
}

func (r relay) Open(ctx context.Context, spec ordered.Spec) (ordered.Consumer, error) {
	c := r.pass(ctx, &call{method: openCall, spec: spec})
	return c.consumer, c.err
}

func (r relay) Resume(reset *ordered.Reset) {
	r.pass(context.Background(), &call{method: resumeCall, reset: reset})
}

func (r relay) Retire() { r.pass(context.Background(), &call{method: retireCall}) }

func (r relay) Report(err error) {
	r.pass(context.Background(), &call{method: reportCall, reported: err})
}

// next lets the Engine run, and returns its next call, or nil if it waits.
func (r relay) next() *call {
	synctest.Wait()
	select {
	case c := <-r:
		return c
	default:
		return nil
	}
}

// start runs e, repeating its Start until that works. stop must be called.
func (r relay) start(e *ordered.Engine) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		defer close(r)
		for ctx.Err() == nil && e.Start(ctx) != nil {
			continue
		}
		e.Run(ctx)
	}()
	return func() {
		cancel()
		for c := range r {
			close(c.done)
		}
	}
}
