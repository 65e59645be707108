package jetstream_test

import (
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
)

// Each case has eight goroutines to a core. "clock" is the part that depends most on the machine.
func BenchmarkCacheGet(b *testing.B) {
	server := hawsertest.NewServer(b, hawsertest.JetStream())
	c, keys := cacheOfEachCase(b, must(jetstream.New(testkit.Connect(b, server.URL()).Conn)))
	run := func(name string, f func()) {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			b.SetParallelism(8)
			b.RunParallel(func(pb *testing.PB) {
				for pb.Next() {
					f()
				}
			})
		})
	}
	for _, name := range slices.Sorted(maps.Keys(keys)) {
		key := keys[name]
		run(name, func() { _, _ = c.Get(key) })
	}
	c.Stop()
	key, began := keys["present"], time.Now()
	run("stale", func() { _, _ = c.Get(key) })
	run("clock", func() { _ = time.Since(began) })
}
