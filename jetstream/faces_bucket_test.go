package jetstream_test

import (
	"bytes"
	"context"
	"io"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
)

func (s *setting) fillBucket(n int) {
	for i := range n {
		must(s.admin.PublishAsync("$KV.B."+strconv.Itoa(i), nil, jetstream.WithStallWait(testkit.Patience)))
	}
	testkit.Receive(s.t, s.admin.PublishAsyncComplete())
}

func (s *setting) awaitNoConsumer(stream string) {
	testkit.Eventually(s.t, "the consumers are gone", func() bool { return must(s.admin.Stream(s.ctx, stream)).CachedInfo().State.Consumers == 0 })
}

// afterDeliveries calls f once so many deliveries have passed, and drops the later ones unless keep is set.
func (s *setting) afterDeliveries(n int64, keep bool, f func()) {
	var seen atomic.Int64
	s.proxy.Filter(hawsertest.ToClient, func(frame hawsertest.Frame) bool {
		if !strings.HasPrefix(frame.Reply, "$JS.ACK.") {
			return true
		}
		if seen.Add(1) == n {
			f()
		}
		return keep || seen.Load() <= n
	})
}

var bucketCases = map[string]func(*testing.T, *setting){
	"a watcher survives a restart": func(t *testing.T, s *setting) {
		keys, _ := s.watch(nil)
		require.Empty(t, testkit.Receive(t, keys))
		s.restart()
		must(s.bucket.Put(s.ctx, "a", nil))
		require.Equal(t, "a", testkit.Receive(t, keys))
	},
	"a listing that its context cuts short is an error": func(t *testing.T, s *setting) {
		s.fillBucket(1000)
		ctx, cancel := context.WithCancel(s.ctx)
		s.afterDeliveries(500, false, cancel)
		require.Equal(t, context.Canceled, failure(s.keys(ctx)))
	},
	"a listing that Close cuts short is an error": func(t *testing.T, s *setting) {
		s.fillBucket(1000)
		s.afterDeliveries(500, false, func() {})
		keys, cutShort := s.listKeys(s.ctx)
		testkit.Receive(t, keys)
		s.Close()
		for range keys { // until it is closed
		}
		require.ErrorIs(t, cutShort(), hawser.ErrConnectionClosed)
	},
	"a listing under writes has each key once": func(t *testing.T, s *setting) {
		s.fillBucket(1000)
		s.afterDeliveries(100, true, func() { s.fillBucket(1000) })
		require.Len(t, must(s.keys(s.ctx)), 1000)
	},
	"a listing ends when its entries vanish": func(t *testing.T, s *setting) {
		s.fillBucket(1000)
		s.afterDeliveries(100, false, func() { assert.NoError(t, must(s.admin.Stream(s.ctx, "KV_B")).Purge(s.ctx)) })
		require.Len(t, must(s.keys(context.Background())), 100)
	},
	"a watcher that nobody reads stops": func(t *testing.T, s *setting) {
		s.fillBucket(1000)
		filters := []string{"*"}
		_, stop := s.watch(filters)
		require.NoError(t, stop())
		require.Equal(t, []string{"*"}, filters)
		s.awaitNoConsumer("KV_B")
	},
}

func chunksOf(fill byte, chunks int) []byte { return bytes.Repeat([]byte{fill}, chunks*faceChunk) }

// requireOnly requires that the store holds the object a with data, and no other chunk.
func (s *setting) requireOnly(data []byte) {
	require.Equal(s.t, data, must(s.objects.GetBytes(s.ctx, "a")))
	chunks := uint64(must(s.objects.GetInfo(s.ctx, "a")).Chunks)
	testkit.Eventually(s.t, "the other chunks are gone", func() bool { return must(s.admin.Stream(s.ctx, "OBJ_O")).CachedInfo().State.Msgs == chunks+1 })
}

// callingReader calls a function when it is read, and is empty.
type callingReader func()

func (f callingReader) Read([]byte) (int, error) {
	f()
	return 0, io.EOF
}

func interrupted(fill byte, f func()) io.Reader {
	return io.MultiReader(bytes.NewReader(chunksOf(fill, 20)), callingReader(f), bytes.NewReader(chunksOf(fill, 20)))
}

var objectCases = map[string]func(*testing.T, *setting){
	"a slow download outlasts the timeout": func(t *testing.T, s *setting) {
		require.NoError(t, s.put(s.ctx, "a", bytes.NewReader(chunksOf(1, 100))))
		s.proxy.Throttle(hawsertest.ToClient, 50*faceChunk)
		require.Equal(t, chunksOf(1, 100), must(io.ReadAll(must(s.get("a")))))
	},
	"a read fails when the server falls silent": func(t *testing.T, s *setting) {
		require.NoError(t, s.put(s.ctx, "a", bytes.NewReader(chunksOf(1, 100))))
		s.afterDeliveries(10, false, func() {})
		object := must(s.get("a"))
		require.ErrorIs(t, failure(io.ReadAll(object)), hawser.ErrTimeout)
		require.NoError(t, object.Close())
		s.awaitNoConsumer("OBJ_O")
	},
	"a cancelled put leaves no chunks": func(t *testing.T, s *setting) {
		require.NoError(t, s.put(s.ctx, "a", bytes.NewReader(chunksOf(1, 3))))
		ctx, cancel := context.WithCancel(s.ctx)
		require.ErrorIs(t, s.put(ctx, "a", interrupted(2, cancel)), context.Canceled)
		s.requireOnly(chunksOf(1, 3))
	},
	"racing puts leave only the survivor": func(t *testing.T, s *setting) {
		require.NoError(t, s.put(s.ctx, "a", interrupted(1, func() { assert.NoError(t, s.put(s.ctx, "a", bytes.NewReader(chunksOf(2, 3)))) })))
		s.requireOnly(chunksOf(1, 40))
	},
	"concurrent puts read back whole": func(t *testing.T, s *setting) {
		var puts sync.WaitGroup
		for i := range byte(8) {
			puts.Go(func() { assert.NoError(t, s.put(s.ctx, strconv.Itoa(int(i)), bytes.NewReader(chunksOf(i, 50)))) })
		}
		puts.Wait()
		for i := range byte(8) {
			require.Equal(t, chunksOf(i, 50), must(s.objects.GetBytes(s.ctx, strconv.Itoa(int(i)))))
		}
	},
	"a put that loses chunks with its link fails": func(t *testing.T, s *setting) {
		require.NoError(t, s.put(s.ctx, "a", bytes.NewReader(chunksOf(1, 3))))
		dropped := s.proxy.DropNext(hawsertest.ToServer, func(f hawsertest.Frame) bool { return strings.HasPrefix(f.Subject, "$O.O.C.") && len(f.Data) > 0 })
		go func() {
			<-dropped
			s.proxy.Cut()
		}()
		require.Error(t, s.put(s.ctx, "a", bytes.NewReader(chunksOf(2, 40))))
		s.requireOnly(chunksOf(1, 3))
	},
}
