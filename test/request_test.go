package test

import (
	"context"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
)

func inBothRequestStyles(t *testing.T, test func(t *testing.T, style hawser.Option)) {
	t.Parallel()
	t.Run("shared inbox", func(t *testing.T) { test(t, nil) })
	t.Run("own inbox", func(t *testing.T) { test(t, hawser.UseOldRequestStyle()) })
}

func TestRequestInEveryForm(t *testing.T) {
	inBothRequestStyles(t, func(t *testing.T, style hawser.Option) {
		nc, ctx := direct(t, style, hawser.CustomInboxPrefix("my.inbox")), testkit.Context(t)
		nc.Echo(t, "echo")
		msg := &hawser.Msg{Subject: "echo", Header: hawser.Header{"K": {"v"}}, Data: []byte("hi")}
		require.Equal(t, "hi", string(must(nc.Request("echo", msg.Data, patience)).Data))
		require.Equal(t, "hi", string(must(nc.RequestWithContext(ctx, "echo", msg.Data)).Data))
		require.Equal(t, msg.Header, must(nc.RequestMsg(msg, patience)).Header)
		reply := must(nc.RequestMsgWithContext(ctx, msg))
		require.Equal(t, msg.Header, reply.Header)
		for _, inbox := range []string{reply.Subject, nc.NewInbox(), nc.NewRespInbox()} {
			require.True(t, strings.HasPrefix(inbox, "my.inbox."), inbox)
		}
		require.Equal(t, hawser.ErrNoResponders, errOf(nc.Request("nobody", nil, patience)))
		require.Equal(t, hawser.ErrInvalidMsg, errOf(nc.RequestMsg(nil, patience)))
	})
}

func TestConcurrentRequestsShareOneInbox(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.witness.Echo(t, "echo")
	subs := r.watch("SUB")
	var callers sync.WaitGroup
	for caller := range 32 {
		callers.Go(func() {
			for _, i := range span(caller*100, caller*100+100) {
				if reply, err := r.Request("echo", numbered(i, 0), patience); assert.NoError(t, err) {
					assert.Equal(t, numbered(i, 0), reply.Data)
				}
			}
		})
	}
	callers.Wait()
	require.Len(t, subs.All(), 1)
}

func TestLateReplyDoesNotAnswerALaterRequest(t *testing.T) {
	t.Parallel()
	nc := direct(t)
	requests := nc.Record(t, "slow")
	require.Equal(t, hawser.ErrTimeout, errOf(nc.Request("slow", nil, 50*time.Millisecond)))
	ctx, cancel := context.WithCancel(t.Context())
	cancelled := async(func() error { return errOf(nc.RequestWithContext(ctx, "slow", []byte("cancelled"))) })
	requests.Until(t, func(all []*hawser.Msg) bool { return len(all) > 0 && len(all[len(all)-1].Data) > 0 })
	cancel()
	require.Equal(t, context.Canceled, testkit.Receive(t, cancelled))

	must(nc.Subscribe("prompt", func(m *hawser.Msg) {
		for _, old := range requests.All() {
			assert.NoError(t, old.Respond([]byte("late")))
		}
		assert.NoError(t, m.Respond([]byte("right")))
	}))
	require.Equal(t, "right", string(must(nc.Request("prompt", nil, patience)).Data))
}

func TestUserHeaderIsNotAStatus(t *testing.T) {
	t.Parallel()
	nc := direct(t)
	nc.Echo(t, "echo")
	reply := must(nc.RequestMsg(&hawser.Msg{Subject: "echo", Header: hawser.Header{"Status": {"503"}}}, patience))
	require.Equal(t, "503", reply.Header.Get("Status"))

	inbox := must(nc.SubscribeSync(hawser.NewInbox()))
	require.NoError(t, nc.PublishRequest("nobody", inbox.Subject, nil))
	require.Equal(t, hawser.ErrNoResponders, errOf(inbox.NextMsg(patience)))
}

func TestRequestCanPullAStoredMessage(t *testing.T) {
	inBothRequestStyles(t, func(t *testing.T, style hawser.Option) {
		nc := connect(t, hawsertest.NewServer(t, hawsertest.JetStream()).URL(), style)
		must(nc.Request("$JS.API.STREAM.CREATE.S", []byte(`{"name":"S"}`), patience))
		must(nc.Request("$JS.API.CONSUMER.CREATE.S.C", []byte(`{"stream_name":"S","config":{"durable_name":"C"}}`), patience))
		must(nc.Request("S", []byte("stored"), patience))
		require.Equal(t, "stored", string(must(nc.Request("$JS.API.CONSUMER.MSG.NEXT.S.C", nil, patience)).Data))
	})
}

