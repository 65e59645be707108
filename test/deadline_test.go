package test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
	"github.com/hawser/hawser/micro"
)

// timeLeft answers with what its context has left, or 0.
var timeLeft = hawser.Typed(func(ctx context.Context, _ struct{}) (time.Duration, error) {
	if deadline, ok := ctx.Deadline(); ok && hawser.MsgOf(ctx).Header[hawser.TimeLeftHeader] == nil {
		return time.Until(deadline), nil
	}
	return 0, nil
})

func TestADeadlineTravelsThroughEveryFormOfRequest(t *testing.T) {
	t.Parallel()
	url := hawsertest.NewServer(t).URL()
	nc, plain := connect(t, url, hawser.PropagateDeadlines()), connect(t, url)
	must(nc.Handle("inner", timeLeft))
	must(plain.Handle("plain", timeLeft))
	must(micro.AddService(nc.Conn, micro.Config{Name: "s", Version: "1.0.0", Endpoint: &micro.EndpointConfig{
		Subject: "outer", Handler: micro.Func(hawser.Typed(func(ctx context.Context, none struct{}) (time.Duration, error) {
			return hawser.Call[time.Duration](ctx, nc.Conn, "inner", none)
		})),
	}}))
	nc.Settle(t)
	plain.Settle(t)

	ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
	defer cancel()
	request := hawser.NewMsg("outer")
	replies := []*hawser.Msg{must(nc.RequestMsg(request, time.Hour)), must(nc.RequestMsgWithContext(ctx, request))}
	for reply, err := range nc.RequestMany(ctx, request, hawser.MaxReplies(1)) {
		replies = append(replies, must(reply, err))
	}
	require.Len(t, replies, 3)
	for _, reply := range replies {
		require.InDelta(t, time.Hour, must(time.ParseDuration(string(reply.Data)+"ns")), float64(patience))
	}
	require.Empty(t, request.Header)
	require.Zero(t, must(hawser.Call[time.Duration](t.Context(), nc.Conn, "outer", struct{}{})), "no deadline")
	require.Zero(t, must(hawser.Call[time.Duration](ctx, plain.Conn, "outer", struct{}{})), "a caller without the option")
	require.Zero(t, must(hawser.Call[time.Duration](ctx, nc.Conn, "plain", struct{}{})), "a service without it")
	for _, odd := range []string{"", "soon", "-1", "9223372036854775807"} {
		require.Zero(t, must(hawser.Call[time.Duration](ctx, plain.Conn, "inner", struct{}{}, hawser.WithHeader(hawser.Header{hawser.TimeLeftHeader: {odd}}))), odd)
	}
}

func TestARequestCarriesTheTimeThatIsLeftAfterAnOutage(t *testing.T) {
	t.Parallel()
	const limit, outage = 100 * time.Second, 300 * time.Millisecond // the number loses a digit
	r := newRig(t, hawser.PropagateDeadlines())
	r.witness.Echo(t, "echo")
	r.proxy.Refuse(true)
	r.proxy.Cut()
	r.Disconnects.Await(t, 1)

	ctx, cancel := context.WithTimeout(t.Context(), limit)
	defer cancel()
	replies := make(chan *hawser.Msg)
	go func() { replies <- must(r.Request("echo", []byte("data"), limit)) }()
	go func() { replies <- must(r.RequestWithContext(ctx, "echo", []byte("data"))) }()
	testkit.Eventually(t, "both are queued", func() bool { return r.Stats().OutMsgs == 2 })
	time.AfterFunc(outage, func() { r.proxy.Refuse(false) })
	for range 2 {
		reply := testkit.Receive(t, replies)
		left := must(time.ParseDuration(reply.Header.Get(hawser.TimeLeftHeader) + "ms"))
		require.LessOrEqual(t, left, limit-outage)
		require.Greater(t, left, limit-patience)
		require.Equal(t, "data", string(reply.Data))
	}
}

