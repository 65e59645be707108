package test

import (
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
)

// A backlog is a server whose first link carries a hundred messages a second,
// with each PONG after the messages that were routed before its PING.
type backlog struct {
	initial, perSecond int // messages routed at the first SUB, and from then until an UNSUB
	lameDuck           bool
	routed             atomic.Int64
}

func (b *backlog) serve(p *peer) {
	p.send(fmt.Sprintf("INFO {\"server_id\":\"%d\"}\r\n", p.link))
	p.until("PING")
	p.send("PONG\r\n")
	if p.link > 1 {
		p.serve()
		return
	}
	p.until("SUB")
	if b.lameDuck {
		p.send("INFO {\"ldm\":true}\r\n")
	}
	frames, msg := make(chan string, 1<<16), fmt.Sprintf("MSG a 1 1024\r\n%1024s\r\n", "")
	route := func(n int) {
		for range n {
			b.routed.Add(1)
			frames <- msg
		}
	}
	route(b.initial)
	var unsubscribed, ended atomic.Bool
	var loops sync.WaitGroup
	defer loops.Wait()
	loops.Go(func() {
		for ; !ended.Load(); time.Sleep(10 * time.Millisecond) {
			if len(frames) > 0 {
				p.send(<-frames)
			}
		}
	})
	loops.Go(func() {
		for ; !ended.Load() && !unsubscribed.Load(); time.Sleep(100 * time.Millisecond) {
			route(b.perSecond / 10)
		}
	})
	for line := p.until(""); line != ""; line = p.until("") {
		if strings.HasPrefix(line, "PING") {
			frames <- "PONG\r\n"
		} else if strings.HasPrefix(line, "UNSUB") {
			unsubscribed.Store(true)
		}
	}
	ended.Store(true)
}

func TestLeavingTakesTheBacklogOrReportsIt(t *testing.T) {
	for name, c := range map[string]struct {
		server  *backlog
		queue   string
		missed  int64 // at most, in the last round trip
		dropped bool
	}{
		"move":                      {server: &backlog{initial: 400, lameDuck: true}},
		"move, long backlog":        {server: &backlog{initial: 3000, lameDuck: true}},
		"move, more keeps coming":   {server: &backlog{initial: 400, perSecond: 30, lameDuck: true}, missed: 6},
		"move, overloaded by queue": {server: &backlog{initial: 400, perSecond: 200, lameDuck: true}, queue: "q"},
		"move, out of time":         {server: &backlog{initial: 10_000, lameDuck: true}, dropped: true},
		"forced":                    {server: &backlog{initial: 400}},
		"forced, out of time":       {server: &backlog{initial: 600}, dropped: true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				nc := connect(t, "127.0.0.1:1,127.0.0.1:2", scripted(c.server.serve))
				sub := must(nc.QueueSubscribe("a", c.queue, func(*hawser.Msg) {}))
				if !c.server.lameDuck {
					require.NoError(t, nc.ForceReconnect())
				}
				nc.Reconnects.Await(t, 1)
				time.Sleep(time.Second)
				missed, reports := c.server.routed.Load()-must(sub.Delivered()), nc.Finish(t)
				if c.dropped {
					require.Positive(t, missed)
					require.Len(t, testkit.Matching(reports, hawser.ErrBacklogDropped), 1)
				} else {
					require.LessOrEqual(t, missed, c.missed)
					require.Empty(t, reports)
				}
			})
		})
	}
}

func TestForceReconnectTakesARealServersBacklog(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	got := r.Record(t, "a")
	r.proxy.Stall(hawsertest.ToClient)
	for i := range 100 {
		require.NoError(t, r.witness.Publish("a", numbered(i, 10<<10)))
	}
	require.NoError(t, r.witness.Flush())
	r.proxy.Throttle(hawsertest.ToClient, 2<<20)
	r.proxy.Resume()
	require.NoError(t, r.ForceReconnect())
	require.Equal(t, span(0, 100), numbers(got.Await(t, 100)))
	require.Empty(t, r.Finish(t))
}

func TestForceReconnectFromASilentLinkIsQuickAndReported(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nc, start := connect(t, scriptedURL, firstLink((*peer).ignore)), time.Now()
		must(nc.SubscribeSync("a"))
		require.NoError(t, nc.ForceReconnect())
		require.Equal(t, 250*time.Millisecond, time.Since(start))
		nc.AwaitError(t, hawser.ErrBacklogDropped)
	})
}

func TestForceReconnectFromAFarLinkRaisesNoAlarm(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nc := connect(t, scriptedURL, scripted(func(p *peer) {
			p.send("INFO {}\r\n")
			for p.until("PING") != "" {
				time.AfterFunc(400*time.Millisecond, func() { p.send("PONG\r\n") }) // one PING does not hold up the next
			}
		}))
		must(nc.SubscribeSync("a"))
		require.NoError(t, nc.Publish("a", nil))
		require.NoError(t, nc.ForceReconnect())
		nc.Reconnects.Await(t, 1)
		require.Empty(t, nc.Finish(t))
		time.Sleep(time.Second) // for the peer to end
	})
}
