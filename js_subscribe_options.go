package hawser

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/wire"
)

// SubOpt changes a [JetStream] subscription. [AckWait] and [Context] are such options too.
//
// Most set a field of the [ConsumerConfig], which says more about each. An existing
// consumer is compared with them as in [JetStreamManager.AddConsumer].
type SubOpt interface {
	configureSubscribe(*subOpts) error
}

type subOpts struct {
	cfg ConsumerConfig
	ctx context.Context

	stream, bound string // bound is the name of a consumer that must exist

	// The zero value of a policy is one that can be asked for.
	deliverSet, ackSet, replaySet bool

	manualAck, ordered, skipLookup bool
}

type subOpt func(*subOpts) error

func (f subOpt) configureSubscribe(o *subOpts) error { return f(o) }

func subscribeSetting(set func(*subOpts)) SubOpt { return subOpt(setting(set)) }

// OrderedConsumer delivers each stored message once and in order, as
// [Conn.SubscribeOrdered] does. It excludes a durable, a queue, [Bind], pulling, an
// ack policy, [MaxDeliver] and [DeliverSubject].
func OrderedConsumer() SubOpt { return subscribeSetting(func(o *subOpts) { o.ordered = true }) }

// ManualAck leaves it to the handler to acknowledge its messages.
func ManualAck() SubOpt { return subscribeSetting(func(o *subOpts) { o.manualAck = true }) }

// Durable reads the consumer of that name, and creates it if there is none.
func Durable(consumer string) SubOpt {
	return subOpt(func(o *subOpts) error {
		switch {
		case o.cfg.Durable != "":
			return errors.New("nats: option Durable set more than once")
		case o.bound != "" && o.bound != consumer:
			return fmt.Errorf("nats: duplicate consumer names (%s and %s)", o.bound, consumer)
		}
		o.cfg.Durable = consumer
		return checkConsumerName(consumer)
	})
}

// ConsumerName names a consumer that is not durable. An ordered subscription adds a
// suffix if the name is taken, and when it replaces its consumer.
func ConsumerName(name string) SubOpt {
	return subscribeSetting(func(o *subOpts) { o.cfg.Name = name })
}

// BindStream names the stream, which is otherwise found from the subject.
func BindStream(stream string) SubOpt {
	return subOpt(func(o *subOpts) error {
		if o.stream != "" && o.stream != stream {
			return fmt.Errorf("nats: duplicate stream name (%s and %s)", o.stream, stream)
		}
		o.stream = stream
		return nil
	})
}

// Bind reads a consumer that exists, and never creates or deletes one.
func Bind(stream, consumer string) SubOpt {
	return subOpt(func(o *subOpts) error {
		if err := cmp.Or(checkStreamName(stream), checkConsumerName(consumer)); err != nil {
			return err
		}
		if o.cfg.Durable != "" && o.cfg.Durable != consumer {
			return fmt.Errorf("nats: duplicate consumer names (%s and %s)", o.cfg.Durable, consumer)
		}
		o.bound = consumer
		return BindStream(stream).configureSubscribe(o)
	})
}

// SkipConsumerLookup trusts the options, and does not ask for the consumer. Without
// [Bind], one that exists is updated, and then counts as created by the subscription.
func SkipConsumerLookup() SubOpt { return subscribeSetting(func(o *subOpts) { o.skipLookup = true }) }

func deliverFrom(policy DeliverPolicy, seq uint64, at *time.Time) SubOpt {
	return subscribeSetting(func(o *subOpts) {
		o.deliverSet = true
		o.cfg.DeliverPolicy = policy
		o.cfg.OptStartSeq = seq
		o.cfg.OptStartTime = at
	})
}

// DeliverAll starts at the first message, which is the default.
func DeliverAll() SubOpt { return deliverFrom(DeliverAllPolicy, 0, nil) }

// DeliverLast starts at the last message.
func DeliverLast() SubOpt { return deliverFrom(DeliverLastPolicy, 0, nil) }

// DeliverLastPerSubject starts with the last message of each subject.
func DeliverLastPerSubject() SubOpt { return deliverFrom(DeliverLastPerSubjectPolicy, 0, nil) }

// DeliverNew starts after the last message. With [OrderedConsumer], the consumer shows that as a start
// sequence in a cluster, on an interest stream, with [ConsumerName], and after a reset.
func DeliverNew() SubOpt { return deliverFrom(DeliverNewPolicy, 0, nil) }

// StartSequence starts at a sequence of the stream.
func StartSequence(seq uint64) SubOpt { return deliverFrom(DeliverByStartSequencePolicy, seq, nil) }

// StartTime starts at the first message stored at or after a time.
func StartTime(startTime time.Time) SubOpt {
	return deliverFrom(DeliverByStartTimePolicy, 0, &startTime)
}

