package jetstream_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
)

// A loader is a bulk publisher of ORDERS.
type loader struct {
	*bench
	bulk *jetstream.BulkPublisher
	fast bool
}

// inBothModes runs a test with fast ingest, and on a server without it.
func inBothModes(t *testing.T, test func(*testing.T, *loader), opts ...jetstream.BulkOpt) {
	t.Parallel()
	for _, fast := range []bool{true, false} {
		t.Run(fmt.Sprint("fast=", fast), func(t *testing.T) {
			l := &loader{fast: fast}
			if fast {
				l.bench = newBatchBench(t)
			} else {
				l.bench = newBench(t, hawsertest.Version("v2.10.27"))
			}
			l.bulk = must(jetstream.NewBulkPublisher(l.ctx, wrapped{l.js}, "ORDERS", opts...))
			test(t, l)
		})
	}
}

func (l *loader) load(from, to, size int) {
	var data []byte // used again, as a caller may
	for i := from; i < to; i++ {
		data = fmt.Appendf(data[:0], "%-*d", size, i)
		require.NoError(l.t, l.bulk.Publish(l.ctx, "orders.a", data))
	}
}

func numbersIn(msgs []*hawser.Msg) []int {
	ns := []int{}
	for _, m := range msgs {
		ns = append(ns, must(strconv.Atoi(strings.TrimSpace(string(m.Data)))))
	}
	return ns
}

func lossIn(t *testing.T, err error) *hawser.LossError {
	t.Helper()
	loss, ok := errors.AsType[*hawser.LossError](err)
	require.True(t, ok, err)
	return loss
}

// requireAccounted checks that each of so many messages is stored once and in order, or handed back.
func (l *loader) requireAccounted(count int, flushed error) {
	stored, loss := l.stored(), new(hawser.LossError)
	if flushed != nil {
		loss = lossIn(l.t, flushed)
	}
	require.True(l.t, slices.IsSorted(stored))
	sure := slices.Sorted(slices.Values(slices.Concat(stored, numbersIn(loss.Unsent))))
	require.Len(l.t, slices.Compact(slices.Clone(sure)), len(sure))
	require.Equal(l.t, upTo(0, count), slices.Compact(slices.Sorted(slices.Values(slices.Concat(sure, numbersIn(loss.Unconfirmed))))))
}

func TestBulkStoresInOrderAcrossSizesAndIdleGaps(t *testing.T) {
	inBothModes(t, func(t *testing.T, l *loader) {
		require.NoError(t, l.bulk.Flush(l.ctx))
		l.load(0, 1, 0)
		require.NoError(t, l.bulk.Flush(l.ctx))
		l.load(1, 10_000, 0)
		l.load(10_000, 10_020, 500<<10)
		testkit.Eventually(t, "all is stored unasked", func() bool { return l.orders().CachedInfo().State.Msgs == 10_020 })
		for range 2 {
			require.NoError(t, l.bulk.PublishMsg(l.ctx, &hawser.Msg{Subject: "orders.b", Header: hawser.Header{jetstream.MsgIDHeader: {"x"}}, Data: []byte("10020")}))
		}
		require.NoError(t, l.bulk.Close(l.ctx))
		require.Equal(t, upTo(0, 10_021), l.stored())
		require.Equal(t, jetstream.ErrBulkPublisherClosed, l.bulk.Publish(l.ctx, "orders.a", nil))
		require.NoError(t, l.bulk.Close(l.ctx))
		require.Empty(t, l.Finish(t))
	})
}

func TestBulkOutlastsTheServersIdleTimeout(t *testing.T) {
	b := newBatchBench(t, hawsertest.Config(`jetstream { limits { batch { timeout: "2s" } } }`))
	l := &loader{bench: b, bulk: must(jetstream.NewBulkPublisher(b.ctx, b.js, "ORDERS"))}
	for i, count := range []int{500, 7} { // with and without an ack for the last
		l.load(i*500, i*500+count, 0)
		time.Sleep(2500 * time.Millisecond) // on the server's clock
	}
	l.load(507, 510, 0)
	require.NoError(t, l.bulk.Close(b.ctx))
	require.Equal(t, upTo(0, 510), b.stored())
}

