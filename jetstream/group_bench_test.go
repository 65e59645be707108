package jetstream_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
)

func groupServer(b *testing.B, parts int) (*hawsertest.Server, jetstream.JetStream, jetstream.GroupConfig) {
	server := hawsertest.NewServer(b, hawsertest.JetStream())
	js := must(jetstream.New(testkit.Connect(b, server.URL()).Conn))
	cfg := jetstream.GroupConfig{Stream: "ORDERS", Name: "G", Partitions: partitions(parts), Bucket: "L"}
	must(js.CreateStream(b.Context(), jetstream.StreamConfig{Name: "ORDERS", Subjects: cfg.Partitions}))
	must(js.CreateKeyValue(b.Context(), jetstream.KeyValueConfig{Bucket: "L"}))
	return server, js, cfg
}

// Each round counts for one TTL, after another in which the group settles.
func BenchmarkGroupIdle(b *testing.B) {
	const members, ttl = 20, 10 * time.Second
	server, _, cfg := groupServer(b, 64)
	proxy := hawsertest.NewProxy(b, server.URL())
	var requests atomic.Int64
	proxy.Filter(hawsertest.ToServer, func(f hawsertest.Frame) bool {
		if f.Reply != "" {
			requests.Add(1)
		}
		return true
	})
	for range members {
		must(jetstream.JoinGroup(b.Context(), must(jetstream.New(testkit.Connect(b, proxy.URL()).Conn)), cfg, failWith(nil)))
	}
	time.Sleep(ttl)
	requests.Store(0)
	for b.Loop() {
		time.Sleep(ttl)
	}
	b.ReportMetric(float64(requests.Load())/b.Elapsed().Seconds(), "requests/s")
}

// It measures from the end of an owner to the first call of the next, with the default TTL.
func BenchmarkGroupMove(b *testing.B) {
	for name, end := range map[string]func(*testkit.Client){
		"shutdown": func(nc *testkit.Client) { require.NoError(b, nc.Shutdown(b.Context())) },
		"crash":    func(nc *testkit.Client) { nc.Close() },
	} {
		b.Run(name, func(b *testing.B) {
			server, js, cfg := groupServer(b, 1)
			handled := make(chan *testkit.Client, 1)
			join := func() {
				nc := testkit.Connect(b, server.URL())
				must(jetstream.JoinGroup(b.Context(), must(jetstream.New(nc.Conn)), cfg, func(context.Context, *hawser.Msg) error {
					handled <- nc
					return nil
				}))
			}
			owner := func() *testkit.Client {
				must(js.Publish(b.Context(), "orders.0.a", nil))
				return testkit.Receive(b, handled)
			}
			join()
			nc := owner()
			for b.Loop() {
				b.StopTimer()
				join()
				time.Sleep(time.Second) // for it to stand by, and for the ack
				b.StartTimer()
				end(nc)
				nc = owner()
			}
		})
	}
}
