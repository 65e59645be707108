package jetstream_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
)

// A timerBench adds the stream JOBS, which has the subjects jobs.> and timers.>.
type timerBench struct {
	*bench
	stream jetstream.Stream
}

func jobsWithTimers() jetstream.StreamConfig {
	return jetstream.StreamConfig{Name: "JOBS", Subjects: []string{"jobs.>", "timers.>"}, AllowMsgSchedules: true}
}

func job(data string) *hawser.Msg {
	return &hawser.Msg{Subject: "jobs.due", Data: []byte(data), Header: hawser.Header{}}
}

// withTimers runs test, unless the server is too old, which must then be the error of both calls.
func withTimers(t *testing.T, cfg jetstream.StreamConfig, test func(timerBench)) {
	b := newBench(t)
	if b.server.AtLeast("2.12") {
		test(timerBench{b, must(b.admin.CreateStream(b.ctx, cfg))})
		return
	}
	for _, timer := range []string{"orders.timer", "timers.1"} {
		require.ErrorIs(t, jetstream.Schedule(b.ctx, b.js, timer, time.Now(), job("")), errors.ErrUnsupported)
		require.ErrorContains(t, errorOf(jetstream.CancelSchedule(b.ctx, b.js, timer)), "timers (needs 2.12)")
	}
}

func (b timerBench) set(timer string, at time.Time, data string, opts ...jetstream.ScheduleOpt) error {
	return jetstream.Schedule(b.ctx, b.js, timer, at, job(data), opts...)
}

func (b timerBench) cancel(timer string) bool {
	return must(jetstream.CancelSchedule(b.ctx, b.js, timer))
}

// requireSet checks what a timer waits with.
func (b timerBench) requireSet(timer string, at time.Time, data string) {
	b.t.Helper()
	m := must(b.stream.GetLastMsgForSubject(b.ctx, timer))
	require.Equal(b.t, data, string(m.Data))
	require.Equal(b.t, "@at "+at.UTC().Format(time.RFC3339), m.Header.Get(jetstream.ScheduleHeader))
}

func (b timerBench) count(filter string) (n int) {
	for _, count := range must(b.stream.Info(b.ctx, jetstream.WithSubjectFilter(filter))).State.Subjects {
		n += int(count)
	}
	return n
}

func (b timerBench) awaitFired() {
	testkit.Eventually(b.t, "the timers have fired", func() bool { return b.count("timers.>") == 0 })
}

func inAnHour() time.Time { return time.Now().Add(time.Hour).Truncate(time.Second) }

func TestEachOf400TimersRunsOnceAndNotEarly(t *testing.T) {
	t.Parallel()
	for _, retention := range []jetstream.RetentionPolicy{jetstream.LimitsPolicy, jetstream.WorkQueuePolicy} {
		t.Run(retention.String(), func(t *testing.T) {
			cfg := jobsWithTimers()
			cfg.Retention = retention
			withTimers(t, cfg, func(b timerBench) {
				const count = 400
				var ran testkit.Log[string]
				unfiltered := must(b.js.CreateConsumer(b.ctx, "JOBS", jetstream.ConsumerConfig{Durable: "C"}))
				must(jetstream.Work(unfiltered, func(_ context.Context, m *hawser.Msg) error {
					if at := must(time.Parse(time.RFC3339Nano, string(m.Data))); time.Now().Before(at) {
						t.Errorf("a job for %v ran early", at)
					}
					ran.Add(m.Header.Get(jetstream.SchedulerHeader))
					return nil
				}))
				var want []string
				for i := range count {
					at := time.Now().Add(500 * time.Millisecond)
					want = append(want, fmt.Sprint("timers.", i))
					require.NoError(t, b.set(want[i], at, at.Format(time.RFC3339Nano)))
				}
				require.ElementsMatch(t, want, ran.Await(t, count))
				require.EqualValues(t, 2*count, must(b.stream.Info(b.ctx)).State.LastSeq)
			})
		})
	}
}

