package test

import (
	"context"
	"encoding/binary"
	"errors"
	"flag"
	"io"
	"math/rand/v2"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
)

var (
	chaosFaults = flag.Int("faults", 25, "faults in each chaos test; raise it for a soak")
	chaosSeed   = flag.Uint64("seed", 1, "seed of the chaos tests")
)

const (
	chaosPublishers  = 4
	chaosLinkTimeout = 150 * time.Millisecond
)

// A ledger records what became of each publisher's numbered messages.
type ledger struct {
	mu                  sync.Mutex
	arrivals            [chaosPublishers][]uint32 // in the order seen
	unconfirmed, unsent map[[2]uint32]int
}

func chaosID(m *hawser.Msg) [2]uint32 {
	return [2]uint32{binary.BigEndian.Uint32(m.Data), binary.BigEndian.Uint32(m.Data[4:])}
}

func (l *ledger) arrive(m *hawser.Msg) {
	l.mu.Lock()
	defer l.mu.Unlock()
	id := chaosID(m)
	l.arrivals[id[0]] = append(l.arrivals[id[0]], id[1])
}

func (l *ledger) report(_ *hawser.Conn, _ *hawser.Subscription, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if loss, ok := errors.AsType[*hawser.LossError](err); ok {
		for _, m := range loss.Unconfirmed {
			l.unconfirmed[chaosID(m)]++
		}
		for _, m := range loss.Unsent {
			l.unsent[chaosID(m)]++
		}
	}
}

// A storm is publishers, a subscriber and requesters on one connection under faults.
type storm struct {
	*rig
	t        *testing.T
	ledger   ledger
	accepted [chaosPublishers]uint32
	answered atomic.Int64
}

type fault func(s *storm, rng *rand.Rand)

func anyDirection(rng *rand.Rand) hawsertest.Direction {
	return []hawsertest.Direction{hawsertest.ToServer, hawsertest.ToClient, hawsertest.Both}[rng.IntN(3)]
}

// Each of these ends the link, at once or by the client's own judgement.
var linkFaults = []fault{
	func(s *storm, _ *rand.Rand) { s.proxy.Cut() },
	func(s *storm, rng *rand.Rand) { s.proxy.CutAfter(hawsertest.ToServer, rng.IntN(20_000)) },
	func(s *storm, rng *rand.Rand) { s.proxy.CutAfter(hawsertest.ToClient, rng.IntN(2000)) },
	func(s *storm, rng *rand.Rand) { s.proxy.Swallow(anyDirection(rng)) },
	func(s *storm, rng *rand.Rand) { s.proxy.Stall(anyDirection(rng)) },
	func(s *storm, rng *rand.Rand) { s.proxy.HalfClose(anyDirection(rng)) },
	oneWayLink,
}

// oneWayLink discards the client's bytes, and keeps messages coming until the link has ended.
func oneWayLink(s *storm, _ *rand.Rand) {
	ended, accepted := len(s.Disconnects.All()), s.proxy.Accepted()
	s.proxy.Swallow(hawsertest.ToServer)
	testkit.Eventually(s.t, "the one-way link has ended", func() bool {
		require.NoError(s.t, s.witness.Publish("tick", nil))
		return len(s.Disconnects.All()) > ended || s.proxy.Accepted() > accepted
	})
}

func (s *storm) publish(ctx context.Context, t *testing.T, publisher uint32) {
	rng := rand.New(rand.NewPCG(*chaosSeed, uint64(publisher)))
	for ticker := time.NewTicker(time.Millisecond); ctx.Err() == nil; <-ticker.C {
		for range rng.IntN(6) {
			m := &hawser.Msg{Subject: "load", Data: make([]byte, 8+rng.IntN(1<<rng.IntN(12)))}
			binary.BigEndian.PutUint64(m.Data, uint64(publisher)<<32|uint64(s.accepted[publisher]))
			if rng.IntN(4) == 0 {
				m.Header = hawser.Header{"K": {"v"}}
			}
			if err := s.PublishMsg(m); err == nil {
				s.accepted[publisher]++
			} else {
				assert.Equal(t, hawser.ErrReconnectBufExceeded, err)
			}
		}
	}
}

func (s *storm) request(ctx context.Context, t *testing.T) {
	for i, ticker := 0, time.NewTicker(time.Millisecond); ctx.Err() == nil; i++ {
		if reply, err := s.Request("echo", numbered(i, 0), 100*time.Millisecond); err == nil {
			assert.Equal(t, numbered(i, 0), reply.Data)
			s.answered.Add(1)
		} else {
			assert.True(t, hawser.Retryable(err), err)
		}
		<-ticker.C
	}
}

// strike waits until a fault has ended a link. It needs one that is up, since
// a handshake that fails is no disconnect.
func (s *storm) strike(t *testing.T, f fault, rng *rand.Rand) {
	ended := len(s.Disconnects.All())
	testkit.Eventually(t, "a link is up", s.IsConnected)
	f(s, rng)
	testkit.Eventually(t, "the link has ended", func() bool { return len(s.Disconnects.All()) > ended })
}

// oneLinkAtATime returns the address of a relay that opens a link to target only
// once target has read the last one to its end. A busy or thawed server can read
// an old socket after its successor, which would pass for the client's disorder.
func oneLinkAtATime(t *testing.T, target string) string {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	var relay sync.WaitGroup
	t.Cleanup(func() {
		listener.Close()
		relay.Wait()
	})
	relay.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			if server, err := net.Dial("tcp", target); err == nil {
				relay.Go(func() {
					_, _ = io.Copy(server, client)
					_ = server.(*net.TCPConn).CloseWrite()
				})
				_, _ = io.Copy(client, server)
				// After a failed write, the server would hang up before it has parsed all.
				_, _ = io.Copy(io.Discard, server)
				server.Close()
			}
			client.Close()
		}
	})
	return listener.Addr().String()
}