func TestARequestThatExpiresInTheQueueIsSkippedAndCounted(t *testing.T) {
	t.Parallel()
	nc, g := direct(t, hawser.PropagateDeadlines()), newTurnstile()
	service := must(micro.AddService(nc.Conn, micro.Config{Name: "s", Version: "1.0.0", Endpoint: &micro.EndpointConfig{Subject: "a", Handler: micro.Func(g.handle)}}))
	publishSpan(t, nc, "a", 0, 1)
	g.entered.Await(t, 1)
	for i := range 5 {
		require.NoError(t, nc.PublishMsg(&hawser.Msg{Subject: "a", Reply: "r", Header: hawser.Header{hawser.TimeLeftHeader: {"0"}}, Data: numbered(1+i, 0)}))
	}
	publishSpan(t, nc, "a", 6, 7)
	g.open()
	nc.Settle(t)
	require.Equal(t, []int{0, 6}, numbers(g.left.All()))
	require.EqualValues(t, 5, nc.Health().Expired)
	require.Equal(t, 5, service.Stats().Endpoints[0].NumErrors)
	require.Empty(t, nc.Finish(t))
}

func TestTheTimeLeftIsNeverStored(t *testing.T) {
	r := newStreamRig(t, "")
	nc, ctx := connect(t, r.server.URL(), hawser.PropagateDeadlines()), testkit.Context(t)
	js, older := must(jetstream.New(nc.Conn)), must(nc.JetStream())
	passedOn := &hawser.Msg{Subject: "s.a", Header: hawser.Header{hawser.TimeLeftHeader: {"5"}}}
	must(js.Publish(ctx, "s.a", nil))
	must(js.PublishMsg(ctx, passedOn))
	must(older.PublishMsg(passedOn))
	testkit.Receive(t, must(js.PublishMsgAsync(passedOn)).Ok())
	for sequence := range uint64(4) {
		require.Empty(t, must(older.GetMsg("S", sequence+1)).Header, sequence)
	}
	require.Len(t, passedOn.Header, 1)
}

func TestMaxQueueAnswersTheExcessAtOnce(t *testing.T) {
	t.Parallel()
	for _, n := range []int{1, 4} {
		nc, g := direct(t), newTurnstile()
		service := must(micro.AddService(nc.Conn, micro.Config{Name: "s", Version: "1.0.0"}))
		require.NoError(t, service.AddEndpoint("a", micro.Func(g.handle), micro.WithEndpointConcurrency(n), micro.WithEndpointMaxQueue(2)))
		for i := range n + 2 {
			require.NoError(t, nc.PublishRequest("a", "r", numbered(i, 0)))
		}
		g.entered.Await(t, n)
		err := errOf(hawser.Call[int](testkit.Context(t), nc.Conn, "a", 99))
		refusal, _ := errors.AsType[*hawser.ServiceError](err)
		require.Equal(t, &hawser.ServiceError{Code: 503, Description: "overloaded", Data: []byte{}}, refusal)
		publishSpan(t, nc, "a", n+2, n+3) // no request, so it waits
		g.open()
		nc.Settle(t)
		require.ElementsMatch(t, span(0, n+3), numbers(g.left.All()))
		require.EqualValues(t, 1, nc.Health().Rejected)
		require.Equal(t, "503:overloaded", service.Stats().Endpoints[0].LastError)
	}
	require.ErrorIs(t, errOf(direct(t).Handle("a", timeLeft, hawser.MaxQueue(-1))), hawser.ErrInvalidArg)
}

func TestTheRefusalsOfMaxQueueDoNotPileUpBehindASlowLink(t *testing.T) {
	r, g := newRig(t, hawser.LinkTimeout(patience)), newTurnstile()
	defer g.open()
	sub := must(r.Handle("a", g.handle, hawser.MaxQueue(0)))
	r.Settle(t)
	r.proxy.Stall(hawsertest.ToServer)
	defer r.proxy.Resume()
	const count = 10_000
	caller, reply := connect(t, r.server.URL()), strings.Repeat("r", 3000)
	for i := range count {
		require.NoError(t, caller.PublishRequest("a", reply, numbered(i, 0)))
	}
	testkit.Eventually(t, "all have arrived", func() bool {
		return int(r.Health().Rejected)+must(sub.QueuedMsgs())+len(g.entered.All()) == count
	})
	require.Less(t, r.Health().QueuedBytes, 9<<20)
}
