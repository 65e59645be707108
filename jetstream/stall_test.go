package jetstream_test

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
)

const (
	// stallAckWait is the longest with which a stall takes its least time, a second.
	stallAckWait = 3 * time.Second
	stallBeat    = jetstream.PullHeartbeat(500 * time.Millisecond)
)

// A stallSite has a stream whose subject stall.<name> feeds the consumer of that name. Its
// readers run side by side, since all that they do is wait.
type stallSite struct {
	t     *testing.T
	ctx   context.Context
	url   string
	admin jetstream.JetStream
}

func newStallSite(t *testing.T, url string, replicas int) *stallSite {
	s := &stallSite{t, testkit.Context(t), url, must(jetstream.New(testkit.Connect(t, url).Conn))}
	must(s.admin.CreateStream(s.ctx, jetstream.StreamConfig{Name: "S", Subjects: []string{"stall.*"}, Replicas: replicas}))
	return s
}

func (s *stallSite) store(name string, n int) {
	for i := range n {
		must(s.admin.Publish(s.ctx, "stall."+name, []byte(strconv.Itoa(i))))
	}
}

type stallReader struct {
	*testkit.Client
	js     jetstream.JetStream
	cfg    jetstream.ConsumerConfig
	checks atomic.Int32 // requests for the consumer's info
}

func (s *stallSite) reader(name string, cfg jetstream.ConsumerConfig, opts ...hawser.Option) *stallReader {
	cfg.Durable, cfg.FilterSubject = name, "stall."+name
	if cfg.AckWait == 0 {
		cfg.AckWait = stallAckWait
	}
	r := &stallReader{Client: testkit.Connect(s.t, s.url, opts...), cfg: cfg}
	r.js = must(jetstream.New(r.Conn, jetstream.WithClientTrace(&jetstream.ClientTrace{RequestSent: func(subject string, _ []byte) {
		if strings.Contains(subject, "CONSUMER.INFO") {
			r.checks.Add(1)
		}
	}})))
	return r
}

func (s *stallSite) consumer(r *stallReader) jetstream.Consumer {
	return must(r.js.CreateOrUpdateConsumer(s.ctx, "S", r.cfg))
}

func stallsOf(r *stallReader) []*jetstream.StallError {
	return testkit.OfType[*jetstream.StallError](r.Reports.All())
}

func failJob(context.Context, *hawser.Msg) error { return errJob }
func ackMsg(m jetstream.Msg)                     { _ = m.Ack() }

func TestEveryReaderReportsThatMaxAckPendingIsUsedUp(t *testing.T) {
	t.Parallel()
	s := newStallSite(t, hawsertest.NewCluster(t, 3, hawsertest.JetStream()).URL(), 3)
	var ownErrors testkit.Log[error]
	onError := jetstream.ConsumeErrHandler(func(_ jetstream.ConsumeContext, err error) { ownErrors.Add(err) })
	later := func(m jetstream.Msg) { _ = m.NakWithDelay(time.Hour) }
	oneKey := hawser.OrderBy(func(*hawser.Msg) string { return "key" })
	ways := map[string]func(*stallReader){
		"retries": func(r *stallReader) {
			must(jetstream.Work(s.consumer(r), failJob, jetstream.WorkBackoff(200*time.Millisecond)))
		},
		"longPause": func(r *stallReader) { must(jetstream.Work(s.consumer(r), failJob, jetstream.WorkBackoff(time.Hour))) },
		"inPlace":   func(r *stallReader) { must(jetstream.Work(s.consumer(r), failJob, jetstream.WorkWith(oneKey))) },
		"noAck":     func(r *stallReader) { must(s.consumer(r).Consume(func(jetstream.Msg) {}, onError)) },
		"view":      func(r *stallReader) { must(jetstream.ConsumeView(s.consumer(r), func(*jetstream.MsgView) {})) },
		"messages": func(r *stallReader) {
			it := must(s.consumer(r).Messages())
			go func() {
				for m, err := it.Next(); err == nil; m, err = it.Next() {
					later(m)
				}
			}()
		},
		"push": func(r *stallReader) {
			r.cfg.DeliverSubject = "deliveries"
			must(must(r.js.CreatePushConsumer(s.ctx, "S", r.cfg)).Consume(later, onError))
		},
	}
	readers := map[string]*stallReader{}
	for name, read := range ways {
		readers[name] = s.reader(name, jetstream.ConsumerConfig{MaxAckPending: 3})
		read(readers[name])
		s.store(name, 5)
	}
	for name, r := range readers {
		stall := testkit.AwaitType[*jetstream.StallError](t, r.Client)
		require.NotZero(t, stall.NumPending, name)
		require.Equal(t, &jetstream.StallError{Stream: "S", Consumer: name, Reason: jetstream.StallMaxAckPending, NumPending: stall.NumPending, NumAckPending: 3}, stall)
		require.ErrorContains(t, stall, "MaxAckPending is used up by 3")
	}
	for _, err := range ownErrors.All() {
		require.NotErrorAs(t, err, new(*jetstream.StallError))
	}
}

