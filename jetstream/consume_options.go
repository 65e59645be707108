package jetstream

import (
	"cmp"
	"time"
)

// Defaults of pull consumers.
const (
	DefaultMaxMessages = 500
	DefaultExpires     = 30 * time.Second

	defaultHeartbeat = 5 * time.Second
	minHeartbeat     = 100 * time.Millisecond
)

// PullConsumeOpt configures [Consumer.Consume].
type PullConsumeOpt interface{ configureConsume(*consumeOpts) error }

// PullMessagesOpt configures [Consumer.Messages].
type PullMessagesOpt interface{ configureMessages(*consumeOpts) error }

// PushConsumeOpt configures [PushConsumer.Consume].
type PushConsumeOpt interface{ configurePush(*consumeOpts) error }

type consumeOpts struct {
	pullPlan
	stopAfter   int
	onError     ConsumeErrHandlerFunc
	hideSilence bool
}

// complete checks the options together and fills in the defaults.
func (o *consumeOpts) complete() error {
	if o.buffer.msgs > 0 && o.buffer.bytes > 0 {
		return invalidOption("only one of MaxMessages and MaxBytes can be specified")
	}
	if o.low.bytes > 0 && o.buffer.bytes == 0 {
		return invalidOption("PullThresholdBytes needs PullMaxBytes")
	}
	if o.buffer.msgs == 0 {
		if o.buffer.msgs = DefaultMaxMessages; o.buffer.bytes > 0 {
			o.buffer.msgs = maxBatch
		}
	}
	o.low = amount{cmp.Or(o.low.msgs, o.buffer.msgs/2), cmp.Or(o.low.bytes, o.buffer.bytes/2)}
	o.expiry = cmp.Or(o.expiry, DefaultExpires)
	return o.completeHeartbeat(min(o.expiry/2, defaultHeartbeat))
}

// positive sets *field to v, unless v is not positive.
func positive[N ~int | ~int64](field *N, v N, name string) error {
	if v <= 0 {
		return invalidOption(name + " must be greater than 0")
	}
	*field = v
	return nil
}

// PullMaxMessages bounds the messages that are buffered, asked for or being
// handled; 500 by default. Their AckWait runs while they wait, so a slow handler
// needs a small number. With 1, nothing is fetched ahead. It excludes [PullMaxBytes].
type PullMaxMessages int

func (n PullMaxMessages) configureMessages(o *consumeOpts) error { return n.configureConsume(o) }
func (n PullMaxMessages) configureConsume(o *consumeOpts) error {
	return positive(&o.buffer.msgs, int(n), "PullMaxMessages")
}

// PullMaxBytes bounds the buffer by bytes instead of messages. A larger message
// stops delivery, and [ErrMaxBytesExceeded] is reported until it is gone.
type PullMaxBytes int

func (n PullMaxBytes) configureMessages(o *consumeOpts) error { return n.configureConsume(o) }
func (n PullMaxBytes) configureConsume(o *consumeOpts) error {
	return positive(&o.buffer.bytes, int(n), "PullMaxBytes")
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
	return cmp.Or(positive(&o.buffer.msgs, l.msgs, "maxMessages"), positive(&o.perPull.bytes, l.bytes, "byteLimit"))
}

// PullThresholdMessages asks for more once no more than so many messages are
// left; by default half of [PullMaxMessages].
type PullThresholdMessages int

func (n PullThresholdMessages) configureMessages(o *consumeOpts) error { return n.configureConsume(o) }
func (n PullThresholdMessages) configureConsume(o *consumeOpts) error {
	o.low.msgs = max(int(n), 0)
	return nil
}

// PullThresholdBytes asks for more once no more than so many bytes are left; by
// default half of [PullMaxBytes].
type PullThresholdBytes int

func (n PullThresholdBytes) configureMessages(o *consumeOpts) error { return n.configureConsume(o) }
func (n PullThresholdBytes) configureConsume(o *consumeOpts) error {
	o.low.bytes = max(int(n), 0)
	return nil
}

// PullExpiry is how long one request waits at the server before it is renewed:
// at least a second, and 30 by default.
type PullExpiry time.Duration

