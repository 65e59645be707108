package jetstream_test

import (
	"bytes"
	"context"
	"errors"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
)

// A publishForm is one of the four ways to publish, on a client that gives ids.
type publishForm struct {
	name string
	// publish takes a negative count of retries for the default.
	publish func(m *hawser.Msg, retries int) (sequence uint64, _ error)
}

func publishForms(t *testing.T, nc *hawser.Conn, timeout time.Duration) []publishForm {
	js := must(jetstream.New(nc, jetstream.WithAutoMsgID(), jetstream.WithDefaultTimeout(timeout), jetstream.WithPublishAsyncTimeout(timeout)))
	older := must(nc.JetStream(hawser.AutoMsgId(), hawser.MaxWait(timeout), hawser.PublishAsyncTimeout(timeout)))
	opts := func(retries int) []jetstream.PublishOpt {
		if retries < 0 {
			return nil
		}
		return []jetstream.PublishOpt{jetstream.WithRetryAttempts(retries)}
	}
	olderOpts := func(retries int) []hawser.PubOpt {
		if retries < 0 {
			return nil
		}
		return []hawser.PubOpt{hawser.RetryAttempts(retries)}
	}
	return []publishForm{
		{"sync", func(m *hawser.Msg, retries int) (uint64, error) {
			ack, err := js.PublishMsg(t.Context(), m, opts(retries)...)
			if err != nil {
				return 0, err
			}
			return ack.Sequence, nil
		}},
		{"async", func(m *hawser.Msg, retries int) (uint64, error) {
			f := must(js.PublishMsgAsync(m, opts(retries)...))
			select {
			case ack := <-f.Ok():
				return ack.Sequence, nil
			case err := <-f.Err():
				return 0, err
			}
		}},
		{"older", func(m *hawser.Msg, retries int) (uint64, error) {
			ack, err := older.PublishMsg(m, olderOpts(retries)...)
			if err != nil {
				return 0, err
			}
			return ack.Sequence, nil
		}},
		{"olderAsync", func(m *hawser.Msg, retries int) (uint64, error) {
			f := must(older.PublishMsgAsync(m, olderOpts(retries)...))
			select {
			case ack := <-f.Ok():
				return ack.Sequence, nil
			case err := <-f.Err():
				return 0, err
			}
		}},
	}
}

// A resendRig is one form of publishing, with a stream and a proxy of its own.
type resendRig struct {
	publishForm
	stream jetstream.Stream
	proxy  *hawsertest.Proxy
	msg    *hawser.Msg
	copies testkit.Log[hawsertest.Frame] // of msg, as they reach the proxy
}

// inEachForm runs a test for all forms at once, since it mostly waits.
func inEachForm(b *bench, cfg jetstream.StreamConfig, timeout time.Duration, test func(*testing.T, *resendRig)) {
	var all sync.WaitGroup
	defer all.Wait()
	for i := range 4 {
		r := &resendRig{proxy: hawsertest.NewProxy(b.t, b.server.URL())}
		r.publishForm = publishForms(b.t, testkit.Connect(b.t, r.proxy.URL()).Conn, timeout)[i]
		cfg.Name, cfg.Subjects = r.name, []string{r.name}
		r.stream, r.msg = must(b.admin.CreateStream(b.ctx, cfg)), hawser.NewMsg(r.name)
		r.msg.Data = []byte("tea")
		r.dropCopies(0)
		all.Go(func() { b.t.Run(r.name, func(t *testing.T) { test(t, r) }) })
	}
}

// dropCopies loses so many copies of the message on their way to the server.
func (r *resendRig) dropCopies(count int) {
	r.proxy.Filter(hawsertest.ToServer, func(f hawsertest.Frame) bool {
		if f.Op != "HPUB" { // requests to the API have no header
			return true
		}
		r.copies.Add(f)
		return len(r.copies.All()) > count
	})
}

func isPubAck(f hawsertest.Frame) bool {
	return bytes.Contains(f.Data, []byte(`"stream":`)) && bytes.Contains(f.Data, []byte(`"seq":`)) && !bytes.Contains(f.Data, []byte(`"config"`))
}

// loseAck drops the first ack, and then does what it is given.
func (r *resendRig) loseAck(then func()) {
	var once sync.Once
	r.proxy.Filter(hawsertest.ToClient, func(f hawsertest.Frame) bool {
		keep := true
		if isPubAck(f) {
			once.Do(func() {
				keep = false
				then()
			})
		}
		return keep
	})
}

func (r *resendRig) requireStored(t *testing.T, count int) {
	t.Helper()
	require.EqualValues(t, count, must(r.stream.Info(t.Context())).State.LastSeq)
}

