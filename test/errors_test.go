package test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
)

func TestEveryServerErrorIsClassified(t *testing.T) {
	const ends, stays, passes, lasts = true, false, true, false
	for _, c := range []struct {
		text            string
		is              error
		ends, retryable bool
	}{
		{"Authorization Violation", hawser.ErrAuthorization, ends, lasts},
		{"Authentication Timeout", nil, ends, passes},
		{"User Authentication Expired", hawser.ErrAuthExpired, ends, passes},
		{"User Authentication Revoked", hawser.ErrAuthRevoked, ends, lasts},
		{"Account Authentication Expired", hawser.ErrAccountAuthExpired, ends, passes},
		{"Failed Account Registration", nil, ends, passes},
		{"maximum connections exceeded", hawser.ErrMaxConnectionsExceeded, ends, passes},
		{"maximum account active connections exceeded", hawser.ErrMaxAccountConnectionsExceeded, ends, passes},
		{"Connection throttling is active. Please try again later.", nil, ends, passes},
		{"Secure Connection - TLS Required", hawser.ErrSecureConnRequired, ends, lasts},
		{"STALE CONNECTION", hawser.ErrStaleConnection, ends, passes},
		{"Maximum Payload Violation", hawser.ErrMaxPayload, ends, lasts},
		{"maximum control line exceeded", hawser.ErrMaxControlLine, ends, lasts},
		{"Unknown Protocol Operation", nil, ends, lasts},
		{"invalid client protocol", nil, ends, lasts},
		{"no responders requires headers support", hawser.ErrHeadersNotSupported, ends, lasts},
		{"attempted to connect to route port", nil, ends, lasts},
		{"attempted to connect to leaf node port", nil, ends, lasts},
		{"attempted to connect to gateway port", nil, ends, lasts},
		{"maximum subscriptions exceeded", hawser.ErrMaxSubscriptionsExceeded, stays, passes},
		{"Invalid Subject", hawser.ErrBadSubject, stays, lasts},
		{"Invalid Publish Subject", hawser.ErrBadSubject, stays, lasts},
		{`Permissions Violation for Publish to "s"`, hawser.ErrPermissionViolation, stays, lasts},
		{`Permissions Violation for Publish with Reply of "r"`, hawser.ErrPermissionViolation, stays, lasts},
		{`Permissions Violation for Subscription to "s", too many tokens`, hawser.ErrPermissionViolation, stays, lasts},
		{`Permissions Violation for Subscription to "s" (sid "9")`, hawser.ErrPermissionViolation, stays, lasts},
		{`Permissions Violation for Publish to "unterminated`, hawser.ErrPermissionViolation, stays, lasts},
		{"Something New", nil, stays, passes},
	} {
		t.Run(c.text, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				nc := connect(t, scriptedURL, firstLink(func(p *peer) {
					p.send("-ERR '" + c.text + "'\r\n")
					p.serve()
				}))
				time.Sleep(time.Second)
				require.Equal(t, c.ends, nc.Stats().Reconnects == 1)
				require.NoError(t, nc.Publish("a", nil))
				require.NoError(t, nc.Flush())
				require.Len(t, nc.Reports.All(), 1)

				refused := errOf(hawser.Connect(scriptedURL, scripted(func(p *peer) {
					p.greet()
					p.send("-ERR '" + c.text + "'\r\n")
				})))
				typed, ok := errors.AsType[*hawser.ServerError](refused)
				require.True(t, ok)
				require.Equal(t, []string{c.text, scriptedURL}, []string{typed.Text, typed.Server})
				for _, err := range []error{nc.Reports.All()[0].Err, refused} {
					require.Equal(t, c.retryable, hawser.Retryable(err))
					require.True(t, c.is == nil || errors.Is(err, c.is))
				}
			})
		})
	}
}

func TestRetryable(t *testing.T) {
	t.Parallel()
	broken := &hawser.TransportError{Op: "read", Err: io.EOF}
	for _, err := range []error{
		hawser.ErrTimeout, hawser.ErrNoResponders, hawser.ErrDisconnected, hawser.ErrReconnectBufExceeded, hawser.ErrNoServers,
		context.DeadlineExceeded, broken, &hawser.LossError{Err: broken}, &hawser.ProtocolError{},
	} {
		require.True(t, hawser.Retryable(fmt.Errorf("wrapped: %w", err)), err)
	}
	for _, err := range []error{
		nil, io.EOF, context.Canceled, hawser.ErrConnectionClosed, hawser.ErrConnectionDraining, hawser.ErrBadSubject,
		hawser.ErrMaxPayload, &hawser.LossError{Err: hawser.ErrMaxPayload}, hawser.ErrPermissionViolation,
	} {
		require.False(t, hawser.Retryable(err), err)
	}
}

func permissions(rules string) hawsertest.Option {
	return hawsertest.Config(`authorization { users: [{user: u, password: p, permissions: {` + rules + `}}, {user: admin, password: p}] }`)
}

var asUser, asAdmin = hawser.UserInfo("u", "p"), hawser.UserInfo("admin", "p")

func TestForbiddenRequestFailsAtOnceAndAlone(t *testing.T) {
	inBothRequestStyles(t, func(t *testing.T, style hawser.Option) {
		nc := connect(t, hawsertest.NewServer(t, permissions(`publish: {deny: "no.>"}`)).URL(), asUser, style)
		requests := nc.Record(t, "yes")
		allowed := async(func() error { return errOf(nc.Request("yes", nil, patience)) })
		pending := requests.Await(t, 1)[0]

		err := errOf(nc.Request(`no."é"`, nil, patience))
		require.ErrorIs(t, err, hawser.ErrPermissionViolation)
		require.Equal(t, `no."é"`, testkit.AwaitType[*hawser.ServerError](t, nc).Subject)
		require.NoError(t, pending.Respond(nil))
		require.NoError(t, testkit.Receive(t, allowed))

		require.NoError(t, nc.Publish("no.b", nil))
		require.NoError(t, nc.Flush())
		require.ErrorContains(t, nc.LastError(), `Publish to "no.b"`)
	})
}