func (d PullExpiry) configureMessages(o *consumeOpts) error { return d.configureConsume(o) }
func (d PullExpiry) configureConsume(o *consumeOpts) error {
	if o.expiry = time.Duration(d); o.expiry < time.Second {
		return invalidOption("expires value must be at least 1s")
	}
	return nil
}

// PullHeartbeat is how often an idle consumer must show that it lives. After
// two missed ones, [ErrNoHeartbeat] is reported and the request is made anew.
// It is at most half of [PullExpiry], and by default five seconds.
type PullHeartbeat time.Duration

func (d PullHeartbeat) configureMessages(o *consumeOpts) error { return d.configureConsume(o) }
func (d PullHeartbeat) configureConsume(o *consumeOpts) error {
	return positive(&o.heartbeat, time.Duration(d), "PullHeartbeat")
}

// StopAfter ends consuming after so many messages, and pulls no more than that.
type StopAfter int

func (n StopAfter) configureMessages(o *consumeOpts) error { return n.configureConsume(o) }
func (n StopAfter) configureConsume(o *consumeOpts) error {
	return positive(&o.stopAfter, int(n), "StopAfter")
}

// PullPriorityGroup names the priority group to pull in. A consumer that has
// groups demands it.
type PullPriorityGroup string

func (g PullPriorityGroup) configureMessages(o *consumeOpts) error { return g.configureConsume(o) }
func (g PullPriorityGroup) configureConsume(o *consumeOpts) error {
	o.priority.Group = string(g)
	return nil
}

// PullMinPending takes messages from an overflow consumer only while it has at
// least so many undelivered.
type PullMinPending int

func (n PullMinPending) configureMessages(o *consumeOpts) error { return n.configureConsume(o) }
func (n PullMinPending) configureConsume(o *consumeOpts) error {
	return positive(&o.priority.MinPending, int64(n), "PullMinPending")
}

// PullMinAckPending takes messages from an overflow consumer only while it has
// at least so many unacknowledged. With [PullMinPending], either is enough.
type PullMinAckPending int

func (n PullMinAckPending) configureMessages(o *consumeOpts) error { return n.configureConsume(o) }
func (n PullMinAckPending) configureConsume(o *consumeOpts) error {
	return positive(&o.priority.MinAckPending, int64(n), "PullMinAckPending")
}

// PullPrioritized ranks this client at a prioritized consumer, from 0, which is
// served first, to 9.
type PullPrioritized uint8

func (p PullPrioritized) configureMessages(o *consumeOpts) error { return p.configureConsume(o) }
func (p PullPrioritized) configureConsume(o *consumeOpts) error {
	o.priority.Priority = uint8(p)
	return nil
}

// ConsumeErrHandlerFunc is told of whatever interrupts or ends consuming.
// Recovery waits until it returns.
type ConsumeErrHandlerFunc func(consumeCtx ConsumeContext, err error)

// ConsumeErrHandler takes the errors of one Consume, which otherwise go to the
// connection's ErrorHandler.
type ConsumeErrHandler ConsumeErrHandlerFunc

func (h ConsumeErrHandler) configurePush(o *consumeOpts) error { return h.configureConsume(o) }
func (h ConsumeErrHandler) configureConsume(o *consumeOpts) error {
	o.onError = ConsumeErrHandlerFunc(h)
	return nil
}

type tellSilence bool

// WithMessagesErrOnMissingHeartbeat says whether Next returns [ErrNoHeartbeat],
// as it does by default, or leaves it to the connection's ErrorHandler.
func WithMessagesErrOnMissingHeartbeat(hbErr bool) PullMessagesOpt { return tellSilence(hbErr) }

func (tell tellSilence) configureMessages(o *consumeOpts) error {
	o.hideSilence = !bool(tell)
	return nil
}

// gather applies options of one kind, and skips nil ones.
func gather[Opt comparable](opts []Opt, configure func(Opt, *consumeOpts) error) (*consumeOpts, error) {
	var none Opt
	o := new(consumeOpts)
	for _, opt := range opts {
		if opt == none {
			continue
		}
		if err := configure(opt, o); err != nil {
			return nil, err
		}
	}
	return o, o.complete()
}