func TestATimerKeepsItsMessageUnlessItIsReplaced(t *testing.T) {
	withTimers(t, jobsWithTimers(), func(b timerBench) {
		at := inAnHour()
		var calls atomic.Int32
		traced := testkit.Connect(t, b.server.URL(), hawser.Outgoing(func(next hawser.HandlerFunc) hawser.HandlerFunc {
			return func(ctx context.Context, m *hawser.Msg) error {
				if strings.HasPrefix(m.Subject, "timers.") {
					m.Header.Set("traceparent", fmt.Sprint(calls.Add(1)))
				}
				return next(ctx, m)
			}
		}))
		b.js = must(jetstream.New(traced.Conn, jetstream.WithAutoMsgID()))
		require.NoError(t, b.set("timers.1", at.Add(-time.Second+1), "a"))
		require.NoError(t, b.set("timers.1", at, "a"))
		require.EqualValues(t, 1, must(b.stream.Info(b.ctx)).State.LastSeq)

		otherHeader, otherSubject := job("a"), job("a")
		otherHeader.Header.Set("Tenant", "7")
		otherSubject.Subject = "jobs.other"
		for _, other := range []*hawser.Msg{job("b"), otherHeader, otherSubject} {
			require.ErrorIs(t, jetstream.Schedule(b.ctx, b.js, "timers.1", at, other), jetstream.ErrTimerSet)
		}
		require.Equal(t, hawser.Header{"Tenant": {"7"}}, otherHeader.Header)
		b.requireSet("timers.1", at, "a")

		// Each state comes twice, so the stream knows its id the second time.
		for range 2 {
			require.NoError(t, b.set("timers.1", at.Add(time.Minute), "a"))
			b.requireSet("timers.1", at.Add(time.Minute), "a")
			require.NoError(t, b.set("timers.1", at, "b", jetstream.ScheduleReplace()))
			b.requireSet("timers.1", at, "b")
			require.ErrorIs(t, b.set("timers.1", at, "a"), jetstream.ErrTimerSet)
			require.True(t, b.cancel("timers.1"))
			require.False(t, b.cancel("timers.1"))
			require.Zero(t, b.count(">"))
			require.NoError(t, b.set("timers.1", at, "a"))
			b.requireSet("timers.1", at, "a")
		}
	})
}

func TestOneOfSeveralCallersSetsATimer(t *testing.T) {
	withTimers(t, jobsWithTimers(), func(b timerBench) {
		at := inAnHour()
		errs := make([]error, 8)
		var callers sync.WaitGroup
		for i := range errs {
			callers.Go(func() { errs[i] = b.set("timers.1", at, strconv.Itoa(i/2)) })
		}
		callers.Wait()
		winner := string(must(b.stream.GetLastMsgForSubject(b.ctx, "timers.1")).Data)
		for i, err := range errs {
			if strconv.Itoa(i/2) == winner {
				require.NoError(t, err)
			} else {
				require.ErrorIs(t, err, jetstream.ErrTimerSet)
			}
		}
	})
}

func TestATimerThatHasFiredIsFreeButIgnoresARepeat(t *testing.T) {
	cfg := jobsWithTimers()
	cfg.AllowMsgTTL = true
	withTimers(t, cfg, func(b timerBench) {
		past := time.Now().Add(-time.Minute)
		msg := job("a")
		msg.Header.Set(jetstream.MsgTTLHeader, "1h")
		require.NoError(t, jetstream.Schedule(b.ctx, b.js, "timers.1", past, msg))
		require.False(t, b.cancel("timers.1"), "it is due")
		b.awaitFired()
		require.NoError(t, jetstream.Schedule(b.ctx, b.js, "timers.1", past, msg))
		require.Equal(t, 1, b.count(">"))

		fired := must(b.stream.GetLastMsgForSubject(b.ctx, "jobs.due"))
		require.Equal(t, "1h", fired.Header.Get(jetstream.MsgTTLHeader))
		again := &hawser.Msg{Subject: fired.Subject, Header: fired.Header, Data: fired.Data}
		require.NoError(t, jetstream.Schedule(b.ctx, b.js, "timers.1", past.Add(time.Second), again))
		require.Equal(t, "timers.1", again.Header.Get(jetstream.SchedulerHeader))

		at := inAnHour()
		require.NoError(t, b.set("timers.1", at, "b", jetstream.ScheduleReplace()), "after the one that is due")
		require.Equal(t, 2, b.count("jobs.>"))
		b.requireSet("timers.1", at, "b")
	})
}

