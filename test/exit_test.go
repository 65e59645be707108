package test

import (
	"context"
	"log/slog"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/internal/workers"
)

func TestShutdownReturnsAndCountsADeniedPublish(t *testing.T) {
	t.Parallel()
	proxy := hawsertest.NewProxy(t, hawsertest.NewServer(t, permissions(`publish: {deny: "denied"}`)).URL())
	nc := connect(t, proxy.URL(), asUser)
	proxy.Stall(hawsertest.ToServer)
	require.NoError(t, nc.Publish("denied", nil))
	draining := nc.StatusChanged(hawser.DRAINING_PUBS)
	go func() {
		<-draining
		proxy.Resume()
	}()
	require.ErrorIs(t, nc.Shutdown(t.Context()), hawser.ErrPermissionViolation)
	require.Len(t, testkit.Matching(nc.Reports.All(), hawser.ErrPermissionViolation), 1, "by the time that Shutdown returns")
	require.EqualValues(t, 1, nc.Health().Lost)
}

func TestUnsubscribeInADrainKeepsTheBacklog(t *testing.T) {
	nc := direct(t)
	var handled atomic.Int64
	release, ended := make(chan struct{}), make(chan error, 1)
	inbox := must(nc.SubscribeSync("inbox"))
	sub := must(nc.Subscribe("s", func(*hawser.Msg) {
		<-release
		if handled.Add(1) == 1 {
			ended <- inbox.Unsubscribe()
		}
	}))
	require.NoError(t, nc.Publish("inbox", nil))
	for range 100 {
		require.NoError(t, nc.Publish("s", nil))
	}
	require.NoError(t, nc.Drain())
	require.Same(t, hawser.ErrConnectionDraining, sub.Unsubscribe())
	require.Same(t, hawser.ErrConnectionDraining, sub.AutoUnsubscribe(0))
	close(release)
	require.NoError(t, testkit.Receive(t, ended), "a handler ends a subscription that it will not read")
	testkit.Receive(t, nc.Closed)
	require.EqualValues(t, 100, handled.Load())
	require.Empty(t, nc.Reports.All())
}

func TestShutdownInARequestManyLoopDoesNotWaitForIt(t *testing.T) {
	nc := direct(t)
	nc.Echo(t, "echo")
	ctx := testkit.Context(t)
	for _, err := range nc.RequestMany(ctx, &hawser.Msg{Subject: "echo"}) {
		require.NoError(t, err)
		require.NoError(t, nc.Shutdown(ctx))
		break
	}
	testkit.Receive(t, nc.Closed)
	require.Empty(t, nc.Reports.All())
}

// Each case arranges for calls of a callback, of which the first ends its
// goroutine. The later ones must still come, and nothing may hold Shutdown up.
func TestGoexitInACallbackWedgesNothing(t *testing.T) {
	handle := func(opts ...hawser.HandleOption) func(*testkit.Client, func()) {
		return func(nc *testkit.Client, callback func()) {
			must(nc.Handle("s", func(context.Context, *hawser.Msg) error {
				callback()
				return nil
			}, opts...))
		}
	}
	for name, arrange := range map[string]func(nc *testkit.Client, callback func()){
		"Subscribe":   func(nc *testkit.Client, callback func()) { must(nc.Subscribe("s", func(*hawser.Msg) { callback() })) },
		"Handle":      handle(),
		"Concurrency": handle(hawser.Concurrency(2), hawser.OrderBy(func(*hawser.Msg) string { return "" })),
		"OrderBy": func(nc *testkit.Client, callback func()) {
			must(nc.Handle("s", func(context.Context, *hawser.Msg) error { return nil }, hawser.OrderBy(func(*hawser.Msg) string {
				callback()
				return ""
			})))
		},
		"Barrier": func(nc *testkit.Client, callback func()) {
			release := make(chan struct{})
			defer close(release)
			must(nc.Subscribe("hold", func(*hawser.Msg) { <-release }))
			must(0, nc.Publish("hold", nil))
			must(0, nc.Flush())
			for range 3 {
				must(0, nc.Barrier(callback))
			}
		},
		"closed handler": func(nc *testkit.Client, callback func()) {
			for range 3 {
				sub := must(nc.SubscribeSync("other"))
				sub.SetClosedHandler(func(string) { callback() })
				must(0, sub.Unsubscribe())
			}
		},
		"ReconnectHandler": func(nc *testkit.Client, callback func()) {
			nc.SetReconnectHandler(func(*hawser.Conn) { callback() })
			for range 3 {
				back := nc.StatusChanged(hawser.CONNECTED)
				must(0, nc.ForceReconnect())
				<-back
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			nc := direct(t)
			var calls testkit.Log[int]
			var exited atomic.Bool
			arrange(nc, func() {
				calls.Add(0)
				if !exited.Swap(true) {
					runtime.Goexit()
				}
			})
			for range 3 {
				require.NoError(t, nc.Publish("s", nil))
			}
			calls.Await(t, 3)
			nc.AwaitError(t, workers.ErrGoexit)
			require.NoError(t, nc.Shutdown(testkit.Context(t)))
			require.Len(t, nc.Finish(t), 1)
		})
	}
}

