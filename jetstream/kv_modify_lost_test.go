package jetstream_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
)

func isAckOfB(f hawsertest.Frame) bool   { return bytes.HasPrefix(f.Data, []byte(`{"stream":"KV_B"`)) }
func isWriteToB(f hawsertest.Frame) bool { return strings.HasPrefix(f.Subject, "$KV.B.") }

// A lossRig has a client that adds one to a key and loses its link, while others write.
type lossRig struct {
	t          *testing.T
	ctx        context.Context
	proxy      *hawsertest.Proxy
	js         jetstream.JetStream // the administrator's
	own, admin jetstream.KeyValue
	key        string
}

// Each step of a lossCase is a word. See lossRig.do.
type lossCase struct {
	history           uint8
	before, meanwhile string
	arrives           bool   // the write is stored, and only its ack is lost
	want              int    // 0 for an unknown outcome
	after             string // the key's value in the end
	needsLeaderSince  bool
}

var lossCases = map[string]lossCase{
	"stored":                               {before: "add", arrives: true, want: 11, after: "11"},
	"stored as the first":                  {arrives: true, want: 1, after: "1"},
	"stored over a marker":                 {before: "add delete", arrives: true, want: 1, after: "1"},
	"stored and in the history":            {history: 5, before: "put", meanwhile: "add add", arrives: true, want: 101, after: "121"},
	"stored and overwritten":               {before: "put", meanwhile: "add add", arrives: true, want: 101, after: "121"},
	"stored and deleted":                   {before: "add", meanwhile: "delete", arrives: true, want: 11},
	"stored and purged":                    {history: 5, before: "add", meanwhile: "purge", arrives: true, want: 11},
	"stored as the first and wiped":        {meanwhile: "wipe", arrives: true, want: 1},
	"stored as the first and created anew": {meanwhile: "wipe add", arrives: true, want: 1, after: "10"},
	"unsent":                               {before: "add", want: 11, after: "11"},
	"unsent as the first":                  {want: 1, after: "1"},
	"unsent and created by another":        {meanwhile: "other add", want: 11, after: "11"},
	"unsent and the same value stored":     {before: "put", meanwhile: "other same", want: 102, after: "102"},
	"unsent and the next revision put":     {before: "add", meanwhile: "put", want: 101, after: "101"},
	"unsent and deleted":                   {history: 5, before: "put", meanwhile: "other delete", want: 1, after: "1"},
	"unsent and past the history":          {before: "add", meanwhile: "add add", want: 31, after: "31", needsLeaderSince: true},
	"unsent and purged":                    {history: 5, before: "add", meanwhile: "other purge", want: 1, after: "1", needsLeaderSince: true},
	"unsent with no trace":                 {before: "put", meanwhile: "add add", after: "120"},
}

func (r *lossRig) do(steps string) {
	for step := range strings.FieldsSeq(steps) {
		var err error
		switch step {
		case "add":
			_, err = jetstream.Modify(r.ctx, r.admin, r.key, func(n int, _ bool) (int, error) { return n + 10, nil })
		case "same":
			_, err = jetstream.Modify(r.ctx, r.admin, r.key, addOne)
		case "put":
			_, err = r.admin.PutString(r.ctx, r.key, "100")
		case "other":
			_, err = r.admin.PutString(r.ctx, "other", "")
		case "delete":
			err = r.admin.Delete(r.ctx, r.key)
		case "purge":
			err = r.admin.Purge(r.ctx, r.key)
		case "wipe":
			err = must(r.js.Stream(r.ctx, "KV_B")).Purge(r.ctx, jetstream.WithPurgeSubject("$KV.B."+r.key))
		default:
			err = errors.New("no such step")
		}
		require.NoError(r.t, err, step)
	}
}

// addThroughLoss runs meanwhile after the write or its ack is dropped, and then cuts the link.
func (r *lossRig) addThroughLoss(arrives bool, meanwhile func(dropped hawsertest.Frame)) (n int, err error) {
	direction, match := hawsertest.ToServer, isWriteToB
	if arrives {
		direction, match = hawsertest.ToClient, isAckOfB
	}
	dropped, done := r.proxy.DropNext(direction, match), make(chan struct{})
	go func() {
		defer close(done)
		n, err = jetstream.Modify(r.ctx, r.own, r.key, addOne)
	}()
	meanwhile(testkit.Receive(r.t, dropped))
	r.proxy.Cut()
	testkit.Receive(r.t, done)
	return n, err
}

