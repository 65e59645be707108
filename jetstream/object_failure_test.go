package jetstream_test

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
)

// shortTimeout is for tests that wait a timeout out. Their other steps must
// beat it, even on a loaded machine.
const shortTimeout = 2 * time.Second

// isChunk leaves out the probes, which have a header.
func isChunk(f hawsertest.Frame) bool {
	return strings.HasPrefix(f.Subject, "$O.files.C.") && f.Header == nil
}

func isInfo(f hawsertest.Frame) bool { return strings.HasPrefix(f.Subject, "$O.files.M.") }

func TestSlowObjectTransfersOutlastTheDefaultTimeout(t *testing.T) {
	t.Parallel()
	r := newObjectRig(t, jetstream.WithDefaultTimeout(shortTimeout))
	data := noise(1, 512<<10)
	r.proxy.Throttle(hawsertest.Both, len(data)/int(shortTimeout*3/2/time.Second)) // one and a half timeouts each way
	must(r.proxied.Put(context.Background(), inChunksOf(8<<10, "a"), bytes.NewReader(data)))
	require.True(t, bytes.Equal(data, must(r.proxied.GetBytes(context.Background(), "a"))))
}

func TestObjectReadFailsWhenTheServerFallsSilent(t *testing.T) {
	t.Parallel()
	r := newObjectRig(t, jetstream.WithDefaultTimeout(shortTimeout))
	must(r.direct.PutBytes(t.Context(), "a", noise(1, 8<<20))) // more than flow control lets through unread
	result := must(r.proxied.Get(context.Background(), "a"))
	must(result.Read(make([]byte, 1)))
	r.proxy.Stall(hawsertest.Both)
	_, err := io.Copy(io.Discard, result)
	require.ErrorIs(t, err, hawser.ErrTimeout)
	require.Equal(t, err, result.Error())
	require.NoError(t, result.Close())
	r.proxy.Resume()
	r.awaitNoConsumers(t)
}

func TestObjectReadSurvivesACutLink(t *testing.T) {
	t.Parallel()
	r, data := newObjectRig(t), noise(1, 4<<20)
	must(r.direct.PutBytes(t.Context(), "a", data))
	r.proxy.CutAfter(hawsertest.ToClient, 1<<20)
	require.True(t, bytes.Equal(data, must(r.proxied.GetBytes(t.Context(), "a"))))
	require.Equal(t, 2, r.proxy.Accepted())
}

func TestAChangeInMidReadIsNamed(t *testing.T) {
	for name, change := range map[string]func(context.Context, *objectRig) error{
		"overwrite": func(ctx context.Context, r *objectRig) error { return errorOf(r.direct.PutString(ctx, "a", "new")) },
		"delete":    func(ctx context.Context, r *objectRig) error { return r.direct.Delete(ctx, "a") },
		"no bucket": func(ctx context.Context, r *objectRig) error { return r.js.DeleteObjectStore(ctx, "files") },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newObjectRig(t)
			must(r.direct.PutBytes(t.Context(), "a", noise(1, 8<<20)))
			result := must(r.direct.Get(t.Context(), "a"))
			require.NoError(t, change(t.Context(), r))
			require.Equal(t, jetstream.ErrObjectChanged, errorOf(io.Copy(io.Discard, result)))
		})
	}
}

func TestAFailedPutLeavesOnlyThePreviousVersion(t *testing.T) {
	t.Parallel()
	r, data := newObjectRig(t), noise(1, 8<<20)
	old := must(r.direct.PutString(t.Context(), "a", "old"))
	requireOld := func() {
		t.Helper()
		require.Equal(t, "old", must(r.direct.GetString(t.Context(), "a")))
		r.requireOnlyChunksOf(t, old)
	}

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	require.Equal(t, context.Canceled, errorOf(r.direct.PutBytes(jetstream.WithObjectProgress(ctx, func(done, total uint64) {
		if done >= total/4 {
			cancel()
		}
	}), "a", data)))
	requireOld()

	truncated := io.MultiReader(bytes.NewReader(data[:1<<20+1]), iotest.ErrReader(io.ErrUnexpectedEOF))
	require.Equal(t, io.ErrUnexpectedEOF, errorOf(r.direct.Put(t.Context(), jetstream.ObjectMeta{Name: "a"}, truncated)))
	requireOld()

	purging := jetstream.WithObjectProgress(t.Context(), func(done, _ uint64) {
		if done == 128<<10 {
			first := must(r.stream.GetLastMsgForSubject(t.Context(), "$O.files.C.>"))
			require.NoError(t, r.stream.Purge(t.Context(), jetstream.WithPurgeSubject(first.Subject)))
		}
	})
	require.ErrorIs(t, errorOf(r.direct.PutBytes(purging, "a", data)), jetstream.ErrObjectIncomplete)
	requireOld()

	must(r.js.UpdateObjectStore(t.Context(), jetstream.ObjectStoreConfig{Bucket: "files", MaxBytes: 1 << 20}))
	require.ErrorContains(t, errorOf(r.direct.PutBytes(t.Context(), "a", data)), "maximum bytes")
	requireOld()
}

