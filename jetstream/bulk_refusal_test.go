package jetstream_test

import (
	"fmt"
	"slices"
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

// bulkWindow is the most messages that a BulkPublisher has in flight.
const bulkWindow = 2000

// mayPublish configures the user of a bench, who has these rights to publish, and a user admin.
func mayPublish(rights string) hawsertest.Option {
	return hawsertest.Config(`no_auth_user: u
		authorization { users: [{user: admin, password: p}, {user: u, password: p, permissions: {publish: ` + rights + `}}] }`)
}

// A listenedLoader has a plain subscriber on its subjects.
type listenedLoader struct {
	*loader
	listener *testkit.Client
	heard    *testkit.Log[*hawser.Msg]
}

// listened makes the publisher after the given change of ORDERS, which may be nil.
func listened(b *bench, change func(*jetstream.StreamConfig)) *listenedLoader {
	if change != nil {
		b.changeOrders(change)
	}
	l := &listenedLoader{listener: testkit.Connect(b.t, b.server.URL())}
	l.heard = l.listener.Record(b.t, "orders.>")
	require.NoError(b.t, l.listener.Flush())
	l.loader = &loader{bench: b, bulk: must(jetstream.NewBulkPublisher(b.ctx, b.js, "ORDERS"))}
	return l
}

// received returns the numbers that the subscriber has got, and counts its empty messages.
func (l *listenedLoader) received() (numbers []int, empty int) {
	l.listener.Settle(l.t)
	require.NoError(l.t, l.Flush())
	require.NoError(l.t, l.listener.Shutdown(l.ctx))
	all := l.heard.All()
	full := slices.DeleteFunc(slices.Clone(all), func(m *hawser.Msg) bool { return len(m.Data) == 0 })
	return numbersIn(full), len(all) - len(full)
}

// loadSpoiled publishes count messages, spoils one in 50, and requires that just those are handed back.
func (l *loader) loadSpoiled(count int, spoil func(*hawser.Msg)) (good []int, loss *hawser.LossError) {
	var bad []int
	for i := range count {
		m := &hawser.Msg{Subject: "orders.a", Data: []byte(strconv.Itoa(i))}
		if i%50 == 49 {
			spoil(m)
			bad = append(bad, i)
		} else {
			good = append(good, i)
		}
		require.NoError(l.t, l.bulk.PublishMsg(l.ctx, m))
	}
	loss = lossIn(l.t, l.bulk.Close(l.ctx))
	require.Equal(l.t, bad, numbersIn(loss.Unsent))
	require.Empty(l.t, loss.Unconfirmed)
	require.Equal(l.t, good, l.stored())
	require.EqualValues(l.t, len(bad), l.Health().Lost)
	return good, loss
}

func TestBulkSendsEachMessageOnceIfItForeseesRefusals(t *testing.T) {
	t.Parallel()
	for name, spoil := range map[string]func(*hawser.Msg){
		"size":     func(m *hawser.Msg) { m.Data = append(m.Data, strings.Repeat(" ", 300)...) },
		"sequence": func(m *hawser.Msg) { m.Header = hawser.Header{jetstream.ExpectedLastSubjSeqHeader: {"99999"}} },
	} {
		t.Run(name, func(t *testing.T) {
			l := listened(newBatchBench(t), func(cfg *jetstream.StreamConfig) { cfg.MaxMsgSize = 300 })
			_, loss := l.loadSpoiled(5000, spoil)
			require.ErrorAs(t, loss, new(*jetstream.APIError))
			numbers, empty := l.received()
			require.Equal(t, upTo(0, 5000), numbers)
			require.Zero(t, empty)
		})
	}
}

func TestBulkRepeatsAtMostOneWindowForOtherRefusals(t *testing.T) {
	l := listened(newBatchBench(t), nil)
	_, loss := l.loadSpoiled(5000, func(m *hawser.Msg) { m.Header = hawser.Header{jetstream.ExpectedStreamHeader: {"OTHER"}} })
	require.ErrorAs(t, loss, new(*jetstream.APIError))
	numbers, empty := l.received()
	require.LessOrEqual(t, len(numbers), 5000+bulkWindow)
	require.Zero(t, empty)
}

func TestBulkLosesOnlyTheMessagesThatAreDenied(t *testing.T) {
	t.Parallel()
	for _, fast := range []bool{true, false} {
		t.Run(fmt.Sprint("fast=", fast), func(t *testing.T) {
			b := newBatchBench(t, mayPublish(`{deny: "orders.secret"}`))
			l := listened(b, func(cfg *jetstream.StreamConfig) { cfg.AllowBatchPublish = fast })
			good, loss := l.loadSpoiled(5000, func(m *hawser.Msg) { m.Subject = "orders.secret" })
			require.ErrorIs(t, loss, hawser.ErrPermissionViolation)
			numbers, empty := l.received()
			require.Zero(t, empty)
			if fast {
				require.LessOrEqual(t, len(numbers), len(good)+bulkWindow)
			} else {
				require.Equal(t, good, numbers)
			}
		})
	}
}

func TestBulkHandsBackADeniedMessageAtAnyPlaceInItsBatch(t *testing.T) {
	b := newBatchBench(t, mayPublish(`{deny: "orders.secret"}`))
	var stored []int
	for round, places := range []string{"x", "xoo", "oox", "oxxx", "xxxx"} {
		bulk, denied := must(jetstream.NewBulkPublisher(b.ctx, b.js, "ORDERS")), []int{}
		for i, place := range places {
			number, subject := 10*round+i, "orders.a"
			if place == 'x' {
				subject, denied = "orders.secret", append(denied, number)
			} else {
				stored = append(stored, number)
			}
			require.NoError(t, bulk.Publish(b.ctx, subject, []byte(strconv.Itoa(number))))
		}
		loss := lossIn(t, bulk.Close(b.ctx))
		require.Equal(t, denied, numbersIn(loss.Unsent), places)
		require.Empty(t, loss.Unconfirmed, places)
	}
	require.Equal(t, stored, b.stored())
}

// The acks of the messages before the change arrive after the denials of those that follow it.
func TestBulkTellsTheTruthWhenItsSubjectIsDeniedMidway(t *testing.T) {
	t.Parallel()
	for _, fast := range []bool{true, false} {
		t.Run(fmt.Sprint("fast=", fast), func(t *testing.T) {
			b := newBatchBench(t, mayPublish(`{deny: "orders.secret"}`))
			l := listened(b, func(cfg *jetstream.StreamConfig) { cfg.AllowBatchPublish = fast })
			reloaded := make(chan error, 1)
			l.proxy.Filter(hawsertest.ToServer, func(f hawsertest.Frame) bool {
				if string(f.Data) == "50" && len(reloaded) == 0 {
					l.heard.Await(t, 50)
					reloaded <- l.server.Reload(mayPublish(`{deny: "orders.a"}`))
				}
				return true
			})
			l.load(0, 100, 0)
			err := l.bulk.Close(l.ctx)
			require.NoError(t, testkit.Receive(t, reloaded))
			require.ErrorIs(t, err, hawser.ErrPermissionViolation)
			require.Equal(t, upTo(50, 100), numbersIn(lossIn(t, err).Unsent))
			l.requireAccounted(100, err)
		})
	}
}

func TestBulkReturnsToBatchesAfterARefusal(t *testing.T) {
	l := listened(newBatchBench(t), func(cfg *jetstream.StreamConfig) { cfg.MaxMsgSize = 300 })
	var singles atomic.Int64
	l.proxy.Filter(hawsertest.ToServer, func(f hawsertest.Frame) bool {
		if f.Subject == "orders.a" && !strings.HasSuffix(f.Reply, ".$FI") {
			singles.Add(1)
		}
		return true
	})
	l.load(0, 1, 400)
	l.load(1, 3000, 0)
	l.requireAccounted(3000, l.bulk.Close(l.ctx))
	require.EqualValues(t, bulkWindow, singles.Load())
}

func TestBulkEndsItsBatchesWithTheProgramsOwnMessages(t *testing.T) {
	l := listened(newBatchBench(t, mayPublish(`["orders.>", "$JS.API.>"]`)), nil)
	from := 0
	for _, count := range []int{1, 2, 500, 501} {
		l.load(from, from+count, 0)
		require.NoError(t, l.bulk.Flush(l.ctx))
		l.load(from+count, from+2*count, 0)
		from += 2 * count
		l.heard.Await(t, from) // without a Flush
	}
	require.NoError(t, l.bulk.Close(l.ctx))
	numbers, empty := l.received()
	require.Equal(t, upTo(0, from), numbers)
	require.Zero(t, empty)
	require.Empty(t, l.Finish(t))
}

func TestBulkAsksWhatALostLinkHasStoredOutOfSight(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		rights string
		hidden bool
	}{
		"with a trace":    {`">"`, true},
		"without a trace": {`["orders.>", "$JS.API.>"]`, false},
	} {
		t.Run(name, func(t *testing.T) {
			l := listened(newBatchBench(t, mayPublish(c.rights)), nil)
			l.proxy.CutAfter(hawsertest.ToServer, 20_000)
			l.load(0, 1000, 0)
			require.NoError(t, l.bulk.Close(l.ctx))
			require.Equal(t, upTo(0, 1000), l.stored())
			numbers, empty := l.received()
			require.Equal(t, upTo(0, 1000), numbers)
			require.Equal(t, c.hidden, empty == 0)
			require.Empty(t, testkit.Matching(l.Finish(t), hawser.ErrPermissionViolation))
		})
	}
}

