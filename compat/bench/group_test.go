package main

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/jetstream"
)

// BenchmarkGroup handles jobs of 1 ms in order per key, across a link with a round trip of 4 ms.
// nats.go keeps that order only with one message in flight for each partition.
func BenchmarkGroup(b *testing.B) {
	const partitions, keys = 8, 1000
	cfg := jetstream.GroupConfig{Stream: "JOBS", Name: "G", Bucket: "L"}
	for part := range partitions {
		cfg.Partitions = append(cfg.Partitions, fmt.Sprintf("jobs.%d.*", part))
	}
	run := func(name string, start func(b *testing.B, url string, handle func())) {
		b.Run(name, func(b *testing.B) {
			server := hawsertest.NewServer(b, hawsertest.JetStream())
			js := connectForGroup(b, server.URL())
			_, err := js.CreateStream(b.Context(), jetstream.StreamConfig{Name: cfg.Stream, Subjects: cfg.Partitions})
			require.NoError(b, err)
			_, err = js.CreateKeyValue(b.Context(), jetstream.KeyValueConfig{Bucket: cfg.Bucket})
			require.NoError(b, err)
			for i := range b.N {
				_, err := js.PublishAsync(fmt.Sprintf("jobs.%d.%d", i%partitions, i%keys), make([]byte, 128), jetstream.WithStallWait(time.Minute))
				require.NoError(b, err)
			}
			<-js.PublishAsyncComplete()
			proxy := hawsertest.NewProxy(b, server.URL())
			proxy.Delay(hawsertest.Both, 2*time.Millisecond)
			var left sync.WaitGroup
			left.Add(b.N)
			b.ResetTimer()
			start(b, proxy.URL(), func() {
				time.Sleep(time.Millisecond)
				left.Done()
			})
			left.Wait()
			b.StopTimer()
			b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "jobs/s")
		})
	}
	for _, concurrency := range []int{8, 32} {
		run(fmt.Sprint("Hawser-", concurrency), func(b *testing.B, url string, handle func()) {
			_, err := jetstream.JoinGroup(b.Context(), connectForGroup(b, url), cfg, func(context.Context, *hawser.Msg) error {
				handle()
				return nil
			}, jetstream.WorkWith(hawser.Concurrency(concurrency)))
			require.NoError(b, err)
		})
	}
	run("nats.go", func(b *testing.B, url string, handle func()) {
		nc, err := nats.Connect(url)
		require.NoError(b, err)
		b.Cleanup(nc.Close)
		js, err := natsjs.New(nc)
		require.NoError(b, err)
		for _, filter := range cfg.Partitions {
			c, err := js.CreateConsumer(b.Context(), cfg.Stream, natsjs.ConsumerConfig{FilterSubject: filter, MaxAckPending: 1})
			require.NoError(b, err)
			_, err = c.Consume(func(m natsjs.Msg) {
				handle()
				_ = m.Ack() // only the last can fail, when the connection closes
			})
			require.NoError(b, err)
		}
	})
}

func connectForGroup(b *testing.B, url string) jetstream.JetStream {
	nc, err := hawser.Connect(url)
	require.NoError(b, err)
	b.Cleanup(func() { require.NoError(b, nc.Shutdown(context.Background())) })
	js, err := jetstream.New(nc)
	require.NoError(b, err)
	return js
}