func TestRacingPutsLeaveOnlyTheSurvivor(t *testing.T) {
	t.Parallel()
	r := newObjectRig(t)
	for range 5 {
		var wg sync.WaitGroup
		for seed := range byte(6) {
			wg.Go(func() {
				meta := inChunksOf(1<<10, "a")
				meta.Description = string('0' + rune(seed))
				assert.NoError(t, errorOf(r.direct.Put(t.Context(), meta, bytes.NewReader(noise(seed, 8<<10)))))
			})
		}
		wg.Wait()
		survivor := must(r.direct.GetInfo(t.Context(), "a"))
		r.requireOnlyChunksOf(t, survivor)
		require.Equal(t, noise(survivor.Description[0]-'0', 8<<10), must(r.direct.GetBytes(t.Context(), "a")))
	}
}

func TestA503ForOneChunkCorruptsNoObject(t *testing.T) {
	t.Parallel()
	r := newObjectRig(t)
	refuse := func(match func(hawsertest.Frame) bool) <-chan hawsertest.Frame {
		return r.proxy.DropNext(hawsertest.ToServer, func(f hawsertest.Frame) bool {
			if !isChunk(f) || !match(f) {
				return false
			}
			sendStatus(t, r.server.Addr(), "503", f.Reply)
			return true
		})
	}
	const size, chunk = 64 << 10, 1 << 10
	middle := refuse(func(f hawsertest.Frame) bool { return bytes.Equal(f.Data, noise(0, size)[8*chunk:9*chunk]) })
	last := refuse(func(f hawsertest.Frame) bool { return bytes.Equal(f.Data, noise(1, size)[size-chunk:]) })

	infos, errs := make([]*jetstream.ObjectInfo, 6), make([]error, 6)
	var wg sync.WaitGroup
	for i := range infos {
		wg.Go(func() {
			infos[i], errs[i] = r.proxied.Put(t.Context(), inChunksOf(chunk, fmt.Sprint(i)), bytes.NewReader(noise(byte(i), size)))
		})
	}
	wg.Wait()
	testkit.Receive(t, middle)
	testkit.Receive(t, last)
	if errs[0] != nil { // it succeeds only if the 503 came before the next chunk was sent
		require.ErrorIs(t, errs[0], jetstream.ErrObjectIncomplete)
	}
	require.NoError(t, errors.Join(errs[1:]...))
	var stored []*jetstream.ObjectInfo
	for i, info := range infos {
		if info != nil {
			require.Equal(t, noise(byte(i), size), must(r.direct.GetBytes(t.Context(), info.Name)))
			stored = append(stored, info)
		}
	}
	r.requireOnlyChunksOf(t, stored...)
}

// sendStatus sends inboxes a status such as "503", as only a server does.
func sendStatus(t *testing.T, addr, status string, inboxes ...string) {
	conn := must(net.Dial("tcp", addr))
	defer conn.Close()
	header := "NATS/1.0 " + status + "\r\n\r\n"
	must(fmt.Fprint(conn, "CONNECT {\"headers\":true,\"verbose\":false}\r\n"))
	for _, inbox := range inboxes {
		must(fmt.Fprintf(conn, "HPUB %s %d %[2]d\r\n%s\r\n", inbox, len(header), header))
	}
	must(fmt.Fprint(conn, "PING\r\n"))
	for lines := bufio.NewScanner(conn); lines.Scan(); {
		if lines.Text() == "PONG" {
			return
		}
	}
	t.Error("the server did not take the status")
}

func TestAPutThatLosesChunksWithItsLinkFails(t *testing.T) {
	t.Parallel()
	r := newObjectRig(t)
	old := must(r.direct.PutString(t.Context(), "a", "old"))
	var chunks atomic.Int32
	r.proxy.Filter(hawsertest.ToServer, func(f hawsertest.Frame) bool {
		if !isChunk(f) {
			return true
		}
		n := chunks.Add(1)
		if n == 8 {
			r.proxy.Cut()
		}
		return n <= 4 || n > 8
	})
	require.ErrorIs(t, errorOf(r.proxied.PutBytes(t.Context(), "a", noise(1, 6<<20))), hawser.ErrDisconnected)
	require.Equal(t, "old", must(r.direct.GetString(t.Context(), "a")))
	r.requireOnlyChunksOf(t, old)
}

