package jetstream_test

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
)

var cacheSetUp = flag.Bool("cache-set-up", false, "wait a minute for a NewCache without a deadline to give up")

// mirrorBehindRelay makes r.kv a mirror that copies 2 MB a second. It reaches the parts of its
// origin's API that match exported, and answered is called before each answer is passed back.
func (r *cacheRig) mirrorBehindRelay(exported string, answered func(subject string)) {
	nc := r.admin.Conn()
	must(nc.Subscribe("relay.API."+exported, func(m *hawser.Msg) {
		request := bytes.Replace(m.Data, []byte(`"config":{`), []byte(`"config":{"rate_limit_bps":16000000,`), 1)
		if reply, err := nc.Request("$JS"+strings.TrimPrefix(m.Subject, "relay"), request, testkit.Patience); err == nil {
			answered(m.Subject)
			_ = m.Respond(reply.Data) // which fails only at the end of the test
		}
	}))
	origin := &jetstream.StreamSource{Name: "B", External: &jetstream.ExternalStream{APIPrefix: "relay.API"}}
	must(r.admin.CreateKeyValue(r.ctx, jetstream.KeyValueConfig{Bucket: "M", Mirror: origin}))
	r.kv = must(r.js.KeyValue(r.ctx, "M"))
}

// The mirror comes to where its origin ended without the write, whose successor lies beyond.
func TestCacheOfAMirrorWaitsForTheSuccessorOfASkippedWrite(t *testing.T) {
	r := newCacheRig(t, jetstream.KeyValueConfig{})
	ballast := func(name string) {
		for i := range 4 {
			must(r.direct.PutString(r.ctx, fmt.Sprint(name, i), fmt.Sprintf("%-*d", 512<<10, i)))
		}
	}
	r.set("a", 0)
	armed := make(chan struct{}, 1)
	r.mirrorBehindRelay(">", func(subject string) {
		if strings.Contains(subject, "MSG.GET") && len(armed) > 0 {
			<-armed
			ballast("after")
			r.set("a", 2)
		}
	})
	c := r.cache("a")
	ballast("before")
	r.set("a", 1)
	r.set("b", 1)
	armed <- struct{}{}
	require.NoError(t, c.CatchUp(r.ctx))
	require.Positive(t, must(c.Get("a")))
}

func TestNewCacheGivesUpOnABusyMirrorThatItCannotConfirm(t *testing.T) {
	if !*cacheSetUp {
		t.Skip("it takes a minute; run it with -cache-set-up")
	}
	r := newCacheRig(t, jetstream.KeyValueConfig{})
	r.mirrorBehindRelay("CONSUMER.>", func(string) {})
	result := make(chan error, 1)
	go func() { result <- errorOf(jetstream.NewCache[int](context.Background(), r.kv, ">")) }()
	for range 70 {
		select {
		case err := <-result:
			require.ErrorIs(t, err, context.DeadlineExceeded)
			require.ErrorContains(t, err, "its origin")
			return
		case <-time.After(time.Second):
			assert.NoError(t, errorOf(r.direct.PutString(t.Context(), "a", "1")))
		}
	}
	t.Fatal("NewCache still waits")
}

func TestCacheOfAPromotedMirrorForgetsItsOrigin(t *testing.T) {
	r := newCacheRig(t, jetstream.KeyValueConfig{})
	if !r.server.AtLeast("2.12") {
		t.Skip("promoting a mirror needs server 2.12")
	}
	r.set("a", 1)
	rename := []jetstream.SubjectTransformConfig{{Source: "$KV.B.>", Destination: "$KV.M.>"}}
	r.kv = must(r.js.CreateKeyValue(r.ctx, jetstream.KeyValueConfig{Bucket: "M", Mirror: &jetstream.StreamSource{Name: "B", SubjectTransforms: rename}}))
	c := r.cache(">")
	r.direct = must(r.admin.UpdateKeyValue(r.ctx, jetstream.KeyValueConfig{Bucket: "M"}))
	r.set("a", 2)
	requireHolds(t, c, map[string]int{"a": 2})
}
