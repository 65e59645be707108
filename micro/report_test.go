package micro_test

import (
	"errors"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/internal/workers"
	"github.com/hawser/hawser/micro"
)

func TestOverloadedEndpointReportsDropsAndGoesOn(t *testing.T) {
	for name, limit := range map[string]micro.EndpointOpt{
		"messages": micro.WithEndpointPendingLimits(10, -1),
		"bytes":    micro.WithEndpointPendingLimits(-1, 10*len("sent")),
	} {
		t.Run(name, func(t *testing.T) {
			r, g := newRig(t), newGate()
			svc := r.start(micro.Config{})
			r.add(svc, "a", g, limit, micro.WithEndpointSubject("a.*"))
			r.add(svc, "b", echo)
			r.send("a.first", 1)
			g.entered.Await(t, 1)
			replies := r.send("a.flood", 100)

			failure := svc.errors.Await(t, 1)[0]
			require.ErrorIs(t, failure, hawser.ErrSlowConsumer)
			require.ErrorIs(t, failure, &micro.NATSError{Subject: "a.*", Description: hawser.ErrSlowConsumer.Error()})
			require.Equal(t, "meanwhile", string(r.call("b", "meanwhile").Data))
			close(g.open)
			replies.Await(t, 10)
			require.Equal(t, "next", string(r.call("a.after", "next").Data))
			require.Equal(t, "next", string(r.call("b", "next").Data))

			stats := r.finish(svc)
			require.Equal(t, []int{12, 1, 0}, []int{stats[0].NumRequests, stats[0].NumErrors, stats[1].NumErrors})
			require.Equal(t, hawser.ErrSlowConsumer.Error(), stats[0].LastError)
		})
	}
}

func TestErrorsOfOtherSubscriptionsAreNotTheServices(t *testing.T) {
	r := newRig(t)
	svc := r.start(micro.Config{})
	r.add(svc, "a", echo)
	for i, subject := range []string{"a.b", "a", "$SRV.PING"} {
		other := must(r.host.SubscribeSync(subject))
		require.NoError(t, other.SetPendingLimits(1, -1))
		require.NoError(t, r.host.Flush())
		r.send(subject, 5)
		require.Equal(t, testkit.Report{Sub: other, Err: hawser.ErrSlowConsumer}, r.host.Reports.Await(t, i+1)[i])
	}
	require.Equal(t, "still", string(r.call("a", "still").Data))
	require.Zero(t, r.finish(svc)[0].NumErrors)
	require.Empty(t, svc.errors.All())
}

func TestRefusedSubscriptionsAreReportedAndTheRestServe(t *testing.T) {
	server := hawsertest.NewServer(t, hawsertest.Config(
		`authorization { users: [{user: u, password: p, permissions: {subscribe: {deny: ["secret", "$SRV.INFO"]}}}] }`))
	login := hawser.UserInfo("u", "p")
	r := &rig{t, server, testkit.Connect(t, server.URL(), login), testkit.Connect(t, server.URL(), login)}
	svc := r.start(micro.Config{})
	r.add(svc, "secret", echo)
	r.add(svc, "open", echo)

	for i, subject := range []string{"$SRV.INFO", "secret"} {
		failure := svc.errors.Await(t, 2)[i]
		require.ErrorIs(t, failure, hawser.ErrPermissionViolation)
		require.Equal(t, subject, failure.Subject)
	}
	require.Equal(t, "hi", string(r.call("open", "hi").Data))
	stats := r.finish(svc)
	require.Equal(t, []int{1, 0}, []int{stats[0].NumErrors, stats[1].NumErrors})
}

func TestErrorsBehindASlowErrorHandlerAreBoundedAndCounted(t *testing.T) {
	r, entered, resume := newRig(t), new(testkit.Log[bool]), make(chan struct{})
	svc := r.start(micro.Config{ErrorHandler: func(micro.Service, *micro.NATSError) {
		entered.Add(true)
		<-resume
	}})
	r.add(svc, "a", micro.Func(failWith(errors.New("broken"))))
	r.call("a", "")
	entered.Await(t, 1)
	r.send("a", 1024+7)
	r.host.Settle(t)
	close(resume)

	require.Equal(t, 1+1024+7, r.finish(svc)[0].NumErrors)
	reported := svc.errors.All()
	require.Len(t, reported, 1+1024+1)
	require.ErrorIs(t, reported[1025], hawser.ErrEventsDropped)
	require.ErrorContains(t, reported[1025], ": 7 errors of service shop")
}

func TestReplyThatCannotBeSentBecomesAnErrorForBothSides(t *testing.T) {
	r := newRig(t)
	s := r.start(micro.Config{})
	r.add(s, "large", micro.HandlerFunc(func(req micro.Request) { _ = req.Respond(make([]byte, 2<<20)) }))
	r.add(s, "unencodable", micro.HandlerFunc(func(req micro.Request) { _ = req.RespondJSON(func() {}) }))
	r.add(s, "codeless", micro.HandlerFunc(func(req micro.Request) { _ = req.Error("", "no code", nil) }))
	for i, c := range []struct {
		endpoint string
		cause    error
	}{{"large", hawser.ErrMaxPayload}, {"unencodable", micro.ErrMarshalResponse}, {"codeless", micro.ErrArgRequired}} {
		require.Equal(t, "500", must(r.caller.Request(c.endpoint, nil, testkit.Patience)).Header.Get(micro.ErrorCodeHeader))
		require.ErrorIs(t, s.errors.Await(t, i+1)[i], c.cause)
	}
}

func TestGoexitInAServicesCallbacksWedgesNothing(t *testing.T) {
	r := newRig(t)
	var reported testkit.Log[error]
	s := must(micro.AddService(r.host.Conn, micro.Config{
		Name: "shop", Version: "1.0.0",
		ErrorHandler: func(_ micro.Service, err *micro.NATSError) {
			reported.Add(err)
			runtime.Goexit()
		},
		DoneHandler: func(micro.Service) { runtime.Goexit() },
	}))
	r.add(s, "exits", micro.HandlerFunc(func(micro.Request) { runtime.Goexit() }))
	for range 2 {
		require.Equal(t, "500", must(r.caller.Request("exits", nil, testkit.Patience)).Header.Get(micro.ErrorCodeHeader))
	}
	require.ErrorIs(t, reported.Await(t, 2)[1], workers.ErrGoexit)
	require.NoError(t, r.host.Shutdown(testkit.Context(t)))
}