func TestAPauseIsReportedOncePerEpisode(t *testing.T) {
	t.Parallel()
	server := hawsertest.NewServer(t, hawsertest.JetStream())
	s, until := newStallSite(t, server.URL(), 1), time.Now().Add(time.Hour).UTC().Truncate(time.Second)
	r, got := s.reader("C", jetstream.ConsumerConfig{}), new(tally)
	must(s.consumer(r).Consume(got.handle, got.onError()))
	s.store("C", 1)
	got.got.Await(t, 1)
	for episode := 1; episode <= 2; episode++ {
		_, err := s.admin.PauseConsumer(s.ctx, "S", "C", until) // while nothing waits
		if !server.AtLeast("2.11") {
			require.ErrorIs(t, err, errors.ErrUnsupported)
			return
		}
		require.NoError(t, err)
		s.store("C", 1)
		reports := r.Reports.Await(t, episode)
		require.EqualError(t, reports[episode-1].Err, `nats: consumer "C" of stream "S" is stalled: 1 messages wait, and it is paused until `+until.Format(time.RFC3339))
		must(s.admin.ResumeConsumer(s.ctx, "S", "C"))
		got.got.Await(t, 1+episode)
	}
	require.Empty(t, got.errs.All())
	require.Len(t, r.Finish(t), 2)
	require.Equal(t, jetstream.StallPaused, stallsOf(r)[1].Reason)
}

// A stall that begins last shows that the others have had the time for a report.
func TestOnlyAStalledReaderAsksAndReports(t *testing.T) {
	t.Parallel()
	server := hawsertest.NewServer(t, hawsertest.JetStream())
	s := newStallSite(t, server.URL(), 1)
	var healthy []*stallReader
	start := func(name string, cfg jetstream.ConsumerConfig) jetstream.Consumer {
		r := s.reader(name, cfg)
		healthy = append(healthy, r)
		return s.consumer(r)
	}
	single := jetstream.ConsumerConfig{MaxAckPending: 1}
	must(start("empty", single).Consume(ackMsg, stallBeat))
	must(start("idle", single).Consume(ackMsg, stallBeat))
	must(jetstream.ConsumeView(start("view", single), func(m *jetstream.MsgView) { _ = m.Ack() }, stallBeat))
	must(jetstream.Work(start("ownAck", single), func(_ context.Context, m *hawser.Msg) error { return m.Ack() }))
	must(jetstream.Work(start("longJob", single), newGate().handle, concurrently(2)))
	for range 3 {
		worker := must(jetstream.Work(start("shared", single), func(context.Context, *hawser.Msg) error {
			time.Sleep(200 * time.Millisecond)
			return nil
		}))
		t.Cleanup(func() {
			worker.Stop()
			<-worker.Done()
		})
	}
	for _, name := range []string{"idle", "view", "ownAck", "longJob"} {
		s.store(name, 3)
	}
	s.store("shared", 50)

	compatible := s.reader("compatible", single, hawser.CompatibleErrors(true))
	must(s.consumer(compatible).Consume(func(jetstream.Msg) {}))
	s.store("compatible", 2)

	cfg, group := single, []jetstream.PullConsumeOpt{stallBeat}
	if server.AtLeast("2.11") {
		cfg.PriorityPolicy, cfg.PriorityGroups = jetstream.PriorityPolicyPinned, []string{"g"}
		group = append(group, jetstream.PullPriorityGroup("g"))
	}
	stalled, standby := s.reader("stalled", cfg), s.reader("stalled", cfg)
	var deliveries testkit.Log[int]
	s.store("stalled", 2)
	must(s.consumer(stalled).Consume(func(m jetstream.Msg) {
		deliveries.Add(numberOf(m))
		_ = m.NakWithDelay(250 * time.Millisecond)
	}, group...))
	deliveries.Await(t, 1)
	if server.AtLeast("2.11") {
		must(s.consumer(standby).Consume(ackMsg, group...))
	}
	require.Equal(t, jetstream.StallMaxAckPending, testkit.AwaitType[*jetstream.StallError](t, stalled.Client).Reason)
	checks := stalled.checks.Load()
	deliveries.Await(t, len(deliveries.All())+6)

	require.Len(t, stallsOf(stalled), 1)
	require.Equal(t, checks, stalled.checks.Load())
	require.Empty(t, standby.Reports.All())
	require.NotZero(t, compatible.checks.Load())
	require.Empty(t, compatible.Reports.All())
	for _, r := range healthy {
		require.Empty(t, r.Reports.All(), r.cfg.Durable)
		require.Zero(t, r.checks.Load(), r.cfg.Durable)
	}
}