// runStorm returns once the connection has recovered from the last fault and shut down.
func runStorm(t *testing.T, over carrier, faults []fault, opts ...hawser.Option) *storm {
	s := &storm{t: t, ledger: ledger{unconfirmed: map[[2]uint32]int{}, unsent: map[[2]uint32]int{}}}
	server, target, trust := over.serve(t)
	proxy := hawsertest.NewProxy(t, string(over)+"://"+oneLinkAtATime(t, target))
	nc := connect(t, proxy.URL(), append(opts, trust, hawser.LinkTimeout(chaosLinkTimeout), hawser.ErrorHandler(s.ledger.report))...)
	s.rig = &rig{nc, server, proxy, connect(t, server.URL(), trust)}
	must(s.witness.Subscribe("load", s.ledger.arrive))
	s.witness.Echo(t, "echo")
	var inbound testkit.Log[*hawser.Msg]
	must(s.Subscribe("inbound", inbound.Add))
	must(s.Subscribe("tick", func(*hawser.Msg) {}))

	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	var load sync.WaitGroup
	for publisher := range uint32(chaosPublishers) {
		load.Go(func() { s.publish(ctx, t, publisher) })
	}
	load.Go(func() { s.request(ctx, t) })
	load.Go(func() { s.request(ctx, t) })

	rng := rand.New(rand.NewPCG(*chaosSeed, 99))
	for i := range *chaosFaults {
		// The subscription works again after every fault.
		for seen, ctx := len(inbound.All()), testkit.Context(t); len(inbound.All()) == seen; time.Sleep(time.Duration(1+rng.IntN(20)) * time.Millisecond) {
			require.NoError(t, s.witness.Publish("inbound", numbered(i, 0)))
			require.NoError(t, ctx.Err())
		}
		s.strike(t, faults[rng.IntN(len(faults))], rng)
		s.proxy.Cut() // a stalled link would keep its successor waiting
		s.proxy.Resume()
	}
	answered := s.answered.Load()
	testkit.Eventually(t, "requests work again", func() bool { return s.answered.Load() > answered })
	stop()
	load.Wait()
	if err := s.Shutdown(testkit.Context(t)); err != nil {
		require.ErrorAs(t, err, new(*hawser.LossError)) // which the ledger has too
	}
	testkit.Receive(t, s.Closed)
	s.witness.Settle(t)
	require.IsNonDecreasing(t, numbers(inbound.All()))
	require.Zero(t, s.witness.Health().Dropped)
	return s
}

// audit checks order and duplicates, and returns how many messages neither arrived nor were reported.
func (s *storm) audit(t *testing.T, resent bool) (vanished int) {
	var accepted, arrived, repeated int
	for publisher, arrivals := range s.ledger.arrivals {
		seen, newest := make([]bool, s.accepted[publisher]), -1
		for _, n := range arrivals {
			if seen[n] {
				repeated++
				continue
			}
			require.Greater(t, int(n), newest, "publisher %d is out of order", publisher)
			seen[n], newest = true, int(n)
			arrived++
		}
		for n, arrived := range seen {
			id := [2]uint32{uint32(publisher), uint32(n)}
			reports := s.ledger.unconfirmed[id] + s.ledger.unsent[id]
			require.LessOrEqual(t, reports, 1)
			require.False(t, arrived && s.ledger.unsent[id] > 0, "%v arrived, yet was called unsent", id)
			if !arrived && reports == 0 {
				vanished++
			}
		}
		accepted += len(seen)
	}
	t.Logf("seed %d, %d faults, %d links: %d accepted, %d arrived, %d reported, %d vanished, %d repeated; %d requests answered",
		*chaosSeed, *chaosFaults, s.Stats().Reconnects+1, accepted, arrived,
		len(s.ledger.unconfirmed)+len(s.ledger.unsent), vanished, repeated, s.answered.Load())
	require.Positive(t, arrived)
	require.True(t, resent || repeated == 0, "%d messages came twice", repeated)
	return vanished
}

func overEveryCarrier(t *testing.T, test func(*testing.T, carrier)) {
	for _, over := range carriers {
		t.Run(string(over), func(t *testing.T) {
			t.Parallel()
			test(t, over)
		})
	}
}

func TestChaosEveryPublishArrivesOrIsReported(t *testing.T) {
	overEveryCarrier(t, func(t *testing.T, over carrier) {
		require.Zero(t, runStorm(t, over, linkFaults).audit(t, false))
	})
}

func TestChaosWithResendEveryPublishArrives(t *testing.T) {
	overEveryCarrier(t, func(t *testing.T, over carrier) {
		s := runStorm(t, over, linkFaults, hawser.ResendUnconfirmed())
		require.Zero(t, s.audit(t, true))
		require.Zero(t, s.Health().Lost)
	})
}

func TestChaosOfServersKeepsOrderAndRepeatsNothing(t *testing.T) {
	kill := func(s *storm, _ *rand.Rand) { require.NoError(t, s.server.Restart()) }
	freeze := func(s *storm, _ *rand.Rand) {
		require.NoError(t, s.server.Freeze())
		testkit.Eventually(t, "the client has given the link up", s.IsReconnecting)
		require.NoError(t, s.server.Thaw())
	}
	// A confirmed message may die with its server, so some can vanish.
	runStorm(t, "nats", []fault{kill, freeze}).audit(t, false)
}
