package test

import (
	"context"
	"fmt"
	"iter"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
)

// gather lists the data of each reply, and the text of each error.
func gather(replies iter.Seq2[*hawser.Msg, error]) (all []string) {
	for m, err := range replies {
		if err != nil {
			all = append(all, err.Error())
		} else {
			all = append(all, string(m.Data))
		}
	}
	return all
}

var untilEmpty = hawser.EndMarker(func(m *hawser.Msg) bool { return len(m.Data) == 0 })

// split answers with each part of a request like "1,2,,3", and fails at a "!".
func split(nc *hawser.Conn) hawser.HandlerFunc {
	return func(_ context.Context, m *hawser.Msg) error {
		for part := range strings.SplitSeq(string(m.Data), ",") {
			if part == "!" {
				return &hawser.ServiceError{Code: 410, Description: "gone"}
			}
			if err := nc.Publish(m.Reply, []byte(part)); err != nil {
				return err
			}
		}
		return nil
	}
}

func parts(list string) *hawser.Msg { return &hawser.Msg{Subject: "split", Data: []byte(list)} }

func TestRequestManyEndsOnACountOrAMarker(t *testing.T) {
	t.Parallel()
	const gone = "nats: service error 410: gone"
	nc, ctx := direct(t), testkit.Context(t)
	must(nc.Handle("split", split(nc.Conn)))

	firstTwo := nc.RequestMany(ctx, parts("1,2,3"), hawser.MaxReplies(2))
	require.Equal(t, []string{"1", "2"}, gather(firstTwo))
	require.Equal(t, []string{"1", "2"}, gather(firstTwo), "each loop asks again")
	require.Equal(t, []string{"1", "2"}, gather(nc.RequestMany(ctx, parts("1,2,,3"), untilEmpty)))
	require.Equal(t, []string{"1", gone}, gather(nc.RequestMany(ctx, parts("1,!"), untilEmpty)))
	must(nc.Handle("split", split(nc.Conn)))
	require.Equal(t, []string{gone, gone}, gather(nc.RequestMany(ctx, parts("!"), hawser.MaxReplies(2))))

	for _, opt := range []hawser.RequestManyOption{hawser.MaxReplies(0), hawser.IdleGap(0), hawser.EndMarker(nil)} {
		require.ErrorIs(t, lastError(nc.RequestMany(ctx, parts(""), opt), nil), hawser.ErrInvalidArg)
	}
	require.Equal(t, hawser.ErrInvalidMsg, lastError(nc.RequestMany(ctx, nil), nil))
	require.Equal(t, hawser.ErrBadSubject, lastError(nc.RequestMany(ctx, new(hawser.Msg)), nil))
}

// lastError runs a loop to its end, with a call of onFirst after the first reply.
func lastError(replies iter.Seq2[*hawser.Msg, error], onFirst func()) (err error) {
	for _, err = range replies {
		if err == nil && onFirst != nil {
			onFirst()
			onFirst = nil
		}
	}
	return err
}

// replyAfter scripts a server that answers a request after each of the pauses.
func replyAfter(pauses ...time.Duration) hawser.Option {
	return firstLink(func(p *peer) {
		sub := strings.Fields(p.until("SUB"))
		served := make(chan struct{})
		go func() {
			defer close(served)
			p.serve()
		}()
		for i, pause := range pauses {
			select {
			case <-time.After(pause):
				p.send(fmt.Sprintf("MSG %s %s 1\r\n%d\r\n", sub[1], sub[2], i))
			case <-served:
			}
		}
		<-served
	})
}

func TestRequestManyEndsOnTime(t *testing.T) {
	const s = time.Second
	late, stalled := context.DeadlineExceeded.Error(), "nats: timeout: the replies stopped before their end marker"
	for name, c := range map[string]struct {
		pauses []time.Duration
		opts   []hawser.RequestManyOption
		want   []string
		took   time.Duration
	}{
		"gap, but not before the first": {[]time.Duration{5 * s, s, 3 * s}, []hawser.RequestManyOption{hawser.IdleGap(2 * s)}, []string{"0", "1"}, 8 * s},
		"deadline":                      {[]time.Duration{s, s, time.Minute}, nil, []string{"0", "1"}, 15 * s},
		"deadline without a reply":      {nil, nil, []string{late}, 15 * s},
		"deadline before the marker":    {[]time.Duration{s}, []hawser.RequestManyOption{untilEmpty}, []string{"0", late}, 15 * s},
		"gap before the marker":         {[]time.Duration{s}, []hawser.RequestManyOption{untilEmpty, hawser.IdleGap(s)}, []string{"0", stalled}, 2 * s},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				nc, start := connect(t, scriptedURL, replyAfter(c.pauses...)), time.Now()
				ctx, cancel := context.WithTimeout(t.Context(), 15*s)
				defer cancel()
				require.Equal(t, c.want, gather(nc.RequestMany(ctx, parts(""), c.opts...)))
				require.Equal(t, c.took, time.Since(start))
			})
		})
	}
}

func TestRequestManyYieldsWhatCameInTimeToASlowLoop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nc := connect(t, scriptedURL, replyAfter(0, time.Second, time.Second, time.Minute))
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()
		var got []*hawser.Msg
		for m, err := range nc.RequestMany(ctx, parts(""), hawser.IdleGap(2*time.Second)) {
			require.NoError(t, err)
			got = append(got, m)
			time.Sleep(time.Hour)
		}
		require.Equal(t, span(0, 3), numbers(got))
	})
}