func awaitGivenUp(t *testing.T, count int, clients ...*testkit.Client) (reports []*jetstream.MaxDeliverError) {
	testkit.Eventually(t, "the messages are reported", func() bool {
		reports = nil
		for _, c := range clients {
			reports = append(reports, testkit.OfType[*jetstream.MaxDeliverError](c.Reports.All())...)
		}
		total := 0
		for _, report := range reports {
			total += report.Count
		}
		require.LessOrEqual(t, total, count)
		return total == count
	})
	return reports
}

func TestMessagesGivenUpAtMaxDeliverShareAFewReports(t *testing.T) {
	t.Parallel()
	const count = 300
	s := newStallSite(t, hawsertest.NewServer(t, hawsertest.JetStream()).URL(), 1)
	s.store("C", count)
	var clients []*testkit.Client
	for range 2 {
		r := s.reader("C", jetstream.ConsumerConfig{MaxDeliver: 2})
		must(s.consumer(r).Consume(func(m jetstream.Msg) { _ = m.Nak() }))
		clients = append(clients, r.Client)
	}
	reports, listed := awaitGivenUp(t, count, clients...), map[uint64]bool{}
	require.Less(t, len(reports), count/10)
	for _, report := range reports {
		require.Len(t, report.Sequences, min(report.Count, 100))
		for _, sequence := range report.Sequences {
			require.False(t, listed[sequence])
			listed[sequence] = true
		}
	}
}

func TestWhatIsReportedAlreadyIsLeftOutAtMaxDeliver(t *testing.T) {
	b, g := newBench(t), newGate()
	consumer := b.consumer(jetstream.ConsumerConfig{MaxDeliver: 1, AckWait: stallAckWait})
	b.store(0, 2, 0)
	consuming := must(consumer.Consume(func(m jetstream.Msg) {
		g.entered.Add(numberOf(m))
		<-g.pass
		_ = m.Ack()
	}, jetstream.PullMaxMessages(2)))
	g.entered.Await(t, 1)
	b.awaitSent(2)
	consuming.Stop()
	close(g.pass)
	b.AwaitError(t, hawser.ErrSlowConsumer)

	b.store(2, 4, 0)
	must(jetstream.Work(consumer, func(_ context.Context, m *hawser.Msg) error {
		if jobOf(m) == 2 {
			return errJob
		}
		return m.Nak()
	}))
	require.Equal(t, []*jetstream.MaxDeliverError{{Stream: "ORDERS", Consumer: "C", Count: 1, Sequences: []uint64{4}}}, awaitGivenUp(t, 1, b.Client))
	require.True(t, testkit.AwaitType[*jetstream.HandlerError](t, b.Client).GivenUp)
}