func TestAPublishWithAnIDIsStoredOnceWhateverIsLost(t *testing.T) {
	t.Parallel()
	for name, lose := range map[string]func(*resendRig){
		"the message": func(r *resendRig) { r.dropCopies(1) },
		"the ack":     func(r *resendRig) { r.loseAck(func() {}) },
		"the link":    func(r *resendRig) { r.loseAck(r.proxy.Cut) },
		"the link, with an expected sequence": func(r *resendRig) {
			r.msg.Header.Set(jetstream.ExpectedLastSeqHeader, "0")
			r.loseAck(r.proxy.Cut)
		},
		"the ack, with an expected sequence of the subject": func(r *resendRig) {
			r.msg.Header.Set(jetstream.ExpectedLastSubjSeqHeader, "0")
			r.loseAck(func() {})
		},
	} {
		t.Run(name, func(t *testing.T) {
			inEachForm(newBench(t), jetstream.StreamConfig{}, testkit.Patience, func(t *testing.T, r *resendRig) {
				lose(r)
				sequence, err := r.publish(r.msg, -1)
				require.NoError(t, err)
				require.EqualValues(t, 1, sequence)
				r.requireStored(t, 1)
				for _, sent := range r.copies.All() {
					require.Equal(t, "tea", string(sent.Data), "a subscriber gets nothing else")
				}
			})
		})
	}
}

func TestAConflictAfterAResendIsStillAConflict(t *testing.T) {
	inEachForm(newBench(t), jetstream.StreamConfig{AllowRollup: true}, testkit.Patience, func(t *testing.T, r *resendRig) {
		r.msg.Header.Set(jetstream.ExpectedLastSubjSeqHeader, "7")
		r.loseAck(r.proxy.Cut)
		_, err := r.publish(r.msg, -1)
		require.ErrorContains(t, err, "wrong last sequence: 0")
		require.NotErrorIs(t, err, hawser.ErrDisconnected)
		r.requireStored(t, 0)
	})
}

func TestARefusalAfterALostAckDoesNotHideAStoredMessage(t *testing.T) {
	b := newBench(t)
	inEachForm(b, jetstream.StreamConfig{}, testkit.Patience, func(t *testing.T, r *resendRig) {
		r.loseAck(func() {
			cfg := r.stream.CachedInfo().Config
			cfg.Sealed = true
			must(b.admin.UpdateStream(b.ctx, cfg))
			r.proxy.Cut()
		})
		_, err := r.publish(r.msg, -1)
		require.ErrorIs(t, err, hawser.ErrDisconnected)
		require.ErrorContains(t, err, "sealed")
		_, refused := errors.AsType[*jetstream.APIError](err)
		require.False(t, refused)
		r.requireStored(t, 1)
	})
}

func TestNoResendOutlastsTheDuplicateWindow(t *testing.T) {
	inEachForm(newBench(t), jetstream.StreamConfig{Duplicates: 100 * time.Millisecond}, testkit.Patience, func(t *testing.T, r *resendRig) {
		r.loseAck(func() {
			r.proxy.Refuse(true)
			r.proxy.Cut()
			time.AfterFunc(150*time.Millisecond, func() { r.proxy.Refuse(false) })
		})
		_, err := r.publish(r.msg, -1)
		require.ErrorIs(t, err, hawser.ErrDisconnected)
		require.ErrorContains(t, err, "remembers ids for only 100ms")
		r.requireStored(t, 1)
	})
}

func TestAStreamWithSourcesAndNoWindowGetsNoResend(t *testing.T) {
	cfg := jetstream.StreamConfig{Sources: []*jetstream.StreamSource{{Name: "ORDERS"}}}
	inEachForm(newBench(t), cfg, testkit.Patience, func(t *testing.T, r *resendRig) {
		r.loseAck(r.proxy.Cut)
		_, err := r.publish(r.msg, -1)
		if r.stream.CachedInfo().Config.Duplicates == 0 {
			require.ErrorContains(t, err, "has no duplicate window")
		} else {
			require.NoError(t, err, "an older server gives it one")
		}
		r.requireStored(t, 1)
	})
}

// The first copy's ack arrives once the second copy has been sent.
func TestASlowStreamStillAnswersTheFirstCopy(t *testing.T) {
	b := newBench(t)
	slow := must(b.admin.Conn().SubscribeSync("slow"))
	require.NoError(t, b.admin.Conn().Flush())
	go func() {
		first := must(slow.NextMsg(testkit.Patience))
		must(slow.NextMsg(testkit.Patience))
		assert.NoError(t, first.Respond([]byte(`{"stream":"SLOW","seq":1}`)))
	}()
	require.Equal(t, &jetstream.PubAck{Stream: "SLOW", Sequence: 1}, must(b.js.Publish(b.ctx, "slow", nil, jetstream.WithMsgID("a"))))
}

func TestNoRetriesMeansNoResend(t *testing.T) {
	inEachForm(newBench(t), jetstream.StreamConfig{}, 1500*time.Millisecond, func(t *testing.T, r *resendRig) {
		r.dropCopies(1)
		_, err := r.publish(r.msg, 0)
		require.Contains(t, []error{context.DeadlineExceeded, jetstream.ErrAsyncPublishTimeout, hawser.ErrTimeout, hawser.ErrAsyncPublishTimeout}, err)
		r.loseAck(r.proxy.Cut)
		_, err = r.publish(r.msg, 0)
		require.Same(t, hawser.ErrDisconnected, err)
		require.Len(t, r.copies.All(), 2)
	})
}

