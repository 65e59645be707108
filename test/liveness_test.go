package test

import (
	"io"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
)

func TestSwallowedLinkIsReplacedInTime(t *testing.T) {
	for name, c := range map[string]struct {
		within time.Duration
		use    func(*testkit.Client)
	}{
		"idle":          {32 * time.Second, func(*testkit.Client) {}},
		"one publish":   {12 * time.Second, func(nc *testkit.Client) { _ = nc.Publish("a", nil) }},
		"large publish": {12 * time.Second, func(nc *testkit.Client) { _ = nc.Publish("a", make([]byte, 1<<20)) }},
		"flood": {12 * time.Second, func(nc *testkit.Client) {
			for range 5000 {
				_ = nc.Publish("a", make([]byte, 1000))
			}
		}},
		"draining": {12 * time.Second, func(nc *testkit.Client) { _ = nc.Drain() }},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				nc := connect(t, scriptedURL, firstLink((*peer).ignore))
				start := time.Now()
				c.use(nc)
				require.Equal(t, hawser.ErrStaleConnection, nc.Disconnects.Await(t, 1)[0])
				nc.AwaitError(t, hawser.ErrStaleConnection)
				if name != "draining" {
					nc.Reconnects.Await(t, 1)
				}
				require.GreaterOrEqual(t, time.Since(start), 10*time.Second)
				require.LessOrEqual(t, time.Since(start), c.within)
			})
		})
	}
}

func TestStaleDetectionFiresOnAStalledSocket(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nc, _, publisher := stall(t)
		start := time.Now()
		require.Equal(t, hawser.ErrStaleConnection, nc.Disconnects.Await(t, 1)[0])
		require.LessOrEqual(t, time.Since(start), 12*time.Second)
		require.NoError(t, testkit.Receive(t, publisher))
	})
}

func TestRealHalfOpenLinkAndFrozenServerAreNoticed(t *testing.T) {
	t.Parallel()
	r := newRig(t, hawser.LinkTimeout(500*time.Millisecond))
	r.proxy.Swallow(hawsertest.Both)
	r.Reconnects.Await(t, 1)
	require.NoError(t, r.server.Freeze())
	require.Equal(t, []error{hawser.ErrStaleConnection, hawser.ErrStaleConnection}, r.Disconnects.Await(t, 2))
	require.NoError(t, r.server.Thaw())
	r.Reconnects.Await(t, 2)
}

// slowReader delivers rate bytes per second, or all at once while that is 0.
type slowReader struct {
	io.Reader
	rate atomic.Int64
}

func (r *slowReader) Read(b []byte) (int, error) {
	n, err := r.Reader.Read(b[:min(len(b), 4096)])
	if rate := r.rate.Load(); rate > 0 {
		time.Sleep(time.Duration(n) * time.Second / time.Duration(rate))
	}
	return n, err
}

func (p *peer) throttle(rate int64) *slowReader {
	r := &slowReader{Reader: p.Conn}
	r.rate.Store(rate)
	p.lines.Reset(r)
	return r
}

func publishMiB(t *testing.T, nc *testkit.Client, mib int) {
	t.Helper()
	data := make([]byte, 1<<10)
	for range mib << 10 {
		require.NoError(t, nc.Publish("a", data))
	}
}

// fastLink returns a client whose link has just carried 16 MiB in no time. Its
// peer counts PINGs, and ignores them once mute is set.
func fastLink(t *testing.T) (nc *testkit.Client, uplink *slowReader, pings *atomic.Int64, mute *atomic.Bool) {
	t.Helper()
	pings, mute = new(atomic.Int64), new(atomic.Bool)
	throttled := make(chan *slowReader, 1)
	nc = connect(t, scriptedURL, firstLink(func(p *peer) {
		throttled <- p.throttle(0)
		for p.until("PING") != "" {
			pings.Add(1)
			if !mute.Load() {
				p.send("PONG\r\n")
			}
		}
	}))
	publishMiB(t, nc, 16)
	require.NoError(t, nc.Flush())
	return nc, <-throttled, pings, mute
}

func TestFastLinkGetsOnePingPerMiB(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nc, _, pings, _ := fastLink(t)
		pings.Store(0)
		publishMiB(t, nc, 16)
		require.NoError(t, nc.Flush())
		require.EqualValues(t, 17, pings.Load())
	})
}