func TestBulkResumesOnAnImportedStream(t *testing.T) {
	t.Parallel()
	server := hawsertest.NewServer(t, hawsertest.Version("v2.15.3"), hawsertest.JetStream(), hawsertest.Config(`accounts {
		A { jetstream: enabled, users: [{user: a, password: p}],
			exports: [{service: "$JS.API.>"}, {service: "orders.>", response_type: stream}] }
		B { users: [{user: b, password: p}],
			imports: [{service: {account: A, subject: "$JS.API.>"}, to: "A.API.>"}, {service: {account: A, subject: "orders.>"}}] }
	}`))
	b := &bench{t: t, ctx: testkit.Context(t), proxy: hawsertest.NewProxy(t, server.URL())}
	b.admin = must(jetstream.New(testkit.Connect(t, server.URL(), hawser.UserInfo("a", "p")).Conn))
	b.js = must(jetstream.NewWithAPIPrefix(testkit.Connect(t, b.proxy.URL(), hawser.UserInfo("b", "p")).Conn, "A.API"))
	cfg := orders()
	cfg.AllowBatchPublish = true
	must(b.admin.CreateStream(b.ctx, cfg))
	l := &loader{bench: b, bulk: must(jetstream.NewBulkPublisher(b.ctx, b.js, "ORDERS"))}
	l.proxy.CutAfter(hawsertest.ToServer, 20_000)
	l.load(0, 1000, 0)
	require.NoError(t, l.bulk.Close(l.ctx))
	require.Equal(t, upTo(0, 1000), l.stored())
}