func TestBulkAccountsForEachMessageWhateverIsLost(t *testing.T) {
	t.Parallel()
	number := func(n string) func(hawsertest.Frame) bool {
		return func(f hawsertest.Frame) bool { return string(f.Data) == n }
	}
	for name, c := range map[string]struct {
		fault    func(*loader)
		lossless bool // with fast ingest
	}{
		"a message":    {func(l *loader) { l.proxy.DropNext(hawsertest.ToServer, number("1234")) }, true},
		"the last":     {func(l *loader) { l.proxy.DropNext(hawsertest.ToServer, number("2998")) }, true},
		"the first":    {func(l *loader) { l.proxy.DropNext(hawsertest.ToServer, number("0")) }, false},
		"the link":     {func(l *loader) { l.proxy.CutAfter(hawsertest.ToServer, 50_000) }, true},
		"the last ack": {func(l *loader) { l.proxy.DropNext(hawsertest.ToClient, isFinalAck) }, false},
	} {
		t.Run(name, func(t *testing.T) {
			inBothModes(t, func(t *testing.T, l *loader) {
				c.fault(l)
				l.load(0, 2999, 0)
				err := l.bulk.Close(l.ctx)
				l.requireAccounted(2999, err)
				if l.fast && c.lossless {
					require.NoError(t, err)
				}
			})
		})
	}
}

func TestBulkGoesOnAfterARestart(t *testing.T) {
	inBothModes(t, func(t *testing.T, l *loader) {
		l.load(0, 700, 0)
		require.NoError(t, l.server.Stop())
		testkit.Eventually(t, "the link is gone", l.IsReconnecting)
		l.load(700, 1400, 0)
		l.restart()
		l.requireAccounted(1400, l.bulk.Flush(l.ctx))
		require.Subset(t, l.stored(), upTo(700, 1400))
		require.NoError(t, l.bulk.Flush(l.ctx))
	})
}

func TestBulkHandsBackJustWhatIsRefused(t *testing.T) {
	inBothModes(t, func(t *testing.T, l *loader) {
		l.changeOrders(func(cfg *jetstream.StreamConfig) { cfg.MaxMsgSize = 200 })
		stale := hawser.Header{jetstream.ExpectedLastSeqHeader: {"99999"}}
		for i := range 2000 {
			m := &hawser.Msg{Subject: "orders.a", Data: []byte(strconv.Itoa(i))}
			switch i {
			case 0, 700, 701:
				m.Data = append(m.Data, strings.Repeat(" ", 200)...)
			case 1, 1200, 1999:
				m.Header = stale
			}
			require.NoError(t, l.bulk.PublishMsg(l.ctx, m))
		}
		err := l.bulk.Flush(l.ctx)
		l.requireAccounted(2000, err)
		loss := lossIn(t, err)
		require.Equal(t, []int{0, 1, 700, 701, 1200, 1999}, numbersIn(loss.Unsent))
		require.Equal(t, stale, loss.Unsent[1].Header)
		require.Empty(t, loss.Unconfirmed)
		requireCode(t, jetstream.JSErrCodeStreamMessageExceedsMaximum, err)
		require.EqualValues(t, 6, l.Health().Lost)
	})
}

func TestBulkHandsBackWhatAFullStreamRefuses(t *testing.T) {
	inBothModes(t, func(t *testing.T, l *loader) {
		l.changeOrders(func(cfg *jetstream.StreamConfig) { cfg.MaxMsgs, cfg.Discard = 600, jetstream.DiscardNew })
		l.load(0, 650, 0)
		l.AwaitError(t, &jetstream.APIError{ErrorCode: 10077}) // for a program that seldom flushes
		require.Equal(t, upTo(600, 650), numbersIn(lossIn(t, l.bulk.Flush(l.ctx)).Unsent))
	})
}

