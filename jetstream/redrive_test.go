package jetstream_test

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
)

// wrapped is a user's wrapper.
type wrapped struct{ jetstream.JetStream }

func (b *bench) letters() (all []*jetstream.Letter) {
	for letter, err := range jetstream.Letters(b.ctx, b.admin, "DEAD", "") {
		all = append(all, must(letter, err))
	}
	return all
}

// oldLetter is a letter of consumer C as the release at commit 8f580e0 stored it.
func oldLetter(job int) *hawser.Msg {
	return &hawser.Msg{Subject: "dead.a", Data: []byte(strconv.Itoa(job)), Header: hawser.Header{
		"Customer": {"ada"}, "Nats-Msg-Id": {fmt.Sprintf("ORDERS.C.%d.1767225600500000000", job+1)},
		"Hawser-Letter-Stream": {"ORDERS"}, "Hawser-Letter-Consumer": {"C"}, "Hawser-Letter-Subject": {"orders.a"},
		"Hawser-Letter-Sequence": {strconv.Itoa(job + 1)}, "Hawser-Letter-Time": {"2026-01-01T00:00:00.5Z"}, "Hawser-Letter-Msg-Id": {"order"},
		"Hawser-Letter-Deliveries": {"3"}, "Hawser-Letter-Error": {"out of stock"},
	}}
}

func storeLetters(tb testing.TB, js jetstream.JetStream, count int) {
	for job := range count {
		must(js.PublishMsgAsync(oldLetter(job), jetstream.WithStallWait(time.Minute)))
	}
	testkit.Receive(tb, js.PublishAsyncComplete())
}

// withLetters makes consumer C, and so many letters of it.
func (b *bench) withLetters(count int) (jetstream.Stream, jetstream.Consumer) {
	box := b.letterBox(jetstream.StreamConfig{})
	storeLetters(b.t, b.admin, count)
	return box, b.consumer(jetstream.ConsumerConfig{})
}

func (b *bench) startWorker(c jetstream.Consumer, h hawser.HandlerFunc, opts ...jetstream.WorkOpt) *jetstream.Worker {
	w := must(jetstream.Work(c, h, append(opts, jetstream.WorkDeadLetter("dead.a", 1))...))
	require.NoError(b.t, b.Flush())
	return w
}

func noting(done *testkit.Log[int]) hawser.HandlerFunc {
	return func(_ context.Context, m *hawser.Msg) error {
		done.Add(jobOf(m))
		return nil
	}
}

func TestARedrivenMessageIsWholeAndReachesOnlyItsConsumer(t *testing.T) {
	b := newBench(t)
	box := b.letterBox(jetstream.StreamConfig{})
	var got testkit.Log[*hawser.Msg]
	b.startWorker(b.consumer(jetstream.ConsumerConfig{}), func(_ context.Context, m *hawser.Msg) error {
		got.Add(m)
		return []error{errJob, nil}[len(got.All())-1]
	})
	var other testkit.Log[int]
	b.startWorker(must(b.js.CreateConsumer(b.ctx, "ORDERS", jetstream.ConsumerConfig{Durable: "other"})), noting(&other))
	must(b.admin.PublishMsg(b.ctx, &hawser.Msg{Subject: "orders.a", Data: []byte("7"), Header: hawser.Header{
		"Customer": {"ada", "bob"}, "Hawser-Letter-Subject": {"a&b=c", "\xff"}, "Nats-Own": {"Nats-Msg-Id: x"},
	}}, jetstream.WithMsgID("order-1"), jetstream.WithExpectStream("ORDERS")))
	b.awaitLetters(box, 1)
	first := got.All()[0]
	require.True(t, b.letters()[0].Msg.Equal(&hawser.Msg{Subject: first.Subject, Header: first.Header, Data: first.Data}))

	require.Equal(t, 1, must(jetstream.Redrive(b.ctx, b.admin, "DEAD", "")))
	again := got.All()[1]
	require.Equal(t, first.Header, again.Header)
	require.Equal(t, "orders.a", again.Subject)
	want := must(first.Metadata())
	want.NumDelivered, want.Sequence.Consumer = 2, 0
	require.Equal(t, want, must(again.Metadata()))
	require.Empty(t, b.letters())
	require.Equal(t, []int{7}, other.Await(t, 1))
	require.EqualValues(t, 1, must(b.admin.Stream(b.ctx, "ORDERS")).CachedInfo().State.LastSeq)
}

