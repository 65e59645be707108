package jetstream

import (
	"cmp"
	"context"
	"time"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/internal/js/consume"
	"github.com/hawser/hawser/internal/option"
)

// Defaults of pull consumers.
const (
	DefaultMaxMessages = 500
	DefaultExpires     = 30 * time.Second
)

// PullConsumeOpt configures [Consumer.Consume].
type PullConsumeOpt interface{ configureConsume(*consumeOpts) error }

// PullMessagesOpt configures [Consumer.Messages].
type PullMessagesOpt interface{ configureMessages(*consumeOpts) error }

// PushConsumeOpt configures [PushConsumer.Consume].
type PushConsumeOpt interface{ configurePush(*consumeOpts) error }

type consumeOpts struct {
	consume.Plan
	onError     func(*consume.Handler, error)
	hideSilence bool
}

func newConsumeOpts[Opt comparable](opts []Opt, configure func(Opt, *consumeOpts) error) (*consumeOpts, error) {
	o := new(consumeOpts)
	if err := option.ApplyMethod(o, opts, configure); err != nil {
		return nil, err
	}
	return o, o.Complete(errs)
}

// positive sets *field to v, unless v is not positive.
func positive[N ~int | ~int64](field *N, v N, name string) error {
	if v <= 0 {
		return errs.Option(name + " must be greater than 0")
	}
	*field = v
	return nil
}

// PullMaxMessages bounds the messages that are buffered, asked for or being
// handled. With 1, nothing is fetched ahead. It excludes [PullMaxBytes].
//
// Without a size or a threshold, the bound follows the handler's rate and the time
// that a pull takes, from 1 up to [DefaultMaxMessages]. For a consumer without acks,
// or with priority groups, it is always DefaultMaxMessages.
type PullMaxMessages int

func (n PullMaxMessages) configureMessages(o *consumeOpts) error { return n.configureConsume(o) }

func (n PullMaxMessages) configureConsume(o *consumeOpts) error {
	return positive(&o.Buffer.Msgs, int(n), "PullMaxMessages")
}

// PullMaxBytes bounds the buffer by bytes instead of messages. A larger message
// stops delivery, and [ErrMaxBytesExceeded] is reported until it is gone.
type PullMaxBytes int

func (n PullMaxBytes) configureMessages(o *consumeOpts) error { return n.configureConsume(o) }

func (n PullMaxBytes) configureConsume(o *consumeOpts) error {
	return positive(&o.Buffer.Bytes, int(n), "PullMaxBytes")
}

type pullMaxMessagesWithBytesLimit struct{ msgs, bytes int }

// PullMaxMessagesWithBytesLimit is [PullMaxMessages] with a bound on the bytes
// of each single request to the server.
func PullMaxMessagesWithBytesLimit(maxMessages, byteLimit int) pullMaxMessagesWithBytesLimit {
	return pullMaxMessagesWithBytesLimit{maxMessages, byteLimit}
}

func (l pullMaxMessagesWithBytesLimit) configureMessages(o *consumeOpts) error {
	return l.configureConsume(o)
}

func (l pullMaxMessagesWithBytesLimit) configureConsume(o *consumeOpts) error {
	return cmp.Or(positive(&o.Buffer.Msgs, l.msgs, "maxMessages"), positive(&o.PerPull.Bytes, l.bytes, "byteLimit"))
}

// PullThresholdMessages asks for more once no more than so many messages are
// left; by default half of [PullMaxMessages].
type PullThresholdMessages int

func (n PullThresholdMessages) configureMessages(o *consumeOpts) error { return n.configureConsume(o) }

func (n PullThresholdMessages) configureConsume(o *consumeOpts) error {
	o.Low.Msgs = max(int(n), 0)
	return nil
}

// PullThresholdBytes asks for more once no more than so many bytes are left; by
// default half of [PullMaxBytes].
type PullThresholdBytes int

func (n PullThresholdBytes) configureMessages(o *consumeOpts) error { return n.configureConsume(o) }

func (n PullThresholdBytes) configureConsume(o *consumeOpts) error {
	o.Low.Bytes = max(int(n), 0)
	return nil
}

// PullExpiry is how long one request waits at the server before it is renewed:
// at least a second, and 30 by default.
type PullExpiry time.Duration

func (d PullExpiry) configureMessages(o *consumeOpts) error { return d.configureConsume(o) }

func (d PullExpiry) configureConsume(o *consumeOpts) error {
	if time.Duration(d) < time.Second {
		return errs.Option("expires value must be at least 1s")
	}
	o.Expiry = time.Duration(d)
	return nil
}

// PullHeartbeat is how often an idle consumer must show that it lives. After
// two missed ones, [ErrNoHeartbeat] is reported and the request is made anew.
// It is at most half of [PullExpiry], and by default five seconds.
type PullHeartbeat time.Duration