func TestBulkWaitsForRoomAndGivesUpWithItsContext(t *testing.T) {
	inBothModes(t, func(t *testing.T, l *loader) {
		l.proxy.Stall(hawsertest.ToClient)
		l.load(0, 10, 100)
		soon, cancel := context.WithTimeout(l.ctx, 50*time.Millisecond)
		defer cancel()
		require.Equal(t, context.DeadlineExceeded, l.bulk.Publish(soon, "orders.a", nil))
		err := l.bulk.Flush(soon)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.Equal(t, upTo(1, 10), numbersIn(lossIn(t, err).Unsent))
		l.requireAccounted(10, err)
		l.proxy.Resume()
		l.load(10, 100, 100)
		require.NoError(t, l.bulk.Flush(l.ctx))
	}, jetstream.BulkMaxBytes(1000))
}

func TestShutdownFlushesBulkAndReturnsItsLosses(t *testing.T) {
	inBothModes(t, func(t *testing.T, l *loader) {
		l.changeOrders(func(cfg *jetstream.StreamConfig) { cfg.MaxMsgSize = 200 })
		l.load(0, 1, 300)
		l.AwaitError(t, &jetstream.APIError{ErrorCode: jetstream.JSErrCodeStreamMessageExceedsMaximum})
		l.load(1, 3000, 0)
		l.requireAccounted(3000, l.Shutdown(l.ctx))
		require.Len(t, l.stored(), 2999)
		require.Error(t, l.bulk.Publish(l.ctx, "orders.a", nil))
	})
}

func TestClosingTheConnectionReportsWhatBulkHolds(t *testing.T) {
	inBothModes(t, func(t *testing.T, l *loader) {
		l.proxy.Stall(hawsertest.ToClient)
		l.load(0, 5, 0)
		losses := testkit.OfType[*hawser.LossError](l.Finish(t))
		require.Len(t, losses, 1)
		l.requireAccounted(5, losses[0])
		l.requireAccounted(5, l.bulk.Close(l.ctx))
	})
}

func TestBulkRefusesWhatItCouldNotAccountFor(t *testing.T) {
	inBothModes(t, func(t *testing.T, l *loader) {
		must(l.admin.CreateStream(l.ctx, jetstream.StreamConfig{Name: "QUIET", NoAck: true}))
		require.ErrorIs(t, l.bulk.Publish(l.ctx, "QUIET", nil), jetstream.ErrInvalidSubject)
		require.Equal(t, hawser.ErrBadSubject, l.bulk.Publish(l.ctx, "", nil))
		require.Equal(t, hawser.ErrMaxPayload, l.bulk.Publish(l.ctx, "orders.a", make([]byte, 1<<20+1)))
		require.Equal(t, hawser.ErrBadHeaderMsg, l.bulk.PublishMsg(l.ctx, &hawser.Msg{Subject: "orders.a", Header: hawser.Header{"a b": {""}}}))
		require.ErrorIs(t, failure(jetstream.NewBulkPublisher(l.ctx, l.js, "QUIET")), jetstream.ErrInvalidOption)
		require.Equal(t, jetstream.ErrStreamNotFound, failure(jetstream.NewBulkPublisher(l.ctx, l.js, "NONE")))

		l.changeOrders(func(cfg *jetstream.StreamConfig) {
			cfg.Subjects, cfg.AllowBatchPublish = append(cfg.Subjects, "added"), false
		})
		require.NoError(t, errors.Join(l.bulk.Publish(l.ctx, "added", []byte("0")), l.bulk.Flush(l.ctx)))
		require.NoError(t, l.admin.DeleteStream(l.ctx, "ORDERS"))
		l.load(0, 3, 0)
		err := l.bulk.Flush(l.ctx)
		require.ErrorIs(t, err, jetstream.ErrNoStreamResponse)
		require.Equal(t, upTo(0, 3), numbersIn(lossIn(t, err).Unsent))
	})
}

