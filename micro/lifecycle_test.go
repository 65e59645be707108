package micro_test

import (
	"context"
	"fmt"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/internal/wait"
	"github.com/hawser/hawser/micro"
)

func TestStopDrainsEveryEndpoint(t *testing.T) {
	r, g := newRig(t), newGate()
	var handledAtDone, subscribedAtDone int
	svc := r.start(micro.Config{DoneHandler: func(s micro.Service) {
		handledAtDone, subscribedAtDone = s.Stats().Endpoints[3].NumRequests, r.host.NumSubscriptions()
	}})
	for i := range 10 {
		r.add(svc, fmt.Sprint("e", i), g, micro.WithEndpointConcurrency(2))
	}
	replies := r.send("e3", 5)
	g.entered.Await(t, 2)

	require.False(t, svc.Stopped())
	require.NoError(t, svc.Stop())
	require.True(t, svc.Stopped())
	require.NoError(t, r.host.Flush())
	for i := range 10 {
		_, err := r.caller.Request(fmt.Sprint("e", i), nil, testkit.Patience)
		require.ErrorIs(t, err, hawser.ErrNoResponders)
	}
	_, err := r.caller.Request("$SRV.PING", nil, testkit.Patience)
	require.ErrorIs(t, err, hawser.ErrNoResponders)
	require.False(t, wait.IsClosed(svc.done))

	close(g.open)
	testkit.Receive(t, svc.done)
	replies.Await(t, 5)
	require.Equal(t, 5, handledAtDone)
	require.Zero(t, subscribedAtDone)
	require.NoError(t, svc.Stop())
	require.EqualError(t, svc.AddEndpoint("late", echo), "the service has stopped")
}

func TestStopFromEveryCallback(t *testing.T) {
	stop := func(s micro.Service) { assert.NoError(t, s.Stop()) }
	t.Run("handler", func(t *testing.T) {
		r := newRig(t)
		svc := r.start(micro.Config{DoneHandler: stop})
		r.add(svc, "quit", micro.HandlerFunc(func(req micro.Request) {
			stop(svc)
			echo(req)
		}))
		require.Equal(t, "bye", string(r.call("quit", "bye").Data))
		testkit.Receive(t, svc.done)
	})
	t.Run("StatsHandler", func(t *testing.T) {
		r, self := newRig(t), make(chan micro.Service, 1)
		svc := r.start(micro.Config{StatsHandler: func(*micro.Endpoint) any {
			stop(<-self)
			return "last"
		}})
		self <- svc
		r.add(svc, "a", echo)
		require.Contains(t, string(r.call("$SRV.STATS", "").Data), `"data":"last"`)
		testkit.Receive(t, svc.done)
	})
	t.Run("ErrorHandler", func(t *testing.T) {
		r, resume := newRig(t), make(chan struct{})
		svc := r.start(micro.Config{ErrorHandler: func(s micro.Service, _ *micro.NATSError) {
			stop(s)
			<-resume
		}})
		r.add(svc, "a", micro.HandlerFunc(func(micro.Request) { panic("oops") }))
		r.call("a", "")
		testkit.Eventually(t, "no subscription remains", func() bool { return r.host.NumSubscriptions() == 0 })
		require.NoError(t, r.host.Flush())
		require.False(t, wait.IsClosed(svc.done), "the DoneHandler comes after the ErrorHandler")
		close(resume)
		testkit.Receive(t, svc.done)
	})
}

func TestStopRacesAddEndpoint(t *testing.T) {
	r := newRig(t)
	for range 30 {
		svc := r.start(micro.Config{})
		var wg sync.WaitGroup
		for range 4 {
			wg.Go(func() { _ = svc.AddEndpoint("a", echo) }) // either outcome is right
		}
		r.finish(svc)
		wg.Wait()
		require.Zero(t, r.host.NumSubscriptions())
	}
}

func TestServiceOutlivesARestartAndStopsInAnOutage(t *testing.T) {
	r := newRig(t)
	svc := r.start(micro.Config{})
	r.add(svc, "a", echo)
	require.NoError(t, r.server.Restart())
	r.host.Reconnects.Await(t, 1)
	r.caller.Reconnects.Await(t, 1)
	require.NoError(t, r.host.Flush())
	require.Equal(t, "again", string(r.call("a", "again").Data))

	require.NoError(t, r.server.Kill())
	r.host.Disconnects.Await(t, 2)
	require.Equal(t, 1, r.finish(svc)[0].NumRequests)
}

