package micro_test

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/micro"
)

func failWith(err error) hawser.HandlerFunc {
	return func(context.Context, *hawser.Msg) error { return err }
}

type trailKey struct{}

func trail(ctx context.Context) string {
	s, _ := ctx.Value(trailKey{}).(string)
	return s
}

// mark adds its name to the context's trail, or refuses a request that names it.
func mark(name string) hawser.Middleware {
	return func(next hawser.HandlerFunc) hawser.HandlerFunc {
		return func(ctx context.Context, m *hawser.Msg) error {
			if string(m.Data) == name {
				return &hawser.ServiceError{Code: 403, Description: "refused by " + name}
			}
			return next(context.WithValue(ctx, trailKey{}, trail(ctx)+name), m)
		}
	}
}

type wrapped struct{ micro.Request }

func (w wrapped) Unwrap() micro.Request { return w.Request }

// wrap is middleware in the manner of nats.go.
func wrap(h micro.Handler) micro.Handler {
	return micro.HandlerFunc(func(req micro.Request) { h.Handle(wrapped{req}) })
}

func errorOf(reply *hawser.Msg) string {
	return reply.Header.Get(micro.ErrorCodeHeader) + ":" + reply.Header.Get(micro.ErrorHeader)
}

func TestConcurrencyBoundsTheRequestsInProgress(t *testing.T) {
	for n, opts := range map[int][]micro.EndpointOpt{1: nil, 4: {micro.WithEndpointConcurrency(4)}} {
		r, g := newRig(t), newGate()
		svc := r.start(micro.Config{})
		r.add(svc, "a", g, opts...)
		replies := r.send("a", 20)
		g.entered.Await(t, n)
		r.call("$SRV.PING", "")
		require.Len(t, g.entered.All(), n)
		close(g.open)
		replies.Await(t, 20)
		require.Equal(t, 20, r.finish(svc)[0].NumRequests)
	}
}

func TestMiddlewareWrapsEndpointsButNotDiscovery(t *testing.T) {
	r := newRig(t, hawser.Incoming(mark("i")))
	svc := r.start(micro.Config{})
	answer := micro.Func(func(ctx context.Context, m *hawser.Msg) error { return m.Respond([]byte(trail(ctx))) })
	for name, h := range map[string]micro.Handler{
		"func":    answer,
		"wrapped": wrap(answer),
		"plain":   micro.HandlerFunc(func(req micro.Request) { assert.NoError(t, req.Respond([]byte(trail(micro.Context(req))))) }),
	} {
		r.add(svc, name, h, micro.WithEndpointMiddleware(mark("a"), mark("b")), micro.WithEndpointMiddleware(mark("c")))
		require.Equal(t, "iabc", string(r.call(name, "").Data))
		require.Equal(t, "403:refused by b", errorOf(r.call(name, "b")))
		require.Equal(t, "403:refused by i", errorOf(r.call(name, "i")))
	}
	require.Contains(t, string(r.call("$SRV.PING", "i").Data), micro.PingResponseType)
	for _, stats := range r.finish(svc) {
		require.Equal(t, []int{3, 2}, []int{stats.NumRequests, stats.NumErrors})
		require.Equal(t, "403:refused by i", stats.LastError)
	}
}

func TestFailuresAreAnsweredCountedAndReported(t *testing.T) {
	r, broken := newRig(t), errors.New("broken")
	svc := r.start(micro.Config{})
	r.add(svc, "func", micro.Func(failWith(broken)))
	r.add(svc, "wrapped", wrap(micro.Func(failWith(broken))))
	r.add(svc, "panic", micro.HandlerFunc(func(micro.Request) { panic("oops") }))
	for _, name := range []string{"func", "wrapped", "panic"} {
		for range 2 {
			require.Equal(t, "500:internal error", errorOf(r.call(name, "")))
		}
	}
	for _, stats := range r.finish(svc) {
		require.Equal(t, []int{2, 2}, []int{stats.NumRequests, stats.NumErrors}, stats.Name)
		require.Equal(t, "500:internal error", stats.LastError)
	}
	require.Len(t, svc.errors.All(), 6)
	for _, failure := range svc.errors.All() {
		if failure.Subject == "panic" {
			require.ErrorAs(t, failure, new(*hawser.PanicError))
		} else {
			require.ErrorIs(t, failure, broken)
		}
	}
	require.Len(t, r.host.Finish(t), 6)
}

