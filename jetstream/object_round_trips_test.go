package jetstream_test

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/roundtrip"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
)

// expectSmallObjectTrips holds a set-up to the counts that test/roundtrips has for one server.
func expectSmallObjectTrips(t *testing.T, link *roundtrip.Link, store jetstream.ObjectStore) {
	ctx, data, names := testkit.Context(t), noise(1, 1<<10), 0
	must(store.PutBytes(ctx, "a", data))
	link.Expect(t, 2, func() func() {
		names++
		return func() { must(store.PutBytes(ctx, strconv.Itoa(names), data)) }
	})
	link.Expect(t, 3, func() func() { return func() { must(store.PutBytes(ctx, "a", data)) } })
	link.Expect(t, 2, func() func() { return func() { require.Equal(t, data, must(store.GetBytes(ctx, "a"))) } })
}

func TestSmallObjectsTakeNoMoreRoundTripsOnReplicas(t *testing.T) {
	t.Parallel()
	link := roundtrip.NewLink(t, hawsertest.NewCluster(t, 3, hawsertest.JetStream()).Servers()[0].Addr())
	js := must(jetstream.New(testkit.Connect(t, link.URL()).Conn))
	expectSmallObjectTrips(t, link, must(js.CreateObjectStore(testkit.Context(t), jetstream.ObjectStoreConfig{Bucket: "files", Replicas: 3})))
}

func TestSmallObjectsTakeNoMoreRoundTripsInAnotherDomain(t *testing.T) {
	t.Parallel()
	r := newLeafRig(t)
	link := roundtrip.NewLink(t, r.leafConn.ConnectedAddr())
	js := must(jetstream.NewWithDomain(testkit.Connect(t, link.URL()).Conn, "hub"))
	store := must(js.CreateObjectStore(testkit.Context(t), filesBucket))
	r.settle(t)
	expectSmallObjectTrips(t, link, store)
}
