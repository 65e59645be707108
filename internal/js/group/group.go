// Package group is jetstream.JoinGroup: a worker on each partition whose lease the instance holds.
//
// A kv.Member watches the group's leases. Its assign gives each member the same answer from the same
// view, so each asks only for the leases that it is due, and an idle group only renews them. Safety
// rests on the leases alone, and not on that view. Package work has the rules that keep a partition's
// order.
package group

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hawser/hawser/internal/backoff"
	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/js/consume"
	"github.com/hawser/hawser/internal/js/kv"
	"github.com/hawser/hawser/internal/js/work"
)

const (
	defaultTTL           = 10 * time.Second
	minTTL               = time.Second
	defaultMaxAckPending = 2048
	maxPartitions        = 1024
)

// Config is jetstream.GroupConfig.
type Config struct {
	Stream, Name  string
	Partitions    []string
	Bucket        string
	TTL           time.Duration
	StartSequence uint64
	MaxAckPending int
}

// Member is an instance's part in a group.
type Member[M any] struct {
	*kv.Member
	cfg    Config
	js     *consume.Client
	worker work.Config[M]
}

// Join declares the group's consumers, and starts a member.
func Join[M any](ctx context.Context, js *consume.Client, cfg Config, worker work.Config[M]) (*Member[M], error) {
	if err := cfg.complete(js.Err); err != nil {
		return nil, err
	}
	bucket, err := kv.Open(ctx, js.Client, cfg.Bucket)
	if err != nil {
		return nil, err
	}
	cfg.TTL = bucket.LeaseTTL(cfg.TTL)
	stream, err := js.StreamInfo(ctx, cfg.Stream, api.InfoRequest{})
	if err != nil {
		return nil, err
	}
	for part := range cfg.Partitions {
		info, err := cfg.declare(ctx, js.Client, part)
		if err == nil {
			_, err = work.New(js.Client, js.NewNamed(info), worker) // for its refusals
		}
		if err != nil {
			return nil, err
		}
	}
	m := &Member[M]{cfg: cfg, js: js, worker: worker}
	m.Member, err = bucket.Share(ctx, kv.ShareConfig{Prefix: cfg.keyPrefix(), Parts: len(cfg.Partitions), TTL: cfg.TTL, Run: m.own, Describe: cfg.describe})
	if err != nil {
		return nil, err
	}
	if left := uncovered(&stream.Config, cfg.Partitions); len(left) > 0 {
		js.Conn.Report(cfg.describe(fmt.Errorf("%w: %s", ErrUncovered, strings.Join(left, ", "))))
	}
	return m, nil
}

// ErrUncovered is jetstream.ErrSubjectsUncovered.
var ErrUncovered = errors.New("its partitions leave out some messages of these subjects")

// complete checks cfg, and fills in the defaults.
func (cfg *Config) complete(errs *api.Errors) error {
	if err := errs.CheckStreamName(cfg.Stream); err != nil {
		return err
	}
	switch {
	case !api.IsName(cfg.Name):
		return errs.Option(fmt.Sprintf("the Name of a group must do for a consumer, and %q does not", cfg.Name))
	case cfg.Bucket == "":
		return errs.Option("a group needs a Bucket for its leases")
	case cfg.TTL != 0 && (cfg.TTL < minTTL || cfg.TTL > kv.MaxLeaseTTL):
		return errs.Option(fmt.Sprintf("the TTL of a group is %v, and must be between %v and a year", cfg.TTL, minTTL))
	case cfg.MaxAckPending < 0:
		return errs.Option("the MaxAckPending of a group cannot be negative")
	case len(cfg.Partitions) > maxPartitions:
		return errs.Option(fmt.Sprintf("a group has at most %d partitions", maxPartitions))
	}
	cfg.TTL, cfg.MaxAckPending = cmp.Or(cfg.TTL, defaultTTL), cmp.Or(cfg.MaxAckPending, defaultMaxAckPending)
	cfg.Partitions = slices.Sorted(slices.Values(cfg.Partitions))
	for i, filter := range cfg.Partitions {
		if err := cmp.Or(errs.CheckFilter(filter), errs.CheckUTF8(filter)); err != nil {
			return err
		}
		for _, other := range cfg.Partitions[:i] {
			if overlap(filter, other) {
				return errs.Option(fmt.Sprintf("the partitions %q and %q overlap, so two owners would have the same message", other, filter))
			}
		}
	}
	if len(cfg.Partitions) == 0 {
		cfg.Partitions = []string{">"}
	}
	return nil
}

