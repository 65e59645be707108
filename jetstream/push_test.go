package jetstream_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
)

func (b *bench) push(cfg jetstream.ConsumerConfig) jetstream.PushConsumer {
	cfg.Durable, cfg.DeliverSubject = "C", "deliver"
	return must(b.js.CreatePushConsumer(b.ctx, "ORDERS", cfg))
}

func TestPushConsumerResumesAndEndsWhenDeleted(t *testing.T) {
	b := newBench(t)
	ephemeral := jetstream.ConsumerConfig{Name: "C", DeliverSubject: "deliver", IdleHeartbeat: 200 * time.Millisecond, InactiveThreshold: time.Hour}
	c, got := must(b.js.CreatePushConsumer(b.ctx, "ORDERS", ephemeral)), new(tally)
	cc := must(c.Consume(got.handle, got.onError()))
	require.Equal(t, jetstream.ErrConsumerAlreadyConsuming, failure(c.Consume(got.handle)))
	b.store(0, 10, 0)
	got.expect(t, upTo(0, 10))
	require.NoError(t, b.ForceReconnect())
	require.NoError(t, b.Flush())
	b.store(10, 20, 0)
	got.expect(t, upTo(0, 20))

	b.proxy.Filter(hawsertest.ToClient, func(f hawsertest.Frame) bool { return f.Subject != "deliver" })
	require.Equal(t, jetstream.ErrNoHeartbeat, got.errs.Await(t, 1)[0])
	cc.Drain()
	testkit.Receive(t, cc.Closed())

	cc = must(c.Consume(got.handle))
	require.NoError(t, b.admin.DeleteConsumer(b.ctx, "ORDERS", "C"))
	testkit.Receive(t, cc.Closed())
	b.AwaitError(t, jetstream.ErrConsumerDeleted)
}

func TestPushConsumerWhoseSubjectIsForbiddenEndsWithTheCause(t *testing.T) {
	b := newBench(t, hawsertest.Config(`no_auth_user: u
		authorization { users: [{user: u, password: p, permissions: {subscribe: {deny: deliver}}}] }`))
	got := new(tally)
	cc := must(b.push(jetstream.ConsumerConfig{}).Consume(got.handle, got.onError()))
	testkit.Receive(t, cc.Closed())
	require.ErrorIs(t, got.errs.Await(t, 1)[0], hawser.ErrPermissionViolation)
}

func TestPushFlowControlFollowsTheHandler(t *testing.T) {
	b := newBench(t)
	b.store(0, 200, 50_000)
	var stalled testkit.Log[bool]
	b.proxy.Filter(hawsertest.ToClient, func(f hawsertest.Frame) bool {
		if strings.Contains(string(f.Header), "Stalled") {
			stalled.Add(true)
		}
		return true
	})
	got, gate := new(tally), make(chan struct{})
	must(b.push(jetstream.ConsumerConfig{FlowControl: true, IdleHeartbeat: 200 * time.Millisecond}).
		Consume(func(m jetstream.Msg) {
			<-gate
			got.handle(m)
		}))
	stalled.Await(t, 1)
	require.Less(t, must(b.admin.PushConsumer(b.ctx, "ORDERS", "C")).CachedInfo().NumAckPending, 100)
	close(gate)
	got.expect(t, upTo(0, 200))
}

func TestPushGroupSharesTheWork(t *testing.T) {
	b := newBench(t)
	var first, second tally
	must(b.push(jetstream.ConsumerConfig{DeliverGroup: "q"}).Consume(first.handle))
	must(must(b.js.PushConsumer(b.ctx, "ORDERS", "C")).Consume(second.handle))
	require.NoError(t, b.Flush())
	b.store(0, 100, 0)
	testkit.Eventually(t, "all are handled", func() bool { return len(first.got.All())+len(second.got.All()) == 100 })
	require.ElementsMatch(t, upTo(0, 100), append(first.got.Await(t, 1), second.got.Await(t, 1)...))
}

func TestPushWithoutBackPressureReportsItsDrops(t *testing.T) {
	b := newBench(t)
	gate := make(chan struct{})
	defer close(gate)
	must(b.push(jetstream.ConsumerConfig{AckPolicy: jetstream.AckNonePolicy}).Consume(func(jetstream.Msg) { <-gate }))
	b.store(0, 72, 1_000_000)
	b.AwaitError(t, hawser.ErrSlowConsumer)
}
