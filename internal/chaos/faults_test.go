package chaos_test

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser/hawsertest"
)

// A fault undoes itself before it returns.
type fault struct {
	name   string
	inject func(*round)
}

var faults = []fault{
	{"kill", func(r *round) { r.interrupt((*hawsertest.Server).Kill, r.restart, 4*time.Second) }},
	{"stop", func(r *round) { r.interrupt((*hawsertest.Server).Stop, r.restart, 2*time.Second) }},
	{"freeze", func(r *round) { r.interrupt((*hawsertest.Server).Freeze, (*hawsertest.Server).Thaw, 8*time.Second) }},
	{"lame duck", (*round).lameDuck},
	{"rolling restart", (*round).rollingRestart},
	{"leaders step down", (*round).stepDown},
	{"a follower comes back far behind", (*round).fallBehind},
	{"lost quorum", (*round).loseQuorum},
	{"link cuts", (*round).cutLinks},
	{"slow links", (*round).slowLinks},
	{"services start", (*round).redeclare},
	{"a service is shut down under load", func(r *round) { r.deploy(12) }},
}

func (r *round) restart(s *hawsertest.Server) error {
	began := r.now()
	err := s.Restart()
	r.restarts = append(r.restarts, span{began, r.now()})
	return err
}

func (r *round) must(err error) {
	r.t.Helper()
	require.NoError(r.t, err, "repeat with -seed %d\n%s", r.seed, r.report())
}

// awaitCluster returns false if a server stays unhealthy, as older ones now and then
// do. Another fault could then lose data, so the round goes on to its checks, and
// a new cluster gets the faults that are left.
func (r *round) awaitCluster() (whole bool) {
	if r.unhealthy == nil {
		r.unhealthy = r.cluster.WaitReady()
	}
	if r.unhealthy != nil {
		r.note("%v", r.unhealthy)
		return false
	}
	r.note("the cluster is whole")
	return true
}

func (r *round) victim() *hawsertest.Server {
	s := pick(r.rng, r.cluster.Servers()...)
	r.note("on %s", s.Name())
	return s
}

func (r *round) interrupt(begin, end func(*hawsertest.Server) error, longest time.Duration) {
	s := r.victim()
	r.must(begin(s))
	time.Sleep(upTo(r.rng, longest))
	r.must(end(s))
	r.note("%s is back", s.Name())
}

func (r *round) lameDuck() {
	s := r.victim()
	r.must(s.LameDuck())
	time.Sleep(2500 * time.Millisecond) // its clients move within two seconds
	r.must(s.Stop())
	r.must(r.restart(s))
}

func (r *round) rollingRestart() {
	for _, s := range r.cluster.Servers() {
		r.note("restart of %s", s.Name())
		r.must(s.Stop())
		r.must(r.restart(s))
		if !r.awaitCluster() {
			return
		}
	}
}

func (r *round) stepDown() {
	for _, w := range r.workloads {
		// A stream with one replica refuses, and one in an election does not answer.
		_, _ = r.admin.Conn().Request("$JS.API.STREAM.LEADER.STEPDOWN."+w.stream(), nil, 500*time.Millisecond)
		time.Sleep(upTo(r.rng, 100*time.Millisecond))
	}
}

// fallBehind gives a node so much to catch up on that readers find it at work.
func (r *round) fallBehind() {
	s := r.victim()
	r.must(s.Stop())
	filler := make([]byte, 512<<10)
	for i := range 100 {
		r.must(retry(func(ctx context.Context) error {
			_, err := r.admin.Publish(ctx, fmt.Sprintf("$KV.%s.%s%d", layouts[0].name, fillerPrefix, i), filler)
			return err
		}))
	}
	time.Sleep(500 * time.Millisecond) // the writes that count come after the filler
	r.must(r.restart(s))
	r.note("%s is back", s.Name())
}

// loseQuorum thaws before it restarts. Two nodes that had both lost their memory
// would be a majority, and the data would be gone by design.
func (r *round) loseQuorum() {
	order, servers := r.rng.Perm(3), r.cluster.Servers()
	killed, frozen := servers[order[0]], servers[order[1]]
	r.note("%s is killed and %s frozen", killed.Name(), frozen.Name())
	r.must(killed.Kill())
	r.must(frozen.Freeze())
	outage := time.After(2*time.Second + upTo(r.rng, 4*time.Second))
	time.Sleep(time.Second) // a busy leader is still reading the last answers of the two
	r.checkNotReady()
	<-outage
	r.must(frozen.Thaw())
	r.awaitCluster()
	r.must(r.restart(killed))
}

func (r *round) cutLinks() {
	for range 6 {
		switch proxy := pick(r.rng, r.proxies...); r.rng.IntN(3) {
		case 0:
			proxy.Cut()
		case 1:
			proxy.CutAfter(hawsertest.Both, r.rng.IntN(20_000))
		default:
			proxy.Swallow(pick(r.rng, hawsertest.ToServer, hawsertest.ToClient, hawsertest.Both))
		}
		time.Sleep(upTo(r.rng, 500*time.Millisecond))
	}
}

func (r *round) slowLinks() {
	for _, proxy := range r.proxies {
		proxy.Throttle(pick(r.rng, hawsertest.ToServer, hawsertest.ToClient, hawsertest.Both), 32<<10)
		defer proxy.Throttle(hawsertest.Both, 0)
	}
	time.Sleep(3 * time.Second)
}

func (r *round) redeclare() {
	var instances sync.WaitGroup
	for _, js := range r.clients[:2] {
		instances.Go(func() {
			for _, w := range r.workloads {
				if err := retry(func(ctx context.Context) error { return w.declare(ctx, js) }); err != nil {
					r.violate(r.now(), "%s cannot be declared again: %v", w.stream(), err)
				}
			}
		})
	}
	instances.Wait()
}