func (r *lossRig) value() string {
	entry, err := must(r.js.Stream(r.ctx, "KV_B")).GetLastMsgForSubject(r.ctx, "$KV.B."+r.key)
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return ""
	}
	return string(must(entry, err).Data)
}

// newLossRig's client waits for an ack until its link is cut.
func newLossRig(t *testing.T, server *hawsertest.Server, cfg jetstream.KeyValueConfig) *lossRig {
	r := &lossRig{t: t, ctx: testkit.Context(t), proxy: hawsertest.NewProxy(t, server.URL()), key: "k"}
	r.js = must(jetstream.New(testkit.Connect(t, server.URL(), hawser.ReconnectWait(10*time.Millisecond)).Conn))
	cfg.Bucket = "B"
	r.admin = must(r.js.CreateKeyValue(r.ctx, cfg))
	nc := testkit.Connect(t, r.proxy.URL(), hawser.IgnoreDiscoveredServers(), hawser.ReconnectWait(10*time.Millisecond), hawser.MaxReconnects(-1))
	js := must(jetstream.New(nc.Conn, jetstream.WithDefaultTimeout(testkit.Patience)))
	testkit.Eventually(t, "the bucket answers", func() bool {
		var err error
		r.own, err = js.KeyValue(r.ctx, "B")
		return err == nil
	})
	return r
}

func requireUnknown(t *testing.T, err error) {
	t.Helper()
	require.ErrorIs(t, err, jetstream.ErrModifyOutcomeUnknown)
	require.NotErrorIs(t, err, jetstream.ErrKeyExists)
	require.False(t, hawser.Retryable(err))
}

func TestModifyFindsOutWhatBecameOfItsWrite(t *testing.T) {
	t.Parallel()
	for _, replicas := range []int{1, 3} {
		t.Run(fmt.Sprint("R", replicas), func(t *testing.T) {
			t.Parallel()
			var server *hawsertest.Server
			if replicas == 1 {
				server = hawsertest.NewServer(t, hawsertest.JetStream())
			} else {
				server = hawsertest.NewCluster(t, replicas, hawsertest.JetStream()).Servers()[0]
			}
			shared := newLossRig(t, server, jetstream.KeyValueConfig{Replicas: replicas})
			for name, c := range lossCases {
				t.Run(name, func(t *testing.T) {
					r := *shared
					r.t, r.key = t, strings.ReplaceAll(name, " ", "_")
					cfg := must(r.js.Stream(r.ctx, "KV_B")).CachedInfo().Config
					cfg.MaxMsgsPerSubject = int64(max(c.history, 1))
					cfg.AllowDirect = false // so that value asks the leader
					must(r.js.UpdateStream(r.ctx, cfg))
					r.do("other " + c.before)
					n, err := r.addThroughLoss(c.arrives, func(hawsertest.Frame) { r.do(c.meanwhile) })
					if c.needsLeaderSince && replicas > 1 && !server.AtLeast("2.12") {
						requireUnknown(t, err)
						return
					}
					if c.want == 0 {
						requireUnknown(t, err)
					} else {
						require.NoError(t, err)
					}
					require.Equal(t, c.want, n)
					require.Equal(t, c.after, r.value())
				})
			}
		})
	}
}

