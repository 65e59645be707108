package jetstream

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// maxBatch bounds a fetch, and a buffer that is otherwise bounded by bytes.
const maxBatch = 1_000_000

// A pullPlan says how much to ask a consumer for, and when.
type pullPlan struct {
	buffer      amount // the most to hold and be owed; bytes is 0 for no bound
	low         amount // ask for more at or below this
	perPull     amount // the most in one request; 0 for no bound
	expiry      time.Duration
	heartbeat   time.Duration // 0 for none
	defaultBeat bool          // the caller has not chosen the heartbeat
	priority    pullPriority
	single      bool // never overlap
	overlap     bool // a request may be made while another waits
	windowed    bool // the caller has set no limit in bytes; see pullWindow

	// Only for a fetch.
	deadline time.Time
	noWait   bool
}

type pullPriority struct {
	Group         string `json:"group,omitempty"`
	MinPending    int64  `json:"min_pending,omitempty"`
	MinAckPending int64  `json:"min_ack_pending,omitempty"`
	Priority      uint8  `json:"priority,omitempty"`
}

func (p *pullPlan) isFetch() bool { return !p.deadline.IsZero() }

func (p *pullPlan) completeHeartbeat(fallback time.Duration) error {
	if p.heartbeat != 0 && (p.heartbeat < minHeartbeat || p.heartbeat > p.expiry/2) {
		return invalidOption(fmt.Sprintf("the heartbeat must lie between %v and half of the expiry", minHeartbeat))
	}
	p.heartbeat, p.defaultBeat = cmp.Or(p.heartbeat, fallback), p.heartbeat == 0
	return nil
}

// checkPriority refuses what the consumer would refuse, or ignore.
func (p *pullPlan) checkPriority(cfg *ConsumerConfig) error {
	switch pr := p.priority; {
	case pr.Group == "" && len(cfg.PriorityGroups) > 0:
		return invalidOption("priority group is required for priority consumer")
	case pr.Group != "" && !slices.Contains(cfg.PriorityGroups, pr.Group):
		return invalidOption(fmt.Sprintf("invalid priority group: the consumer has no %q", pr.Group))
	case (pr.MinPending > 0 || pr.MinAckPending > 0) && cfg.PriorityPolicy != PriorityPolicyOverflow:
		return invalidOption("a minimum of pending messages needs PriorityPolicyOverflow")
	case pr.Priority > 9:
		return invalidOption("priority must be between 0 and 9")
	case pr.Priority > 0 && cfg.PriorityPolicy != PriorityPolicyPrioritized:
		return invalidOption("a priority needs PriorityPolicyPrioritized")
	}
	return nil
}

// within returns the plan as the consumer's own limits allow it.
func (p pullPlan) within(cfg *ConsumerConfig) pullPlan {
	p.perPull.msgs = cfg.MaxRequestBatch
	p.windowed = p.buffer.bytes == 0 && p.perPull.bytes == 0
	p.perPull.bytes = tighter(p.perPull.bytes, cfg.MaxRequestMaxBytes)
	p.expiry = tighter(p.expiry, cfg.MaxRequestExpires)
	if cfg.PriorityPolicy == PriorityPolicyPinned {
		p.expiry = tighter(p.expiry, cfg.PinnedTTL/2) // only a new request renews the pin
	}
	// A delivery does not say which request it answers, so with small requests or
	// the caller's byte limits the account is exact only for one at a time.
	p.overlap = !p.single && !p.isFetch() && p.windowed &&
		tighter(p.buffer.msgs, p.perPull.msgs) == p.buffer.msgs && cfg.MaxWaiting != 1
	return p
}

// tighter returns the lower of two limits, of which 0 is none.
func tighter[N ~int | ~int64](a, b N) N {
	if a <= 0 || b <= 0 {
		return max(a, b, 0)
	}
	return min(a, b)
}