func TestAPulledMessageThatFitsTwoRequestsIsReported(t *testing.T) {
	r := newStreamRig(t, "")
	r.api("CONSUMER.CREATE.S.C", `{"stream_name":"S","config":{"durable_name":"C"}}`)
	r.store("s.a", 0, 1, 0)
	asked := r.witness.Record(t, "silent")
	ctx, cancel := context.WithCancel(testkit.Context(t))
	other := async(func() error { return errOf(r.RequestWithContext(ctx, "silent", nil)) })
	asked.Await(t, 1)
	pull := async(func() error { return errOf(r.RequestWithContext(ctx, "$JS.API.CONSUMER.MSG.NEXT.S.C", nil)) })
	require.ErrorContains(t, r.Reports.Await(t, 1)[0].Err, "while several requests waited")
	cancel()
	require.Equal(t, context.Canceled, testkit.Receive(t, other))
	require.Equal(t, context.Canceled, testkit.Receive(t, pull))
}

func TestRequestAndFlushCrossingAReconnectFailWithTheCause(t *testing.T) {
	inBothRequestStyles(t, func(t *testing.T, style hawser.Option) {
		r := newRig(t, style)
		requests := r.witness.Record(t, "silent")
		request := func() error { return errOf(r.Request("silent", nil, patience)) }
		confirmed := async(request)
		requests.Await(t, 1)
		require.NoError(t, r.Flush())
		r.proxy.Swallow(hawsertest.ToClient)
		pings := r.watch("PING")
		flush := async(func() error { return r.FlushTimeout(patience) })
		pings.Await(t, 1)
		unconfirmed := async(request)
		requests.Await(t, 2)

		r.proxy.Cut()
		for _, wait := range []<-chan error{confirmed, unconfirmed, flush} {
			require.Equal(t, hawser.ErrDisconnected, testkit.Receive(t, wait))
		}
		require.Empty(t, testkit.OfType[*hawser.LossError](r.Finish(t)))
	})
}

func TestRequestInAnOutageIsSentOnlyWhileItsCallerWaits(t *testing.T) {
	inBothRequestStyles(t, func(t *testing.T, style hawser.Option) {
		r := newRig(t, style, hawser.ReconnectBufSize(10_000))
		r.witness.Echo(t, "echo")
		seen := r.witness.Record(t, "echo")
		r.outage(t)
		// Together they exceed the buffer, which must not keep them.
		for range 50 {
			require.Equal(t, hawser.ErrTimeout, errOf(r.Request("echo", make([]byte, 1000), time.Millisecond)))
		}
		sent := r.Stats().OutMsgs
		waiting := async(func() error { return errOf(r.Request("echo", []byte("1"), patience)) })
		testkit.Eventually(t, "it is queued", func() bool { return r.Stats().OutMsgs > sent })

		r.restore(t)
		require.NoError(t, testkit.Receive(t, waiting))
		r.witness.Settle(t)
		require.Equal(t, []int{1}, numbers(seen.All()))
		require.NoError(t, r.Shutdown(testkit.Context(t)), "no reply slot is left to wait for")
	})
}

func TestRequestThatTimesOutBehindAStallIsNotSent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		resume, next := make(chan struct{}), make(chan string, 1)
		nc := connect(t, scriptedURL, firstLink(func(p *peer) {
			<-resume
			p.until("PUB first")
			next <- p.until("PUB")
		}))
		require.NoError(t, nc.Publish("first", nil))
		synctest.Wait()
		require.Equal(t, hawser.ErrTimeout, errOf(nc.Request("abandoned", nil, time.Second)))
		require.NoError(t, nc.Publish("last", nil))
		close(resume)
		require.Equal(t, "PUB last 0\r\n", <-next)
	})
}

// Subscription ids that are 16 apart share a slot in the reader's cache.
func TestReplyDoesNotOvertakeAnEarlierMessage(t *testing.T) {
	t.Parallel()
	url := hawsertest.NewServer(t).URL()
	nc, responder := testkit.Connect(t, url), testkit.Connect(t, url)
	must(responder.Subscribe("ask", func(m *hawser.Msg) {
		_ = responder.Publish("earlier", nil)
		_ = m.Respond(nil)
		_ = responder.Publish("later", nil)
	}))
	require.NoError(t, responder.Flush())
	must(nc.Request("ask", nil, time.Minute)) // the inbox of replies has the first id
	require.NoError(t, responder.Flush())
	require.NoError(t, nc.Flush())

	earlier := must(nc.SubscribeSync("earlier"))
	for range 14 {
		must(nc.SubscribeSync("unused"))
	}
	must(nc.SubscribeSync("later"))
	for range 200 { // more routes to serve widen the window
		must(nc.SubscribeSync("later"))
	}
	for i := range 500 {
		must(nc.Request("ask", nil, time.Minute))
		pending, _, err := earlier.Pending()
		require.NoError(t, err)
		require.Equal(t, i+1, pending)
	}
}
