// Package consume brings the messages of consumers to the application: by pull or
// by push, from a consumer that it names or from a series of ordered ones.
//
// A push consumer with up to about 64 KiB to send does so before its set-up is over, and one with more
// takes another round trip. At most 4 MiB of such early messages are held, and more cause a reset.
//
// # A pulled message
//
// The type prefetch says how many messages the buffer should hold: the handler's work in 50 ms plus 4
// round trips of a pull, each counted as at most 1 s. At half of that, pull asks for the rest, and
// notes the request in its account.
//
// The message waits in a [Buffer]. Its extender sends in-progress acks for those that wait, and for
// those that Work has retained: 4 in each AckWait, for the oldest 2,048 messages. It stops after 8
// while the handler takes no message, and sends none while 256 KiB wait to be sent. A push subscription
// of the older API has an extender too.
//
// The handler takes the message, and the time until the next is taken goes into the rate. Stop hands
// the rest back with naks.
//
// # A slow link
//
// Replies wait behind whatever a read has had sent, so reads keep that to about a second. A pull sizes
// its request in bytes: 1 MiB at first, then 128 KiB to 4 MiB by the link's speed, with two open at
// once. A larger message is asked for alone. A push consumer's window only grows, so pushWindow
// measures it, and has the consumer replaced before it is too large.
//
// # A stall
//
// A stallMonitor goes with each Consume and Messages of a named consumer. Its progress follows the last
// ack subject of each read and the heartbeats. It asks for consumer info only if the consumer's place
// in the stream stays and there is a sign of a stall: redeliveries that recur, messages known to wait,
// or no ack since the latest delivery. Nothing in those shows the pause of a consumer that has caught
// up, so it also subscribes to that advisory.
package consume

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/hawser/hawser/internal/backoff"
	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
)

// Client has what the consumers of one API client share.
type Client struct {
	*api.Client
	Stalls     StallErrors // for a face with Consume
	idle       idleConsumers
	pullWindow pullWindow
}

// Consumer is a Named, an Ordered or a Push.
type Consumer interface {
	CachedInfo() *api.ConsumerInfo
	Info(context.Context) (*api.ConsumerInfo, error)
	// needsAcks reports whether the application has to acknowledge its messages.
	needsAcks() bool
}

// A Puller is a Consumer that is asked for its messages.
type Puller interface {
	Consumer
	client() *Client
	run(b *Buffer, plan Plan) error
}

// begin starts to fill b from c.
func begin(ctx context.Context, c Puller, b *Buffer, r reader, plan Plan) error {
	js := c.client()
	if err := plan.checkPriority(js.Err, &c.CachedInfo().Config); err != nil {
		return err
	}
	b.init(ctx, js, c, r)
	if plan.StopAfter > 0 {
		b.queue.SetQuotaLocked(int64(plan.StopAfter))
	}
	if c.needsAcks() && plan.prefetches(&c.CachedInfo().Config) {
		b.prefetch = &prefetch{handlers: plan.Handlers}
	}
	err := c.run(b, plan)
	if err != nil {
		b.cancel()
	}
	return err
}

// handle knows a consumer's latest state.
type handle struct {
	js   *Client
	info atomic.Pointer[api.ConsumerInfo]
}

func (h *handle) client() *Client { return h.js }

func (h *handle) needsAcks() bool { return h.CachedInfo().Config.AckPolicy != "none" }

// CachedInfo returns the server's latest report.
func (h *handle) CachedInfo() *api.ConsumerInfo { return h.info.Load() }

// Info asks for a report.
func (h *handle) Info(ctx context.Context) (*api.ConsumerInfo, error) {
	return h.refresh(ctx, h.js.Client)
}

func (h *handle) refresh(ctx context.Context, js *api.Client) (*api.ConsumerInfo, error) {
	known := h.CachedInfo()
	info, err := js.ConsumerInfo(ctx, known.Stream, known.Name)
	if err == nil {
		h.info.Store(info)
	}
	return info, err
}

// isGone asks the server why a consumer is quiet, and learns its present limits.
// It asks twice, since a server that is catching up may not know of it yet.
func (h *handle) isGone(ctx context.Context) bool {
	const probeTimeout = 2 * time.Second
	for _, pause := range []int{0, 3} {
		probe, cancel := h.js.WithReplyTimeout(ctx, probeTimeout)
		err := backoff.Wait(probe, pause)
		if err == nil {
			_, err = h.refresh(probe, h.js.Unreported())
		}
		cancel()
		if !h.js.Err.IsConsumerGone(err) {
			return false
		}
	}
	return true
}

// isAlive reports whether a consumer that is said to be deleted is still there. A cluster node
// that lags says that for an earlier one of the name, whose stream has been replaced.
func (h *handle) isAlive(ctx context.Context) bool {
	known := h.CachedInfo()
	if known.Cluster.Leader == "" || h.isGone(ctx) {
		return false
	}
	now := h.CachedInfo()
	return now != known && now.Created.Equal(known.Created)
}

// MissingWait is how long a durable may be missing. A restart loses those in memory, and
// a deploy may delete one in order to declare it with other settings.
const MissingWait = 30 * time.Second