func TestRequestManySaysWhatCutItShort(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		cut  func(r *rig, cancel func())
		want error
	}{
		"cancelled": {func(_ *rig, cancel func()) { cancel() }, context.Canceled},
		"link lost": {func(r *rig, _ func()) { r.proxy.Cut() }, hawser.ErrDisconnected},
		"closed":    {func(r *rig, _ func()) { r.Close() }, hawser.ErrConnectionClosed},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.witness.Echo(t, "split")
			ctx, cancel := context.WithCancel(testkit.Context(t))
			defer cancel()
			require.Equal(t, c.want, lastError(r.RequestMany(ctx, parts("1")), func() { c.cut(r, cancel) }))
		})
	}
	t.Run("link replaced in order", func(t *testing.T) {
		r := newRig(t)
		r.witness.Echo(t, "split")
		require.Equal(t, hawser.ErrDisconnected, lastError(r.RequestMany(testkit.Context(t), parts("1"), hawser.IdleGap(time.Millisecond)), func() {
			require.NoError(t, r.ForceReconnect())
		}))
	})
	t.Run("no responders", func(t *testing.T) {
		require.Equal(t, hawser.ErrNoResponders, lastError(direct(t).RequestMany(testkit.Context(t), parts("1")), nil))
	})
	for name, permissions := range map[string]string{"request denied": `publish: {deny: "split"}`, "inbox denied": `subscribe: {deny: "_INBOX.>"}`} {
		t.Run(name, func(t *testing.T) {
			server := hawsertest.NewServer(t, hawsertest.Config(`authorization {users: [{user: u, password: p, permissions: {`+permissions+`}}]}`))
			nc := connect(t, server.URL(), hawser.UserInfo("u", "p"))
			require.ErrorIs(t, lastError(nc.RequestMany(testkit.Context(t), parts("1")), nil), hawser.ErrPermissionViolation)
		})
	}
	t.Run("drops", func(t *testing.T) {
		nc := direct(t, hawser.SyncQueueLen(3))
		requests := nc.Record(t, "split")
		must(nc.Handle("split", split(nc.Conn)))
		var got []*hawser.Msg
		var last error
		for m, err := range nc.RequestMany(testkit.Context(t), parts("0")) {
			last = err
			if err != nil {
				continue
			}
			got = append(got, m)
			if len(got) == 1 {
				publishSpan(t, nc, requests.Await(t, 1)[0].Reply, 1, 10)
				require.NoError(t, nc.Flush())
			}
		}
		require.Equal(t, span(0, 4), numbers(got))
		require.Equal(t, hawser.ErrSlowConsumer, last)
	})
}

func TestRequestManyIsCutShortByAMoveToAnotherServer(t *testing.T) {
	t.Parallel()
	servers := hawsertest.NewCluster(t, 2).Servers()
	nc := connect(t, servers[0].URL())
	must(nc.Handle("split", split(nc.Conn)))
	testkit.Eventually(t, "the other server is known", func() bool { return len(nc.Servers()) == 2 })
	require.Equal(t, hawser.ErrDisconnected, lastError(nc.RequestMany(testkit.Context(t), parts("1"), hawser.IdleGap(time.Millisecond)), func() {
		require.NoError(t, servers[0].LameDuck())
		nc.Reconnects.Await(t, 1)
	}))
}

func TestRequestManyBegunInAnOutageWaitsForTheLink(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	must(r.witness.Handle("split", split(r.witness.Conn)))
	require.NoError(t, r.witness.Flush())
	r.outage(t)
	got := make(chan []string, 1)
	go func() { got <- gather(r.RequestMany(testkit.Context(t), parts("1,2,"), untilEmpty)) }()
	testkit.Eventually(t, "the request is queued", func() bool { return r.Stats().OutMsgs == 1 })
	r.restore(t)
	require.Equal(t, []string{"1", "2"}, testkit.Receive(t, got))
}

func TestLeavingRequestManyLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	r, ctx := newRig(t), testkit.Context(t)
	r.witness.Echo(t, "split")
	subs, unsubs := new(testkit.Log[struct{}]), new(testkit.Log[struct{}])
	r.proxy.Filter(hawsertest.ToServer, func(f hawsertest.Frame) bool {
		switch f.Op {
		case "SUB":
			subs.Add(struct{}{})
		case "UNSUB":
			unsubs.Add(struct{}{})
		}
		return true
	})
	for range r.RequestMany(ctx, parts("1")) {
		break
	}
	require.Panics(t, func() { _ = lastError(r.RequestMany(ctx, parts("1")), func() { panic("in the loop") }) })
	require.NoError(t, r.Flush())
	require.Len(t, subs.All(), 2)
	require.Len(t, unsubs.All(), 2)
	require.NoError(t, r.Shutdown(ctx), "it would wait for a request in flight")
}

func TestRequestManyWorksInAHandlerDuringShutdown(t *testing.T) {
	t.Parallel()
	r, got := newRig(t), make(chan []string, 1)
	must(r.witness.Handle("split", split(r.witness.Conn)))
	require.NoError(t, r.witness.Flush())
	must(r.Handle("go", func(ctx context.Context, _ *hawser.Msg) error {
		err := r.Drain()
		got <- gather(r.RequestMany(ctx, parts("1,2,"), untilEmpty))
		return err
	}))
	publishSpan(t, r.Client, "go", 0, 1)
	require.Equal(t, []string{"1", "2"}, testkit.Receive(t, got))
	testkit.Receive(t, r.Closed)
	require.Empty(t, r.Reports.All())
}
