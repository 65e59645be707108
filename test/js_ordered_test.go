package test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
)

const (
	quickBeat = 100 * time.Millisecond
	noBeat    = time.Hour // for tests that must not depend on heartbeats
)

// A streamRig has the stream S on the subjects s.>, which its witness fills.
type streamRig struct {
	*rig
	t *testing.T
}

// newStreamRig adds config, a list of JSON fields, to the stream's.
func newStreamRig(t *testing.T, config string, opts ...hawsertest.Option) *streamRig {
	t.Parallel()
	server := hawsertest.NewServer(t, append(opts, hawsertest.JetStream())...)
	proxy := hawsertest.NewProxy(t, server.URL())
	r := &streamRig{&rig{connect(t, proxy.URL(), asUser), server, proxy, connect(t, server.URL(), asAdmin)}, t}
	r.createStream(config)
	return r
}

func (r *streamRig) api(subject, body string) []byte {
	r.t.Helper()
	require.NoError(r.t, r.witness.FlushTimeout(patience))
	reply := must(r.witness.Request("$JS.API."+subject, []byte(body), patience))
	require.NotContains(r.t, string(reply.Data), `"error"`)
	return reply.Data
}

func (r *streamRig) createStream(config string) {
	r.api("STREAM.CREATE.S", `{"name":"S","subjects":["s.>"]`+config+`}`)
}

// store publishes the numbers from..to-1, and returns once they are stored.
func (r *streamRig) store(subject string, from, to, size int) {
	r.t.Helper()
	for i := from; i < to; i++ {
		if i == to-1 || i%100 == 0 {
			must(r.witness.Request(subject, numbered(i, size), patience))
		} else {
			require.NoError(r.t, r.witness.Publish(subject, numbered(i, size)))
		}
	}
}

func (r *streamRig) consumers() []string {
	var reply struct{ Consumers []string }
	require.NoError(r.t, json.Unmarshal(r.api("CONSUMER.NAMES.S", ""), &reply))
	return reply.Consumers
}

func (r *streamRig) awaitConsumers(n int) {
	r.t.Helper()
	testkit.Eventually(r.t, fmt.Sprint(n, " consumers are left"), func() bool { return len(r.consumers()) == n })
}

// A reader is an ordered subscription with all that it received.
type reader struct {
	*hawser.Subscription
	msgs   testkit.Log[*hawser.Msg]
	resets testkit.Log[hawser.OrderedReset]
	before []int // for each reset, the messages handled before it
}

func (r *streamRig) read(cfg hawser.OrderedConfig) *reader {
	r.t.Helper()
	rd := new(reader)
	if cfg.Subjects == nil {
		cfg.Stream = "S"
	}
	cfg.OnReset = func(reset hawser.OrderedReset) {
		rd.before = append(rd.before, len(rd.msgs.All()))
		rd.resets.Add(reset)
	}
	var err error
	rd.Subscription, err = r.SubscribeOrdered(testkit.Context(r.t), cfg, rd.msgs.Add)
	require.NoError(r.t, err)
	return rd
}

func (rd *reader) expect(t *testing.T, want []int) {
	t.Helper()
	require.Equal(t, want, numbers(rd.msgs.Await(t, len(want))))
}

func isDelivery(f hawsertest.Frame) bool { return strings.HasPrefix(f.Reply, "$JS.ACK.") }

func deliveryOf(n int) func(hawsertest.Frame) bool {
	return func(f hawsertest.Frame) bool {
		return isDelivery(f) && strings.TrimSpace(string(f.Data)) == fmt.Sprint(n)
	}
}

