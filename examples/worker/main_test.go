package main

import (
	"context"
	"log/slog"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestWorkerOutlivesARestartAndRepublishesALostResult(t *testing.T) {
	server := hawsertest.NewServer(t)
	proxy, nc := hawsertest.NewProxy(t, server.URL()), testkit.Connect(t, server.URL())
	results := nc.Record(t, "results")
	var subscribed testkit.Log[bool]
	proxy.Filter(hawsertest.ToClient, func(f hawsertest.Frame) bool {
		if f.Op == "PONG" {
			subscribed.Add(true)
		}
		return true
	})
	ctx, stop := context.WithCancel(t.Context())
	done := make(chan error)
	go func() { done <- run(ctx, proxy.URL(), slog.New(slog.NewTextHandler(t.Output(), nil))) }()
	subscribed.Await(t, 3) // two PONGs end a handshake, and the third covers the SUB

	require.NoError(t, server.Restart())
	subscribed.Await(t, 6)
	nc.Reconnects.Await(t, 1)
	proxy.Filter(hawsertest.ToServer, func(f hawsertest.Frame) bool {
		if f.Subject != "results" {
			return true
		}
		proxy.Filter(hawsertest.ToServer, nil)
		proxy.Cut()
		return false
	})
	require.NoError(t, nc.Publish("jobs", []byte("hello")))
	require.Equal(t, "HELLO", string(results.Await(t, 1)[0].Data))
	stop()
	require.NoError(t, testkit.Receive(t, done))
}