func (cfg *Config) describe(err error) error {
	return fmt.Errorf("nats: group %q of stream %q: %w", cfg.Name, cfg.Stream, err)
}

// keyPrefix escapes what a name may have and a key may not.
func (cfg *Config) keyPrefix() string {
	key := []byte("group")
	for _, name := range []string{cfg.Stream, cfg.Name} {
		key = append(key, '.')
		for _, b := range []byte(name) {
			if api.IsNameByte(b) {
				key = append(key, b)
			} else {
				key = fmt.Appendf(key, "=%02X", b)
			}
		}
	}
	return string(key)
}

// Stop gives the partitions up, each once its handlers have returned.
func (m *Member[M]) Stop() { m.End(work.ErrStopped) }

// Drain is Stop. The next owner finishes what has not begun.
func (m *Member[M]) Drain() { m.Stop() }

// Closed is Done.
func (m *Member[M]) Closed() <-chan struct{} { return m.Done() }

type fenceKey struct{}

// FenceOf is jetstream.FenceOf.
func FenceOf(ctx context.Context) (uint64, bool) {
	fence, ok := ctx.Value(fenceKey{}).(uint64)
	return fence, ok
}

// own works on a partition until ctx ends. A worker stops by itself if it has missed a delivery,
// and the next one puts that right as it does a predecessor's.
func (m *Member[M]) own(ctx context.Context, part int, term *kv.Term) error {
	cfg := m.worker
	handling, lose := context.WithCancelCause(context.WithValue(cfg.Handler.Context, fenceKey{}, term.Fence))
	defer lose(nil)
	defer context.AfterFunc(term.Lost, func() { lose(kv.ErrLeaseLost) })()
	cfg.Handler.Context = handling
	// A frozen owner's last pull must be over when its lease is, or it would take deliveries from the next.
	cfg.Partition = &work.Partition{IsOwned: term.IsValid, PullExpiry: m.cfg.TTL - m.cfg.TTL/4}

	for restarts := 0; backoff.Wait(ctx, restarts) == nil; restarts++ {
		info, err := m.awaitInfo(ctx, part)
		if err != nil {
			return err
		}
		began := time.Now()
		w, err := work.Start(m.js.Client, m.js.NewNamed(info), cfg)
		if err != nil {
			return err
		}
		detach := context.AfterFunc(ctx, w.Stop)
		<-w.Closed()
		detach()
		if err := w.Err(); err != work.ErrStopped {
			return err
		}
		if time.Since(began) > m.cfg.TTL {
			restarts = -1
		}
	}
	return nil
}

// awaitInfo asks through outages and elections, in which a server may not know a consumer for a while.
func (m *Member[M]) awaitInfo(ctx context.Context, part int) (*api.ConsumerInfo, error) {
	var missingSince time.Time
	for failures := 1; ; failures++ {
		asking, cancel := m.js.WithReplyTimeout(ctx, min(m.js.Timeout, m.cfg.TTL/2))
		info, err := m.js.ConsumerInfo(asking, m.cfg.Stream, m.cfg.consumerName(part))
		cancel()
		switch gone := m.js.Err.IsConsumerGone(err); {
		case err == nil:
			return info, m.cfg.check(m.js.Err, info, part)
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case !gone && !core.Retryable(err) && !m.js.Err.IsUnavailable(err), gone && !missingSince.IsZero() && time.Since(missingSince) > consume.MissingWait:
			return nil, err
		case !gone:
			missingSince = time.Time{}
		case missingSince.IsZero():
			missingSince = time.Now()
		}
		if failures == 1 {
			m.js.Conn.Report(core.RecoveringError{Err: m.cfg.describe(fmt.Errorf("taking partition %q over: %w", m.cfg.Partitions[part], err))})
		}
		if err := backoff.Wait(ctx, min(failures, 4)); err != nil {
			return nil, err
		}
	}
}