func TestOrderedDeliversWithMetadata(t *testing.T) {
	r := newStreamRig(t, "", hawsertest.Config("jetstream { domain: hub }"))
	r.store("s.a", 1, 4, 0)
	r.store("s.b", 4, 6, 0)
	r.store("s.c", 6, 8, 0)
	r.read(hawser.OrderedConfig{Domain: "hub"}).expect(t, span(1, 8))
	r.read(hawser.OrderedConfig{APIPrefix: "$JS.hub.API", Subjects: []string{"s.a", "s.c"}}).expect(t, []int{1, 2, 3, 6, 7})

	sub := must(r.SubscribeOrderedSync(t.Context(), hawser.OrderedConfig{Subjects: []string{"s.b"}, HeadersOnly: true}))
	m := must(sub.NextMsg(patience))
	require.Equal(t, []string{"s.b", "", "1"}, []string{m.Subject, string(m.Data), m.Header.Get("Nats-Msg-Size")})
	require.Same(t, sub, m.Sub)
	meta := must(m.Metadata())
	require.Equal(t, hawser.SequencePair{Consumer: 1, Stream: 4}, meta.Sequence)
	require.Equal(t, []uint64{1, 1}, []uint64{meta.NumDelivered, meta.NumPending})
	require.Equal(t, "S", meta.Stream)
	require.WithinDuration(t, time.Now(), meta.Timestamp, time.Hour)
	require.ErrorContains(t, errOf((&hawser.Msg{Sub: sub, Reply: "x"}).Metadata()), "ACK subject")
}

func TestOrderedReadsTheLongAckLayout(t *testing.T) {
	r := newStreamRig(t, "", hawsertest.Version("v2.15.3"), hawsertest.Config("jetstream { domain: hub }\nfeature_flags { js_ack_fc_v2: true }"))
	r.store("s.a", 0, 5000, 1000)
	rd := r.read(hawser.OrderedConfig{Heartbeat: noBeat})
	rd.expect(t, span(0, 5000))
	require.Equal(t, "hub", must(rd.msgs.All()[0].Metadata()).Domain)
}

func TestOrderedResetsOnEachKindOfFault(t *testing.T) {
	for name, c := range map[string]struct {
		heartbeat time.Duration
		fault     func(*streamRig)
		reason    error
		resume    uint64
	}{
		"gap":       {noBeat, func(r *streamRig) { r.proxy.DropNext(hawsertest.ToClient, deliveryOf(15)) }, hawser.ErrSequenceGap, 15},
		"lost tail": {time.Second, func(r *streamRig) { r.proxy.DropNext(hawsertest.ToClient, deliveryOf(20)) }, hawser.ErrSequenceGap, 20},
		"deletion":  {time.Second, func(r *streamRig) { r.api("CONSUMER.DELETE.S."+r.consumers()[0], "") }, hawser.ErrMissedHeartbeats, 11},
		"cut":       {noBeat, func(r *streamRig) { r.proxy.Cut() }, hawser.ErrDisconnected, 11},
		"restart": {noBeat, func(r *streamRig) {
			require.NoError(r.t, r.server.Restart())
			r.witness.Reconnects.Await(r.t, 1)
		}, hawser.ErrDisconnected, 11},
	} {
		t.Run(name, func(t *testing.T) {
			r := newStreamRig(t, "")
			r.store("s.a", 1, 11, 0)
			rd := r.read(hawser.OrderedConfig{Heartbeat: c.heartbeat})
			rd.expect(t, span(1, 11))
			old := r.consumers()[0]
			deletes := r.watch("PUB")
			c.fault(r)
			r.store("s.a", 11, 21, 0)

			rd.expect(t, span(1, 21))
			require.Equal(t, []hawser.OrderedReset{{Reason: c.reason, ResumeSequence: c.resume}}, rd.resets.All())
			require.Equal(t, []int{int(c.resume) - 1}, rd.before)
			require.Same(t, rd.Subscription, rd.msgs.All()[19].Sub)
			require.Contains(t, fmt.Sprint(deletes.All()), "CONSUMER.DELETE.S."+old)
			r.awaitConsumers(1)
			require.Empty(t, lossesIn(r.Finish(t)))
		})
	}
}