// returns reports whether a consumer that is gone has come back.
func (h *handle) returns(ctx context.Context, report func(error)) bool {
	if h.CachedInfo().Config.Durable == "" {
		return false
	}
	report(h.js.Err.ConsumerNotFound)
	for failures, deadline := 0, time.Now().Add(MissingWait); h.isGone(ctx); failures++ {
		if time.Now().After(deadline) {
			return false
		}
		_ = backoff.Wait(ctx, failures) // isGone is false once ctx has ended
	}
	return true
}

// Named is a pull consumer that the application manages.
type Named struct {
	handle
	pin  atomic.Pointer[string] // given by a consumer that has pinned this client
	late lateMsgs               // of its batches
}

// AckWait returns the least time that the consumer allows for an ack.
func (c *Named) AckWait() time.Duration { return ackWaitOf(&c.CachedInfo().Config) }

// IsPinned reports whether the consumer has pinned this client, as far as that knows.
func (c *Named) IsPinned() bool { return c.pin.Load() != nil }

// NewNamed returns a handle on the consumer that info reports on.
func (js *Client) NewNamed(info *api.ConsumerInfo) *Named {
	c := &Named{handle: handle{js: js}}
	c.info.Store(info)
	return c
}

func (c *Named) run(b *Buffer, plan Plan) error {
	return b.start(func() func() error {
		p := b.newPull(plan, &c.pin, nil)
		if plan.isFetch() {
			p.late = &c.late
		} else {
			b.monitorStalls(&c.handle, &c.pin)
		}
		if !plan.isFetch() && c.CachedInfo().Config.PriorityPolicy == "pinned_client" {
			go p.keepPin()
		}
		lastLate := c.late.expected()
		if lastLate == nil {
			c.startPull(p)
		}
		return func() error {
			if lastLate != nil {
				p.await(lastLate)
				c.startPull(p)
			}
			if !plan.isFetch() {
				return c.keepPulling(b, p)
			}
			err := c.awaitFetch(b, p)
			p.finish(err != nil)
			return b.fetchOutcome(err)
		}
	})
}

// startPull puts the late messages ahead of what p will bring.
func (c *Named) startPull(p *pull) {
	b := p.b
	b.queue.Lock()
	limit, full := Amount{Msgs: b.queue.WantedLocked()}, false
	if p.requested.isFetch() {
		limit = p.requested.Buffer
	}
	if b.drainCtx.Err() == nil {
		b.source = p
		full = c.late.take(b.heldLocked(), limit, b.adoptLocked)
		b.reader.wakeLocked()
	}
	if full || p.requested.isFetch() && b.fetched.Msgs == limit.Msgs {
		p.result <- nil
		b.queue.Unlock()
		return
	}
	b.queue.Unlock()
	p.begin(c.CachedInfo())
}

// awaitFetch waits for a link only if it has not had one, or left it on purpose.
func (c *Named) awaitFetch(b *Buffer, p *pull) error {
	for {
		err := p.watch()
		b.queue.Lock()
		cutOff := p.account.asked > p.stale && !p.moved
		b.queue.Unlock()
		reconnects := err == core.ErrDisconnected && !cutOff
		if !reconnects && !exceedsLimit(err) {
			return err
		}
		ctx, cancel := context.WithDeadline(b.drainCtx, p.requested.deadline)
		again := reconnects && b.js.Conn.RoundTrip(ctx) == nil || !reconnects && c.hasNewLimits(ctx, p)
		cancel()
		if !again {
			return err
		}
		p.begin(c.CachedInfo())
	}
}

// hasNewLimits reports whether the consumer's limits have changed since p began.
func (c *Named) hasNewLimits(ctx context.Context, p *pull) bool {
	if isAssumed(c.CachedInfo()) {
		return false
	}
	info, err := c.refresh(ctx, c.js.Unreported())
	if err != nil {
		return false
	}
	now := p.requested.within(&info.Config)
	return now.PerPull != p.effective.PerPull || now.Expiry != p.effective.Expiry
}

func (c *Named) keepPulling(b *Buffer, p *pull) error {
	defer p.finish(false)
	for failures := 0; ; failures++ {
		err := p.watch()
		if p.hasWorked() || err == core.ErrDisconnected {
			failures = 0
		}
		switch {
		case b.drainCtx.Err() != nil:
			return nil
		case err == c.js.Err.ConsumerDeleted && c.isAlive(b.drainCtx):
		case c.js.isTerminal(err):
			return err
		case err == core.ErrDisconnected: // the connection has reported it
		case err == c.js.Err.ConsumerLeadershipChanged, err == c.js.Err.ServerShutdown, err == c.js.Err.PinIDMismatch, err == c.js.Err.MaxBytesExceeded:
			b.reader.report(err)
		case c.isGone(b.drainCtx):
			if !c.returns(b.drainCtx, b.reader.report) {
				return c.js.Err.ConsumerDeleted
			}
		case b.drainCtx.Err() == nil:
			b.reader.report(err)
		}
		if backoff.Wait(b.drainCtx, failures) != nil || b.js.Conn.RoundTrip(b.drainCtx) != nil {
			return nil
		}
		p.begin(c.CachedInfo())
	}
}
