package otel_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
)

func TestOnlyTheWorkOfALeaderIsTraced(t *testing.T) {
	l := newLab(t)
	kv := must(must(jetstream.New(testkit.Connect(t, l.url).Conn)).CreateKeyValue(l.ctx, jetstream.KeyValueConfig{Bucket: "L"}))
	must(kv.PutString(l.ctx, "job", `{"id":"crashed","ttl_ms":300}`)) // so that Lead polls first
	c := l.connect()
	js := must(jetstream.New(c.Conn))
	require.NoError(t, jetstream.Lead(l.ctx, js, "L", "job", 2*time.Second, func(ctx context.Context, _ uint64) error {
		claim := must(kv.Get(l.ctx, "job")).Revision()
		testkit.Eventually(t, "it is renewed", func() bool { return must(kv.Get(l.ctx, "job")).Revision() > claim })
		_, err := must(js.KeyValue(ctx, "L")).Put(ctx, "report", nil)
		return err
	}))
	spans := l.spans(c)
	require.Len(t, spans, 1)
	require.Equal(t, "$KV.L.report", attributes(spans[0])["messaging.destination.name"])
}