func TestBulkKeepsTheOrderOfEachGoroutine(t *testing.T) {
	inBothModes(t, func(t *testing.T, l *loader) {
		const each = 3000
		var callers sync.WaitGroup
		for i := range 4 {
			callers.Go(func() {
				for from := i * each; from < (i+1)*each; from += 300 {
					l.load(from, from+300, 0)
					if l.bulk.Flush(l.ctx) != nil {
						t.Error("the flush has failed")
					}
				}
			})
		}
		callers.Wait()
		stored := l.stored()
		slices.SortStableFunc(stored, func(a, b int) int { return a/each - b/each })
		require.Equal(t, upTo(0, 4*each), stored)
	})
}

// A server ends the batch for the one header. It judges the other late, and goes on.
func TestBulkRepeatsNothingAfterAFirstMessageThatIsRefused(t *testing.T) {
	for _, key := range []string{jetstream.ExpectedStreamHeader, jetstream.ExpectedLastMsgIDHeader} {
		t.Run(key, func(t *testing.T) {
			b := newBatchBench(t)
			l := &loader{bench: b, bulk: must(jetstream.NewBulkPublisher(b.ctx, b.js, "ORDERS"))}
			// The refusal comes only once the later messages are on their way.
			var sent testkit.Log[hawsertest.Frame]
			l.proxy.Filter(hawsertest.ToServer, func(f hawsertest.Frame) bool {
				if string(f.Data) == "9" {
					sent.Add(f)
				}
				return true
			})
			l.proxy.Filter(hawsertest.ToClient, func(f hawsertest.Frame) bool {
				if strings.Contains(string(f.Data), `"error"`) {
					sent.Await(t, 1)
				}
				return true
			})
			require.NoError(t, l.bulk.PublishMsg(l.ctx, &hawser.Msg{Subject: "orders.a", Header: hawser.Header{key: {"7"}}, Data: []byte("0")}))
			l.load(1, 10, 0)
			loss := lossIn(t, l.bulk.Flush(l.ctx))
			require.Equal(t, upTo(1, 10), l.stored())
			require.Equal(t, []int{0}, numbersIn(loss.Unsent))
			require.Empty(t, loss.Unconfirmed)
		})
	}
}

func TestBulkPassesOnTheMessagesOfAStoredBatch(t *testing.T) {
	b := newBatchBench(t)
	b.changeOrders(func(cfg *jetstream.StreamConfig) { cfg.AllowAtomicPublish, cfg.AllowBatchPublish = false, false })
	bulk := must(jetstream.NewBulkPublisher(b.ctx, b.js, "ORDERS"))
	m := &hawser.Msg{Subject: "orders.a", Header: hawser.Header{"Nats-Batch-Id": {"x"}, "Nats-Batch-Sequence": {"2"}, "Customer": {"ada"}}}
	require.NoError(t, errors.Join(bulk.PublishMsg(b.ctx, m), bulk.Close(b.ctx)))
	require.Equal(t, hawser.Header{"Customer": {"ada"}}, must(b.orders().GetMsg(b.ctx, 1)).Header)
	require.Len(t, m.Header, 3)
}

func TestShutdownInAHandlerReturnsTheLossesOfBulk(t *testing.T) {
	inBothModes(t, func(t *testing.T, l *loader) {
		l.changeOrders(func(cfg *jetstream.StreamConfig) { cfg.MaxMsgSize = 200 })
		l.load(0, 1, 300)
		l.AwaitError(t, &jetstream.APIError{ErrorCode: jetstream.JSErrCodeStreamMessageExceedsMaximum})
		l.load(1, 2, 300)
		l.load(2, 5, 0)
		result := make(chan error, 1)
		must(l.Subscribe("quit", func(*hawser.Msg) { result <- l.Shutdown(l.ctx) }))
		require.NoError(t, l.Publish("quit", nil))
		l.requireAccounted(5, testkit.Receive(t, result))
	})
}
