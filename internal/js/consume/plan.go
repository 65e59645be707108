package consume

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"github.com/hawser/hawser/internal/js/api"
)

const (
	// MaxBatch bounds a fetch, and a buffer that is otherwise bounded by bytes.
	MaxBatch = 1_000_000
	// minDelivery is below the size of any delivery, with its ack subject.
	minDelivery = 32

	defaultMaxMsgs   = 500
	defaultExpiry    = 30 * time.Second
	defaultHeartbeat = 5 * time.Second
	// MinHeartbeat is the least that a server accepts.
	MinHeartbeat = 100 * time.Millisecond
)

// A Plan says how much to ask a consumer for, and when. A face fills in what its
// user has chosen, and then completes it.
type Plan struct {
	Buffer    Amount // the most to hold and have outstanding; Bytes is 0 for no bound
	Low       Amount // ask for more at or below this
	PerPull   Amount // the most in one request; 0 for no bound
	Expiry    time.Duration
	Heartbeat time.Duration // 0 for none
	Priority  Priority
	StopAfter int
	// Handlers is how many messages an application that retains them works on at once; else 0. It makes
	// one request at a time, which keeps many instances within the consumer's MaxWaiting.
	Handlers int
	NoWait   bool // only for a fetch
	Prompt   bool // a fetch that waits for its first message, and for no other

	defaultSize bool          // the caller has not chosen the size of the buffer
	defaultBeat bool          // nor the heartbeat
	overlap     bool          // a request may be made while another waits
	windowed    bool          // the caller has set no limit in bytes; see pullWindow
	scan        time.Duration // if set, heartbeats are asked for so often, though silence may last as long
	deadline    time.Time     // of a fetch
}

// Priority is the part of a pull that is for priority groups.
type Priority struct {
	Group         string `json:"group,omitempty"`
	MinPending    int64  `json:"min_pending,omitempty"`
	MinAckPending int64  `json:"min_ack_pending,omitempty"`
	Priority      uint8  `json:"priority,omitempty"`
}

func (p *Plan) isFetch() bool { return !p.deadline.IsZero() }

// Complete checks the plan of a Handler or an Iterator, and fills in the defaults.
func (p *Plan) Complete(errs *api.Errors) error {
	if p.Buffer.Msgs > 0 && p.Buffer.Bytes > 0 {
		return errs.Option("only one of MaxMessages and MaxBytes can be specified")
	}
	if p.Low.Bytes > 0 && p.Buffer.Bytes == 0 {
		return errs.Option("PullThresholdBytes needs PullMaxBytes")
	}
	p.defaultSize = p.Buffer == Amount{} && p.Low == Amount{}
	if p.Buffer.Msgs == 0 {
		p.Buffer.Msgs = defaultMaxMsgs
		if p.Buffer.Bytes > 0 {
			p.Buffer.Msgs = MaxBatch
		}
	}
	p.Low = Amount{Msgs: cmp.Or(p.Low.Msgs, p.Buffer.Msgs/2), Bytes: cmp.Or(p.Low.Bytes, p.Buffer.Bytes/2)}
	if p.Handlers > 0 {
		p.Buffer.Msgs, p.Low.Msgs = p.Handlers, p.Handlers-1
	}
	p.Expiry = cmp.Or(p.Expiry, defaultExpiry)
	return p.completeHeartbeat(errs, min(p.Expiry/2, defaultHeartbeat))
}

// CompleteFetch is Complete for a fetch of so many messages or, if Bytes is set, bytes.
func (p *Plan) CompleteFetch(ctx context.Context, errs *api.Errors, size Amount) error {
	if deadline, ok := ctx.Deadline(); ok {
		p.Expiry = ExpiryWithin(time.Until(deadline))
	}
	p.Expiry = cmp.Or(p.Expiry, defaultExpiry)
	p.deadline = time.Now().Add(p.Expiry)
	p.Buffer = Amount{Msgs: min(size.Msgs, MaxBatch), Bytes: max(size.Bytes, p.Buffer.Bytes)}
	if p.Buffer.Bytes > 0 {
		p.Buffer.Msgs = min(p.Buffer.Msgs, p.Buffer.Bytes/minDelivery+1)
	}
	p.Low = Amount{Msgs: math.MaxInt, Bytes: math.MaxInt}
	if p.Expiry < 2*defaultHeartbeat {
		return p.completeHeartbeat(errs, 0)
	}
	return p.completeHeartbeat(errs, defaultHeartbeat)
}

