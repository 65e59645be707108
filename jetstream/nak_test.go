package jetstream_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
)

func TestDelayOfANakIsNotChangedByTheConsumersBackOff(t *testing.T) {
	const pause = 100 * time.Millisecond
	// Left to the server, the second step would add an hour, and the third take away the whole pause.
	cfg := jetstream.ConsumerConfig{MaxDeliver: 10, BackOff: []time.Duration{time.Hour, 2 * time.Hour, time.Minute}}
	nak := func(seen func()) jetstream.MessageHandler {
		return func(m jetstream.Msg) {
			seen()
			_ = m.NakWithDelay(pause)
		} // it fails as the test ends
	}
	for name, consume := range map[string]func(b *bench, seen func()){
		"Work": func(b *bench, seen func()) {
			must(jetstream.Work(b.consumer(cfg), func(context.Context, *hawser.Msg) error {
				seen()
				return errJob
			}, jetstream.WorkBackoff(pause)))
		},
		"pull": func(b *bench, seen func()) { must(b.consumer(cfg).Consume(nak(seen))) },
		"push": func(b *bench, seen func()) { must(b.push(cfg).Consume(nak(seen))) },
	} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t)
			b.store(0, 1, 0)
			var deliveries testkit.Log[time.Time]
			consume(b, func() { deliveries.Add(time.Now()) })
			at := deliveries.Await(t, 5)
			for i := range 4 {
				require.GreaterOrEqual(t, at[i+1].Sub(at[i]), pause)
			}
		})
	}
}