func TestAWriteThatArrivesLateIsNotAppliedAgain(t *testing.T) {
	t.Parallel()
	r := newLossRig(t, hawsertest.NewServer(t, hawsertest.JetStream()), jetstream.KeyValueConfig{})
	r.do("put")
	deliver := func(f hawsertest.Frame) error {
		return failure(r.js.PublishMsg(r.ctx, &hawser.Msg{Subject: f.Subject, Header: must(hawser.DecodeHeadersMsg(f.Header)), Data: f.Data}))
	}
	var late hawsertest.Frame
	n, err := r.addThroughLoss(false, func(f hawsertest.Frame) {
		late = f
		// It lands after the client has found the key unchanged, just ahead of the second copy.
		land := sync.OnceFunc(func() {
			if err := deliver(late); err != nil {
				t.Error(err)
			}
		})
		r.proxy.Filter(hawsertest.ToServer, func(f hawsertest.Frame) bool {
			if isWriteToB(f) {
				land()
			}
			return true
		})
	})
	require.NoError(t, err)
	require.Equal(t, 101, n)
	r.proxy.Filter(hawsertest.ToServer, nil)

	n, err = r.addThroughLoss(false, func(f hawsertest.Frame) {
		late = f
		r.do("add")
	})
	require.NoError(t, err)
	require.Equal(t, 112, n)
	require.ErrorIs(t, deliver(late), jetstream.ErrKeyExists, "it comes after Modify has returned")
	require.Equal(t, "112", r.value())
}

func TestAMissingIDProvesNothingAfterARestart(t *testing.T) {
	t.Parallel()
	server := hawsertest.NewServer(t, hawsertest.JetStream())
	r := newLossRig(t, server, jetstream.KeyValueConfig{})
	r.do("add")
	_, err := r.addThroughLoss(true, func(hawsertest.Frame) {
		r.do("add")
		require.NoError(t, server.Stop())
		require.NoError(t, server.Restart())
	})
	requireUnknown(t, err)
	require.Equal(t, "21", r.value())
}

func TestAFirstWriteThatMayHaveExpiredIsNotSentAgain(t *testing.T) {
	t.Parallel()
	r := newLossRig(t, hawsertest.NewServer(t, hawsertest.JetStream()), jetstream.KeyValueConfig{TTL: 200 * time.Millisecond})
	_, err := r.addThroughLoss(true, func(hawsertest.Frame) {
		testkit.Eventually(t, "it expires", func() bool { return r.value() == "" })
	})
	requireUnknown(t, err)
	require.EqualValues(t, 1, must(r.js.Stream(r.ctx, "KV_B")).CachedInfo().State.LastSeq)
}

func TestAModifyThatEndsBeforeItsAckHasAnUnknownOutcome(t *testing.T) {
	t.Parallel()
	r := newLossRig(t, hawsertest.NewServer(t, hawsertest.JetStream()), jetstream.KeyValueConfig{})
	var cancel context.CancelFunc
	r.ctx, cancel = context.WithCancel(r.ctx)
	_, err := r.addThroughLoss(true, func(hawsertest.Frame) { cancel() })
	requireUnknown(t, err)
	require.ErrorIs(t, err, context.Canceled)
}

// counterModel takes an addition of one, which returns the sum.
var counterModel = porcupine.Model{
	Init: func() any { return 0 },
	Step: func(state, _, output any) (bool, any) { return output == state.(int)+1, output },
}

func TestTwentyClientsAddUpThroughLinkCuts(t *testing.T) {
	const clients, each, writesPerCut = 20, 15, 25
	for _, history := range []uint8{1, 64} {
		t.Run(fmt.Sprint("history ", history), func(t *testing.T) {
			b := newBench(t)
			_, admin := b.counters(jetstream.KeyValueConfig{History: history})
			must(jetstream.Modify(b.ctx, admin, "k", func(int, bool) (int, error) { return 0, nil }))
			var (
				writes, cuts atomic.Int64
				operations   testkit.Log[porcupine.Operation]
				running      sync.WaitGroup
			)
			began := time.Now()
			for id := range clients {
				proxy := hawsertest.NewProxy(t, b.server.URL())
				nc := testkit.Connect(t, proxy.URL(), hawser.ReconnectWait(10*time.Millisecond), hawser.MaxReconnects(-1))
				kv := must(must(jetstream.New(nc.Conn)).KeyValue(b.ctx, "B"))
				// Half of the clients lose writes, and the others their acks and refusals.
				direction, match := hawsertest.ToServer, isWriteToB
				if id%2 == 0 {
					direction = hawsertest.ToClient
					match = func(f hawsertest.Frame) bool { return bytes.Contains(f.Data, []byte(`"stream":"KV_B"`)) }
				}
				proxy.Filter(direction, func(f hawsertest.Frame) bool {
					if !match(f) || writes.Add(1)%writesPerCut != 0 {
						return true
					}
					cuts.Add(1)
					proxy.Cut()
					return false
				})
				running.Go(func() {
					for range each {
						called := time.Since(began)
						n, err := jetstream.Modify(b.ctx, kv, "k", addOne)
						if err != nil {
							t.Error(err)
						}
						operations.Add(porcupine.Operation{ClientId: id, Output: n, Call: int64(called), Return: int64(time.Since(began))})
					}
				})
			}
			running.Wait()
			t.Logf("%d cuts in %d writes", cuts.Load(), writes.Load())
			require.Equal(t, fmt.Sprint(clients*each), string(must(admin.Get(b.ctx, "k")).Value()))
			require.Equal(t, porcupine.Ok, porcupine.CheckOperationsTimeout(counterModel, operations.All(), testkit.Patience))
			require.GreaterOrEqual(t, cuts.Load(), int64(clients*each/writesPerCut))
		})
	}
}