func TestLettersOfTheLastReleaseAreListedAndPicked(t *testing.T) {
	b := newBench(t)
	box, c := b.withLetters(3)
	must(b.admin.Publish(b.ctx, "dead.a", []byte("no letter")))
	letters := b.letters()
	require.Len(t, letters, 3)
	require.Equal(t, &jetstream.Letter{
		Msg:    &hawser.Msg{Subject: "orders.a", Data: []byte("1"), Header: hawser.Header{"Customer": {"ada"}, "Nats-Msg-Id": {"order"}}},
		Stream: "ORDERS", Consumer: "C", Sequence: 2, Time: time.Date(2026, 1, 1, 0, 0, 0, 5e8, time.UTC), Deliveries: 3, Error: "out of stock",
		LetterSubject: "dead.a", LetterSequence: 2, LetterTime: must(box.GetMsg(b.ctx, 2)).Time,
	}, letters[1])

	var done testkit.Log[int]
	b.startWorker(c, noting(&done))
	require.Zero(t, must(jetstream.Redrive(b.ctx, b.js, "DEAD", "dead.other")))
	require.Equal(t, 1, must(jetstream.Redrive(b.ctx, b.js, "DEAD", "", jetstream.RedriveIf(func(l *jetstream.Letter) bool { return l.Sequence == 2 }))))
	require.Equal(t, 2, must(jetstream.Redrive(b.ctx, b.js, "DEAD", "dead.*")))
	require.Equal(t, []int{1, 0, 2}, done.All())
	b.awaitLetters(box, 1)
}

func TestCallersThatOverlapHaveEachJobRunOnce(t *testing.T) {
	const count = 100
	b := newBench(t)
	_, c := b.withLetters(count)
	var done testkit.Log[int]
	for range 3 {
		b.startWorker(c, noting(&done), concurrently(4))
	}
	var sent atomic.Int64
	var callers sync.WaitGroup
	for _, js := range []jetstream.JetStream{b.js, wrapped{b.admin}} {
		callers.Go(func() { sent.Add(int64(must(jetstream.Redrive(b.ctx, js, "DEAD", "")))) })
	}
	callers.Wait()
	require.EqualValues(t, count, sent.Load())
	require.ElementsMatch(t, upTo(0, count), done.All())
	require.Empty(t, b.letters())
}

func TestBadLettersStayAndHoldNothingUp(t *testing.T) {
	b := newBench(t)
	_, c := b.withLetters(5)
	for job, change := range []func(*hawser.Msg){
		func(m *hawser.Msg) { m.Header.Set(jetstream.LetterConsumerHeader, "absent") },
		func(m *hawser.Msg) { m.Header.Set(jetstream.LetterConsumerHeader, "a.>") },
		func(m *hawser.Msg) { m.Subject = "dead.elsewhere" },
		func(*hawser.Msg) {},
	} {
		m := oldLetter(5 + job)
		change(m)
		must(b.admin.PublishMsg(b.ctx, m))
	}
	b.startWorker(c, func(_ context.Context, m *hawser.Msg) error {
		switch jobOf(m) {
		case 0:
			return jetstream.Permanent(errJob)
		case 1:
			return jetstream.RetryAfter(nil, time.Hour)
		case 2:
			return m.Nak()
		case 3:
			return m.Term()
		}
		return nil
	})
	done, err := jetstream.Redrive(b.ctx, b.admin, "DEAD", "")
	require.Equal(t, 3, done)
	require.ErrorIs(t, err, jetstream.ErrNoWorker)
	for _, text := range []string{`6 letters stay in stream "DEAD"`, "letter 1: the job failed", "letter 7: it names no valid", "letter 8: the worker takes letters only from"} {
		require.ErrorContains(t, err, text)
	}
	var left []int
	for _, l := range b.letters() {
		left = append(left, jobOf(l.Msg))
	}
	require.Equal(t, []int{0, 1, 2, 5, 6, 7}, left)
}

