package hawser

// JetStream is the part of [JetStreamContext] that publishes and subscribes.
type JetStream interface {
	// Publish sends data to subj, and waits until a stream has stored it.
	//
	// ErrNoStreamResponse says that no stream listened, even after RetryAttempts, and
	// an APIError that the stream refused. After ErrDisconnected, ErrTimeout or the
	// end of a Context the outcome is unknown, and only a MsgId makes it safe to
	// publish again.
	Publish(subj string, data []byte, opts ...PubOpt) (*PubAck, error)

	// PublishMsg is Publish for the subject, header and data of m, which it does not change.
	PublishMsg(m *Msg, opts ...PubOpt) (*PubAck, error)

	// PublishAsync is Publish that leaves the waiting to a future. If it returns an
	// error, nothing was sent. data must not change until the future has resolved.
	//
	// It takes neither a Context nor an AckWait, and by default it does not retry:
	// without a stream, the future fails with ErrNoResponders. While the window of
	// PublishAsyncMaxPending is full, it waits for the time of StallWait, and then
	// fails with ErrTooManyStalledMsgs.
	PublishAsync(subj string, data []byte, opts ...PubOpt) (PubAckFuture, error)

	// PublishMsgAsync is PublishAsync for m, whose Reply must be empty.
	PublishMsgAsync(m *Msg, opts ...PubOpt) (PubAckFuture, error)

	// PublishAsyncPending counts the futures that have not resolved.
	PublishAsyncPending() int

	// PublishAsyncComplete returns a channel that is closed once every async publish
	// has succeeded or failed, and every call of the MsgErrHandler has returned.
	PublishAsyncComplete() <-chan struct{}

	// CleanupPublisher fails the pending futures with ErrJetStreamPublisherClosed,
	// although their messages may have been stored. Publishing works as before afterwards.
	CleanupPublisher()

	// Subscribe calls cb with each stored message that subj matches, and acknowledges
	// it when cb returns, unless ManualAck, AckNone or OrderedConsumer is given.
	// subj may be empty if Bind or BindStream names the stream.
	//
	// It reads the consumer that Durable or Bind names, which must suit the options
	// that are given, and have no other subscriber. Without one it creates a consumer.
	// The subscription's Unsubscribe and Drain delete a consumer that was created here,
	// even a durable one. To keep a position, call AddConsumer first and then Bind, or
	// end only the connection: its Drain and Shutdown keep a durable.
	//
	// If the consumer is gone, the ErrorHandler receives ErrConsumerNotActive if
	// it had an IdleHeartbeat, and else ErrConsumerDeleted within about 30 seconds.
	// Only an OrderedConsumer is made again.
	Subscribe(subj string, cb MsgHandler, opts ...SubOpt) (*Subscription, error)

	// SubscribeSync is Subscribe for reading with Subscription.NextMsg. It acknowledges
	// nothing, and MaxAckPending defaults to what the subscription can hold.
	SubscribeSync(subj string, opts ...SubOpt) (*Subscription, error)

	// ChanSubscribe is SubscribeSync that sends to ch. A message that finds ch full is
	// dropped and reported as ErrSlowConsumer, unless the consumer has flow control.
	ChanSubscribe(subj string, ch chan *Msg, opts ...SubOpt) (*Subscription, error)

	// QueueSubscribe is Subscribe for members of a queue group, which share one
	// consumer. By default that is a durable one with the name of the queue.
	QueueSubscribe(subj, queue string, cb MsgHandler, opts ...SubOpt) (*Subscription, error)

	// QueueSubscribeSync is SubscribeSync in a queue group.
	QueueSubscribeSync(subj, queue string, opts ...SubOpt) (*Subscription, error)

	// ChanQueueSubscribe is ChanSubscribe in a queue group.
	ChanQueueSubscribe(subj, queue string, ch chan *Msg, opts ...SubOpt) (*Subscription, error)

	// PullSubscribe is SubscribeSync for reading with Subscription.Fetch. durable may
	// be empty. With Bind, it succeeds even if JetStream does not answer at present.
	PullSubscribe(subj, durable string, opts ...SubOpt) (*Subscription, error)
}

// Headers that tell a stream how to treat a message. Most are set by a [PubOpt].
const (
	MsgIdHdr               = "Nats-Msg-Id"
	ExpectedStreamHdr      = "Nats-Expected-Stream"
	ExpectedLastSeqHdr     = "Nats-Expected-Last-Sequence"
	ExpectedLastSubjSeqHdr = "Nats-Expected-Last-Subject-Sequence"
	ExpectedLastMsgIdHdr   = "Nats-Expected-Last-Msg-Id"
	MsgTTLHdr              = "Nats-TTL"
	MsgRollup              = "Nats-Rollup" // has no option; the stream needs AllowRollup
)

// Values of the [MsgRollup] header, which makes a message replace earlier ones.
const (
	MsgRollupSubject = "sub" // those on its subject
	MsgRollupAll     = "all" // the whole stream
)

// Headers that a server adds to a message that it republishes, returns from a
// direct get, or delivers without its data.
const (
	JSStream       = "Nats-Stream"
	JSSequence     = "Nats-Sequence"
	JSTimeStamp    = "Nats-Time-Stamp"
	JSSubject      = "Nats-Subject"
	JSLastSequence = "Nats-Last-Sequence"
	MsgSize        = "Nats-Msg-Size"
)
