package roundtrips

import (
	"context"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	nats "github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/roundtrip"
	"github.com/hawser/hawser/jetstream"
)

const patience = time.Minute

// A call makes what it needs, and returns what is to be counted.
type call func(*rig) func() error

// calls has each call by its row in the table.
var calls = map[string]call{}

// on adds calls whose names begin with prefix. Each gets a subject that open has made, uncounted.
func on[S any](prefix string, open func(*rig) S, methods map[string]func(*rig, S) error) {
	for name, method := range methods {
		calls[prefix+"."+name] = func(r *rig) func() error {
			subject := open(r)
			return func() error { return method(r, subject) }
		}
	}
}

// A rig is a new connection through the link, to a server without streams. So every count is that of a first call.
type rig struct {
	t      *testing.T
	ctx    context.Context
	server *hawsertest.Server
	nc     *nats.Conn
	js     jetstream.JetStream
	older  nats.JetStreamContext
	admin  jetstream.JetStream // is not counted
	stops  []func()
}

func newRig(t *testing.T, server *hawsertest.Server, link *roundtrip.Link, admin jetstream.JetStream) *rig {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	nc := connect(link.URL())
	return &rig{
		t: t, ctx: ctx, server: server, nc: nc, admin: admin, stops: []func(){nc.Close, cancel},
		js: must(jetstream.New(nc)), older: must(nc.JetStream()),
	}
}

// connect ignores async errors, which come from ending calls abruptly.
func connect(url string) *nats.Conn {
	return must(nats.Connect(url, nats.Timeout(patience), nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {})))
}

// later has stop run when the count is over.
func (r *rig) later(stop func()) { r.stops = append(r.stops, stop) }

// close does nothing on nil.
func (r *rig) close() {
	if r == nil {
		return
	}
	for _, stop := range slices.Backward(r.stops) {
		stop()
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	for name := range r.admin.StreamNames(ctx).Name() {
		require.NoError(r.t, r.admin.DeleteStream(ctx, name))
	}
}

// needs skips a call that the server does not have.
func (r *rig) needs(version string) {
	if !r.server.AtLeast(version) {
		r.t.Skip("it needs server", version)
	}
}

func TestRoundTripsAreThoseOfTheTable(t *testing.T) {
	table := roundtrip.ReadTable(t, "table.txt")
	onNatsGo := strings.HasSuffix(reflect.TypeFor[nats.Conn]().PkgPath(), "/nats.go")
	server := hawsertest.NewServer(t, hawsertest.JetStream())
	link := roundtrip.NewLink(t, server.Addr())
	direct := connect(server.URL())
	defer direct.Close()
	admin := must(jetstream.New(direct))

	for name, row := range table {
		if !onNatsGo || row.NatsGo != roundtrip.Absent {
			require.NotNil(t, calls[name], "the table has %q, which nothing calls", name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(calls)) {
		t.Run(name, func(t *testing.T) {
			row, listed := table[name]
			require.True(t, listed, "the table has no row for it")
			want := row.Hawser
			if onNatsGo {
				want = row.NatsGo
			}
			var r *rig
			defer func() { r.close() }()
			link.Expect(t, want, func() func() {
				r.close()
				r = newRig(t, server, link, admin)
				counted := calls[name](r)
				require.NoError(t, r.nc.FlushTimeout(patience)) // so that no answer to the set-up is on its way
				return func() { require.NoError(t, counted()) }
			})
		})
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func errorOf[T any](_ T, err error) error { return err }

// receive waits for a value or for the end of ch.
func receive[T any](r *rig, ch <-chan T) (value T) {
	select {
	case value = <-ch:
	case <-r.ctx.Done():
		r.t.Fatalf("no %T arrived", value)
	}
	return value
}

// readAll reads ch up to its end or a zero value, which must not be the first.
func readAll[T comparable](r *rig, ch <-chan T) error {
	var zero T
	require.NotZero(r.t, receive(r, ch))
	for receive(r, ch) != zero {
	}
	return nil
}

// signal returns a handler that does not block, and a channel that has its first message.
func signal[M any]() (func(M), <-chan M) {
	first := make(chan M, 1)
	return func(m M) {
		select {
		case first <- m:
		default:
		}
	}, first
}

// is accepts only the given error.
func (r *rig) is(want, got error) error {
	require.ErrorIs(r.t, got, want)
	return nil
}

// just is for a call without a result.
func just(f func()) error {
	f()
	return nil
}
