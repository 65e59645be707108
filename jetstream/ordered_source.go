package jetstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/internal/js/ordered"
)

const (
	// The server removes a consumer that has been unused for so long, as after a
	// crash. An interest stream drops the messages of a consumer that goes.
	defaultInactiveThreshold  = 30 * time.Second
	interestInactiveThreshold = 5 * time.Minute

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
	ordered.API
	stream string
	cfg    OrderedConsumerConfig

	session      atomic.Pointer[session] // the call that is being served
	live         atomic.Pointer[liveConsumer]
	deleteDenied atomic.Bool

	created int // owned by the goroutine that is in the engine
}

// A liveConsumer exists on the server, or may do so if it is unconfirmed.
type liveConsumer struct {
	name        string
	unconfirmed bool
}

func (js *client) newOrderedSource(stream string, cfg OrderedConsumerConfig) *orderedSource {
	src := &orderedSource{stream: stream, cfg: cfg}
	src.js = js
	src.API = ordered.API{StreamName: stream, Request: src.request, IsDenied: src.isDenied, RoundTrip: js.port.Sync}
	return src
}

func (src *orderedSource) request(ctx context.Context, endpoint string, body []byte) ([]byte, error) {
	reply, err := src.js.request(ctx, endpoint, body)
	if err != nil {
		return nil, forEngine(err)
	}
	return reply.Data, nil
}

func (src *orderedSource) isDenied(err error) bool {
	denial, ok := errors.AsType[*hawser.ServerError](err)
	return ok && strings.HasPrefix(denial.Subject, src.js.prefix+"STREAM.")
}

func (src *orderedSource) Sync(ctx context.Context) error { return src.js.port.Sync(ctx) }

func (src *orderedSource) AwaitBacklog(ctx context.Context, silence time.Duration) bool {
	return src.js.backlog(ctx, silence)
}

func (src *orderedSource) Resume(*ordered.Reset) {}

func (src *orderedSource) Report(err error) {
	if s := src.session.Load(); s != nil {
		s.report(err)
	} else {
		src.js.port.Report(err)
	}
}

func (src *orderedSource) Stream(ctx context.Context) (ordered.Stream, error) {
	s, err := src.API.Stream(ctx)
	return s, bare(asAPIError(err), ErrStreamNotFound)
}

func forEngine(err error) error {
	if err == hawser.ErrDisconnected {
		return fmt.Errorf("%w: %w", err, ordered.ErrLinkLost)
	}
	return err
}

func (src *orderedSource) Open(ctx context.Context, at ordered.Spec) (ordered.Consumer, error) {
	cfg := ConsumerConfig{
		DeliverPolicy: deliverPolicyOf[at.Policy], OptStartSeq: at.Sequence, OptStartTime: at.StartTime(),
		ReplayPolicy: src.cfg.ReplayPolicy, HeadersOnly: src.cfg.HeadersOnly, Metadata: src.cfg.Metadata,
		InactiveThreshold: cmp.Or(src.cfg.InactiveThreshold, defaultInactiveThreshold),
		AckPolicy:         AckNonePolicy, MaxAckPending: -1, MemoryStorage: true, Replicas: 1,
	}
	cfg.FilterSubject, cfg.FilterSubjects = at.Filters(src.cfg.FilterSubjects)
	if s := at.Stream; s == nil || s.Interest {
		// The server then makes one replica, or as many as an interest stream has.
		cfg.InactiveThreshold, cfg.Replicas = cmp.Or(src.cfg.InactiveThreshold, interestInactiveThreshold), 0
	} else if src.cfg.InactiveThreshold == 0 {
		cfg.InactiveThreshold = max(cfg.InactiveThreshold, 10*s.Latency) // pulls are far apart on a slow link
	}

	info, err := src.create(ctx, &cfg)
	if errors.Is(err, &APIError{ErrorCode: errCodeInactiveThresholdExceeded}) && src.cfg.InactiveThreshold == 0 {
		cfg.InactiveThreshold = 0 // our default is above the stream's limit
		info, err = src.create(ctx, &cfg)
	}
	// Only after an open outcome may a consumer exist although creating it failed.
	if err == nil || err == hawser.ErrDisconnected || ctx.Err() != nil {
		src.live.Store(&liveConsumer{cfg.Name, err != nil})
	}
	if err != nil {
		return ordered.Consumer{}, forEngine(err)
	}
	src.info.Store(info)
	consumer := ordered.Consumer{StreamSeq: info.Delivered.Stream, Pending: info.NumPending}
	if info.Cluster != nil {
		consumer.Server = info.Cluster.Leader
	}
	return consumer, nil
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
	if c := src.live.Swap(nil); c != nil && !src.deleteDenied.Load() {
		src.js.port.DeleteConsumer(src.js.prefix, src.stream, c.name, c.unconfirmed, func(err error) {
			if !src.deleteDenied.Swap(true) {
				src.js.port.Report(err)
			}
		})
	}
}
