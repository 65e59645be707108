package matrix_test

import (
	"sync"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"

	"github.com/hawser/hawser/hawsertest"
)

// A condition is what happens around the feature under test.
type condition struct {
	name   string
	suits  func(cell) bool // nil if it suits every cell
	script func(t *trial)  // runs after the first delivery, or the first batch of a publisher

	latency  time.Duration // of the proxy, each way
	holds    bool          // the handler waits in its first call until releaseHandler, and is slow after that
	ballast  bool          // the server keeps most of the first batch back meanwhile
	endsLink bool          // the reader loses its link or its subscription
	proxied  bool          // the feature connects through trial.proxy
	healthy  bool          // the reader keeps up, and so has nothing to report
	pauses   bool          // the consumer is paused while messages wait
	restarts bool          // the program is down while messages are removed
}

// shortestHold is well above the 100 ms for which a reader may hold its consumer back and count as keeping up.
const shortestHold = 300 * time.Millisecond

var readConditions = []*condition{
	{name: "steady", healthy: true, script: func(t *trial) {
		t.settle()
		t.store(t.batch())
		t.settle()
		t.removeMessages()
	}},

	{name: "slowHandler", holds: true, ballast: true, script: func(t *trial) {
		t.overrun()
		time.Sleep(shortestHold)
		t.releaseHandler()
	}},

	{name: "farLink", proxied: true, latency: 75 * time.Millisecond, script: (*trial).overrun},

	// Deliveries are lost on their way, and the stream moves on during the outage.
	{name: "outage", proxied: true, endsLink: true, script: func(t *trial) {
		t.settle()
		t.proxy.Swallow(hawsertest.ToClient)
		t.proxy.Refuse(true)
		t.store(t.batch())
		t.proxy.Cut()
		t.store(t.batch())
		t.removeMessages()
		t.proxy.Refuse(false)
	}},

	// Messages that the filter leaves out have expired since the last delivery.
	{name: "shortCut", proxied: true, endsLink: true, healthy: true, suits: hasMaxAge, script: func(t *trial) {
		t.settle()
		t.removeMessages()
		t.proxy.Cut()
		t.store(t.batch())
	}},

	{name: "paused", pauses: true, suits: canBePaused, script: (*trial).pauseUntilReported},

	{name: "restart", holds: true, endsLink: true, restarts: true, suits: canResume, script: func(t *trial) {
		t.releaseHandler()
		t.program.shutdown() // with messages in its buffer
		t.overrun()
		t.resumeReading()
	}},
}

func hasMaxAge(c cell) bool {
	return c.stream.config.MaxAge > 0
}

// canResume leaves out a bare sequence on a recreated stream, which no library can distinguish from the old.
func canResume(c cell) bool {
	return c.stream != recreated || c.reader.family == follower || c.reader.family == durable
}

var publishConditions = []*condition{
	{name: "steady", script: func(*trial) {}},

	// Nearer than a reader's, since some publishers take a round trip for each message.
	{name: "farLink", proxied: true, latency: 15 * time.Millisecond, script: func(*trial) {}},

	{name: "probed", script: (*trial).publishWhileProbed},

	{name: "subscriber", proxied: true, suits: isBulk, script: (*trial).publishBesideSubscriber},

	{name: "lostAck", proxied: true, script: func(t *trial) {
		t.atNextReply(t.proxy.Cut)
		for _, r := range t.publish() {
			// MaxAge shortens the duplicate window, and a full account refuses ahead of looking for the id.
			if t.publisher.resends && !hasMaxAge(t.cell) && !t.stream.smallQuota {
				require.NotErrorIs(t, r.err, hawser.ErrDisconnected)
			}
		}
	}},

	{name: "restart", proxied: true, script: func(t *trial) {
		p, down := t.publishing, make(chan struct{})
		t.atNextReply(func() {
			go func() {
				defer close(down)
				p.shutdown()
			}()
		})
		t.publish()
		<-down
		t.startPublisher()
	}},
}

// atNextReply calls f before the next message passes from the server to the feature.
func (t *trial) atNextReply(f func()) {
	f = sync.OnceFunc(f)
	t.proxy.Filter(hawsertest.ToClient, func(frame hawsertest.Frame) bool {
		if frame.Subject != "" {
			f()
		}
		return true
	})
}