func TestBulkNeedsNoBatchForEachMessageThatIsStoredAlready(t *testing.T) {
	b := newBatchBench(t)
	var batches atomic.Int64
	b.proxy.Filter(hawsertest.ToClient, func(f hawsertest.Frame) bool {
		if isFinalAck(f) {
			batches.Add(1)
		}
		return true
	})
	for range 2 {
		batches.Store(0)
		bulk := must(jetstream.NewBulkPublisher(b.ctx, b.js, "ORDERS"))
		for _, m := range events(0, 200) {
			m.Header = hawser.Header{jetstream.MsgIDHeader: {string(m.Data)}}
			require.NoError(t, bulk.PublishMsg(b.ctx, m))
		}
		require.NoError(t, bulk.Close(b.ctx))
	}
	require.EqualValues(t, 1, batches.Load())
	require.Equal(t, upTo(0, 200), b.stored())
}

func TestBulkKeepsItsBatchOnAFarLink(t *testing.T) {
	l := listened(newBatchBench(t), nil)
	var requests atomic.Int64
	l.proxy.Filter(hawsertest.ToServer, func(f hawsertest.Frame) bool {
		if strings.HasSuffix(f.Reply, ".3.$FI") {
			requests.Add(1)
		}
		return true
	})
	l.proxy.Delay(hawsertest.Both, 300*time.Millisecond)
	l.load(0, 2000, 0)
	require.NoError(t, l.bulk.Close(l.ctx))
	require.Zero(t, requests.Load(), "requests to end a batch")
	require.Equal(t, upTo(0, 2000), l.stored())
}