func TestShutdownWaitsForRequestsAndTheDoneHandler(t *testing.T) {
	r, g := newRig(t), newGate()
	farewells := r.caller.Record(t, "farewell")
	svc := r.start(micro.Config{DoneHandler: func(micro.Service) { assert.NoError(t, r.host.Publish("farewell", nil)) }})
	r.add(svc, "a", g)
	replies := r.send("a", 3)

	outcome := make(chan error)
	go func() { outcome <- r.host.Shutdown(testkit.Context(t)) }()
	testkit.Eventually(t, "the service has stopped", svc.Stopped)
	_, err := micro.AddService(r.host.Conn, micro.Config{Name: "late", Version: "1.0.0"})
	require.ErrorIs(t, err, hawser.ErrConnectionDraining)
	close(g.open)

	require.NoError(t, testkit.Receive(t, outcome))
	require.True(t, wait.IsClosed(svc.done))
	replies.Await(t, 3)
	farewells.Await(t, 1)
}

func TestShutdownFromTheDoneHandler(t *testing.T) {
	r := newRig(t)
	r.finish(r.start(micro.Config{DoneHandler: func(micro.Service) { assert.NoError(t, r.host.Shutdown(testkit.Context(t))) }}))
	testkit.Receive(t, r.host.Closed)
	require.Empty(t, r.host.Reports.All())
}

func TestAnAbruptEndCancelsHandlersAndStopsTheService(t *testing.T) {
	for name, end := range map[string]func(*rig){
		"Close": func(r *rig) { r.host.Close() },
		"Shutdown out of time": func(r *rig) {
			ctx, cancel := context.WithCancel(r.Context())
			cancel()
			require.ErrorIs(r, r.host.Shutdown(ctx), hawser.ErrDrainTimeout)
		},
	} {
		t.Run(name, func(t *testing.T) {
			r, g := newRig(t), newGate()
			svc := r.start(micro.Config{})
			r.add(svc, "a", g)
			r.send("a", 1)
			req := g.entered.Await(t, 1)[0]

			end(r)
			require.True(t, svc.Stopped())
			testkit.Receive(t, svc.done)
			require.Error(t, micro.Context(req).Err())
			require.Equal(t, 1, r.finish(svc)[0].NumRequests)
			_, err := micro.AddService(r.host.Conn, micro.Config{Name: "late", Version: "1.0.0"})
			require.Equal(t, hawser.ErrConnectionClosed, err)
		})
	}
}

func TestServicesLeaveTheConnectionsHandlersAlone(t *testing.T) {
	r, g := newRig(t), newGate()
	first, second := r.start(micro.Config{}), r.start(micro.Config{})
	r.add(second, "a", g, micro.WithEndpointPendingLimits(1, -1))
	received, closed := new(testkit.Log[error]), make(chan struct{})
	r.host.SetErrorHandler(func(_ *hawser.Conn, _ *hawser.Subscription, err error) { received.Add(err) })
	r.host.SetClosedHandler(func(*hawser.Conn) { close(closed) })
	r.finish(first)

	replies := r.send("a", 10)
	require.Equal(t, hawser.ErrSlowConsumer, received.Await(t, 1)[0])
	require.ErrorIs(t, second.errors.Await(t, 1)[0], hawser.ErrSlowConsumer)
	close(g.open)
	replies.Await(t, 1)
	require.False(t, second.Stopped())

	r.host.Close()
	testkit.Receive(t, closed)
	testkit.Receive(t, second.done)
	require.Empty(t, first.errors.All())
}

func TestAHandlersOwnClosedHandlerDoesNotKeepTheServiceFromEnding(t *testing.T) {
	r, closed := newRig(t), make(chan string, 1)
	svc := r.start(micro.Config{})
	r.add(svc, "a", micro.Func(func(_ context.Context, m *hawser.Msg) error {
		m.Sub.SetClosedHandler(func(subject string) { closed <- subject })
		return m.Respond(nil)
	}))
	r.send("a", 1).Await(t, 1)
	require.NoError(t, svc.Stop())
	testkit.Receive(t, svc.done)
	require.Equal(t, "a", testkit.Receive(t, closed))
}