// The server rebuilds its duplicate window from stored messages, and a firing purges the timer.
func TestARestartForgetsATimerThatHasFired(t *testing.T) {
	withTimers(t, jobsWithTimers(), func(b timerBench) {
		past := time.Now().Add(-time.Minute)
		require.NoError(t, b.set("timers.1", past, "a"))
		b.awaitFired()
		b.restart()
		require.NoError(t, b.set("timers.1", past, "a"))
		b.awaitFired()
		require.Equal(t, 2, b.count("jobs.>"))
		for _, sequence := range []uint64{2, 4} {
			require.Equal(t, "timers.1", must(b.stream.GetMsg(b.ctx, sequence)).Header.Get(jetstream.SchedulerHeader))
		}
	})
}

func TestScheduleRefusesAStreamThatCouldDropTheTimer(t *testing.T) {
	type config = jetstream.StreamConfig
	transform := func(source, destination string) func(*config) {
		return func(c *config) {
			c.SubjectTransform = &jetstream.SubjectTransformConfig{Source: source, Destination: destination}
		}
	}
	withTimers(t, jobsWithTimers(), func(b timerBench) {
		timer := "timers." + strings.Repeat("x", 300)
		try := func(change func(*config), opts ...jetstream.ScheduleOpt) error {
			cfg := jobsWithTimers()
			cfg.Storage = jetstream.MemoryStorage // files can outlast a second deletion
			change(&cfg)
			require.NoError(t, b.admin.DeleteStream(b.ctx, "JOBS"))
			must(b.admin.CreateStream(b.ctx, cfg))
			err := b.set(timer, inAnHour(), "a", opts...)
			require.Equal(t, err == nil, b.count(">") == 1, err)
			return err
		}
		for setting, change := range map[string]func(*config){
			"InterestPolicy":   func(c *config) { c.Retention = jetstream.InterestPolicy },
			"MaxAge":           func(c *config) { c.MaxAge = time.Hour + 30*time.Second },
			"MaxMsgs":          func(c *config) { c.MaxMsgs = 1000 },
			"MaxBytes":         func(c *config) { c.MaxBytes = 1 << 20 },
			"MaxMsgSize":       func(c *config) { c.MaxMsgSize = 300 },
			"NoAck":            func(c *config) { c.NoAck = true },
			"SubjectTransform": transform("timers.>", "stored.>"),
		} {
			err := try(change)
			require.ErrorIs(t, err, jetstream.ErrInvalidOption, setting)
			require.ErrorContains(t, err, setting)
			evicts := setting == "MaxMsgs" || setting == "MaxBytes"
			require.Equal(t, evicts, try(change, jetstream.ScheduleAllowEviction()) == nil, setting)
		}
		err := try(func(c *config) { c.AllowMsgSchedules = false })
		require.ErrorIs(t, err, jetstream.ErrMessageSchedulesDisabled)
		require.ErrorContains(t, err, "AllowMsgSchedules")
		require.ErrorIs(t, try(func(c *config) { c.Subjects = []string{"jobs.>"} }), jetstream.ErrStreamNotFound)
		require.ErrorIs(t, try(func(c *config) { c.Subjects = []string{"timers.>"} }), jetstream.ErrScheduleTargetInvalid)

		require.NoError(t, try(func(c *config) { c.MaxAge = 2 * time.Hour }))
		require.NoError(t, try(func(c *config) { c.MaxMsgsPerSubject, c.DenyDelete = 1, true }))
		require.True(t, b.cancel(timer))
		require.NoError(t, try(transform("jobs.>", "stored.>")))
		require.NoError(t, b.set(timer, time.Now().Add(-time.Minute), "a"))
		b.awaitFired()
		require.Equal(t, 1, b.count("stored.due"))

		cfg := b.stream.CachedInfo().Config
		cfg.Sealed = true
		if _, err := b.admin.UpdateStream(b.ctx, cfg); err == nil { // which not every server allows
			require.ErrorContains(t, b.set(timer, inAnHour(), "a"), "Sealed")
		}
	})
}