func TestRedriveRefusesBadInput(t *testing.T) {
	b := newBench(t)
	b.letterBox(jetstream.StreamConfig{DenyDelete: true})
	require.ErrorContains(t, failure(jetstream.Redrive(b.ctx, b.js, "DEAD", "")), "denies deletes")
	require.ErrorContains(t, failure(jetstream.Redrive(b.ctx, b.js, "DEAD", "", jetstream.RedriveIf(nil))), "RedriveIf")
	require.Equal(t, jetstream.ErrStreamNotFound, failure(jetstream.Redrive(b.ctx, b.js, "NONE", "")))
	var errs []error
	for _, stream := range []string{"NONE", "a.b"} {
		for _, err := range jetstream.Letters(b.ctx, b.js, stream, "") {
			errs = append(errs, err)
		}
	}
	require.Len(t, errs, 2)
	require.Equal(t, jetstream.ErrStreamNotFound, errs[0])
	require.ErrorIs(t, errs[1], jetstream.ErrInvalidStreamName)
}

func TestARequestAloneInjectsNoJob(t *testing.T) {
	b := newBench(t)
	_, c := b.withLetters(0)
	var done testkit.Log[int]
	b.startWorker(c, noting(&done))
	must(b.admin.CreateStream(b.ctx, jetstream.StreamConfig{Name: "MINE", Subjects: []string{"mine"}}))
	forged := oldLetter(1)
	forged.Subject = "mine"
	must(b.admin.PublishMsg(b.ctx, forged))
	require.ErrorContains(t, failure(jetstream.Redrive(b.ctx, b.admin, "MINE", "")), `which stream "MINE" does not have`)

	const subject = "$HAWSER.REDRIVE.ORDERS.C"
	type answer struct{ Worker, State string }
	found := must(hawser.Call[answer](b.ctx, b.Conn, subject, map[string]string{"op": "find", "stream": "DEAD"}))
	stored := must(must(b.admin.Stream(b.ctx, "MINE")).GetMsg(b.ctx, 1)).Time.Format(time.RFC3339Nano)
	run := fmt.Appendf(nil, `{"op":"run","worker":%q,"stream":"MINE","seq":1,"time":%q}`, found.Worker, stored)
	require.NoError(t, b.PublishRequest(subject, "orders.a", run))
	require.NoError(t, b.PublishRequest(subject, "_INBOX.junk", []byte("{")))
	require.Contains(t, string(must(b.RequestWithContext(b.ctx, subject, run)).Data), `"state":"failed"`)
	b.store(2, 3, 0)
	require.Equal(t, []int{2}, done.Await(t, 1))
	require.Empty(t, b.shutDown())
}

func TestRedriveOutlastsASlowHandlerAndALostReply(t *testing.T) {
	b := newBench(t)
	_, c := b.withLetters(1)
	polled := make(chan struct{})
	polls := 0
	b.proxy.Filter(hawsertest.ToServer, func(f hawsertest.Frame) bool {
		if strings.Contains(string(f.Data), `"state":"held"`) {
			polls++
			if polls == 8 { // more than a timeout has passed
				close(polled)
			}
		}
		return !strings.Contains(string(f.Data), `"state":"done"`)
	})
	b.startWorker(c, func(context.Context, *hawser.Msg) error {
		<-polled
		return nil
	})
	js := must(jetstream.New(b.admin.Conn(), jetstream.WithDefaultTimeout(2*time.Second)))
	require.Equal(t, 1, must(jetstream.Redrive(b.ctx, js, "DEAD", "")))
}

func TestALetterStaysIfItsWorkerDiesOrStops(t *testing.T) {
	b := newBench(t)
	_, c := b.withLetters(3)
	var w *jetstream.Worker
	started := make(chan struct{})
	w = b.startWorker(c, func(context.Context, *hawser.Msg) error {
		<-started
		w.Stop()
		return nil
	})
	close(started)
	js := must(jetstream.New(b.admin.Conn(), jetstream.WithDefaultTimeout(2*time.Second)))
	done, err := jetstream.Redrive(b.ctx, js, "DEAD", "")
	require.Equal(t, 1, done)
	require.ErrorContains(t, err, "2 letters stay")

	b.startWorker(c, func(context.Context, *hawser.Msg) error {
		b.Close()
		return nil
	})
	done, err = jetstream.Redrive(b.ctx, js, "DEAD", "")
	require.Zero(t, done)
	require.ErrorContains(t, err, "2 letters stay")
	require.Len(t, b.letters(), 2)
}

