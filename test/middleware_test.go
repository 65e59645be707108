package test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/internal/handler"
	"github.com/hawser/hawser/internal/testkit"
)

// around makes middleware of a function that is given next on each call.
func around(f func(ctx context.Context, m *hawser.Msg, next hawser.HandlerFunc) error) hawser.Middleware {
	return func(next hawser.HandlerFunc) hawser.HandlerFunc {
		return func(ctx context.Context, m *hawser.Msg) error { return f(ctx, m, next) }
	}
}

// traced logs its name, the operation and the type of the outcome, on the way out.
func traced(log *testkit.Log[string], name string) hawser.Middleware {
	return around(func(ctx context.Context, m *hawser.Msg, next hawser.HandlerFunc) error {
		err := next(ctx, m)
		log.Add(fmt.Sprintf("%s %v %T", name, hawser.OperationOf(ctx), err))
		return err
	})
}

func TestIncomingMiddlewareNestsAndSeesPanics(t *testing.T) {
	t.Parallel()
	var log testkit.Log[string]
	nc := direct(t, hawser.Incoming(traced(&log, "1"), traced(&log, "2")), hawser.Incoming(traced(&log, "3")))
	explode := func(context.Context, *hawser.Msg) error { panic("boom") }
	use := hawser.Use(traced(&log, "4"), traced(&log, "5"))
	unwinding := func(op string) (lines []string) {
		for i := 5; i > 0; i-- {
			lines = append(lines, fmt.Sprintf("%d %s *hawser.PanicError", i, op))
		}
		return lines
	}
	must(nc.Handle("a", explode, use))
	must(nc.Request("a", nil, patience))
	require.Equal(t, unwinding("handle"), log.All())

	var settings handler.Settings[*hawser.Msg]
	require.NoError(t, use(&settings))
	worker := must(handler.ForWork(nc.Conn)(explode, settings))
	require.Error(t, worker.Run(worker.Context, new(hawser.Msg)))
	require.Equal(t, unwinding("work"), log.All()[5:])
}

func TestOutgoingMiddlewareWrapsEverySendWithAContext(t *testing.T) {
	t.Parallel()
	var log testkit.Log[string]
	stamp := around(func(ctx context.Context, m *hawser.Msg, next hawser.HandlerFunc) error {
		m.Header.Set("Stamp", "yes")
		if values := m.Header["Mine"]; values != nil {
			values[0] = "changed"
		}
		return next(ctx, m)
	})
	nc, ctx := direct(t, hawser.Outgoing(traced(&log, "outer"), traced(&log, "inner"), stamp)), testkit.Context(t)
	seen := nc.Record(t, "a")
	must(nc.Handle("a", failWith(errors.New("no"))))
	msg := &hawser.Msg{Subject: "a", Header: hawser.Header{"Mine": {"kept"}}}

	require.NoError(t, nc.PublishContext(ctx, msg))
	must(nc.RequestWithContext(ctx, "a", nil))
	must(nc.RequestMsgWithContext(ctx, msg))
	require.Error(t, errOf(hawser.Call[int](ctx, nc.Conn, "a", 1)))
	require.Len(t, gather(nc.RequestMany(ctx, msg, hawser.MaxReplies(1))), 1)
	must(nc.RequestMsg(msg, patience))

	var want []string
	for _, outcome := range []string{"publish <nil>", "request <nil>", "request <nil>", "request *hawser.ServiceError", "request <nil>"} {
		want = append(want, "inner "+outcome, "outer "+outcome)
	}
	require.Equal(t, want, log.All())
	for i, m := range seen.Await(t, 6) {
		require.Equal(t, i < 5, m.Header.Get("Stamp") == "yes", "message %d", i)
	}
	require.Equal(t, hawser.Header{"Mine": {"kept"}}, msg.Header)
	require.Zero(t, hawser.OperationOf(ctx))
}

func TestOutgoingMiddlewareMayRetryOrRefuse(t *testing.T) {
	t.Parallel()
	refusal := errors.New("refused")
	nc := direct(t, hawser.Outgoing(around(func(ctx context.Context, m *hawser.Msg, next hawser.HandlerFunc) error {
		switch m.Subject {
		case "refused":
			return refusal
		case "swallowed":
			return nil
		case "detached":
			return next(context.Background(), m)
		}
		if err := next(ctx, m); err != hawser.ErrNoResponders {
			return err
		}
		m.Subject = "echo"
		return next(ctx, m)
	})))
	ctx := testkit.Context(t)
	nc.Echo(t, "echo")

	require.Equal(t, 7, must(hawser.Call[int](ctx, nc.Conn, "nobody", 7)))
	require.Equal(t, []string{"7"}, gather(nc.RequestMany(ctx, &hawser.Msg{Subject: "nobody", Data: []byte("7")}, hawser.MaxReplies(1))))
	require.Equal(t, refusal, nc.PublishContext(ctx, &hawser.Msg{Subject: "refused"}))
	require.ErrorContains(t, errOf(nc.RequestWithContext(ctx, "swallowed", nil)), "without a reply")
	require.ErrorContains(t, errOf(nc.RequestWithContext(ctx, "detached", nil)), "not derived")
	require.NoError(t, nc.Shutdown(ctx), "no attempt is left in flight")
}

func TestPublishContextChecksItsArguments(t *testing.T) {
	t.Parallel()
	nc, ctx := direct(t), testkit.Context(t)
	got := nc.Record(t, "a")
	ended, cancel := context.WithCancel(ctx)
	cancel()
	require.Equal(t, context.Canceled, nc.PublishContext(ended, &hawser.Msg{Subject: "a"}))
	require.Equal(t, hawser.ErrInvalidMsg, nc.PublishContext(ctx, nil))
	require.Equal(t, hawser.ErrBadSubject, nc.PublishContext(ctx, &hawser.Msg{Subject: "a", Reply: "b c"}))
	require.Equal(t, hawser.ErrBadHeaderMsg, nc.PublishContext(ctx, &hawser.Msg{Subject: "a", Header: hawser.Header{"a b": {""}}}))

	whole := &hawser.Msg{Subject: "a", Reply: "b", Header: hawser.Header{"C": {"d"}}, Data: []byte("e")}
	require.NoError(t, nc.PublishContext(ctx, whole))
	require.True(t, whole.Equal(got.Await(t, 1)[0]))
}

func TestPublishContextBoundsTheWaitForRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reading := make(chan struct{})
		nc := connect(t, scriptedURL, firstLink(func(p *peer) {
			<-reading
			p.serve()
		}))
		defer close(reading)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		start, msg := time.Now(), &hawser.Msg{Subject: "a", Data: make([]byte, 1<<20)}
		var err error
		for i := 0; err == nil && i < 20; i++ {
			err = nc.PublishContext(ctx, msg)
		}
		require.Equal(t, context.DeadlineExceeded, err)
		require.Equal(t, time.Second, time.Since(start))
	})
}
