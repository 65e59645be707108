package compat_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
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

// kvPair is both clients on one server.
type kvPair struct {
	ctx    context.Context
	server *hawsertest.Server
	ours   ours.JetStream
	theirs theirs.JetStream
}

func newKVPair(t *testing.T) kvPair {
	server := hawsertest.NewServer(t, hawsertest.JetStream())
	nc := kvMust(nats.Connect(server.URL()))
	t.Cleanup(nc.Close)
	return kvPair{testkit.Context(t), server, kvMust(ours.New(testkit.Connect(t, server.URL()).Conn)), kvMust(theirs.New(nc))}
}

func kvMust[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func kvErr[T any](_ T, err error) error { return err }

func kvJSON[T any](v T) string { return string(kvMust(json.Marshal(v))) }

// The interfaces below are what the two libraries' types have in common.

type kvEntry[Op fmt.Stringer] interface {
	Bucket() string
	Key() string
	Value() []byte
	Revision() uint64
	Created() time.Time
	Delta() uint64
	Operation() Op
}

type kvWatcher[Entry any] interface {
	Updates() <-chan Entry
	Stop() error
}

type kvReader[Entry, Watcher, Opt any] interface {
	Get(context.Context, string) (Entry, error)
	GetRevision(context.Context, string, uint64) (Entry, error)
	History(context.Context, string, ...Opt) ([]Entry, error)
	Keys(context.Context, ...Opt) ([]string, error)
	WatchFiltered(context.Context, []string, ...Opt) (Watcher, error)
}

type kvWriter[CreateOpt, DeleteOpt any] interface {
	Put(context.Context, string, []byte) (uint64, error)
	Create(context.Context, string, []byte, ...CreateOpt) (uint64, error)
	Update(context.Context, string, []byte, uint64) (uint64, error)
	Delete(context.Context, string, ...DeleteOpt) error
	Purge(context.Context, string, ...DeleteOpt) error
}

// kvWrite returns the outcome of each of a series of writes.
func kvWrite[C, D any](ctx context.Context, kv kvWriter[C, D], last func(uint64) D, ttl func(time.Duration) D, exists, mismatch error) (log []string) {
	note := func(revision uint64, err error) {
		text := strings.ReplaceAll(fmt.Sprint(err), "nats: ", "") // nats.go repeats the prefix as it wraps
		log = append(log, fmt.Sprintln(revision, text, errors.Is(err, exists), errors.Is(err, mismatch)))
	}
	note(kv.Put(ctx, "a.b", []byte("one")))
	note(kv.Update(ctx, "a.b", []byte("\x00\r\n\xff"), 1))
	note(kv.Update(ctx, "a.b", nil, 1))
	note(kv.Create(ctx, "a.b", nil))
	note(kv.Create(ctx, "empty/=_-", nil))
	for _, key := range []string{"deleted", "purged", "reborn"} {
		note(kv.Create(ctx, key, []byte(key)))
	}
	note(0, kv.Delete(ctx, "deleted", last(1)))
	note(0, kv.Delete(ctx, "deleted", ttl(time.Second)))
	note(0, kv.Delete(ctx, "deleted", last(4)))
	note(0, kv.Purge(ctx, "purged", last(1)))
	note(0, kv.Purge(ctx, "purged", last(0)))
	note(0, kv.Delete(ctx, "reborn"))
	note(kv.Create(ctx, "reborn", []byte("again")))
	for _, key := range []string{"", "a b", "a.*", ".a", "a.", "é"} {
		note(kv.Put(ctx, key, nil))
	}
	return log
}

// kvRead returns all that can be read of a bucket.
func kvRead[Op fmt.Stringer, E kvEntry[Op], W kvWatcher[E], Opt any](t *testing.T, kv kvReader[E, W, Opt], watches ...[]Opt) (log []string) {
	ctx := testkit.Context(t)
	note := func(e E, err error) {
		if err != nil {
			log = append(log, err.Error())
			return
		}
		log = append(log, fmt.Sprintf("%s %s %q %d %d %d %v", e.Bucket(), e.Key(), e.Value(), e.Revision(), e.Created().UnixNano(), e.Delta(), e.Operation()))
	}
	for _, key := range []string{"a.b", "empty/=_-", "deleted", "purged", "reborn", "expired", "a.*"} {
		note(kv.Get(ctx, key))
		for revision := range uint64(9) {
			note(kv.GetRevision(ctx, key, revision))
		}
		history, err := kv.History(ctx, key)
		log = append(log, fmt.Sprint("history of ", key, err))
		for _, e := range history {
			note(e, nil)
		}
	}
	log = append(log, fmt.Sprint(kv.Keys(ctx)))
	for _, opts := range watches {
		for _, filters := range [][]string{nil, {"a.*", "deleted"}} {
			w := kvMust(kv.WatchFiltered(ctx, filters, opts...))
			for e := testkit.Receive(t, w.Updates()); any(e) != nil; e = testkit.Receive(t, w.Updates()) {
				note(e, nil)
			}
			log = append(log, fmt.Sprint("caught up", w.Stop()))
		}
	}
	return log
}

func (p kvPair) requireReadAlike(t *testing.T, bucket string) {
	t.Helper()
	want := kvRead(t, kvMust(p.theirs.KeyValue(p.ctx, bucket)), nil, []theirs.WatchOpt{theirs.IncludeHistory()},
		[]theirs.WatchOpt{theirs.IgnoreDeletes(), theirs.MetaOnly()}, []theirs.WatchOpt{theirs.ResumeFromRevision(2)})
	got := kvRead(t, kvMust(p.ours.KeyValue(p.ctx, bucket)), nil, []ours.WatchOpt{ours.IncludeHistory()},
		[]ours.WatchOpt{ours.IgnoreDeletes(), ours.MetaOnly()}, []ours.WatchOpt{ours.ResumeFromRevision(2)})
	require.Equal(t, want, got)
}

func TestKVEntriesReadAlike(t *testing.T) {
	p := newKVPair(t)
	their := kvMust(p.theirs.CreateKeyValue(p.ctx, theirs.KeyValueConfig{Bucket: "theirs", History: 5}))
	our := kvMust(p.ours.CreateKeyValue(p.ctx, ours.KeyValueConfig{Bucket: "ours", History: 5}))
	p.requireReadAlike(t, "ours")
	require.Equal(t,
		kvWrite(p.ctx, their, theirs.LastRevision, theirs.PurgeTTL, theirs.ErrKeyExists, theirs.ErrKeyRevisionMismatch),
		kvWrite(p.ctx, our, ours.LastRevision, ours.PurgeTTL, ours.ErrKeyExists, ours.ErrKeyRevisionMismatch))
	p.requireReadAlike(t, "theirs")
	p.requireReadAlike(t, "ours")

	stored := func(bucket string) (log []string) {
		s := kvMust(p.theirs.Stream(p.ctx, "KV_"+bucket))
		for seq := range s.CachedInfo().State.LastSeq {
			if m, err := s.GetMsg(p.ctx, seq+1); err == nil {
				log = append(log, fmt.Sprint(m.Sequence, string(m.Data), m.Header["KV-Operation"], m.Header[theirs.MsgRollup]))
			}
		}
		return log
	}
	require.Equal(t, stored("theirs"), stored("ours"))
	for _, age := range []time.Duration{0, -1} {
		require.NoError(t, their.PurgeDeletes(p.ctx, theirs.DeleteMarkersOlderThan(age)))
		require.NoError(t, our.PurgeDeletes(p.ctx, ours.DeleteMarkersOlderThan(age)))
		require.Equal(t, stored("theirs"), stored("ours"))
	}
	require.Equal(t, theirs.KeyValueOp(9).String(), ours.KeyValueOp(9).String())
}

func TestKVExpiryReadsAlike(t *testing.T) {
	p := newKVPair(t)
	their, theirErr := p.theirs.CreateKeyValue(p.ctx, theirs.KeyValueConfig{Bucket: "theirs", LimitMarkerTTL: time.Minute})
	our, ourErr := p.ours.CreateKeyValue(p.ctx, ours.KeyValueConfig{Bucket: "ours", LimitMarkerTTL: time.Minute})
	if !p.server.AtLeast("2.11.0") {
		require.Equal(t, theirs.ErrLimitMarkerTTLNotSupported, theirErr)
		require.Equal(t, ours.ErrLimitMarkerTTLNotSupported, ourErr)
		return
	}
	require.NoError(t, errors.Join(theirErr, ourErr))
	require.NoError(t, errors.Join(
		kvErr(their.Create(p.ctx, "expired", nil, theirs.KeyTTL(time.Second))), their.Purge(p.ctx, "purged", theirs.PurgeTTL(time.Hour)),
		kvErr(our.Create(p.ctx, "expired", nil, ours.KeyTTL(time.Second))), our.Purge(p.ctx, "purged", ours.PurgeTTL(time.Hour))))
	for _, bucket := range []string{"theirs", "ours"} {
		w := kvMust(kvMust(p.ours.KeyValue(p.ctx, bucket)).Watch(p.ctx, "expired"))
		for e := ours.KeyValueEntry(nil); e == nil || e.Operation() != ours.KeyValuePurge; {
			e = testkit.Receive(t, w.Updates())
		}
		p.requireReadAlike(t, bucket)
		marker := kvMust(kvMust(p.theirs.Stream(p.ctx, "KV_"+bucket)).GetLastMsgForSubject(p.ctx, "$KV."+bucket+".purged"))
		require.Equal(t, "1h0m0s", marker.Header.Get(theirs.MsgTTLHeader))
	}
}

func TestKVConfigsReadAlike(t *testing.T) {
	p := newKVPair(t)
	configs := []string{
		`{"bucket":"plain"}`,
		`{"bucket":"brief","ttl":30000000000,"storage":"memory"}`,
		`{"bucket":"full","description":"d","max_value_size":99,"history":64,"ttl":3600000000000,"max_bytes":99999,
			"republish":{"src":">","dest":"out.>"},"compression":true,"metadata":{"k":"v"}}`,
		`{"bucket":"mirror","mirror":{"name":"plain"}}`,
		`{"bucket":"merged","sources":[{"name":"plain"},{"name":"KV_full"},{"name":"merged","external":{"api":"$JS.hub.API"}},
			{"name":"OTHER","subject_transforms":[{"src":"x.>","dest":"$KV.merged.>"}]}]}`,
	}
	if p.server.AtLeast("2.11.0") {
		configs = append(configs, `{"bucket":"marked","limit_marker_ttl":2000000000}`)
	}
	// Server 2.10 removes an empty account's folder in the background, under the next stream.
	kvMust(p.ours.CreateStream(p.ctx, ours.StreamConfig{Name: "KV_impostor"}))
	for _, text := range configs {
		var our ours.KeyValueConfig
		var their theirs.KeyValueConfig
		require.NoError(t, errors.Join(json.Unmarshal([]byte(text), &our), json.Unmarshal([]byte(text), &their)))
		stream := func() string { return kvJSON(kvMust(p.theirs.Stream(p.ctx, "KV_"+our.Bucket)).CachedInfo().Config) }
		kvMust(p.ours.CreateKeyValue(p.ctx, our))
		made := stream()
		require.NoError(t, p.theirs.DeleteKeyValue(p.ctx, our.Bucket))
		want := kvMust(kvMust(p.theirs.CreateKeyValue(p.ctx, their)).Status(p.ctx))
		require.JSONEq(t, stream(), made)

		got := kvMust(kvMust(p.ours.CreateKeyValue(p.ctx, our)).Status(p.ctx))
		require.JSONEq(t, kvJSON(want.Config()), kvJSON(got.Config()))
		require.Equal(t,
			fmt.Sprint(want.Bucket(), want.Values(), want.History(), want.TTL(), want.BackingStore(), want.Bytes(), want.IsCompressed(), want.LimitMarkerTTL(), want.Metadata()),
			fmt.Sprint(got.Bucket(), got.Values(), got.History(), got.TTL(), got.BackingStore(), got.Bytes(), got.IsCompressed(), got.LimitMarkerTTL(), got.Metadata()))
		kvMust(p.ours.UpdateKeyValue(p.ctx, got.Config()))
		require.JSONEq(t, made, stream())
	}

	var want, got, reported []string
	for name := range p.theirs.KeyValueStoreNames(p.ctx).Name() {
		want = append(want, name)
	}
	for name := range p.ours.KeyValueStoreNames(p.ctx).Name() {
		got = append(got, name)
	}
	for status := range p.ours.KeyValueStores(p.ctx).Status() {
		reported = append(reported, status.Bucket())
	}
	require.Equal(t, want, got)
	require.Equal(t, want, reported)
}

// Programs compare errors with ==, so a sentinel that is bare there is bare here.
func TestKVErrorsMatchAlike(t *testing.T) {
	p := newKVPair(t)
	their := kvMust(p.theirs.CreateKeyValue(p.ctx, theirs.KeyValueConfig{Bucket: "b"}))
	our := kvMust(p.ours.KeyValue(p.ctx, "b"))
	kvMust(p.ours.CreateStream(p.ctx, ours.StreamConfig{Name: "KV_impostor"}))
	sentinels := [][2]error{
		{theirs.ErrBucketNotFound, ours.ErrBucketNotFound}, {theirs.ErrBucketExists, ours.ErrBucketExists},
		{theirs.ErrInvalidBucketName, ours.ErrInvalidBucketName}, {theirs.ErrBadBucket, ours.ErrBadBucket},
		{theirs.ErrHistoryTooLarge, ours.ErrHistoryTooLarge}, {theirs.ErrInvalidKey, ours.ErrInvalidKey},
		{theirs.ErrKeyNotFound, ours.ErrKeyNotFound}, {theirs.ErrNoKeysFound, ours.ErrNoKeysFound},
		{theirs.ErrStreamNotFound, ours.ErrStreamNotFound}, {theirs.ErrStreamNameAlreadyInUse, ours.ErrStreamNameAlreadyInUse},
		{theirs.ErrInvalidOption, ours.ErrInvalidOption},
	}
	cases := [][2]error{
		{kvErr(their.Get(p.ctx, "k")), kvErr(our.Get(p.ctx, "k"))},
		{kvErr(their.Get(p.ctx, "*")), kvErr(our.Get(p.ctx, "*"))},
		{kvErr(their.Keys(p.ctx)), kvErr(our.Keys(p.ctx))},
		{kvErr(their.History(p.ctx, "k")), kvErr(our.History(p.ctx, "k"))},
		{kvErr(their.Watch(p.ctx, "a b")), kvErr(our.Watch(p.ctx, "a b"))},
		{kvErr(their.WatchAll(p.ctx, theirs.UpdatesOnly(), theirs.IncludeHistory())), kvErr(our.WatchAll(p.ctx, ours.UpdatesOnly(), ours.IncludeHistory()))},
		{kvErr(p.theirs.KeyValue(p.ctx, "impostor")), kvErr(p.ours.KeyValue(p.ctx, "impostor"))},
	}
	for _, name := range []string{"", "a.b", "absent"} {
		cases = append(cases,
			[2]error{kvErr(p.theirs.KeyValue(p.ctx, name)), kvErr(p.ours.KeyValue(p.ctx, name))},
			[2]error{p.theirs.DeleteKeyValue(p.ctx, name), p.ours.DeleteKeyValue(p.ctx, name)},
			[2]error{kvErr(p.theirs.UpdateKeyValue(p.ctx, theirs.KeyValueConfig{Bucket: name})), kvErr(p.ours.UpdateKeyValue(p.ctx, ours.KeyValueConfig{Bucket: name}))})
	}
	for _, history := range []uint8{2, 65} {
		cases = append(cases, [2]error{
			kvErr(p.theirs.CreateKeyValue(p.ctx, theirs.KeyValueConfig{Bucket: "b", History: history})),
			kvErr(p.ours.CreateKeyValue(p.ctx, ours.KeyValueConfig{Bucket: "b", History: history})),
		})
	}
	for i, c := range cases {
		require.Error(t, c[0], "case %d", i)
		require.Error(t, c[1], "case %d", i)
		for _, s := range sentinels {
			if errors.Is(c[0], s[0]) && !errors.Is(c[1], s[1]) || c[0] == s[0] && c[1] != s[1] {
				t.Errorf("case %d, against %q: nats.go has %q, Hawser %q", i, s[0], c[0], c[1])
			}
		}
	}
}

func TestKVWatchersEndAlike(t *testing.T) {
	p := newKVPair(t)
	ctx, cancel := context.WithCancel(p.ctx)
	defer cancel()
	kv := kvMust(p.ours.CreateKeyValue(ctx, ours.KeyValueConfig{Bucket: "b"}))
	their := kvMust(kvMust(p.theirs.KeyValue(ctx, "b")).WatchAll(ctx, theirs.UpdatesOnly()))
	our := kvMust(kv.WatchAll(ctx, ours.UpdatesOnly()))
	kvMust(kv.Put(ctx, "k", nil))
	require.NotNil(t, testkit.Receive(t, their.Updates()), "no marker precedes updates")
	require.NotNil(t, testkit.Receive(t, our.Updates()))
	cancel()
	require.Nil(t, testkit.Receive(t, their.Updates()), "the context closes the channel")
	require.Nil(t, testkit.Receive(t, our.Updates()))
}