func TestScheduleRefusesBadArguments(t *testing.T) {
	withTimers(t, jobsWithTimers(), func(b timerBench) {
		for _, at := range []time.Time{{}, time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)} {
			require.ErrorIs(t, b.set("timers.1", at, "a"), jetstream.ErrInvalidOption)
			require.ErrorIs(t, errorOf(b.js.Publish(b.ctx, "timers.1", nil, jetstream.WithScheduleAt(at))), jetstream.ErrInvalidOption)
		}
		for _, key := range []string{jetstream.MsgRollup, jetstream.ExpectedLastSeqHeader, jetstream.ScheduleSourceHeader} {
			msg := job("a")
			msg.Header.Set(key, "1")
			require.ErrorContains(t, jetstream.Schedule(b.ctx, b.js, "timers.1", inAnHour(), msg), key)
		}
		require.ErrorIs(t, jetstream.Schedule(b.ctx, b.js, "timers.1", inAnHour(), nil), hawser.ErrInvalidMsg)
		require.ErrorIs(t, jetstream.Schedule(b.ctx, b.js, "timers.1", inAnHour(), &hawser.Msg{}), jetstream.ErrInvalidSubject)
		require.ErrorIs(t, b.set("jobs.due", inAnHour(), "a"), jetstream.ErrScheduleTargetInvalid)

		must(b.js.Publish(b.ctx, "jobs.waiting", nil))
		require.ErrorContains(t, b.set("jobs.waiting", inAnHour(), "a", jetstream.ScheduleReplace()), "ordinary messages")
		require.False(t, b.cancel("jobs.waiting"))
		for _, timer := range []string{"", "jobs.*", ">"} {
			require.ErrorIs(t, b.set(timer, inAnHour(), "a"), jetstream.ErrInvalidSubject)
			require.ErrorIs(t, errorOf(jetstream.CancelSchedule(b.ctx, b.js, timer)), jetstream.ErrInvalidSubject)
		}
		require.Equal(t, 1, b.count(">"))
	})
}

func TestANewTimerTakesTwoRoundTrips(t *testing.T) {
	withTimers(t, jobsWithTimers(), func(b timerBench) {
		require.NoError(t, b.set("timers.1", inAnHour(), "a"))
		before := b.Conn.Stats().OutMsgs
		require.NoError(t, b.set("timers.2", inAnHour(), "a"))
		require.EqualValues(t, 2, b.Conn.Stats().OutMsgs-before)
	})
}

// losing runs call, drops the first frame for it that has the text, and cuts the link after meanwhile.
func (b timerBench) losing(text string, meanwhile, call func()) {
	dropped := b.proxy.DropNext(hawsertest.ToClient, func(f hawsertest.Frame) bool { return bytes.Contains(f.Data, []byte(text)) })
	done := make(chan struct{})
	go func() {
		defer close(done)
		call()
	}()
	testkit.Receive(b.t, dropped)
	meanwhile()
	b.proxy.Cut()
	testkit.Receive(b.t, done)
}

func TestTimersOutlastLostReplies(t *testing.T) {
	const ack, purged = `{"stream":"JOBS"`, `"purged"`
	withTimers(t, jobsWithTimers(), func(b timerBench) {
		var (
			cancelled bool
			err       error
		)
		b.losing(ack, b.awaitFired, func() { err = b.set("timers.1", time.Now().Add(-time.Minute), "a") })
		require.NoError(t, err)
		require.Equal(t, 1, b.count(">"), "it has fired, and is not set again")

		at := inAnHour()
		b.losing(ack, func() {}, func() { err = b.set("timers.1", at, "b") })
		require.NoError(t, err)
		b.requireSet("timers.1", at, "b")

		b.losing(purged, func() {}, func() { cancelled, err = jetstream.CancelSchedule(b.ctx, b.js, "timers.1") })
		require.NoError(t, err)
		require.True(t, cancelled)
		require.Zero(t, b.count("timers.>"))
	})
}

// afterRequest returns a client that calls f once, between a request that matches and its result.
func (b timerBench) afterRequest(matches func(*hawser.Msg) bool, f func()) jetstream.JetStream {
	f = sync.OnceFunc(f)
	client := testkit.Connect(b.t, b.server.URL(), hawser.Outgoing(func(next hawser.HandlerFunc) hawser.HandlerFunc {
		return func(ctx context.Context, m *hawser.Msg) error {
			err := next(ctx, m)
			if matches(m) {
				f()
			}
			return err
		}
	}))
	return must(jetstream.New(client.Conn, jetstream.WithDefaultTimeout(testkit.Patience)))
}