func TestModifyEndsWithItsConnection(t *testing.T) {
	b := newBench(t)
	kv, _ := b.counters(jetstream.KeyValueConfig{})
	ack := b.proxy.DropNext(hawsertest.ToClient, isAckOfB)
	go func() {
		<-ack
		b.Close()
	}()
	err := failure(jetstream.Modify(b.ctx, kv, "k", addOne))
	requireUnknown(t, err)
	require.ErrorIs(t, err, hawser.ErrConnectionClosed)
	require.Equal(t, hawser.ErrConnectionClosed, failure(jetstream.Modify(b.ctx, kv, "k", addOne)))
}

// A plain subscriber hides that no stream listens, so an election looks like a lost ack.
func TestModifyOutlastsElections(t *testing.T) {
	t.Parallel()
	r := newLossRig(t, hawsertest.NewCluster(t, 3, hawsertest.JetStream()).Servers()[0], jetstream.KeyValueConfig{Replicas: 3})
	nc := r.js.Conn()
	must(nc.Subscribe("$KV.B.k", func(*hawser.Msg) {}))
	kv := must(must(jetstream.New(nc, jetstream.WithDefaultTimeout(time.Second))).KeyValue(r.ctx, "B"))
	for round := range 3 {
		stepDown := sync.OnceFunc(func() { must(nc.RequestWithContext(r.ctx, "$JS.API.STREAM.LEADER.STEPDOWN.KV_B", nil)) })
		require.Equal(t, round+1, must(jetstream.Modify(r.ctx, kv, "k", func(n int, _ bool) (int, error) {
			stepDown()
			return n + 1, nil
		})))
	}
}

// A subscriber stands in for a leader that has been replaced, and refuses at once what its successor stores.
func TestModifyIsNotMisledByAnOldLeadersRefusal(t *testing.T) {
	t.Parallel()
	r := newLossRig(t, hawsertest.NewCluster(t, 3, hawsertest.JetStream()).Servers()[0], jetstream.KeyValueConfig{Replicas: 3})
	require.Equal(t, 1, must(jetstream.Modify(r.ctx, r.own, "k", addOne)))
	for i, refusal := range []string{`10071,"description":"wrong last sequence: 0"`, `10164,"description":"wrong last sequence"`} {
		old := must(r.js.Conn().Subscribe("$KV.B.k", func(m *hawser.Msg) {
			_ = m.Respond([]byte(`{"error":{"code":400,"err_code":` + refusal + `},"stream":"KV_B","seq":0}`)) // or the ack is missed
		}))
		require.NoError(t, errors.Join(old.AutoUnsubscribe(1), r.js.Conn().Flush()))
		r.proxy.DropNext(hawsertest.ToClient, func(f hawsertest.Frame) bool { return isAckOfB(f) && !bytes.Contains(f.Data, []byte("error")) })
		require.Equal(t, i+2, must(jetstream.Modify(r.ctx, r.own, "k", addOne)))
	}
}