func TestASubjectWithoutAStreamFailsAheadOfTheDeadline(t *testing.T) {
	inEachForm(newBench(t), jetstream.StreamConfig{}, time.Hour, func(t *testing.T, r *resendRig) {
		r.msg.Subject = "nowhere"
		_, err := r.publish(r.msg, -1)
		require.Contains(t, []error{jetstream.ErrNoStreamResponse, hawser.ErrNoStreamResponse, hawser.ErrNoResponders}, err)
		require.LessOrEqual(t, len(r.copies.All()), 1+jetstream.DefaultPubRetryAttempts)
	})
}

func TestAPublisherWithoutTheAPIResendsToo(t *testing.T) {
	b := newBench(t, hawsertest.Config(`no_auth_user: admin
		authorization { users: [{user: admin, password: p}, {user: u, password: p, permissions: {publish: {deny: "$JS.API.>"}}}] }`))
	nc := testkit.Connect(t, b.proxy.URL(), hawser.UserInfo("u", "p"))
	for i, form := range publishForms(t, nc.Conn, testkit.Patience) {
		(&resendRig{proxy: b.proxy}).loseAck(b.proxy.Cut)
		require.EqualValues(t, i+1, must(form.publish(events(i, i+1)[0], -1)))
	}
	require.Equal(t, upTo(0, 4), b.stored())

	// A subject that has had a stream is waited for, beyond the retries of one that has not.
	form := publishForms(t, nc.Conn, testkit.Patience)[0]
	require.Same(t, jetstream.ErrNoStreamResponse, failure(form.publish(hawser.NewMsg("nowhere"), -1)))
	b.changeOrders(func(cfg *jetstream.StreamConfig) { cfg.Subjects = []string{"elsewhere"} })
	copies := 0
	b.proxy.Filter(hawsertest.ToServer, func(f hawsertest.Frame) bool {
		if f.Subject == "orders.a" {
			copies++
			if copies == 2+jetstream.DefaultPubRetryAttempts {
				b.changeOrders(func(cfg *jetstream.StreamConfig) { cfg.Subjects = orders().Subjects })
			}
		}
		return true
	})
	require.EqualValues(t, 5, must(form.publish(events(4, 5)[0], -1)))
	require.Empty(t, testkit.Matching(nc.Finish(t), hawser.ErrPermissionViolation))
}

func TestAHealthyPublishIsSentOnceOnAFarLink(t *testing.T) {
	inEachForm(newBench(t), jetstream.StreamConfig{}, testkit.Patience, func(t *testing.T, r *resendRig) {
		var requests testkit.Log[string]
		r.proxy.Filter(hawsertest.ToServer, func(f hawsertest.Frame) bool {
			if f.Op == "PUB" || f.Op == "HPUB" {
				requests.Add(f.Subject)
			}
			return true
		})
		r.proxy.Delay(hawsertest.ToClient, 1500*time.Millisecond)
		must(r.publish(r.msg, -1))
		r.proxy.Delay(hawsertest.ToClient, 0)
		require.Equal(t, []string{r.name}, requests.All())
	})
}

func TestShutdownWaitsForResendsWhichKeepTheirOrder(t *testing.T) {
	const count = 300
	b := newBench(t)
	js := must(jetstream.New(b.Conn, jetstream.WithAutoMsgID()))
	var lost testkit.Log[string]
	b.proxy.Filter(hawsertest.ToServer, func(f hawsertest.Frame) bool {
		if f.Op != "HPUB" || len(lost.All()) == count {
			return true
		}
		lost.Add(f.Subject)
		return false
	})
	for i := range count {
		must(js.PublishAsync("orders."+strconv.Itoa(i), []byte(strconv.Itoa(i))))
	}
	require.NoError(t, b.Shutdown(b.ctx))
	require.Equal(t, upTo(0, count), b.stored())
}

func TestCloseEndsAResendThatWaitsForALink(t *testing.T) {
	b := newBench(t)
	(&resendRig{proxy: b.proxy}).loseAck(func() {
		b.proxy.Refuse(true)
		b.proxy.Cut()
	})
	f := must(b.js.PublishAsync("orders.a", nil, jetstream.WithMsgID("a")))
	b.Disconnects.Await(t, 1)
	b.Close()
	require.Same(t, hawser.ErrConnectionClosed, futureError(t, f))
}

func TestAnAutomaticIDLeavesTheUsersAlone(t *testing.T) {
	b := newBench(t)
	js, msg := must(jetstream.New(b.Conn, jetstream.WithAutoMsgID())), events(0, 1)[0]
	require.False(t, must(js.PublishMsg(b.ctx, msg)).Duplicate)
	require.False(t, must(js.PublishMsg(b.ctx, msg)).Duplicate)
	require.Empty(t, msg.Header)
	must(js.PublishMsg(b.ctx, msg, jetstream.WithMsgID("mine")))
	require.Equal(t, "mine", must(b.orders().GetMsg(b.ctx, 3)).Header.Get(jetstream.MsgIDHeader))
}
