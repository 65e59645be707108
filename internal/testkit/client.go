// Package testkit holds what the tests of several packages share.
package testkit

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
)

// Patience bounds every wait. Only a failing test lasts that long.
const Patience = 60 * time.Second

// Context returns a context that ends with the test or its Patience.
func Context(tb testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(tb.Context(), Patience)
	tb.Cleanup(cancel)
	return ctx
}

// DeadServer returns a server that has been killed, and that Restart brings back.
func DeadServer(tb testing.TB) *hawsertest.Server {
	tb.Helper()
	server := hawsertest.NewServer(tb)
	require.NoError(tb, server.Kill())
	return server
}

// Receive waits for a value from ch.
func Receive[T any](tb testing.TB, ch <-chan T) (v T) {
	tb.Helper()
	select {
	case v = <-ch:
	case <-time.After(Patience):
		tb.Fatalf("no %T arrived", v)
	}
	return v
}

// Eventually polls for a state that no event announces, such as a server's.
func Eventually(tb testing.TB, what string, reached func() bool) {
	tb.Helper()
	for deadline := time.Now().Add(Patience); !reached(); time.Sleep(5 * time.Millisecond) {
		require.True(tb, time.Now().Before(deadline), "gave up waiting until %s", what)
	}
}

// Log collects values from callbacks. The zero value is empty.
type Log[T any] struct {
	mu      sync.Mutex
	items   []T
	changed chan struct{}
}

// Add appends v. It never blocks.
func (l *Log[T]) Add(v T) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.items = append(l.items, v)
	if l.changed != nil {
		close(l.changed)
		l.changed = nil
	}
}

// All returns the values so far.
func (l *Log[T]) All() []T {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.items)
}

// Until waits until done accepts the values so far, and returns them.
func (l *Log[T]) Until(tb testing.TB, done func([]T) bool) []T {
	tb.Helper()
	timeout := time.After(Patience)
	for {
		l.mu.Lock()
		items, changed := slices.Clip(l.items), make(chan struct{})
		if l.changed == nil {
			l.changed = changed
		}
		changed = l.changed
		l.mu.Unlock()
		if done(items) {
			return items
		}
		select {
		case <-changed:
		case <-timeout:
			tb.Fatalf("gave up waiting, with %d entries, the last of them %v", len(items), items[max(len(items)-10, 0):])
		}
	}
}

// Await waits for at least n values, and returns all so far.
func (l *Log[T]) Await(tb testing.TB, n int) []T {
	tb.Helper()
	return l.Until(tb, func(items []T) bool { return len(items) >= n })
}

// Report is one call of an ErrorHandler.
type Report struct {
	Sub *hawser.Subscription
	Err error
}

// Client is a connection whose callbacks are recorded.
type Client struct {
	*hawser.Conn
	Reports     Log[Report]
	Disconnects Log[error]
	Attempts    Log[error] // failed ones
	Reconnects  Log[struct{}]
	Closed      chan struct{}
}

// Connect returns a Client that reconnects quickly and closes with the test.
func Connect(tb testing.TB, url string, opts ...hawser.Option) *Client {
	tb.Helper()
	c := &Client{Closed: make(chan struct{})}
	var err error
	c.Conn, err = hawser.Connect(url, append([]hawser.Option{
		hawser.Timeout(10 * time.Second), hawser.ReconnectWait(20 * time.Millisecond), hawser.ReconnectJitter(0, 0),
		hawser.ErrorHandler(func(_ *hawser.Conn, sub *hawser.Subscription, err error) { c.Reports.Add(Report{sub, err}) }),
		hawser.DisconnectErrHandler(func(_ *hawser.Conn, err error) { c.Disconnects.Add(err) }),
		hawser.ReconnectErrHandler(func(_ *hawser.Conn, err error) { c.Attempts.Add(err) }),
		hawser.ReconnectHandler(func(*hawser.Conn) { c.Reconnects.Add(struct{}{}) }),
		hawser.ClosedHandler(func(*hawser.Conn) { close(c.Closed) }),
	}, opts...)...)
	require.NoError(tb, err)
	tb.Cleanup(c.Close)
	return c
}

// Finish closes the connection and returns all reports, of which no more can come.
func (c *Client) Finish(tb testing.TB) []Report {
	tb.Helper()
	c.Close()
	Receive(tb, c.Closed)
	return c.Reports.All()
}

// Matching returns the reports whose error matches target.
func Matching(reports []Report, target error) []Report {
	return slices.DeleteFunc(slices.Clone(reports), func(r Report) bool { return !errors.Is(r.Err, target) })
}

// AwaitError waits for the first report that matches target.
func (c *Client) AwaitError(tb testing.TB, target error) Report {
	tb.Helper()
	return Matching(c.Reports.Until(tb, func(all []Report) bool { return len(Matching(all, target)) > 0 }), target)[0]
}

// OfType returns the errors of type E among reports.
func OfType[E error](reports []Report) []E {
	var found []E
	for _, r := range reports {
		if e, ok := errors.AsType[E](r.Err); ok {
			found = append(found, e)
		}
	}
	return found
}

// AwaitType waits for the first reported error of type E.
func AwaitType[E error](tb testing.TB, c *Client) E {
	tb.Helper()
	return OfType[E](c.Reports.Until(tb, func(all []Report) bool { return len(OfType[E](all)) > 0 }))[0]
}

// Record subscribes to subject, and logs the messages.
func (c *Client) Record(tb testing.TB, subject string) *Log[*hawser.Msg] {
	tb.Helper()
	log := new(Log[*hawser.Msg])
	_, err := c.Subscribe(subject, log.Add)
	require.NoError(tb, err)
	require.NoError(tb, c.Flush())
	return log
}

// Echo answers requests on subject with their own header and data.
func (c *Client) Echo(tb testing.TB, subject string) {
	tb.Helper()
	_, err := c.Subscribe(subject, func(m *hawser.Msg) {
		_ = m.RespondMsg(&hawser.Msg{Header: m.Header, Data: m.Data}) // the requester notices
	})
	require.NoError(tb, err)
	require.NoError(tb, c.Flush())
}

// Settle waits until handlers have seen all that the server has routed to c.
func (c *Client) Settle(tb testing.TB) {
	tb.Helper()
	require.NoError(tb, c.FlushTimeout(Patience))
	done := make(chan struct{})
	require.NoError(tb, c.Barrier(func() { close(done) }))
	Receive(tb, done)
}

// FlushStream waits until a single server has sent the deliveries that it has queued for the
// stream of subject. A consumer's info counts those too, though an UNSUB can overtake them.
func FlushStream(tb testing.TB, nc *hawser.Conn, subject string) {
	tb.Helper()
	// A refused publish stores nothing, and its answer leaves through the same queue.
	refused := hawser.NewMsg(subject)
	refused.Header.Set(hawser.ExpectedStreamHdr, "ANOTHER")
	answer, err := nc.RequestMsg(refused, Patience)
	require.NoError(tb, err)
	require.Contains(tb, string(answer.Data), "expected stream does not match")
}
