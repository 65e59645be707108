package jetstream_test

import (
	"bytes"
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
)

// patientStore has no timeout that could end a call within a test, but for its context.
func (r *objectRig) patientStore(t *testing.T) (jetstream.ObjectStore, *testkit.Client) {
	nc := testkit.Connect(t, r.proxy.URL(), hawser.LinkTimeout(time.Hour), hawser.FlusherTimeout(time.Hour))
	return must(must(jetstream.New(nc.Conn, jetstream.WithDefaultTimeout(time.Hour))).ObjectStore(t.Context(), "files")), nc
}

// byDeadline fails the test if call never returns after a short deadline.
func byDeadline(t *testing.T, call func(context.Context) error) error {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), shortTimeout)
	defer cancel()
	result := make(chan error, 1)
	go func() { result <- call(ctx) }()
	return testkit.Receive(t, result)
}

// holdAt holds up the first frame that match accepts, and all after it.
func (r *objectRig) holdAt(t *testing.T, match func(hawsertest.Frame) bool) (release func()) {
	released := make(chan struct{})
	r.proxy.Filter(hawsertest.ToServer, func(f hawsertest.Frame) bool {
		if match(f) {
			<-released
		}
		return true
	})
	release = sync.OnceFunc(func() { close(released) })
	t.Cleanup(release)
	return release
}

func TestObjectWritesReturnByTheirDeadlineAndFinishLater(t *testing.T) {
	put := func(ctx context.Context, s jetstream.ObjectStore) error { return errorOf(s.PutString(ctx, "a", "new")) }
	remove := func(ctx context.Context, s jetstream.ObjectStore) error { return s.Delete(ctx, "a") }
	rename := func(ctx context.Context, s jetstream.ObjectStore) error {
		return s.UpdateMeta(ctx, "a", jetstream.ObjectMeta{Name: "b"})
	}
	purges := func(f hawsertest.Frame) bool { return isPurge(f.Subject) }
	for name, c := range map[string]struct {
		write func(context.Context, jetstream.ObjectStore) error
		at    func(hawsertest.Frame) bool
		err   error
		want  map[string]string
	}{
		"put at a chunk":      {put, isChunk, context.DeadlineExceeded, map[string]string{"a": "old"}},
		"put at its info":     {put, isInfo, jetstream.ErrObjectOutcomeUnknown, map[string]string{"a": "new"}},
		"put at its purge":    {put, purges, nil, map[string]string{"a": "new"}},
		"delete at its info":  {remove, isInfo, jetstream.ErrObjectOutcomeUnknown, map[string]string{}},
		"rename at its note":  {rename, isInfo, jetstream.ErrObjectOutcomeUnknown, map[string]string{"a": "old"}},
		"rename at its purge": {rename, purges, jetstream.ErrObjectOutcomeUnknown, map[string]string{"b": "old"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newObjectRig(t)
			must(r.direct.PutString(t.Context(), "a", "old"))
			store, nc := r.patientStore(t)
			release := r.holdAt(t, c.at)
			err := byDeadline(t, func(ctx context.Context) error { return c.write(ctx, store) })
			require.ErrorIs(t, err, c.err)
			require.Equal(t, c.err != nil, errors.Is(err, context.DeadlineExceeded))
			release()
			require.NoError(t, nc.Shutdown(testkit.Context(t)))
			require.Equal(t, c.want, r.contents(t))
			require.Empty(t, nc.Finish(t))
		})
	}
}