// ExpiryWithin lets the server's word that the time is up arrive before so much has passed.
func ExpiryWithin(left time.Duration) time.Duration { return max(left-min(left/10, time.Second), 1) }

func (p *Plan) completeHeartbeat(errs *api.Errors, fallback time.Duration) error {
	if p.Heartbeat != 0 && (p.Heartbeat < MinHeartbeat || p.Heartbeat > p.Expiry/2) {
		return errs.Option(fmt.Sprintf("the heartbeat must be between %v and half of the expiry", MinHeartbeat))
	}
	p.Heartbeat, p.defaultBeat = cmp.Or(p.Heartbeat, fallback), p.Heartbeat == 0
	return nil
}

// checkPriority refuses what the consumer would refuse, or ignore.
func (p *Plan) checkPriority(errs *api.Errors, cfg *api.ConsumerSettings) error {
	switch pr := p.Priority; {
	case pr.Group == "" && len(cfg.PriorityGroups) > 0:
		return errs.Option("priority group is required for priority consumer")
	case pr.Group != "" && !slices.Contains(cfg.PriorityGroups, pr.Group):
		return errs.Option(fmt.Sprintf("invalid priority group: the consumer has no %q", pr.Group))
	case (pr.MinPending > 0 || pr.MinAckPending > 0) && cfg.PriorityPolicy != "overflow":
		return errs.Option("a minimum of pending messages needs PriorityPolicyOverflow")
	case pr.Priority > 9:
		return errs.Option("priority must be between 0 and 9")
	case pr.Priority > 0 && cfg.PriorityPolicy != "prioritized":
		return errs.Option("a priority needs PriorityPolicyPrioritized")
	}
	return nil
}

// prefetches reports whether the buffer's size is to follow the application's rate, if its
// messages need acks. A priority policy goes by who has a request open.
func (p *Plan) prefetches(cfg *api.ConsumerSettings) bool {
	return p.defaultSize && len(cfg.PriorityGroups) == 0
}

// within returns the plan as the consumer's own limits allow it.
func (p Plan) within(cfg *api.ConsumerSettings) Plan {
	p.PerPull.Msgs = cfg.MaxRequestBatch
	p.windowed = p.Buffer.Bytes == 0 && p.PerPull.Bytes == 0
	p.PerPull.Bytes = tighter(p.PerPull.Bytes, cfg.MaxRequestMaxBytes)
	p.Expiry = tighter(p.Expiry, cfg.MaxRequestExpires)
	if cfg.PriorityPolicy == "pinned_client" {
		p.Expiry = tighter(p.Expiry, cfg.PinnedTTL/2) // only a new request renews the pin
	}
	// A delivery does not say which request it answers, so with small requests or
	// the caller's byte limits the account is exact only for one at a time.
	p.overlap = p.Handlers == 0 && !p.isFetch() && p.windowed &&
		tighter(p.Buffer.Msgs, p.PerPull.Msgs) == p.Buffer.Msgs && cfg.MaxWaiting != 1
	return p
}

// tighter returns the lower of two limits, of which 0 is none.
func tighter[N ~int | ~int64](a, b N) N {
	if a <= 0 || b <= 0 {
		return max(a, b, 0)
	}
	return min(a, b)
}

// A server hangs up on a client for which it has queued 64 MiB, or more than the
// link takes in ten seconds, and other calls wait behind it. So a pull that the caller has not bounded in bytes
// asks for a window of them, and at most two such requests are open.
const (
	minPullWindow   = 128 << 10
	firstPullWindow = 1 << 20
	maxPullWindow   = 4 << 20

	// maxBufferedBytes stops such pulls while the application has so much left to handle.
	maxBufferedBytes = 16 << 20
)

// pullWindow follows the rate of a client's link. The zero value is ready for use.
type pullWindow struct{ bytes atomic.Int64 }

func (w *pullWindow) size() int {
	if n := w.bytes.Load(); n > 0 {
		return int(n)
	}
	return firstPullWindow
}

// filled takes the time in which a request has used up its window, less the link's round trip.
func (w *pullWindow) filled(took time.Duration) {
	switch {
	case took < backlogTime/2:
		w.bytes.Store(int64(min(2*w.size(), maxPullWindow)))
	case took > backlogTime:
		w.bytes.Store(int64(max(w.size()/2, minPullWindow)))
	}
}