func TestCancelClaimsNothingOfATimerThatBecameDueMeanwhile(t *testing.T) {
	withTimers(t, jobsWithTimers(), func(b timerBench) {
		at := time.Now().Add(3 * time.Second).Truncate(time.Second)
		require.NoError(t, b.set("timers.1", at, "a"))
		js := b.afterRequest(func(m *hawser.Msg) bool { return strings.Contains(m.Subject, ".PURGE.") }, func() { time.Sleep(time.Until(at)) })
		cancelled, err := jetstream.CancelSchedule(b.ctx, js, "timers.1")
		require.ErrorIs(t, err, jetstream.ErrCancelOutcomeUnknown)
		require.False(t, cancelled)
	})
}

func TestATimerOutlastsAClusterThatHasYetToLearnOfItsStream(t *testing.T) {
	t.Parallel()
	ctx, server := testkit.Context(t), hawsertest.NewCluster(t, 3, hawsertest.JetStream(), hawsertest.Version("v2.15.3")).Servers()[0]
	proxy := hawsertest.NewProxy(t, server.URL())
	js := must(jetstream.New(testkit.Connect(t, proxy.URL()).Conn))
	must(js.CreateStream(ctx, jobsWithTimers()))
	asked := proxy.DropNext(hawsertest.ToServer, func(f hawsertest.Frame) bool { return f.Subject == "$JS.API.STREAM.NAMES" })
	set := make(chan error)
	go func() { set <- jetstream.Schedule(ctx, js, "timers.1", inAnHour(), job("a")) }()
	const early = `{"total":0,"offset":0,"limit":1024,"streams":null}`
	require.NoError(t, testkit.Connect(t, server.URL()).Publish(testkit.Receive(t, asked).Reply, []byte(early)))
	require.NoError(t, testkit.Receive(t, set))
}

func TestCancelDoesNotTakeAPurgeThatActedForOneThatDidNot(t *testing.T) {
	const unavailable = `{"error":{"code":503,"err_code":10008,"description":"JetStream system temporarily unavailable"}}`
	for name, tc := range map[string]struct {
		answers []string
		want    error
	}{
		"the leader stops":         {[]string{`{"error":{"code":500,"err_code":10051,"description":"stream closed"}}`}, jetstream.ErrCancelOutcomeUnknown},
		"a node knows no leader":   {[]string{unavailable}, nil},
		"two leaders carry it out": {[]string{`{"success":true,"purged":0}`}, nil},
		"the repeat is refused":    {[]string{unavailable, `{"error":{"code":404,"err_code":10059,"description":"stream not found"}}`}, jetstream.ErrCancelOutcomeUnknown},
	} {
		t.Run(name, func(t *testing.T) {
			withTimers(t, jobsWithTimers(), func(b timerBench) {
				require.NoError(t, b.set("timers.1", inAnHour(), "a"))
				answers := tc.answers
				b.proxy.Filter(hawsertest.ToServer, func(f hawsertest.Frame) bool {
					if !strings.Contains(f.Subject, ".PURGE.") || len(answers) == 0 {
						return true
					}
					assert.NoError(t, b.stream.Purge(b.ctx))
					assert.NoError(t, b.admin.Conn().Publish(f.Reply, []byte(answers[0])))
					answers = answers[1:]
					return false
				})
				cancelled, err := jetstream.CancelSchedule(b.ctx, b.js, "timers.1")
				require.ErrorIs(t, err, tc.want)
				require.Equal(t, tc.want == nil, cancelled)
			})
		})
	}
}

func TestAReplacementThatTheOldTimerTakesAlongIsSetAgain(t *testing.T) {
	withTimers(t, jobsWithTimers(), func(b timerBench) {
		due := time.Now().Add(3 * time.Second).Truncate(time.Second)
		require.NoError(t, b.set("timers.1", due, "a"))
		replaces := func(m *hawser.Msg) bool { return m.Header.Get(jetstream.ExpectedLastSubjSeqHeader) == "1" }
		purged := false
		js := b.afterRequest(replaces, func() { // as the job of the old one does, if the server had picked it
			time.Sleep(time.Until(due))
			purged = b.stream.Purge(b.ctx, jetstream.WithPurgeSubject("timers.1")) == nil
		})
		at := inAnHour()
		require.NoError(t, jetstream.Schedule(b.ctx, js, "timers.1", at, job("b"), jetstream.ScheduleReplace()))
		require.True(t, purged)
		b.requireSet("timers.1", at, "b")
	})
}