func TestAPutThatFindsTheQueueFullReturnsByItsDeadline(t *testing.T) {
	t.Parallel()
	r := newObjectRig(t)
	store, nc := r.patientStore(t)
	var bulk sync.WaitGroup
	defer bulk.Wait()
	defer nc.Close()
	fillQueue := sync.OnceFunc(func() {
		r.proxy.Stall(hawsertest.ToServer)
		bulk.Go(func() {
			for data := make([]byte, 1<<20); nc.Publish("bulk", data) == nil; {
			}
		})
		testkit.Eventually(t, "the queue is full", func() bool {
			h := nc.Health()
			return h.QueuedBytes >= 1<<20 || h.UnconfirmedBytes >= 15<<20
		})
	})
	require.Equal(t, context.DeadlineExceeded, byDeadline(t, func(ctx context.Context) error {
		return errorOf(store.PutBytes(jetstream.WithObjectProgress(ctx, func(_, _ uint64) { fillQueue() }), "a", noise(1, 1<<20)))
	}))
}

func TestACleanUpThatFailsAfterItsPutIsReported(t *testing.T) {
	t.Parallel()
	r := newObjectRig(t)
	store, nc := r.patientStore(t)
	release := r.holdAt(t, isChunk)
	require.Equal(t, context.DeadlineExceeded, byDeadline(t, func(ctx context.Context) error { return errorOf(store.PutString(ctx, "a", "data")) }))
	require.NoError(t, r.direct.Seal(t.Context()))
	release()
	require.ErrorContains(t, nc.Reports.Await(t, 1)[0].Err, "unused chunks may remain on $O.files.C.")
}

// Each backlog takes one and a half timeouts.
func TestAPutWaitsBehindBulkData(t *testing.T) {
	const rate = 32 << 10
	bulk := make([]byte, rate*3/2*int(shortTimeout/time.Second))
	for name, c := range map[string]struct {
		link hawsertest.Direction
		at   string // what it is ahead of
	}{
		"first request": {hawsertest.ToServer, "start"},
		"chunk":         {hawsertest.ToServer, "data"},
		"info":          {hawsertest.ToServer, "end"},
		"ack":           {hawsertest.ToClient, "data"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newObjectRig(t)
			nc := testkit.Connect(t, r.proxy.URL())
			store := must(must(jetstream.New(nc.Conn, jetstream.WithDefaultTimeout(shortTimeout))).ObjectStore(t.Context(), "files"))
			sender := nc.Conn
			if c.link == hawsertest.ToClient {
				nc.Record(t, "bulk")
				sender = r.js.Conn()
			}
			r.proxy.Throttle(c.link, rate)
			reach := func(point string) {
				if point == c.at {
					require.NoError(t, sender.Publish("bulk", bulk))
					if sender != nc.Conn {
						require.NoError(t, sender.Flush())
					}
				}
			}
			reach("start")
			source := &hookedReader{strings.NewReader("data"), sync.OnceFunc(func() { reach("data") })}
			ctx := jetstream.WithObjectProgress(context.Background(), func(_, _ uint64) { reach("end") })
			require.NoError(t, errorOf(store.Put(ctx, jetstream.ObjectMeta{Name: "a"}, source)))
			require.Equal(t, map[string]string{"a": "data"}, r.contents(t))
		})
	}
}

type hookedReader struct {
	*strings.Reader
	before func()
}

func (r *hookedReader) Read(p []byte) (int, error) {
	r.before()
	return r.Reader.Read(p)
}

func TestAPutLeavesRoomOnASlowUplink(t *testing.T) {
	t.Parallel()
	r := newObjectRig(t)
	nc := testkit.Connect(t, r.proxy.URL())
	store := must(must(jetstream.New(nc.Conn)).ObjectStore(t.Context(), "files"))
	r.proxy.Throttle(hawsertest.ToServer, 32<<10)
	var ahead uint64
	lift := sync.OnceFunc(func() {
		ahead = nc.Stats().OutBytes
		r.proxy.Throttle(hawsertest.ToServer, 0)
	})
	data := noise(1, 4<<20)
	must(store.PutBytes(jetstream.WithObjectProgress(context.Background(), func(_, _ uint64) { lift() }), "a", data))
	require.Less(t, ahead, uint64(300<<10))
	require.True(t, bytes.Equal(data, must(r.direct.GetBytes(t.Context(), "a"))))
}