func TestAdvisoriesOutlastALinkAndNeedAMaxDeliver(t *testing.T) {
	b := newBench(t)
	var subs testkit.Log[string]
	b.proxy.Filter(hawsertest.ToServer, func(f hawsertest.Frame) bool {
		if strings.Contains(f.Subject, "MAX_DELIVERIES") {
			subs.Add(f.Subject)
		}
		return true
	})
	consume(t, must(b.js.CreateConsumer(b.ctx, "ORDERS", jetstream.ConsumerConfig{Durable: "unlimited"})))
	must(b.consumer(jetstream.ConsumerConfig{MaxDeliver: 1, AckWait: stallAckWait}).Consume(func(m jetstream.Msg) { _ = m.Nak() }))
	b.awaitWaiting(1)
	b.proxy.Cut()
	const subject = "$JS.EVENT.ADVISORY.CONSUMER.MAX_DELIVERIES.ORDERS.C"
	require.Equal(t, []string{subject, subject}, subs.Await(t, 2))
	b.store(0, 1, 0)
	awaitGivenUp(t, 1, b.Client)
}

func TestAReaderThatIsRefusedTheAdvisoriesWorksWithoutNoise(t *testing.T) {
	t.Parallel()
	for _, config := range []string{
		`authorization { users: [{user: u, password: p, permissions: {subscribe: {allow: "_INBOX.>"}}}] }; no_auth_user: u`,
		"max_subscriptions: 2", // for replies and for the pull
	} {
		s := newStallSite(t, hawsertest.NewServer(t, hawsertest.JetStream(), hawsertest.Config(config)).URL(), 1)
		r, got := s.reader("C", jetstream.ConsumerConfig{MaxDeliver: 1}), new(tally)
		must(s.consumer(r).Consume(got.handle, got.onError()))
		s.store("C", 2)
		got.expect(t, []int{0, 1})
		require.Empty(t, got.errs.All(), config)
		require.Empty(t, r.Finish(t), config)
	}
}

func TestABusyWorkerKeepsItsPin(t *testing.T) {
	b, first, standby := newBench(t), newGate(), newGate()
	cfg := jetstream.ConsumerConfig{
		Durable: "C", PriorityGroups: []string{"g"}, PriorityPolicy: jetstream.PriorityPolicyPinned, PinnedTTL: 2 * time.Second,
	}
	consumer, err := b.js.CreateConsumer(b.ctx, "ORDERS", cfg)
	if !b.server.AtLeast("2.11") {
		require.ErrorIs(t, err, errors.ErrUnsupported)
		return
	}
	require.NoError(t, err)
	pulls := b.pulls()
	b.store(0, 2, 0)
	worker := must(jetstream.Work(consumer, first.handle, jetstream.PullPriorityGroup("g")))
	first.entered.Await(t, 1)
	pin := b.info().PriorityGroups[0].PinnedClientID
	must(jetstream.Work(must(b.admin.Consumer(b.ctx, "ORDERS", "C")), standby.handle, jetstream.PullPriorityGroup("g")))

	pulls.Await(t, 3)
	worker.Drain()
	pulls.Await(t, 6) // a renewal comes each quarter of the PinnedTTL
	info := b.info()
	require.Equal(t, pin, info.PriorityGroups[0].PinnedClientID)
	require.EqualValues(t, 1, info.Delivered.Consumer)

	close(first.pass)
	testkit.Receive(t, worker.Done())
	require.NoError(t, must(b.admin.Stream(b.ctx, "ORDERS")).UnpinConsumer(b.ctx, "C", "g"))
	require.Equal(t, []int{1}, standby.entered.Await(t, 1))
	close(standby.pass)
	require.Empty(t, b.Finish(t))
}

func TestAnAdvisoryOfAnotherDomainIsPassedOver(t *testing.T) {
	t.Parallel()
	s := newStallSite(t, hawsertest.NewServer(t, hawsertest.JetStream(), hawsertest.Config("jetstream { domain: hub }")).URL(), 1)
	r := s.reader("C", jetstream.ConsumerConfig{MaxDeliver: 1})
	must(s.consumer(r).Consume(func(m jetstream.Msg) { _ = m.Nak() }))
	for _, body := range []string{`{"stream_seq":7,"domain":"leaf"}`, `{"domain":"hub"}`, "no JSON"} {
		require.NoError(t, r.Publish("$JS.EVENT.ADVISORY.CONSUMER.MAX_DELIVERIES.S.C", []byte(body)))
	}
	require.NoError(t, r.Flush())
	s.store("C", 1)
	require.Equal(t, []uint64{1}, awaitGivenUp(t, 1, r.Client)[0].Sequences)
}
