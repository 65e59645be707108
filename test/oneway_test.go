package test

import (
	"fmt"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
)

// stream sends a message of the given size for sid 1 after each pause, n times
// or until the link ends.
func (p *peer) stream(n, size int, pause time.Duration) {
	frame := fmt.Sprintf("MSG a 1 %d\r\n%s\r\n", size, make([]byte, size))
	for range n {
		if _, err := io.WriteString(p, frame); err != nil {
			return
		}
		time.Sleep(pause)
	}
}

func TestOneWayLinkIsReplacedInTime(t *testing.T) {
	publish := func(nc *hawser.Conn) { _ = nc.Publish("b", nil) }
	for name, c := range map[string]struct {
		burst, size int // messages of 1 MiB at 15 s, and the size of ten a second
		use         func(*hawser.Conn)
		within      time.Duration
	}{
		"publish":           {0, 100, publish, 31 * time.Second},
		"request":           {0, 100, func(nc *hawser.Conn) { _, _ = nc.Request("b", nil, time.Hour) }, 31 * time.Second},
		"flush":             {0, 100, func(nc *hawser.Conn) { _ = nc.FlushTimeout(time.Hour) }, 31 * time.Second},
		"after a burst":     {32, 100, publish, 51 * time.Second},
		"busy":              {0, 1 << 20, publish, 31 * time.Second},
		"only a subscriber": {0, 100, func(*hawser.Conn) {}, 131 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				nc := connect(t, scriptedURL, firstLink(func(p *peer) {
					go p.ignore()
					p.stream(150, c.size, 100*time.Millisecond)
					p.stream(c.burst, 1<<20, 0)
					p.stream(10_000, c.size, 100*time.Millisecond)
				}))
				start := time.Now()
				must(nc.Subscribe("a", func(*hawser.Msg) {}))
				c.use(nc.Conn)
				time.Sleep(c.within - time.Since(start))
				require.Equal(t, []error{hawser.ErrStaleConnection}, nc.Disconnects.All())
				require.True(t, nc.IsConnected())
			})
		})
	}
}

func TestPongAfterTheLargestBacklogOnTheSlowestLinkIsNoFalseAlarm(t *testing.T) {
	for name, c := range map[string]struct {
		size  int
		pause time.Duration
	}{"steady": {32 << 10, time.Second}, "in bursts": {256 << 10, 8 * time.Second}} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				nc := connect(t, scriptedURL, firstLink(func(p *peer) {
					p.until("SUB")
					pings := make(chan struct{}, 1000)
					go func() {
						defer close(pings)
						for p.until("PING") != "" {
							pings <- struct{}{}
						}
					}()
					p.stream(64<<20/c.size, c.size, c.pause)
					for range pings {
						p.send("PONG\r\n")
					}
				}))
				sub := must(nc.Subscribe("a", func(*hawser.Msg) {}))
				require.NoError(t, nc.Publish("b", nil))
				require.NoError(t, nc.FlushTimeout(time.Hour))
				synctest.Wait()
				require.EqualValues(t, 64<<20/c.size, must(sub.Delivered()))
				require.Empty(t, nc.Finish(t))
			})
		})
	}
}

func TestSlowUploadBesideAFastDownloadIsNoFalseAlarm(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		streamed := make(chan struct{})
		nc := connect(t, scriptedURL, firstLink(func(p *peer) {
			go func() {
				defer close(streamed)
				p.stream(200, 1<<20, 150*time.Millisecond)
			}()
			p.throttle(32 << 10)
			p.serve()
		}))
		require.NoError(t, nc.Publish("b", make([]byte, 1<<20)))
		require.NoError(t, nc.FlushTimeout(time.Hour))
		<-streamed
		require.Empty(t, nc.Finish(t))
	})
}