func TestOrderedSetUpThatCannotWorkNamesTheCause(t *testing.T) {
	r := newStreamRig(t, "", permissions(`publish: {deny: "$JS.API.CONSUMER.CREATE.S.>"}`))
	r.api("STREAM.CREATE.Q", `{"name":"Q","retention":"workqueue"}`)
	for want, cfg := range map[string]hawser.OrderedConfig{
		"stream not found":           {Stream: "NONE"},
		`the stream for "none"`:      {Subjects: []string{"none"}},
		"work-queue":                 {Stream: "Q"},
		"permissions violation":      {Stream: "S"},
		"jetstream not enabled":      {Stream: "S", Domain: "nowhere"},
		`are in streams "S" and "Q"`: {Subjects: []string{"s.a", "Q"}},
		"needs a Stream or Subjects": {},
		"not a stream name":          {Stream: "a.b"},
		"invalid subject":            {Subjects: []string{"a b"}},
		"at least 100ms":             {Stream: "S", Heartbeat: time.Millisecond},
		"exclude each other":         {Stream: "S", Domain: "a", APIPrefix: "b"},
	} {
		require.ErrorContains(t, errOf(r.SubscribeOrderedSync(t.Context(), cfg)), want)
	}
	notUTF8 := hawser.OrderedConfig{Stream: "S", Subjects: []string{"s.\xff"}}
	require.Same(t, hawser.ErrBadSubject, errOf(r.SubscribeOrderedSync(t.Context(), notUTF8)))
	require.Equal(t, 1, r.NumSubscriptions(), "only the inbox of requests")
	require.ErrorContains(t, errOf(direct(t).SubscribeOrderedSync(t.Context(), hawser.OrderedConfig{Stream: "S"})), "jetstream not enabled")
}

func TestOrderedSuitsAStreamsConsumerLimits(t *testing.T) {
	r := newStreamRig(t, `,"consumer_limits":{"inactive_threshold":2000000000,"max_ack_pending":5}`)
	r.store("s.a", 0, 20, 0)
	r.read(hawser.OrderedConfig{}).expect(t, span(0, 20))
}

func TestOrderedRetriesAFailedRecreation(t *testing.T) {
	r := newStreamRig(t, `,"max_consumers":1`)
	r.store("s.a", 0, 5, 0)
	rd := r.read(hawser.OrderedConfig{Heartbeat: noBeat})
	rd.expect(t, span(0, 5))
	r.outage(t)
	r.api("CONSUMER.DELETE.S."+r.consumers()[0], "")
	r.api("CONSUMER.CREATE.S.squatter", `{"stream_name":"S","config":{"durable_name":"squatter"}}`)
	r.store("s.a", 5, 10, 0)
	r.restore(t)

	r.Reports.Until(t, func(all []testkit.Report) bool {
		failures := 0
		for _, report := range all {
			if report.Sub == rd.Subscription && strings.Contains(report.Err.Error(), "maximum consumers") {
				failures++
			}
		}
		return failures >= 3
	})
	require.True(t, rd.IsValid())
	r.api("CONSUMER.DELETE.S.squatter", "")
	rd.expect(t, span(0, 10))
}

func TestOrderedStopsCleanlyWhileTheServerIsDead(t *testing.T) {
	r := newStreamRig(t, "")
	unsubscribed, drained := r.read(hawser.OrderedConfig{}), r.read(hawser.OrderedConfig{})
	r.outage(t)
	require.NoError(t, unsubscribed.Unsubscribe())
	r.store("s.a", 0, 5, 0)
	r.restore(t)
	drained.expect(t, span(0, 5))
	require.Empty(t, unsubscribed.msgs.All())

	r.outage(t)
	require.NoError(t, r.Shutdown(testkit.Context(t)), "deleting a consumer is not worth waiting for")
	require.False(t, drained.IsValid())
}

func TestOrderedIsNeverRevivedByARacingReset(t *testing.T) {
	r := newStreamRig(t, "")
	r.store("s.a", 0, 50, 0)
	stops := []func(*testkit.Client, *hawser.Subscription){
		func(_ *testkit.Client, sub *hawser.Subscription) { _ = sub.Unsubscribe() },
		func(_ *testkit.Client, sub *hawser.Subscription) { _ = sub.Drain() },
		func(nc *testkit.Client, _ *hawser.Subscription) { nc.Close() },
	}
	for i := range 60 {
		nc, closed := connect(t, r.proxy.URL()), make(chan struct{})
		// The stop comes at one of the steps of the reset that the dropped frame causes.
		var calls atomic.Int64
		step := make(chan struct{})
		r.proxy.Filter(hawsertest.ToServer, func(f hawsertest.Frame) bool {
			if strings.HasPrefix(f.Subject, "$JS.API.") && calls.Add(1) == int64(4+i/3%4) {
				close(step)
			}
			return true
		})
		r.proxy.DropNext(hawsertest.ToClient, deliveryOf(25))
		sub := must(nc.SubscribeOrdered(t.Context(), hawser.OrderedConfig{Stream: "S"}, func(*hawser.Msg) {
			select {
			case <-closed:
				t.Error("delivered after the end")
			default:
			}
		}))
		sub.SetClosedHandler(func(string) { close(closed) })
		testkit.Receive(t, step)
		stops[i%3](nc, sub)
		testkit.Receive(t, closed)
		require.LessOrEqual(t, nc.NumSubscriptions(), 1)
		nc.Close()
	}
	r.awaitConsumers(0)
}