func TestAFailedPutRemovesAChunkThatComesLate(t *testing.T) {
	t.Parallel()
	var r *objectRig
	var lost <-chan hawsertest.Frame
	var once sync.Once
	r = newObjectRig(t, jetstream.WithClientTrace(&jetstream.ClientTrace{ResponseReceived: func(subject string, _ []byte, _ hawser.Header) {
		if isPurge(subject) {
			once.Do(func() { must(r.js.Publish(t.Context(), testkit.Receive(t, lost).Subject, []byte("data"))) })
		}
	}}))
	lost = r.proxy.DropNext(hawsertest.ToServer, func(f hawsertest.Frame) bool {
		if isChunk(f) {
			r.proxy.Cut()
		}
		return isChunk(f)
	})
	require.ErrorIs(t, errorOf(r.proxied.PutString(t.Context(), "a", "data")), hawser.ErrDisconnected)
	r.requireOnlyChunksOf(t)
}

func TestAPutFindsOutWhatBecameOfItsInfo(t *testing.T) {
	t.Parallel()
	r := newObjectRig(t, jetstream.WithDefaultTimeout(shortTimeout))
	must(r.direct.PutString(t.Context(), "a", "old"))

	lostInfo := r.proxy.DropNext(hawsertest.ToServer, isInfo)
	r.requireOnlyChunksOf(t, must(r.proxied.PutString(t.Context(), "a", "sent twice")))
	testkit.Receive(t, lostInfo)

	// The info is stored, but first one of its acks is lost and then all are.
	var inboxes sync.Map
	r.proxy.Filter(hawsertest.ToServer, func(f hawsertest.Frame) bool {
		if isInfo(f) {
			inboxes.Store(f.Reply, true)
		}
		return true
	})
	isInfoAck := func(f hawsertest.Frame) bool {
		_, ok := inboxes.Load(f.Subject)
		return ok
	}
	lostAck := r.proxy.DropNext(hawsertest.ToClient, isInfoAck)
	r.requireOnlyChunksOf(t, must(r.proxied.PutString(t.Context(), "a", "unacknowledged")))
	testkit.Receive(t, lostAck)

	r.proxy.Filter(hawsertest.ToClient, func(f hawsertest.Frame) bool { return !isInfoAck(f) })
	require.ErrorIs(t, errorOf(r.proxied.PutString(t.Context(), "a", "in doubt")), jetstream.ErrObjectOutcomeUnknown)
	require.Equal(t, "in doubt", must(r.direct.GetString(t.Context(), "a")))
}

// A large transfer has a distant deadline, and a leader that dies takes requests with it.
func TestALostRequestDoesNotHoldATransferUntilItsDeadline(t *testing.T) {
	for name, c := range map[string]struct {
		put     bool
		chunk   uint32 // bytes
		request string
		nth     int32
	}{
		"put: first look": {true, 8, "STREAM.MSG.GET", 1},
		"put: stream":     {true, 8, "STREAM.INFO", 1},
		"put: count":      {true, 1, "STREAM.INFO", 2},
		"put: commit":     {true, 1, "STREAM.MSG.GET", 2},
		"get: info":       {false, 8, "STREAM.MSG.GET", 1},
		"get: only chunk": {false, 8, "STREAM.MSG.GET", 2},
		"get: consumer":   {false, 1, "CONSUMER.CREATE", 1},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, ctx := newObjectRig(t, jetstream.WithDefaultTimeout(shortTimeout)), testkit.Context(t)
			must(r.direct.Put(ctx, inChunksOf(c.chunk, "a"), strings.NewReader("old")))
			var seen atomic.Int32
			r.proxy.DropNext(hawsertest.ToServer, func(f hawsertest.Frame) bool {
				return strings.Contains(f.Subject, c.request) && seen.Add(1) == c.nth
			})
			var err error
			if c.put {
				_, err = r.proxied.Put(ctx, inChunksOf(c.chunk, "a"), strings.NewReader("new"))
			} else {
				_, err = r.proxied.Get(ctx, "a")
			}
			require.NoError(t, ctx.Err())
			require.ErrorIs(t, err, context.DeadlineExceeded)
			require.Equal(t, "old", must(r.direct.GetString(ctx, "a")))
		})
	}
}

// So it goes while leadership is handed over: every chunk in the window gets a 503.
func TestAPutOutlivesAWindowOf503s(t *testing.T) {
	t.Parallel()
	const window, chunk = 256, 16
	r, data := newObjectRig(t), noise(1, 2*window*chunk)
	var refused []string
	r.proxy.Filter(hawsertest.ToServer, func(f hawsertest.Frame) bool {
		if !isChunk(f) || len(refused) == window {
			return true
		}
		refused = append(refused, f.Reply)
		if len(refused) == window {
			sendStatus(t, r.server.Addr(), "503", refused...)
		}
		return false
	})
	info, err := r.proxied.Put(t.Context(), inChunksOf(chunk, "a"), bytes.NewReader(data))
	require.NoError(t, err)
	require.Equal(t, data, must(r.direct.GetBytes(t.Context(), "a")))
	r.requireOnlyChunksOf(t, info)
}