func ackBy(policy AckPolicy) SubOpt {
	return subscribeSetting(func(o *subOpts) { o.ackSet, o.cfg.AckPolicy = true, policy })
}

// AckExplicit has each message acknowledged, which is the default.
func AckExplicit() SubOpt { return ackBy(AckExplicitPolicy) }

// AckAll lets an ack stand for all earlier messages too.
func AckAll() SubOpt { return ackBy(AckAllPolicy) }

// AckNone takes no acks, so a message that is lost on its way does not come again.
func AckNone() SubOpt { return ackBy(AckNonePolicy) }

func replayBy(policy ReplayPolicy) SubOpt {
	return subscribeSetting(func(o *subOpts) { o.replaySet, o.cfg.ReplayPolicy = true, policy })
}

// ReplayInstant delivers stored messages as fast as they are taken, which is the default.
func ReplayInstant() SubOpt { return replayBy(ReplayInstantPolicy) }

// ReplayOriginal delivers stored messages as far apart as they were stored.
func ReplayOriginal() SubOpt { return replayBy(ReplayOriginalPolicy) }

// Description describes the consumer.
func Description(description string) SubOpt {
	return subscribeSetting(func(o *subOpts) { o.cfg.Description = description })
}

// ConsumerFilterSubjects reads several subjects. The subject of the call must be empty.
func ConsumerFilterSubjects(subjects ...string) SubOpt {
	return subscribeSetting(func(o *subOpts) { o.cfg.FilterSubjects = subjects })
}

// HeadersOnly delivers no data, but its size in the header [MsgSize].
func HeadersOnly() SubOpt { return subscribeSetting(func(o *subOpts) { o.cfg.HeadersOnly = true }) }

// MaxDeliver limits the attempts to deliver one message.
func MaxDeliver(n int) SubOpt { return subscribeSetting(func(o *subOpts) { o.cfg.MaxDeliver = n }) }

// BackOff sets an [AckWait] for each attempt to deliver a message.
func BackOff(backOff []time.Duration) SubOpt {
	return subscribeSetting(func(o *subOpts) { o.cfg.BackOff = backOff })
}

// MaxAckPending holds deliveries back while so many are not acknowledged.
func MaxAckPending(n int) SubOpt {
	return subscribeSetting(func(o *subOpts) { o.cfg.MaxAckPending = n })
}

// RateLimit limits a push consumer to so many bits a second.
func RateLimit(n uint64) SubOpt { return subscribeSetting(func(o *subOpts) { o.cfg.RateLimit = n }) }

// EnableFlowControl holds a push consumer back until earlier messages have been
// handed over. It needs [IdleHeartbeat].
func EnableFlowControl() SubOpt {
	return subscribeSetting(func(o *subOpts) { o.cfg.FlowControl = true })
}

// IdleHeartbeat has an idle push consumer send heartbeats. The ErrorHandler receives
// [ErrConsumerNotActive] if they stop, and after a gap [ErrConsumerSequenceMismatch].
func IdleHeartbeat(duration time.Duration) SubOpt {
	return subscribeSetting(func(o *subOpts) { o.cfg.Heartbeat = duration })
}

// DeliverSubject is where a new push consumer sends to, in place of an inbox.
func DeliverSubject(subject string) SubOpt {
	return subscribeSetting(func(o *subOpts) { o.cfg.DeliverSubject = subject })
}

// PullMaxWaiting limits the fetches that may wait at one time.
func PullMaxWaiting(n int) SubOpt { return subscribeSetting(func(o *subOpts) { o.cfg.MaxWaiting = n }) }

// MaxRequestBatch limits the messages that one pull may ask for.
func MaxRequestBatch(max int) SubOpt {
	return subscribeSetting(func(o *subOpts) { o.cfg.MaxRequestBatch = max })
}

// MaxRequestExpires limits how long one pull may wait.
func MaxRequestExpires(max time.Duration) SubOpt {
	return subscribeSetting(func(o *subOpts) { o.cfg.MaxRequestExpires = max })
}

// MaxRequestMaxBytes limits the bytes that one pull may ask for.
func MaxRequestMaxBytes(bytes int) SubOpt {
	return subscribeSetting(func(o *subOpts) { o.cfg.MaxRequestMaxBytes = bytes })
}

// ConsumerMemoryStorage keeps the consumer's state in memory, whatever the stream uses.
func ConsumerMemoryStorage() SubOpt {
	return subscribeSetting(func(o *subOpts) { o.cfg.MemoryStorage = true })
}

// ConsumerReplicas sets how many servers hold the consumer's state.
func ConsumerReplicas(replicas int) SubOpt {
	return subOpt(func(o *subOpts) error {
		o.cfg.Replicas = replicas
		if replicas < 1 {
			return fmt.Errorf("invalid ConsumerReplicas value (%d), needs to be greater than 0", replicas)
		}
		return nil
	})
}