func TestOrderedConsumersDoNotPileUp(t *testing.T) {
	r := newStreamRig(t, `,"consumer_limits":{"inactive_threshold":3600000000000}`) // so that only deleting helps
	for i := range 100 {
		if rd := r.read(hawser.OrderedConfig{}); i%2 == 0 {
			require.NoError(t, rd.Unsubscribe())
		} else {
			require.NoError(t, rd.Drain())
		}
	}
	r.awaitConsumers(0)
	rd := r.read(hawser.OrderedConfig{})
	for i := range 20 {
		r.proxy.Cut()
		rd.resets.Await(t, i+1)
	}
	require.NoError(t, r.Shutdown(testkit.Context(t)))
	r.awaitConsumers(0)
}

func TestOrderedSaysOnceWhatIsDenied(t *testing.T) {
	r := newStreamRig(t, "", permissions(`publish: {deny: ["$JS.API.STREAM.INFO.>", "$JS.API.CONSUMER.DELETE.>"]}`))
	rd := r.read(hawser.OrderedConfig{})
	for i := range 3 {
		r.proxy.Cut()
		r.store("s.a", i, i+1, 0)
		rd.resets.Await(t, i+1)
		rd.expect(t, span(0, i+1))
	}
	denials := testkit.Matching(r.Finish(t), hawser.ErrPermissionViolation)
	require.Len(t, denials, 2)
	require.ErrorContains(t, denials[0].Err, "will go unnoticed")
	require.ErrorContains(t, denials[1].Err, "deleting an ordered consumer")
}

func TestOrderedAutoUnsubscribeCountsAcrossResets(t *testing.T) {
	r := newStreamRig(t, "")
	rd := r.read(hawser.OrderedConfig{})
	require.NoError(t, rd.AutoUnsubscribe(50))
	ended := rd.StatusChanged(hawser.SubscriptionClosed)
	for _, n := range []int{10, 30, 49} {
		r.proxy.DropNext(hawsertest.ToClient, deliveryOf(n))
	}
	r.store("s.a", 0, 100, 0)
	testkit.Receive(t, ended)
	require.Equal(t, span(0, 50), numbers(rd.msgs.All()))
	require.NotEmpty(t, rd.resets.All())
	r.awaitConsumers(0)
}

func TestOrderedStartSurvivesAResetBeforeTheFirstMessage(t *testing.T) {
	for name, c := range map[string]struct {
		start func(mid time.Time) hawser.StartPosition
		first int
	}{
		"first":          {func(time.Time) hawser.StartPosition { return hawser.StartPosition{} }, 1},
		"new":            {func(time.Time) hawser.StartPosition { return hawser.FromNew() }, 6},
		"last":           {func(time.Time) hawser.StartPosition { return hawser.FromLast() }, 5},
		"per subject":    {func(time.Time) hawser.StartPosition { return hawser.FromLastPerSubject() }, 5},
		"sequence":       {func(time.Time) hawser.StartPosition { return hawser.FromSequence(2) }, 2},
		"beyond the end": {func(time.Time) hawser.StartPosition { return hawser.FromSequence(8) }, 8},
		"time":           {hawser.FromTime, 3},
	} {
		t.Run(name, func(t *testing.T) {
			r := newStreamRig(t, "")
			r.store("s.a", 1, 3, 0)
			mid := time.Now()
			r.store("s.a", 3, 6, 0)
			r.proxy.Filter(hawsertest.ToClient, func(f hawsertest.Frame) bool { return !isDelivery(f) })
			rd := r.read(hawser.OrderedConfig{Start: c.start(mid), Heartbeat: noBeat})
			r.outage(t)
			r.proxy.Filter(hawsertest.ToClient, nil)
			r.store("s.b", 6, 9, 0)
			r.restore(t)
			rd.expect(t, span(c.first, 9))
		})
	}
}

