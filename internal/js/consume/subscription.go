package consume

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"math"
	"sync/atomic"
	"time"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/pending"
)

// Subscription is the pending.Source of a subscription that reads a consumer: an OrderedPush,
// a push subscription or a PullSubscription.
type Subscription interface {
	pending.Source
	// Info asks for a report on the consumer.
	Info(context.Context) (*api.ConsumerInfo, error)
	// InitialPending counts what a consumer that was made for it had to deliver.
	InitialPending() uint64
	// Release follows the end of the subscription, and deletes such a consumer. If acked
	// is set, it first lets the server apply the acks that have been sent.
	Release(acked bool) error
}

// Target says which consumer a subscription reads. One that is missing is created.
type Target struct {
	Stream     string
	Name       string // to look for; "" always creates
	Config     []byte // of the consumer to create, in JSON
	Bound      bool   // never create
	SkipLookup bool   // trust Config

	// Check refuses an existing consumer that does not suit the subscription.
	Check func(*api.ConsumerInfo) error
}

// attachment is the part of a Subscription that finds or makes its consumer.
type attachment struct {
	Named
	target  Target
	owned   atomic.Bool
	initial atomic.Uint64
}

// find reports whether the consumer is there to be read. If not, it has to be
// created. Either way there is a CachedInfo afterwards.
func (a *attachment) find(ctx context.Context, js *Client, target Target, pull bool) (found bool, _ error) {
	a.js, a.target = js, target
	assumed := &api.ConsumerInfo{Stream: target.Stream, Name: target.Name}
	if err := json.Unmarshal(target.Config, &assumed.Config); err != nil {
		return false, err
	}
	a.info.Store(assumed)
	if target.Name == "" || target.SkipLookup {
		return target.Bound, nil
	}
	switch err := a.lookUp(ctx, target.Name); {
	case err == js.Err.ConsumerNotFound && !target.Bound:
		return false, nil
	case pull && target.Bound && js.Err.IsUnavailable(err) && ctx.Err() == nil:
		return true, nil // each fetch asks anew
	case pull && target.Bound && errors.Is(err, core.ErrPermissionViolation):
		a.target.SkipLookup = true // a worker may be allowed only to pull
		return true, nil
	default:
		return true, err
	}
}

// isAssumed reports whether info is what find has made up, and not the server's.
func isAssumed(info *api.ConsumerInfo) bool { return info.Created.IsZero() }

func (a *attachment) lookUp(ctx context.Context, name string) error {
	info, err := a.js.Unreported().ConsumerInfo(ctx, a.target.Stream, name)
	if err != nil {
		return err
	}
	a.info.Store(info)
	return a.target.Check(info)
}

// create makes the consumer, or takes the one that another client has made meanwhile.
func (a *attachment) create(ctx context.Context) error {
	cfg := &a.CachedInfo().Config
	name := cmp.Or(cfg.Name, cfg.Durable, api.NewConsumerName())
	info, err := a.js.PutConsumer(ctx, a.target.Stream, name, api.CreateOrUpdate, a.target.Config)
	switch {
	case a.js.Err.IsConsumerTaken(err):
		return a.lookUp(ctx, name)
	case err == nil:
		a.info.Store(info)
		a.initial.Store(info.NumPending + info.Delivered.Consumer)
		a.owned.Store(true)
	}
	return err
}

func (a *attachment) InitialPending() uint64 { return a.initial.Load() }

func (a *attachment) Release(acked bool) error {
	if !a.owned.Swap(false) {
		return nil
	}
	if acked {
		a.awaitAcks()
	}
	return a.js.DeleteConsumer(context.Background(), a.target.Stream, a.CachedInfo().Name)
}

// awaitAcks waits while the number of unacknowledged messages falls. A deletion can
// overtake acks inside the server, and a work queue would then deliver their messages again.
func (a *attachment) awaitAcks() {
	const interval = 100 * time.Millisecond
	js := a.js.Quiet()
	for before := math.MaxInt; ; time.Sleep(interval) {
		info, err := js.ConsumerInfo(context.Background(), a.target.Stream, a.CachedInfo().Name)
		if err != nil || info.NumAckPending == 0 || info.NumAckPending >= before {
			return
		}
		before = info.NumAckPending
	}
}