func (d PullHeartbeat) configureMessages(o *consumeOpts) error { return d.configureConsume(o) }

func (d PullHeartbeat) configureConsume(o *consumeOpts) error {
	return positive(&o.Heartbeat, time.Duration(d), "PullHeartbeat")
}

// StopAfter ends consuming after so many messages, and pulls no more than that.
type StopAfter int

func (n StopAfter) configureMessages(o *consumeOpts) error { return n.configureConsume(o) }

func (n StopAfter) configureConsume(o *consumeOpts) error {
	return positive(&o.StopAfter, int(n), "StopAfter")
}

// PullPriorityGroup names the priority group to pull in. A consumer that has
// groups demands it.
type PullPriorityGroup string

func (g PullPriorityGroup) configureMessages(o *consumeOpts) error { return g.configureConsume(o) }

func (g PullPriorityGroup) configureConsume(o *consumeOpts) error {
	o.Priority.Group = string(g)
	return nil
}

// PullMinPending takes messages from an overflow consumer only while it has at
// least so many undelivered.
type PullMinPending int

func (n PullMinPending) configureMessages(o *consumeOpts) error { return n.configureConsume(o) }

func (n PullMinPending) configureConsume(o *consumeOpts) error {
	return positive(&o.Priority.MinPending, int64(n), "PullMinPending")
}

// PullMinAckPending takes messages from an overflow consumer only while it has
// at least so many unacknowledged. With [PullMinPending], either is enough.
type PullMinAckPending int

func (n PullMinAckPending) configureMessages(o *consumeOpts) error { return n.configureConsume(o) }

func (n PullMinAckPending) configureConsume(o *consumeOpts) error {
	return positive(&o.Priority.MinAckPending, int64(n), "PullMinAckPending")
}

// PullPrioritized ranks this client at a prioritized consumer, from 0, which is
// served first, to 9.
type PullPrioritized uint8

func (p PullPrioritized) configureMessages(o *consumeOpts) error { return p.configureConsume(o) }

func (p PullPrioritized) configureConsume(o *consumeOpts) error {
	o.Priority.Priority = uint8(p)
	return nil
}

// ConsumeErrHandlerFunc receives each error that interrupts or ends consuming.
// Recovery waits until it returns.
type ConsumeErrHandlerFunc func(consumeCtx ConsumeContext, err error)

// ConsumeErrHandler takes the errors of one Consume, which otherwise go to the
// connection's ErrorHandler. A [StallError] or [MaxDeliverError] always goes there.
type ConsumeErrHandler ConsumeErrHandlerFunc

func (h ConsumeErrHandler) configurePush(o *consumeOpts) error { return h.configureConsume(o) }

func (h ConsumeErrHandler) configureConsume(o *consumeOpts) error {
	o.onError = nil
	if h != nil {
		o.onError = func(c *consume.Handler, err error) { h(c, err) }
	}
	return nil
}

type errOnSilence bool

// WithMessagesErrOnMissingHeartbeat says whether Next returns [ErrNoHeartbeat],
// as it does by default, or leaves it to the connection's ErrorHandler.
func WithMessagesErrOnMissingHeartbeat(hbErr bool) PullMessagesOpt { return errOnSilence(hbErr) }

func (enabled errOnSilence) configureMessages(o *consumeOpts) error {
	o.hideSilence = !bool(enabled)
	return nil
}

// NextOpt bounds one call of [MessagesContext.Next].
type NextOpt interface{ configureNext(nextOpts) nextOpts }

type nextOpts struct {
	ctx     context.Context
	timeout time.Duration

	hasContext, hasTimeout bool
}

func (o nextOpts) configureNext(all nextOpts) nextOpts {
	if o.hasContext {
		all.ctx, all.hasContext = o.ctx, true
	} else {
		all.timeout, all.hasTimeout = o.timeout, true
	}
	return all
}

func (o nextOpts) check() error {
	switch {
	case o.hasTimeout && o.timeout <= 0:
		return errs.Option("timeout value must be greater than 0")
	case !o.hasContext:
		return nil
	case o.hasTimeout:
		return errs.Option("cannot specify both NextMaxWait and NextContext")
	case o.ctx == nil:
		return hawser.ErrInvalidContext
	}
	return o.ctx.Err()
}

// NextMaxWait makes Next give up with hawser.ErrTimeout after so long.
func NextMaxWait(timeout time.Duration) NextOpt { return nextOpts{timeout: timeout, hasTimeout: true} }

// NextContext makes Next give up when ctx ends. It excludes [NextMaxWait].
func NextContext(ctx context.Context) NextOpt { return nextOpts{ctx: ctx, hasContext: true} }