func TestOrderedLastPerSubjectSurvivesAResetInMidSnapshot(t *testing.T) {
	for name, rules := range map[string]string{"with stream info": ``, "without": `publish: {deny: "$JS.API.STREAM.INFO.>"}`} {
		t.Run(name, func(t *testing.T) {
			r := newStreamRig(t, "", permissions(rules))
			for i, subject := range strings.Split("abcdebcdecdedee", "") {
				r.store("s."+subject, i+1, i+2, 0)
			}
			snapshot := []int{1, 6, 10, 13, 15}
			r.proxy.DropNext(hawsertest.ToClient, deliveryOf(10))
			r.read(hawser.OrderedConfig{Start: hawser.FromLastPerSubject()}).expect(t, snapshot)

			// Updates made meanwhile all arrive, as they would without a reset.
			r.proxy.Filter(hawsertest.ToClient, func(f hawsertest.Frame) bool { return !isDelivery(f) || len(f.Data) == 1 })
			rd := r.read(hawser.OrderedConfig{Start: hawser.FromLastPerSubject(), Heartbeat: noBeat})
			rd.expect(t, snapshot[:2])
			r.outage(t)
			r.proxy.Filter(hawsertest.ToClient, nil)
			r.store("s.a", 16, 19, 0)
			r.restore(t)
			rd.expect(t, append(snapshot, 16, 17, 18))
		})
	}
}

func TestOrderedSlowReaderHoldsTheServerBack(t *testing.T) {
	const n, size = 1000, 20_000
	r := newStreamRig(t, "")
	r.store("s.a", 0, n, size)
	var stalled testkit.Log[struct{}]
	r.proxy.Filter(hawsertest.ToClient, func(f hawsertest.Frame) bool {
		if strings.Contains(string(f.Header), "Nats-Consumer-Stalled") {
			stalled.Add(struct{}{})
		}
		return true
	})
	var resets atomic.Int64
	sub := must(r.SubscribeOrderedSync(t.Context(), hawser.OrderedConfig{
		Stream: "S", Heartbeat: 5 * quickBeat, OnReset: func(hawser.OrderedReset) { resets.Add(1) },
	}))
	require.NoError(t, sub.SetPendingLimits(5, -1))
	stalled.Await(t, 4) // longer than two heartbeats
	require.Less(t, must(sub.QueuedMsgs())*size, 3<<20)

	for i := range n {
		require.Equal(t, []int{i}, numbers([]*hawser.Msg{must(sub.NextMsg(patience))}))
	}
	require.Zero(t, resets.Load())
	require.Zero(t, must(sub.Dropped()))
}

func TestOrderedFlowControlWaitsForNoHeartbeat(t *testing.T) {
	r := newStreamRig(t, "")
	gate := make(chan struct{})
	var got testkit.Log[*hawser.Msg]
	sub := must(r.SubscribeOrdered(t.Context(), hawser.OrderedConfig{Stream: "S", Heartbeat: noBeat}, func(m *hawser.Msg) {
		<-gate
		got.Add(m)
	}))
	require.NoError(t, sub.SetPendingLimits(1, 1))
	r.store("s.a", 0, 1000, 20_000)
	close(gate)
	require.Equal(t, span(0, 1000), numbers(got.Await(t, 1000)))
	require.Empty(t, r.Finish(t))
}

func TestOrderedRecoversALostFlowControlFrame(t *testing.T) {
	r := newStreamRig(t, "")
	r.store("s.a", 0, 1000, 10_000)
	request := r.proxy.DropNext(hawsertest.ToClient, func(f hawsertest.Frame) bool { return strings.HasPrefix(f.Reply, "$JS.FC.") })
	answer := r.proxy.DropNext(hawsertest.ToServer, func(f hawsertest.Frame) bool { return strings.HasPrefix(f.Subject, "$JS.FC.") })
	r.read(hawser.OrderedConfig{Heartbeat: 3 * quickBeat}).expect(t, span(0, 1000))
	testkit.Receive(t, request)
	testkit.Receive(t, answer)
}