// InactiveThreshold has the server delete the consumer once it has been unused for so long.
func InactiveThreshold(threshold time.Duration) SubOpt {
	return subOpt(func(o *subOpts) error {
		o.cfg.InactiveThreshold = threshold
		if threshold < 0 {
			return fmt.Errorf("invalid InactiveThreshold value (%v), needs to be greater or equal to 0", threshold)
		}
		return nil
	})
}

// complete fills in the defaults that s implies, and refuses options that do not go together.
func (o *subOpts) complete(s *Subscription, subject string) error {
	cfg := &o.cfg
	if s.Queue != "" && o.bound == "" {
		cfg.Durable = cmp.Or(cfg.Durable, s.Queue)
	}
	if cfg.Durable != "" {
		cfg.Name = ""
	}
	cfg.FilterSubject, cfg.DeliverGroup = subject, s.Queue
	switch {
	case subject == "" && o.stream == "":
		return errors.New("nats: subject required")
	case s.Queue != "" && (cfg.Heartbeat > 0 || cfg.FlowControl):
		return errors.New("nats: queue subscription doesn't support idle heartbeat nor flow control")
	case s.Queue != "" && !wire.IsWord(s.Queue) && cfg.Durable != s.Queue:
		return ErrBadQueueName
	case o.stream != "" && !api.IsName(o.stream):
		return ErrInvalidStreamName
	case o.ordered:
		return o.checkOrdered(s)
	case s.kind == PullSubscription && cfg.DeliverSubject != "":
		return ErrPullSubscribeToPushConsumer
	case s.kind != PullSubscription && (cfg.DeliverSubject != "" || o.bound != "" && o.skipLookup) && !wire.IsFilter(cfg.DeliverSubject):
		return ErrBadSubject
	}
	return nil
}

func (o *subOpts) checkOrdered(s *Subscription) error {
	var refused string
	switch cfg := &o.cfg; {
	case cfg.Durable != "":
		refused = "durable can not be set"
	case o.ackSet:
		refused = "ack policy can not be set"
	case cfg.MaxDeliver > 1 || cfg.MaxDeliver < 0:
		refused = "max deliver can not be set"
	case cfg.DeliverSubject != "":
		refused = "deliver subject can not be set"
	case o.bound != "":
		refused = "can not bind existing consumer"
	case s.kind == PullSubscription:
		refused = "can not use pull mode"
	case cfg.FilterSubject != "" && len(cfg.FilterSubjects) > 0:
		return ErrDuplicateFilterSubjects
	default:
		return nil
	}
	return fmt.Errorf("nats: %s for an ordered consumer", refused)
}

// checkExisting refuses a consumer that s cannot read, or that contradicts the options.
func (o *subOpts) checkExisting(s *Subscription, info *ConsumerInfo) error {
	has, asked := &info.Config, o.cfg
	switch pull := s.kind == PullSubscription; {
	case has.FilterSubject != "" && has.FilterSubject != asked.FilterSubject:
		return ErrSubjectMismatch
	case pull && has.DeliverSubject != "":
		return ErrPullSubscribeToPushConsumer
	case pull:
	case has.DeliverSubject == "":
		return ErrPullSubscribeRequired
	case has.DeliverGroup == "" && s.Queue != "":
		return errors.New("cannot create a queue subscription for a consumer without a deliver group")
	case has.DeliverGroup == "" && info.PushBound:
		return errors.New("consumer is already bound to a subscription")
	case has.DeliverGroup != "" && s.Queue == "":
		return fmt.Errorf("cannot create a subscription for a consumer with a deliver group %q", has.DeliverGroup)
	case has.DeliverGroup != s.Queue:
		return fmt.Errorf("cannot create a queue subscription %q for a consumer with a deliver group %q", s.Queue, has.DeliverGroup)
	}
	if !o.deliverSet {
		asked.DeliverPolicy = has.DeliverPolicy
	}
	if !o.ackSet {
		asked.AckPolicy = has.AckPolicy
	}
	if !o.replaySet {
		asked.ReplayPolicy = has.ReplayPolicy
	}
	if found := asked.conflicts(has); found != nil {
		return fmt.Errorf("nats: configuration requests %s to be %s, but consumer's value is %s", found[0].setting, found[0].asked, found[0].has)
	}
	asked.DeliverSubject = "" // the subscription follows the consumer to its subject
	// The call's subject also serves to find the stream, so it may be wider or narrower than the filters.
	related := func(filter string) bool {
		return wire.Matches(filter, asked.FilterSubject) || wire.Matches(asked.FilterSubject, filter)
	}
	if len(has.FilterSubjects) == 0 || slices.ContainsFunc(has.FilterSubjects, related) {
		asked.FilterSubject = ""
	}
	if err := asked.unapplied(info); err != nil {
		s.nc.reportAdvisory(err)
	}
	return nil
}