func TestCallerGetsAnErrorInPlaceOfAReplyThatCannotBeSent(t *testing.T) {
	t.Parallel()
	nc := connect(t, hawsertest.NewServer(t, hawsertest.Config("max_payload: 4096")).URL())
	large := make([]byte, 8192)
	returned := make(chan struct{})
	must(nc.Handle("*", func(_ context.Context, m *hawser.Msg) error {
		switch m.Subject {
		case "ignored":
			_ = m.Respond(large)
		case "late":
			defer close(returned)
			go func() {
				<-returned
				_ = m.Respond(large)
			}()
		case "replaced":
			if m.Respond(large) != nil {
				return m.Respond([]byte("{}"))
			}
		case "exits":
			runtime.Goexit()
		}
		return nil
	}))
	for _, subject := range []string{"ignored", "late", "exits"} {
		var refusal *hawser.ServiceError
		require.ErrorAs(t, errOf(hawser.Call[struct{}](testkit.Context(t), nc.Conn, subject, 0)), &refusal, subject)
		require.Equal(t, 500, refusal.Code)
	}
	require.NoError(t, errOf(hawser.Call[struct{}](testkit.Context(t), nc.Conn, "replaced", 0)))
	require.Len(t, testkit.Matching(nc.Finish(t), hawser.ErrMaxPayload), 2)
}

// captureLog must not be used in a parallel test.
func captureLog(t *testing.T) *logLines {
	lines, before := new(logLines), slog.Default()
	slog.SetDefault(slog.New(slog.NewTextHandler(lines, nil)))
	t.Cleanup(func() { slog.SetDefault(before) })
	return lines
}

type logLines struct{ testkit.Log[string] }

func (l *logLines) Write(line []byte) (int, error) {
	l.Add(string(line))
	return len(line), nil
}

func TestALostLinkIsLoggedAsAnErrorOnlyIfItCostSomething(t *testing.T) {
	for level, published := range map[string]bool{"level=WARN": false, "level=ERROR": true} {
		lines := captureLog(t)
		nc := must(hawser.Connect(scriptedURL, firstLink(func(p *peer) { p.until("SUB") })))
		if published {
			require.NoError(t, nc.Publish("a", nil))
		}
		must(nc.SubscribeSync("a"))
		require.Contains(t, lines.Await(t, 1)[0], level)
		nc.Close()
	}
}

func TestEachErrorIsReportedOrLoggedBeforeCloseReturns(t *testing.T) {
	server, stuck := hawsertest.NewServer(t, permissions(`publish: {deny: "denied"}`)), make(chan struct{})
	defer close(stuck)
	for name, c := range map[string]struct {
		handler hawser.ErrHandler
		logged  []string
	}{
		"no handler":           {nil, []string{"Permissions Violation", "count=2"}},
		"a handler that hangs": {func(*hawser.Conn, *hawser.Subscription, error) { <-stuck }, []string{`count=2 lost_publishes=0 first="nats: permissions violation`}},
		"a handler that exits": {func(*hawser.Conn, *hawser.Subscription, error) { runtime.Goexit() }, []string{"runtime.Goexit"}},
	} {
		t.Run(name, func(t *testing.T) {
			lines, nc := captureLog(t), must(hawser.Connect(server.URL(), asUser, hawser.ErrorHandler(c.handler)))
			for range 3 {
				require.NoError(t, nc.Publish("denied", nil))
			}
			nc.Close()
			for _, want := range c.logged {
				require.Contains(t, strings.Join(lines.All(), ""), want)
			}
		})
	}
}