func TestWorkersAndCallersWithoutTheRightsToRedrive(t *testing.T) {
	t.Parallel()
	server := hawsertest.NewServer(t, hawsertest.JetStream(), hawsertest.Config(`authorization { users = [
		{user: admin, password: p}
		{user: old, password: p, permissions: {subscribe: "_INBOX.>", publish: ["$JS.API.CONSUMER.>", "$JS.ACK.>", "dead.a"]}}
		{user: reader, password: p, permissions: {publish: {deny: "$JS.API.STREAM.MSG.DELETE.>"}}}
		{user: mute, password: p, permissions: {publish: {deny: "$HAWSER.>"}}}
	] }`))
	as := func(user string, opts ...hawser.Option) (*testkit.Client, jetstream.JetStream) {
		nc := testkit.Connect(t, server.URL(), append(opts, hawser.UserInfo(user, "p"))...)
		return nc, must(jetstream.New(nc.Conn))
	}
	b := &bench{t: t, ctx: testkit.Context(t)}
	_, b.admin = as("admin", hawser.CustomInboxPrefix("operator"))
	must(b.admin.CreateStream(b.ctx, orders()))
	box := b.letterBox(jetstream.StreamConfig{})
	b.store(0, 1, 0)

	b.Client, b.js = as("old")
	b.startWorker(b.consumer(jetstream.ConsumerConfig{}), failWith(errJob))
	b.awaitLetters(box, 1)
	require.ErrorIs(t, failure(jetstream.Redrive(b.ctx, b.admin, "DEAD", "")), jetstream.ErrNoWorker)
	require.NoError(t, b.Shutdown(b.ctx))
	require.Len(t, b.Reports.All(), 1)

	b.Client, b.js = as("reader")
	b.startWorker(b.consumer(jetstream.ConsumerConfig{}), failWith(nil))
	mute, js := as("mute")
	require.ErrorIs(t, failure(jetstream.Redrive(b.ctx, js, "DEAD", "")), hawser.ErrPermissionViolation)
	require.Empty(t, mute.Finish(t))
	require.Equal(t, 1, must(jetstream.Redrive(b.ctx, b.admin, "DEAD", "")))
	require.Empty(t, b.letters())
	require.Empty(t, b.shutDown())
}

func BenchmarkRedrive(b *testing.B) {
	ctx, url := b.Context(), hawsertest.NewServer(b, hawsertest.JetStream()).URL()
	js, workers := must(jetstream.New(testkit.Connect(b, url).Conn)), must(jetstream.New(testkit.Connect(b, url).Conn))
	must(js.CreateStream(ctx, orders()))
	must(js.CreateStream(ctx, jetstream.StreamConfig{Name: "DEAD", Subjects: []string{"dead.>"}}))
	storeLetters(b, js, b.N)
	must(jetstream.Work(must(workers.CreateConsumer(ctx, "ORDERS", jetstream.ConsumerConfig{Durable: "C"})), failWith(nil), jetstream.WorkDeadLetter("dead.a", 1)))
	b.ResetTimer()
	for _, err := range jetstream.Letters(ctx, js, "DEAD", "") {
		require.NoError(b, err)
	}
	listing := b.Elapsed()
	b.ResetTimer()
	require.Equal(b, b.N, must(jetstream.Redrive(ctx, js, "DEAD", "")))
	b.ReportMetric(listing.Seconds(), "s/listing")
}

func TestARedriveThatIsRepeatedInADeployRunsNoJobTwice(t *testing.T) {
	b, g := newBench(t), newGate()
	box, c := b.withLetters(1)
	old := b.startWorker(c, g.handle)
	first := make(chan error, 1)
	go func() { first <- failure(jetstream.Redrive(b.ctx, b.admin, "DEAD", "")) }()
	g.entered.Await(t, 1)
	old.Drain()
	// Its answer comes after the old worker's, as it may by chance.
	slow := hawsertest.NewProxy(t, b.server.URL())
	slow.Delay(hawsertest.ToServer, 200*time.Millisecond)
	next := testkit.Connect(t, slow.URL())
	b.startWorker(must(must(jetstream.New(next.Conn)).Consumer(b.ctx, "ORDERS", "C")), g.handle)
	require.NoError(t, next.Flush())
	require.ErrorContains(t, failure(jetstream.Redrive(b.ctx, b.admin, "DEAD", "")), "running its job already")
	close(g.pass)
	require.NoError(t, testkit.Receive(t, first))
	b.awaitLetters(box, 0)
	require.Len(t, g.entered.All(), 1)
}
