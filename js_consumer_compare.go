package hawser

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
)

// A difference is a setting that was asked for, and that a consumer does not have.
type difference struct {
	setting    string
	asked, has string
}

// compare appends a difference if the setting is asked for.
func compare[T any](found []difference, setting string, isAsked bool, asked, has T) []difference {
	if d := (difference{setting, fmt.Sprint(asked), fmt.Sprint(has)}); isAsked && d.asked != d.has {
		return append(found, d)
	}
	return found
}

// conflicts returns the differences for which an existing consumer is refused.
func (cfg *ConsumerConfig) conflicts(has *ConsumerConfig) (d []difference) {
	inUTC := func(t *time.Time) time.Time { return cmp.Or(t, new(time.Time)).UTC() }
	d = compare(d, "description", cfg.Description != "", cfg.Description, has.Description)
	d = compare(d, "deliver policy", true, cfg.DeliverPolicy, has.DeliverPolicy)
	d = compare(d, "optional start sequence", cfg.OptStartSeq > 0, cfg.OptStartSeq, has.OptStartSeq)
	d = compare(d, "optional start time", !inUTC(cfg.OptStartTime).IsZero(), inUTC(cfg.OptStartTime), inUTC(has.OptStartTime))
	d = compare(d, "ack policy", true, cfg.AckPolicy, has.AckPolicy)
	d = compare(d, "ack wait", cfg.AckWait > 0, cfg.AckWait, has.AckWait)
	d = compare(d, "max deliver", cfg.MaxDeliver > 0, cfg.MaxDeliver, has.MaxDeliver)
	d = compare(d, "replay policy", true, cfg.ReplayPolicy, has.ReplayPolicy)
	d = compare(d, "rate limit", cfg.RateLimit > 0, cfg.RateLimit, has.RateLimit)
	d = compare(d, "sample frequency", cfg.SampleFrequency != "", cfg.SampleFrequency, has.SampleFrequency)
	d = compare(d, "max waiting", cfg.MaxWaiting > 0, cfg.MaxWaiting, has.MaxWaiting)
	d = compare(d, "max ack pending", cfg.MaxAckPending > 0, cfg.MaxAckPending, has.MaxAckPending)
	d = compare(d, "flow control", cfg.FlowControl, true, has.FlowControl)
	d = compare(d, "heartbeat", cfg.Heartbeat > 0, cfg.Heartbeat, has.Heartbeat)
	d = compare(d, "replicas", cfg.Replicas > 0, cfg.Replicas, has.Replicas)
	return compare(d, "memory storage", cfg.MemoryStorage, true, has.MemoryStorage)
}

// unapplied returns an error that names the other differences in delivery, or nil.
// nats.go accepts a consumer in spite of them, and programs rely on that.
func (cfg *ConsumerConfig) unapplied(info *ConsumerInfo) error {
	has := &info.Config
	filters := func(c *ConsumerConfig) []string {
		return slices.Sorted(slices.Values(strings.Fields(c.FilterSubject + " " + strings.Join(c.FilterSubjects, " "))))
	}
	d := compare(nil, "filters", len(filters(cfg)) > 0, filters(cfg), filters(has))
	d = compare(d, "backoff", len(cfg.BackOff) > 0, cfg.BackOff, has.BackOff)
	d = compare(d, "headers only", cfg.HeadersOnly, true, has.HeadersOnly)
	d = compare(d, "max request batch", cfg.MaxRequestBatch > 0, cfg.MaxRequestBatch, has.MaxRequestBatch)
	d = compare(d, "max request expires", cfg.MaxRequestExpires > 0, cfg.MaxRequestExpires, has.MaxRequestExpires)
	d = compare(d, "max request bytes", cfg.MaxRequestMaxBytes > 0, cfg.MaxRequestMaxBytes, has.MaxRequestMaxBytes)
	d = compare(d, "deliver subject", cfg.DeliverSubject != "", cfg.DeliverSubject, has.DeliverSubject)
	d = compare(d, "deliver group", cfg.DeliverGroup != "", cfg.DeliverGroup, has.DeliverGroup)
	d = compare(d, "inactive threshold", cfg.InactiveThreshold > 0, cfg.InactiveThreshold, has.InactiveThreshold)
	var lines []string
	for _, d := range d {
		lines = append(lines, fmt.Sprintf("%s %q, not %q", d.setting, d.has, d.asked))
	}
	if lines == nil {
		return nil
	}
	return fmt.Errorf("nats: consumer %q of stream %q exists, and keeps its %s", info.Name, info.Stream, strings.Join(lines, "; "))
}