func TestMiddlewareSeesAnErrorReplyThatIsSentOnce(t *testing.T) {
	r, seen := newRig(t), new(testkit.Log[error])
	svc := r.start(micro.Config{})
	r.add(svc, "a", micro.HandlerFunc(func(req micro.Request) { assert.NoError(t, req.Error("404", "gone", nil)) }),
		micro.WithEndpointMiddleware(func(next hawser.HandlerFunc) hawser.HandlerFunc {
			return func(ctx context.Context, m *hawser.Msg) error {
				err := next(ctx, m)
				seen.Add(err)
				return err
			}
		}))
	replies := r.send("a", 1)
	require.Equal(t, 1, r.finish(svc)[0].NumErrors)
	refusal, _ := errors.AsType[*hawser.ServiceError](seen.All()[0])
	require.Equal(t, &hawser.ServiceError{Code: 404, Description: "gone"}, refusal)
	require.Empty(t, r.host.Finish(t))
	r.caller.Settle(t)
	require.Len(t, replies.All(), 1)
}

func TestFuncRefusesARequestWithoutAMessage(t *testing.T) {
	r := newRig(t)
	svc := r.start(micro.Config{})
	r.add(svc, "a", micro.HandlerFunc(func(req micro.Request) {
		opaque := struct{ micro.Request }{req}
		assert.Equal(t, context.Background(), micro.Context(opaque))
		micro.Func(failWith(nil)).Handle(opaque)
	}))
	require.Contains(t, errorOf(r.call("a", "")), "500:micro.Func needs a Request")
}

func TestContextHandlerPassesItsOwnContext(t *testing.T) {
	var got context.Context
	micro.ContextHandler(t.Context(), func(ctx context.Context, _ micro.Request) { got = ctx }).Handle(nil)
	require.Equal(t, t.Context(), got)
}

func TestRequestMayBeAnsweredLater(t *testing.T) {
	r, kept := newRig(t), new(testkit.Log[micro.Request])
	svc := r.start(micro.Config{})
	r.add(svc, "a", micro.HandlerFunc(kept.Add))
	replies := r.send("a", 1)
	req := kept.Await(t, 1)[0]

	err := req.Respond(make([]byte, r.host.MaxPayload()+1))
	require.ErrorIs(t, err, micro.ErrRespond)
	require.ErrorIs(t, err, hawser.ErrMaxPayload)
	require.NoError(t, req.Error("413", "too\r\nInjected: "+strings.Repeat("é", 5000), nil))
	require.Len(t, replies.Await(t, 1)[0].Header, 2)

	stats := r.finish(svc)[0]
	require.Equal(t, 1, stats.NumErrors)
	require.Regexp(t, `^413:too\r\nInjected: é{1,512}\.\.\.$`, stats.LastError)
}

func TestWithHeadersLeavesItsMapAlone(t *testing.T) {
	shared, reply := micro.Headers{"A": {"1", "2"}}, new(hawser.Msg)
	micro.WithHeaders(shared)(reply)
	micro.WithHeaders(micro.Headers{"B": {"3"}})(reply)
	require.Equal(t, hawser.Header{"A": {"1", "2"}, "B": {"3"}}, reply.Header)
	require.Equal(t, micro.Headers{"A": {"1", "2"}}, shared)
}

func TestARequestIsAnsweredOnceWhateverFailsAfterwards(t *testing.T) {
	for name, first := range map[string]micro.Handler{
		"Respond": echo,
		"Error":   micro.HandlerFunc(func(req micro.Request) { assert.NoError(t, req.Error("404", "gone", nil)) }),
		"Func":    micro.Func(failWith(errors.New("broken"))),
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			svc := r.start(micro.Config{})
			r.add(svc, "a", micro.HandlerFunc(func(req micro.Request) {
				first.Handle(req)
				panic("afterwards")
			}))
			replies := r.send("a", 1)
			r.finish(svc)
			require.NoError(t, r.host.Flush())
			r.caller.Settle(t)
			require.Len(t, replies.All(), 1)
			require.Equal(t, "afterwards", testkit.AwaitType[*hawser.PanicError](t, r.host).Value)
		})
	}
}

func TestNilOptionsAreSkipped(t *testing.T) {
	r := newRig(t)
	svc := r.start(micro.Config{})
	r.add(svc.AddGroup("g", nil), "a", micro.HandlerFunc(func(req micro.Request) { assert.NoError(t, req.Respond([]byte("ok"), nil)) }), nil)
	require.Equal(t, "ok", string(r.call("g.a", "").Data))
}