func TestOrderedKeepsWhatItHoldsThroughAReset(t *testing.T) {
	r := newStreamRig(t, `,"retention":"interest"`) // delivery removes a message
	sub := must(r.SubscribeOrderedSync(t.Context(), hawser.OrderedConfig{Stream: "S"}))
	r.store("s.a", 0, 50, 0)
	testkit.Eventually(t, "all are pending", func() bool { return must(sub.QueuedMsgs()) == 50 })
	r.awaitConsumers(1)
	old := r.consumers()[0]
	r.proxy.Cut()
	testkit.Eventually(t, "it has reset", func() bool {
		now := r.consumers()
		return len(now) == 1 && now[0] != old
	})
	r.store("s.a", 50, 51, 0)
	for i := range 51 {
		require.Equal(t, numbered(i, 0), must(sub.NextMsg(patience)).Data)
	}
}

func TestOrderedStartsOverOnAReplacedStream(t *testing.T) {
	r := newStreamRig(t, "")
	r.store("s.a", 0, 100, 0)
	rd := r.read(hawser.OrderedConfig{Heartbeat: quickBeat})
	rd.expect(t, span(0, 100))
	// Server 2.10 removes an account's empty folder in the background, which can take a new stream's along.
	r.api("STREAM.CREATE.BYSTANDER", `{"name":"BYSTANDER"}`)
	r.api("STREAM.DELETE.S", "")
	r.createStream("")
	r.store("s.a", 100, 105, 0)

	rd.expect(t, span(0, 105))
	require.Equal(t, testkit.Report{Sub: rd.Subscription, Err: hawser.ErrStreamReplaced}, r.AwaitError(t, hawser.ErrStreamReplaced))
	require.Contains(t, rd.resets.All(), hawser.OrderedReset{Reason: hawser.ErrStreamReplaced, ResumeSequence: 1})
}

func TestOrderedNamesWhatRetentionRemoved(t *testing.T) {
	r := newStreamRig(t, `,"max_msgs":10`)
	r.store("s.a", 1, 6, 0)
	rd := r.read(hawser.OrderedConfig{})
	rd.expect(t, span(1, 6))
	r.outage(t)
	r.store("s.a", 6, 31, 0)
	r.restore(t)

	rd.expect(t, append(span(1, 6), span(21, 31)...))
	gone := &hawser.SequencesGoneError{Stream: "S", First: 6, Last: 20}
	require.Equal(t, gone, testkit.AwaitType[*hawser.SequencesGoneError](t, r.Client))
	require.Equal(t, []hawser.OrderedReset{{Reason: gone, ResumeSequence: 21}}, rd.resets.All())

	saved := r.read(hawser.OrderedConfig{Start: hawser.FromSequence(6)})
	saved.expect(t, span(21, 31))
	require.Equal(t, rd.resets.All(), saved.resets.All())
}

func TestResetsBehindABusyHandlerAreReportedAsOneWithAllThatIsGone(t *testing.T) {
	r := newStreamRig(t, "")
	r.store("s.a", 1, 2, 0)
	rd, busy := new(reader), make(chan struct{})
	rd.Subscription = must(r.SubscribeOrdered(t.Context(), hawser.OrderedConfig{Stream: "S", Heartbeat: noBeat, OnReset: rd.resets.Add},
		func(m *hawser.Msg) {
			rd.msgs.Add(m)
			<-busy
		}))
	rd.expect(t, []int{1})
	for i, from := range []int{2, 6} {
		r.outage(t)
		r.store("s.a", from, from+4, 0)
		r.api("STREAM.PURGE.S", "")
		r.restore(t)
		r.Reports.Until(t, func(all []testkit.Report) bool { return len(testkit.OfType[*hawser.SequencesGoneError](all)) > i })
	}
	r.outage(t)
	r.store("s.a", 10, 11, 0)
	before, _, _ := rd.Pending()
	r.restore(t)
	testkit.Eventually(t, "the next message waits", func() bool {
		n, _, _ := rd.Pending()
		return n > before
	})

	close(busy)
	rd.expect(t, []int{1, 10})
	gone := &hawser.SequencesGoneError{Stream: "S", First: 2, Last: 9}
	require.Equal(t, []hawser.OrderedReset{{Reason: gone, ResumeSequence: 10}}, rd.resets.All())
}

