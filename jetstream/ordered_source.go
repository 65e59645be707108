package jetstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/internal/ordered"
)

const (
	defaultInactiveThreshold = 5 * time.Minute

	errCodeInactiveThresholdExceeded ErrorCode = 10153
)

var deliverPolicyOf = [...]DeliverPolicy{
	ordered.FromFirst: DeliverAllPolicy, ordered.FromNew: DeliverNewPolicy, ordered.FromLast: DeliverLastPolicy,
	ordered.FromLastPerSubject: DeliverLastPerSubjectPolicy, ordered.FromSequence: DeliverByStartSequencePolicy,
	ordered.FromTime: DeliverByStartTimePolicy,
}

// orderedSource implements ordered.Source with pull consumers. They deliver
// nothing until they are asked, so there is nothing to hold back.
type orderedSource struct {
	consumerHandle
	stream string
	cfg    OrderedConsumerConfig

	session      atomic.Pointer[session] // the call that is being served
	live         atomic.Pointer[string]  // the name of the consumer that may exist
	deleteDenied atomic.Bool

	// Owned by the goroutine that is in the engine.
	created    int
	infoDenied error
}

func (src *orderedSource) Sync(ctx context.Context) error { return src.js.port.Sync(ctx) }

func (src *orderedSource) Resume(*ordered.Reset) {}

func (src *orderedSource) Report(err error) {
	if s := src.session.Load(); s != nil {
		s.report(err)
	} else {
		src.js.port.Report(err)
	}
}

func (src *orderedSource) Stream(ctx context.Context) (ordered.Stream, error) {
	if src.infoDenied != nil {
		return ordered.Stream{}, src.infoDenied // asking again would report it again
	}
	s, err := src.js.Stream(ctx, src.stream)
	if denial, ok := errors.AsType[*hawser.ServerError](err); ok && denial.Subject == src.js.prefix+"STREAM.INFO."+src.stream {
		src.infoDenied = fmt.Errorf("nats: %w: %w", ordered.ErrStreamHidden, err)
		err = src.infoDenied
	}
	if err != nil {
		return ordered.Stream{}, forEngine(err)
	}
	info := s.CachedInfo()
	return ordered.Stream{Created: info.Created, First: info.State.FirstSeq, Last: info.State.LastSeq}, nil
}

func forEngine(err error) error {
	if err == hawser.ErrDisconnected {
		return fmt.Errorf("%w: %w", err, ordered.ErrLinkLost)
	}
	return err
}

func (src *orderedSource) Open(ctx context.Context, at ordered.Position) (ordered.Consumer, error) {
	cfg := ConsumerConfig{
		DeliverPolicy: deliverPolicyOf[at.Policy], OptStartSeq: at.Sequence, OptStartTime: at.StartTime(),
		ReplayPolicy: src.cfg.ReplayPolicy, HeadersOnly: src.cfg.HeadersOnly, Metadata: src.cfg.Metadata,
		InactiveThreshold: cmp.Or(src.cfg.InactiveThreshold, defaultInactiveThreshold),
		AckPolicy:         AckNonePolicy, MaxAckPending: -1, MemoryStorage: true, Replicas: 1,
	}
	cfg.FilterSubject, cfg.FilterSubjects = at.Filters(src.cfg.FilterSubjects)

	info, err := src.create(ctx, &cfg)
	if errors.Is(err, &APIError{ErrorCode: errCodeInactiveThresholdExceeded}) && src.cfg.InactiveThreshold == 0 {
		cfg.InactiveThreshold = 0 // our default is above the stream's limit
		info, err = src.create(ctx, &cfg)
	}
	// Only after an open outcome may a consumer exist although creating it failed.
	if err == nil || err == hawser.ErrDisconnected || ctx.Err() != nil {
		src.live.Store(&cfg.Name)
	}
	if err != nil {
		return ordered.Consumer{}, forEngine(err)
	}
	src.info.Store(info)
	return ordered.Consumer{StreamSeq: info.Delivered.Stream, Delivered: info.Delivered.Consumer, Pending: info.NumPending}, nil
}

// create gives cfg the next name that is free. With a NamePrefix, another
// process or an earlier run may have left consumers under the first ones.
func (src *orderedSource) create(ctx context.Context, cfg *ConsumerConfig) (*ConsumerInfo, error) {
	for {
		src.created++
		cfg.Name = src.cfg.NamePrefix + "_" + strconv.Itoa(src.created)
		info, err := src.js.putConsumer(ctx, src.stream, *cfg, actionCreate)
		// If the configurations agree, the server returns the one that it has.
		if taken := errors.Is(err, ErrConsumerExists) || err == nil && info.Delivered.Consumer > 0; !taken {
			return info, err
		}
	}
}

func (src *orderedSource) Retire() {
	if name := src.live.Swap(nil); name != nil && !src.deleteDenied.Load() {
		src.js.port.DeleteConsumer(src.js.prefix, src.stream, *name, func(err error) {
			if !src.deleteDenied.Swap(true) {
				src.js.port.Report(err)
			}
		})
	}
}
