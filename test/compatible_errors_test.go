package test

import (
	"context"
	"errors"
	"io"
	"reflect"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
)

func (l *logLines) text() string { return strings.Join(l.All(), "") }

func (l *logLines) await(t *testing.T, part string) {
	t.Helper()
	l.Until(t, func(lines []string) bool { return strings.Contains(strings.Join(lines, ""), part) })
}

func TestCompatibleErrorsOnlyWarnOfAnOutageThatCostNothing(t *testing.T) {
	logged := captureLog(t)
	r := newRig(t, hawser.CompatibleErrors(true))
	r.outage(t)
	r.Attempts.Await(t, 3)
	r.restore(t)
	require.Empty(t, r.Finish(t))
	require.Contains(t, logged.text(), `level=WARN msg="hawser: reconnecting"`)
	require.NotContains(t, logged.text(), "level=ERROR")
}

func TestCompatibleErrorsLogAConnectionThatFailsToStartOrEnds(t *testing.T) {
	logged := captureLog(t)
	synctest.Test(t, func(t *testing.T) {
		for _, ending := range []hawser.Option{hawser.NoReconnect(), hawser.MaxReconnects(0)} {
			nc := connect(t, scriptedURL, hawser.CompatibleErrors(true), ending, firstLink(func(*peer) {}))
			testkit.Receive(t, nc.Closed)
			require.Empty(t, nc.Reports.All())
			require.Error(t, nc.LastError())
		}
		nc := connect(t, scriptedURL, hawser.CompatibleErrors(true), hawser.RetryOnFailedConnect(true), scripted(func(p *peer) {
			p.greet()
			p.send("-ERR 'Authorization Violation'\r\n")
		}))
		nc.Attempts.Await(t, 3)
		require.Empty(t, nc.Finish(t))
	})
	require.Contains(t, logged.text(), "EOF")
	require.Contains(t, logged.text(), "authorization violation")
}

func TestAConsumerThatRecoversFailsNoLaterCheck(t *testing.T) {
	logged := captureLog(t)
	r := rigOn(t, hawsertest.NewServer(t, hawsertest.JetStream()), hawser.CompatibleErrors(true))
	ctx, js := testkit.Context(t), must(jetstream.New(r.Conn))
	consumer := must(must(js.CreateStream(ctx, jetstream.StreamConfig{Name: "S"})).CreateConsumer(ctx, jetstream.ConsumerConfig{Durable: "C"}))
	r.proxy.Filter(hawsertest.ToClient, func(f hawsertest.Frame) bool { return f.Op != "HMSG" })
	defer must(consumer.Consume(func(jetstream.Msg) {}, jetstream.PullHeartbeat(500*time.Millisecond))).Stop()
	logged.await(t, `level=WARN msg="hawser: recovering"`)
	require.NoError(t, r.LastError())
	require.Empty(t, r.Reports.All())
}

func TestTheStandInSubscriptionBearsEveryMethod(t *testing.T) {
	t.Parallel()
	nc := direct(t, hawser.CompatibleErrors(true))
	nc.ReportError(nil, &hawser.LossError{Err: hawser.ErrAuthExpired})
	sub := nc.Reports.Await(t, 1)[0].Sub
	require.Empty(t, sub.Subject+sub.Queue)
	require.Equal(t, hawser.NilSubscription, sub.Type())
	require.False(t, sub.IsValid())

	for method, call := range reflect.ValueOf(sub).Methods() {
		var args []reflect.Value
		for in := range call.Type().Ins() {
			switch {
			case in == reflect.TypeFor[context.Context]():
				args = append(args, reflect.ValueOf(t.Context()))
			case in.Kind() == reflect.Int:
				args = append(args, reflect.ValueOf(1))
			case in.Kind() != reflect.Slice:
				args = append(args, reflect.Zero(in))
			}
		}
		if method.Name != "Format" { // which needs a writer
			require.NotPanics(t, func() { call.Call(args) }, method.Name)
		}
	}
	for _, err := range sub.Msgs() {
		require.Equal(t, hawser.ErrBadSubscription, err)
	}
	require.Contains(t, printEveryWay(sub), "Subscription{}")
	require.NoError(t, nc.Flush())
}

func TestEachNewLinkClearsLastError(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.outage(t)
	require.ErrorAs(t, r.LastError(), new(*hawser.TransportError))
	r.restore(t)
	require.NoError(t, errors.Join(r.Publish("a", nil), r.Flush(), r.LastError()))

	r.ReportError(nil, io.ErrShortWrite)
	require.NoError(t, r.ForceReconnect())
	r.Reconnects.Await(t, 2)
	require.NoError(t, r.LastError())
}