func TestForbiddenInboxFailsEveryRequestAtOnce(t *testing.T) {
	inBothRequestStyles(t, func(t *testing.T, style hawser.Option) {
		nc := connect(t, hawsertest.NewServer(t, permissions(`subscribe: {deny: "_INBOX.>"}`)).URL(), asUser, style)
		nc.Echo(t, "echo")
		for range 200 {
			require.ErrorIs(t, errOf(nc.Request("echo", nil, patience)), hawser.ErrPermissionViolation)
		}
	})
}

func TestForbiddenSubscriptionEndsWithItsError(t *testing.T) {
	t.Parallel()
	server := hawsertest.NewServer(t, permissions(`subscribe: {deny: ["no", "a q"]}`))
	nc := connect(t, server.URL(), asUser)
	allowed := must(nc.SubscribeSync("a"))
	denied := []*hawser.Subscription{
		must(nc.SubscribeSync("no")), must(nc.QueueSubscribeSync("a", "q")),
		must(nc.Subscribe("no", func(*hawser.Msg) {})), must(nc.ChanSubscribe("no", make(chan *hawser.Msg))),
	}
	var reported []*hawser.Subscription
	for _, report := range nc.Reports.Await(t, 4) {
		require.ErrorIs(t, report.Err, hawser.ErrPermissionViolation)
		reported = append(reported, report.Sub)
	}
	for _, sub := range denied {
		require.True(t, slices.Contains(reported, sub))
		require.False(t, sub.IsValid())
		require.ErrorIs(t, errOf(sub.NextMsg(patience)), hawser.ErrPermissionViolation)
	}

	require.NoError(t, nc.Publish("a", nil))
	require.NoError(t, nc.Flush())
	require.NoError(t, server.Reload(permissions(`subscribe: {deny: "a"}`)))
	must(allowed.NextMsg(patience))
	require.ErrorIs(t, errOf(allowed.NextMsg(patience)), hawser.ErrPermissionViolation)
}

func TestWithoutAHandlerErrorsAreLoggedAtABoundedRate(t *testing.T) {
	var out bytes.Buffer
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(slog.New(slog.NewTextHandler(&out, nil)))
	synctest.Test(t, func(t *testing.T) {
		nc := connect(t, "u:s3cret@127.0.0.1:1", hawser.ErrorHandler(nil), hawser.Name("billing"), hawser.LinkTimeout(time.Hour),
			firstLink(func(p *peer) {
				for range 150 {
					p.send("-ERR 'Again'\r\n")
					time.Sleep(100 * time.Millisecond)
				}
				p.ignore()
			}))
		time.Sleep(20 * time.Second)
		require.NoError(t, nc.Publish("a", []byte("s3cret")))
		nc.Close()
	})
	require.Equal(t, 2, strings.Count(out.String(), "Again"))
	require.Contains(t, out.String(), "connection=billing suppressed=99")
	require.Contains(t, out.String(), "1 unconfirmed")
	require.NotContains(t, out.String(), "s3cret")
}

func TestEventsBehindAStuckHandlerAreBoundedAndCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var errs testkit.Log[error]
		gate := make(chan struct{})
		nc := connect(t, scriptedURL, firstLink(func(p *peer) {
			p.send("-ERR 'Again'\r\n")
			time.Sleep(time.Millisecond) // by then the handler is stuck
			p.send(strings.Repeat("-ERR 'Again'\r\n", 4999))
			p.ignore()
		}),
			hawser.ErrorHandler(func(_ *hawser.Conn, _ *hawser.Subscription, err error) {
				<-gate
				errs.Add(err)
			}))
		time.Sleep(time.Second)
		require.NoError(t, nc.Publish("a", nil))
		nc.Close()
		close(gate)
		testkit.Receive(t, nc.Closed)

		all := errs.All()
		require.Len(t, all, 1024+2)
		require.ErrorContains(t, errors.Join(all...), hawser.ErrEventsDropped.Error()+": 3976 of them")
		require.ErrorAs(t, all[len(all)-1], new(*hawser.LossError), "a flood of errors does not crowd out a loss")
	})
}

func TestErrorAfterTheClosedHandlerIsLogged(t *testing.T) {
	var out bytes.Buffer
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(slog.New(slog.NewTextHandler(&out, nil)))
	synctest.Test(t, func(t *testing.T) {
		nc := connect(t, scriptedURL, firstLink(func(p *peer) {
			p.until("SUB")
			p.send("MSG a 1 0\r\n\r\n")
			p.serve()
		}))
		must(nc.Handle("a", func(context.Context, *hawser.Msg) error {
			<-nc.Closed
			return errors.New("too late")
		}))
		synctest.Wait()
		require.Empty(t, nc.Finish(t))
	})
	require.Contains(t, out.String(), "too late")
}

func TestALibraryCanReportThroughTheConnection(t *testing.T) {
	t.Parallel()
	nc := direct(t)
	sub := must(nc.SubscribeSync("a"))
	nc.ReportError(nil, nil)
	nc.ReportError(sub, io.ErrShortWrite)
	require.Equal(t, io.ErrShortWrite, nc.LastError())
	require.Equal(t, []testkit.Report{{Sub: sub, Err: io.ErrShortWrite}}, nc.Finish(t))
}
