package hawser

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/wire"
)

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
