package jetstream

import (
	"context"
	"errors"
	"maps"
	"time"

	"github.com/hawser/hawser"
)

// Publisher is the part of [JetStream] that stores messages.
type Publisher interface {
	// Publish sends payload to subject, and waits until a stream has stored it.
	//
	// ErrNoStreamResponse says that no stream listened, even after the retries
	// of WithRetryAttempts, and an APIError that the stream refused. After
	// hawser.ErrDisconnected or the end of ctx the outcome is unknown, and only
	// WithMsgID makes it safe to publish again.
	Publish(ctx context.Context, subject string, payload []byte, opts ...PublishOpt) (*PubAck, error)

	// PublishMsg is Publish for the subject, header and data of msg, which it
	// does not change. An option overrides the header that it stands for.
	PublishMsg(ctx context.Context, msg *hawser.Msg, opts ...PublishOpt) (*PubAck, error)
}

// PubAck is a stream's receipt for a message. It does not mean that the
// message has been synced to disk.
type PubAck struct {
	Stream    string `json:"stream"`
	Sequence  uint64 `json:"seq"`
	Duplicate bool   `json:"duplicate,omitempty"` // the id was known; Sequence is that of the first copy
	Domain    string `json:"domain,omitempty"`
	Value     string `json:"val,omitempty"` // of a counter, after this message
}

func (js *client) Publish(ctx context.Context, subject string, payload []byte, opts ...PublishOpt) (*PubAck, error) {
	return js.PublishMsg(ctx, &hawser.Msg{Subject: subject, Data: payload}, opts...)
}

func (js *client) PublishMsg(ctx context.Context, msg *hawser.Msg, opts ...PublishOpt) (*PubAck, error) {
	if msg == nil {
		return nil, hawser.ErrInvalidMsg
	}
	o := pubOpts{retryWait: DefaultPubRetryWait, retryAttempts: DefaultPubRetryAttempts}
	if len(opts) > 0 {
		o.header = maps.Clone(msg.Header) // options replace values, so the slices can be shared
	}
	if err := apply(&o, opts); err != nil {
		return nil, err
	}
	if o.header != nil {
		msg = &hawser.Msg{Subject: msg.Subject, Header: o.header, Data: msg.Data}
	}

	ctx, cancel := js.bound(ctx)
	defer cancel()
	for retries := 0; ; retries++ {
		reply, err := js.nc.RequestMsgWithContext(ctx, msg)
		switch {
		case err == nil:
			return decodePubAck(reply)
		case err != hawser.ErrNoResponders:
			return nil, err
		case retries == o.retryAttempts:
			return nil, ErrNoStreamResponse
		}
		if err := js.pause(ctx, o.retryWait); err != nil {
			return nil, err
		}
	}
}

func decodePubAck(reply *hawser.Msg) (*PubAck, error) {
	ack, err := decode[PubAck](reply)
	if errors.Is(err, ErrInvalidJetStreamResponse) || err == nil && ack.Stream == "" {
		return nil, ErrInvalidJSAck
	}
	return ack, err
}

// pause waits for d, unless ctx ends or the connection closes first.
func (js *client) pause(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-js.port.Life().Done():
		return hawser.ErrConnectionClosed
	case <-ctx.Done():
		return ctx.Err()
	}
}
