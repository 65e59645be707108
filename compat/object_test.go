package compat_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	theirs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
	ours "github.com/hawser/hawser/jetstream"
)

// got returns v, and panics on an error in a step that is not under test.
func got[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// fromJSON fills either client's struct from one text, and so tests its tags too.
func fromJSON[T any](text string) (v T) { return got(v, json.Unmarshal([]byte(text), &v)) }

// objectOutcome spells a result for comparison across the clients.
func objectOutcome[T any](v T, err error) string {
	if err != nil {
		return "error: " + err.Error()
	}
	return string(got(json.Marshal(v)))
}

func objectClients(t *testing.T) (ours.JetStream, theirs.JetStream) {
	url := hawsertest.NewServer(t, hawsertest.JetStream()).URL()
	nc := got(nats.Connect(url))
	t.Cleanup(nc.Close)
	return got(ours.New(testkit.Connect(t, url).Conn)), got(theirs.New(nc))
}

// objectWriter is the writing half of either client's ObjectStore.
type objectWriter[Meta, Info, Store any] interface {
	Put(context.Context, Meta, io.Reader) (*Info, error)
	UpdateMeta(context.Context, string, Meta) error
	Delete(context.Context, string) error
	AddLink(context.Context, string, *Info) (*Info, error)
	AddBucketLink(context.Context, string, Store) (*Info, error)
}

var (
	objectNames = []string{"large", "empty", "nil", "é ?>>~/.*", "before", "after", "deleted", "link", "far", "dangling", "bucket", "missing", ""}
	largeObject = bytes.Repeat([]byte("0123456789\x00\xff\r\n"), 30_000)
)

// fillObjects writes objectNames, and returns the outcomes of the calls that must fail.
func fillObjects[Meta, Info any, Store objectWriter[Meta, Info, Store]](t *testing.T, store, other Store) (refusals []string) {
	ctx := t.Context()
	named := func(name string) Meta { return fromJSON[Meta](fmt.Sprintf(`{"name":%q}`, name)) }
	put := func(s Store, name, data string) *Info { return got(s.Put(ctx, named(name), strings.NewReader(data))) }

	put(store, "large", "overwritten")
	large := got(store.Put(ctx, named("large"), bytes.NewReader(largeObject)))
	put(store, "empty", "")
	got(store.Put(ctx, named("nil"), nil))
	got(store.Put(ctx, fromJSON[Meta](`{"name":"é ?>>~/.*","description":"<d>","headers":{"a":["1","2"],"A":[""]},
		"metadata":{"k":"v\n"},"options":{"max_chunk_size":3}}`), strings.NewReader("ten bytes!")))
	put(store, "before", "renamed")
	require.NoError(t, store.UpdateMeta(ctx, "before", fromJSON[Meta](`{"name":"after","description":"new","options":{"max_chunk_size":1}}`)))
	got(store.AddLink(ctx, "dangling", put(store, "deleted", "gone")))
	require.NoError(t, store.Delete(ctx, "deleted"))
	require.NoError(t, store.Delete(ctx, "deleted"))
	got(store.AddBucketLink(ctx, "link", other))
	link := got(store.AddLink(ctx, "link", large))
	got(store.AddLink(ctx, "far", put(other, "target", "far away")))
	got(store.AddBucketLink(ctx, "bucket", other))

	return []string{
		objectOutcome(store.Put(ctx, named(""), nil)),
		objectOutcome(store.Put(ctx, fromJSON[Meta](`{"name":"x","options":{"link":{"bucket":"b"}}}`), nil)),
		objectOutcome(0, store.Delete(ctx, "missing")),
		objectOutcome(0, store.UpdateMeta(ctx, "missing", named("x"))),
		objectOutcome(0, store.UpdateMeta(ctx, "deleted", named("x"))),
		objectOutcome(0, store.UpdateMeta(ctx, "after", named("large"))),
		objectOutcome(0, store.UpdateMeta(ctx, "after", named(""))),
		objectOutcome(store.AddLink(ctx, "", large)),
		objectOutcome(store.AddLink(ctx, "x", nil)),
		objectOutcome(store.AddLink(ctx, "x", link)),
		objectOutcome(store.AddLink(ctx, "x", fromJSON[*Info](`{"name":"a","bucket":"b","deleted":true}`))),
		objectOutcome(store.AddLink(ctx, "empty", large)),
		objectOutcome(store.AddLink(ctx, "deleted", large)),
		objectOutcome(store.AddBucketLink(ctx, "x", *new(Store))),
		objectOutcome(store.AddBucketLink(ctx, "empty", other)),
	}
}

func initialObjects[Info any](t *testing.T, w interface {
	Updates() <-chan *Info
	Stop() error
},
) (infos []*Info, err error) {
	for info := testkit.Receive(t, w.Updates()); info != nil; info = testkit.Receive(t, w.Updates()) {
		infos = append(infos, info)
	}
	return infos, w.Stop()
}

func TestBothClientsWriteAndReadObjectsAlike(t *testing.T) {
	var stored, refusals [2][]string
	for i, writer := range []string{"Hawser", "nats.go"} {
		t.Run("written by "+writer, func(t *testing.T) {
			ctx := testkit.Context(t)
			ourJS, theirJS := objectClients(t)
			our, ourOther := got(ourJS.CreateObjectStore(ctx, ours.ObjectStoreConfig{Bucket: "b"})), got(ourJS.CreateObjectStore(ctx, ours.ObjectStoreConfig{Bucket: "o"}))
			their, theirOther := got(theirJS.ObjectStore(ctx, "b")), got(theirJS.ObjectStore(ctx, "o"))
			require.Equal(t, objectOutcome(their.List(ctx)), objectOutcome(our.List(ctx)))
			if writer == "Hawser" {
				refusals[i] = fillObjects[ours.ObjectMeta, ours.ObjectInfo](t, our, ourOther)
			} else {
				refusals[i] = fillObjects[theirs.ObjectMeta, theirs.ObjectInfo](t, their, theirOther)
			}

			require.Equal(t, largeObject, got(their.GetBytes(ctx, "link")))
			for _, name := range objectNames {
				require.Equal(t, objectOutcome(their.GetString(ctx, name)), objectOutcome(our.GetString(ctx, name)), name)
				require.Equal(t, objectOutcome(their.GetString(ctx, name, theirs.GetObjectShowDeleted())),
					objectOutcome(our.GetString(ctx, name, ours.GetObjectShowDeleted())), name)
				require.Equal(t, objectOutcome(their.GetInfo(ctx, name)), objectOutcome(our.GetInfo(ctx, name)), name)
				info, err := our.GetInfo(ctx, name, ours.GetObjectInfoShowDeleted())
				require.Equal(t, objectOutcome(their.GetInfo(ctx, name, theirs.GetObjectInfoShowDeleted())), objectOutcome(info, err), name)
				if err == nil {
					info.NUID, info.ModTime = "", time.Time{}
				}
				if name == "nil" && writer == "nats.go" { // which stores no digest for a nil reader
					info.Digest = ours.GetObjectDigestValue(sha256.New())
				}
				stored[i] = append(stored[i], objectOutcome(info, err))
			}
			require.Equal(t, objectOutcome(their.List(ctx)), objectOutcome(our.List(ctx)))
			require.Equal(t, objectOutcome(their.List(ctx, theirs.ListObjectsShowDeleted())), objectOutcome(our.List(ctx, ours.ListObjectsShowDeleted())))
			require.Equal(t, objectOutcome(initialObjects(t, got(their.Watch(ctx)))), objectOutcome(initialObjects(t, got(our.Watch(ctx)))))
			require.Equal(t, objectOutcome(initialObjects(t, got(their.Watch(ctx, theirs.IgnoreDeletes())))),
				objectOutcome(initialObjects(t, got(our.Watch(ctx, ours.IgnoreDeletes())))))
			stored[i] = append(stored[i], fmt.Sprint(got(ourJS.Stream(ctx, "OBJ_b")).CachedInfo().State.Msgs))
		})
	}
	require.Equal(t, stored[1], stored[0])
	require.Equal(t, refusals[1], refusals[0])
}

func TestObjectBucketsAreConfiguredAlike(t *testing.T) {
	ctx := testkit.Context(t)
	ourJS, theirJS := objectClients(t)
	// Server 2.10 removes an empty account's folder in the background, under the next stream.
	got(ourJS.CreateStream(ctx, ours.StreamConfig{Name: "NO_BUCKET", Subjects: []string{"$O.none.C.>"}}))
	for _, config := range []string{
		`{"bucket":"plain"}`,
		`{"bucket":"small","storage":"memory","max_bytes":4096,"max_age":30000000000}`,
		`{"bucket":"rich","description":"d","num_replicas":1,"compression":true,"metadata":{"k":"v"},"placement":{"tags":["t"]}}`,
	} {
		ourConfig, theirConfig := fromJSON[ours.ObjectStoreConfig](config), fromJSON[theirs.ObjectStoreConfig](config)
		streamConfig := func() ours.StreamConfig { return got(ourJS.Stream(ctx, "OBJ_"+ourConfig.Bucket)).CachedInfo().Config }

		their := got(theirJS.CreateObjectStore(ctx, theirConfig))
		created := streamConfig()
		require.NoError(t, their.Seal(ctx))
		sealed := streamConfig()
		require.NoError(t, ourJS.DeleteObjectStore(ctx, ourConfig.Bucket))

		our := got(ourJS.CreateOrUpdateObjectStore(ctx, ourConfig))
		require.Equal(t, created, streamConfig())
		got(theirJS.CreateObjectStore(ctx, theirConfig)) // succeeds only if nothing differs
		require.NoError(t, our.Seal(ctx))
		require.Equal(t, sealed, streamConfig())
		_, err := our.PutString(ctx, "a", "x")
		require.ErrorContains(t, err, "sealed")

		a, b := got(their.Status(ctx)), got(our.Status(ctx))
		require.Equal(t,
			fmt.Sprintln(a.Bucket(), a.Description(), a.TTL(), a.Storage(), a.Replicas(), a.Sealed(), a.Size(), a.BackingStore(), a.Metadata(), a.IsCompressed()),
			fmt.Sprintln(b.Bucket(), b.Description(), b.TTL(), b.Storage(), b.Replicas(), b.Sealed(), b.Size(), b.BackingStore(), b.Metadata(), b.IsCompressed()))
	}

	var listed []string
	names, statuses := ourJS.ObjectStoreNames(ctx), ourJS.ObjectStores(ctx)
	for name := range names.Name() {
		listed = append(listed, name)
	}
	for status := range statuses.Status() {
		listed = append(listed, status.Bucket())
	}
	require.NoError(t, errors.Join(names.Error(), statuses.Error()))
	require.Equal(t, []string{"plain", "rich", "small", "plain", "rich", "small"}, listed)

	_, err := ourJS.ObjectStore(ctx, "none")
	require.Equal(t, ours.ErrBucketNotFound, err)
	_, err = ourJS.UpdateObjectStore(ctx, ours.ObjectStoreConfig{Bucket: "none"})
	require.ErrorIs(t, err, ours.ErrBucketNotFound)
	_, err = ourJS.CreateObjectStore(ctx, ours.ObjectStoreConfig{Bucket: "small"})
	require.ErrorIs(t, err, ours.ErrBucketExists)
	require.ErrorIs(t, ourJS.DeleteObjectStore(ctx, "none"), ours.ErrBucketNotFound)
}