func TestOrderedNamesDeletedMessagesAheadOfThoseThatFollow(t *testing.T) {
	r := newStreamRig(t, "")
	r.store("s.a", 1, 301, 20_000)
	var resets testkit.Log[hawser.OrderedReset]
	sub := must(r.SubscribeOrderedSync(t.Context(), hawser.OrderedConfig{Stream: "S", OnReset: resets.Add}))
	for seq := 250; seq < 260; seq++ { // beyond the first flow control window
		r.api("STREAM.MSG.DELETE.S", fmt.Sprintf(`{"seq":%d}`, seq))
	}
	for _, want := range append(span(1, 250), span(260, 301)...) {
		require.EqualValues(t, want, must(must(sub.NextMsg(patience)).Metadata()).Sequence.Stream)
		require.Equal(t, want >= 260, len(resets.All()) > 0)
	}
	gone := &hawser.SequencesGoneError{Stream: "S", First: 250, Last: 259}
	require.Equal(t, []hawser.OrderedReset{{Reason: gone, ResumeSequence: 260}}, resets.All())
}

func TestOrderedSetUpEndsWithItsContext(t *testing.T) {
	r := newStreamRig(t, "")
	r.outage(t)
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	require.True(t, errors.Is(errOf(r.SubscribeOrderedSync(ctx, hawser.OrderedConfig{Stream: "S"})), context.DeadlineExceeded))
	require.Equal(t, 1, r.NumSubscriptions())
}

func TestOrderedNeedsOnlyTheDocumentedPermissions(t *testing.T) {
	r := newStreamRig(t, "", permissions(`subscribe: "_INBOX.>", publish: [
		"$JS.API.STREAM.NAMES", "$JS.API.STREAM.INFO.S", "$JS.API.CONSUMER.CREATE.S.>", "$JS.API.CONSUMER.DELETE.S.*", "$JS.FC.>"]`))
	r.store("s.a", 0, 300, 20_000)
	r.proxy.DropNext(hawsertest.ToClient, deliveryOf(10))
	r.read(hawser.OrderedConfig{Subjects: []string{"s.a"}}).expect(t, span(0, 300))
	require.Empty(t, r.Finish(t))
}

func TestOrderedFromNewNeedsNoStreamInfo(t *testing.T) {
	r := newStreamRig(t, "", permissions(`publish: {deny: "$JS.API.STREAM.INFO.>"}`))
	r.store("s.a", 1, 4, 0)
	rd := r.read(hawser.OrderedConfig{Subjects: []string{"s.a"}, Start: hawser.FromNew()})
	r.outage(t)
	r.store("s.a", 4, 7, 0)
	r.restore(t)
	rd.expect(t, span(4, 7))
}

func TestOrderedNamesWhatRetentionRemovedFromASnapshot(t *testing.T) {
	r := newStreamRig(t, `,"max_msgs":5`)
	for i, subject := range strings.Split("ababc", "") {
		r.store("s."+subject, i+1, i+2, 0)
	}
	r.proxy.Filter(hawsertest.ToClient, func(f hawsertest.Frame) bool { return !isDelivery(f) || deliveryOf(3)(f) })
	rd := r.read(hawser.OrderedConfig{Subjects: []string{"s.c", "s.b", "s.a"}, Start: hawser.FromLastPerSubject(), Heartbeat: noBeat})
	rd.expect(t, []int{3})
	r.outage(t)
	r.proxy.Filter(hawsertest.ToClient, nil)
	r.store("s.a", 6, 10, 0)
	r.restore(t)

	rd.expect(t, []int{3, 5, 6, 7, 8, 9})
	gone := &hawser.SequencesGoneError{Stream: "S", First: 4, Last: 4, Uncertain: true}
	require.Equal(t, []hawser.OrderedReset{{Reason: gone, ResumeSequence: 5}}, rd.resets.All())
}