func TestFastLinkThatIsSwallowedIsReplacedInTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nc, _, _, mute := fastLink(t)
		mute.Store(true)
		start := time.Now()
		publishMiB(t, nc, 4)
		require.Equal(t, hawser.ErrStaleConnection, nc.Disconnects.Await(t, 1)[0])
		require.LessOrEqual(t, time.Since(start), 12*time.Second)
	})
}

func TestFastLinkThatSlowsDownIsNoFalseAlarm(t *testing.T) {
	for pause, rate := range map[time.Duration]int64{0: 128 << 10, 100 * time.Millisecond: 32 << 10} {
		t.Run(pause.String(), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				nc, uplink, _, _ := fastLink(t)
				time.Sleep(pause)
				uplink.rate.Store(rate)
				publishMiB(t, nc, 4)
				require.NoError(t, nc.FlushTimeout(time.Hour))
				require.Empty(t, nc.Finish(t))
			})
		})
	}
}

func TestSlowUplinkIsNoFalseAlarm(t *testing.T) {
	for name, size := range map[string]int{"large messages": 1 << 20, "small messages": 1 << 10} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				nc := connect(t, scriptedURL, firstLink(func(p *peer) {
					p.throttle(64 << 10)
					p.serve()
				}))
				for range 4 << 20 / size {
					require.NoError(t, nc.Publish("a", make([]byte, size)))
				}
				require.NoError(t, nc.FlushTimeout(time.Hour))
				require.Empty(t, nc.Finish(t))
			})
		})
	}
}

func TestLongInboundBacklogAndBlockedHandlerAreNoFalseAlarm(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nc := connect(t, scriptedURL, firstLink(func(p *peer) {
			p.until("PING")
			for range 100 { // the PONG comes after all this
				p.send("MSG a 1 0\r\n\r\n")
				time.Sleep(time.Second)
			}
			p.send("PONG\r\n")
			p.serve()
		}))
		must(nc.Subscribe("a", func(*hawser.Msg) { <-t.Context().Done() }))
		time.Sleep(time.Hour)
		require.Empty(t, nc.Finish(t))
	})
}

func TestPingIntervalAndMaxPingsOutstandingKeepTheirMeaning(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var pings testkit.Log[string]
		counting := func() hawser.Option {
			return firstLink(func(p *peer) {
				for line := p.until("PING"); line != ""; line = p.until("PING") {
					pings.Add(line)
				}
			})
		}
		start := time.Now()
		nc := connect(t, scriptedURL, counting(), hawser.PingInterval(time.Second), hawser.MaxPingsOutstanding(3))
		require.Equal(t, hawser.ErrStaleConnection, nc.Disconnects.Await(t, 1)[0])
		require.Equal(t, 4*time.Second, time.Since(start))
		require.Len(t, pings.All(), 3)

		quiet := connect(t, scriptedURL, counting(), hawser.PingInterval(-1))
		time.Sleep(time.Hour)
		require.Len(t, pings.All(), 3)
		require.Empty(t, quiet.Finish(t))
	})
}

func TestHealthFollowsTheLink(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nc := connect(t, scriptedURL, firstLink(func(p *peer) {
			p.until("PING")
			time.Sleep(30 * time.Millisecond)
			p.send("PONG\r\n")
			p.until("PING")
			<-t.Context().Done()
		}))
		require.NoError(t, nc.Flush())
		require.NoError(t, nc.Publish("a", make([]byte, 100)))
		time.Sleep(time.Second)
		require.NoError(t, nc.Publish("a", make([]byte, 100)))
		synctest.Wait()
		require.NoError(t, nc.Publish("a", make([]byte, 1000)))
		require.Equal(t, hawser.Health{
			Status: hawser.CONNECTED, RTT: 30 * time.Millisecond, SinceHeard: time.Second,
			QueuedBytes: 1014, UnconfirmedBytes: 2 * (113 + len("PING\r\n")),
		}, nc.Health())
	})
}

func TestSlowWriteThatMakesHeadwayDoesNotTimeOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nc := connect(t, scriptedURL, hawser.FlusherTimeout(time.Second), firstLink(func(p *peer) {
			p.throttle(64 << 10)
			p.serve()
		}))
		require.NoError(t, nc.Publish("a", make([]byte, 1<<20)))
		require.NoError(t, nc.FlushTimeout(time.Hour))
		require.Empty(t, nc.Finish(t))
	})
}
