package jetstream_test

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
)

// The proxy stands in for a leader that has been replaced, and refuses a revision that it has not seen.
func TestKVWritesAreNotMisledByAnOldLeadersRefusal(t *testing.T) {
	t.Parallel()
	server, ctx := hawsertest.NewCluster(t, 2, hawsertest.JetStream()).Servers()[0], testkit.Context(t)
	admin, proxy := connect(t, server.URL()), hawsertest.NewProxy(t, server.URL())
	direct := must(must(jetstream.New(admin)).CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "b", History: 5, Replicas: 2}))
	var asked atomic.Int32
	nc := testkit.Connect(t, proxy.URL(), hawser.IgnoreDiscoveredServers())
	kv := must(must(jetstream.New(nc.Conn, jetstream.WithClientTrace(&jetstream.ClientTrace{RequestSent: func(subject string, _ []byte) {
		if strings.Contains(subject, "MSG.GET") {
			asked.Add(1)
		}
	}}))).KeyValue(ctx, "b"))
	// refuseNext has meanwhile run before the refusal.
	refuseNext := func(meanwhile func()) {
		var once sync.Once
		proxy.Filter(hawsertest.ToServer, func(f hawsertest.Frame) (keep bool) {
			keep = true
			if strings.HasPrefix(f.Subject, "$KV.b.") && !strings.Contains(string(f.Header), "Sequence: 0\r") {
				once.Do(func() {
					meanwhile()
					keep = admin.Publish(f.Reply, []byte(`{"error":{"code":400,"err_code":10071,"description":"wrong last sequence: 0"},"stream":"KV_b"}`)) != nil
				})
			}
			return keep
		})
	}
	ours := []byte("ours")

	base := must(kv.Update(ctx, "k", nil, 0))
	base = must(kv.Update(ctx, "k", nil, base))
	require.ErrorIs(t, errorOf(kv.Update(ctx, "k", nil, base-1)), jetstream.ErrKeyRevisionMismatch)
	require.Zero(t, asked.Load(), "neither a success nor a later revision needs a question")
	require.ErrorIs(t, errorOf(kv.Update(ctx, "k", nil, base+1)), jetstream.ErrKeyRevisionMismatch)

	refuseNext(func() {}) // the successor has not had the write
	base = must(kv.Update(ctx, "k", ours, base))
	refuseNext(func() {})
	require.NoError(t, kv.Delete(ctx, "k", jetstream.LastRevision(base)))

	refuseNext(func() { must(direct.Create(ctx, "k", ours)) }) // the successor has stored it
	err := errorOf(kv.Create(ctx, "k", ours))
	require.ErrorIs(t, err, context.DeadlineExceeded)
	require.NotErrorIs(t, err, jetstream.ErrKeyExists)

	base = must(direct.Put(ctx, "k", nil))
	refuseNext(func() {
		must(direct.Update(ctx, "k", ours, base))
		must(direct.Put(ctx, "k", nil))
	})
	err = errorOf(kv.Update(ctx, "k", ours, base))
	require.ErrorContains(t, err, "may be stored")
	require.NotErrorIs(t, err, jetstream.ErrKeyRevisionMismatch)

	base = must(direct.Put(ctx, "k", nil))
	refuseNext(func() { must(direct.Update(ctx, "k", []byte("theirs"), base)) })
	require.ErrorIs(t, errorOf(kv.Update(ctx, "k", ours, base)), jetstream.ErrKeyRevisionMismatch)
}
