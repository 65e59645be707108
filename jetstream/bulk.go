package jetstream

import (
	"cmp"
	"context"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/publish"
	"github.com/hawser/hawser/internal/option"
)

// Errors of a [BulkPublisher].
var (
	// ErrBulkPublisherClosed refuses a message after Close.
	ErrBulkPublisherClosed = lasting("the bulk publisher is closed")
	// ErrTooManyLosses refuses a message while 64 MiB of others wait for Flush to hand them back.
	ErrTooManyLosses = lasting("too many messages wait for Flush to hand them back")
)

// BulkOpt configures [NewBulkPublisher].
type BulkOpt func(*bulkOpts) error

type bulkOpts struct{ maxBytes int }

// BulkMaxBytes bounds the headers and data that are accepted and not yet stored, in place
// of 4 MiB. One message may go beyond it.
func BulkMaxBytes(n int) BulkOpt {
	return func(o *bulkOpts) error { return positive(&o.maxBytes, n, "BulkMaxBytes") }
}

// BulkPublisher stores large volumes in one stream, in order, at a fraction of the cost of
// PublishAsync. Each message that it accepts is stored, or handed back by Flush or Close.
// It is safe for concurrent use, and [hawser.Conn.Shutdown] flushes it.
//
// On a stream with AllowBatchPublish, which needs server 2.14, it uses fast ingest. There it also finds
// out what a lost link or an election has cut off, and sends that again, so a plain subscriber may
// receive it twice. Elsewhere each message has an ack of its own, and those in flight on a lost link
// are handed back as Unconfirmed.
//
// It keeps a copy of up to 4,096 messages (see [BulkMaxBytes]). A message that is refused
// or denied does not stop the later ones. No middleware sees its messages.
//
// Fast ingest has these particulars:
//
//   - The latest message waits for the next one or for Flush, so that it can end its
//     batch: for up to 50 ms and half a round trip.
//   - A message over the stream's MaxMsgSize, or one that expects a sequence, begins
//     2,000 messages with single acks. Any other refusal ends its batch, so a plain
//     subscriber may receive up to 2,000 later messages twice, and 20,000 follow with single acks.
//   - To ask what an interrupted batch has stored, it sends an empty message that is only
//     traced, and reaches no subscriber. That needs the right to publish to the connection's
//     inboxes. Without it, or on an imported stream, subscribers receive that message.
type BulkPublisher struct{ engine *publish.Bulk }

// NewBulkPublisher returns a publisher for a stream, which it looks up. ctx bounds only that.
func NewBulkPublisher(ctx context.Context, js JetStream, stream string, opts ...BulkOpt) (*BulkPublisher, error) {
	o := bulkOpts{publish.DefaultBulkBytes}
	c, err := clientOf(ctx, js)
	if err := cmp.Or(err, errs.CheckStreamName(stream), option.Apply(&o, opts)); err != nil {
		return nil, err
	}
	engine, err := publish.NewBulk(ctx, c.api, stream, o.maxBytes)
	if err != nil {
		return nil, err
	}
	return &BulkPublisher{engine}, nil
}

// Publish accepts a copy of data, and waits only for room, until ctx ends. After an error
// the message is not accepted. The subject must be one of the stream's.
func (p *BulkPublisher) Publish(ctx context.Context, subject string, data []byte) error {
	return p.engine.Publish(ctx, subject, nil, data)
}

// PublishMsg is Publish for the subject, header and data of m.
func (p *BulkPublisher) PublishMsg(ctx context.Context, m *hawser.Msg) error {
	if m == nil {
		return hawser.ErrInvalidMsg
	}
	return p.engine.Publish(ctx, m.Subject, core.Header(m.Header), m.Data)
}

// Flush returns nil once all that was accepted since the last Flush is stored. Otherwise its
// error wraps a [*hawser.LossError]. There, Unsent are not in the stream, and Unconfirmed
// may be: publish those again only if they have a [MsgIDHeader].
//
// It waits through an outage. When ctx ends, or a stream has not answered for 15 seconds and 60 round
// trips, all that is pending is handed back. Single acks are given up after 5 s of silence. The
// publisher can be used further.
//
// Up to 64 MiB of failed messages wait for Flush. Beyond that, Publish fails with [ErrTooManyLosses].
func (p *BulkPublisher) Flush(ctx context.Context) error { return p.engine.Flush(ctx) }

// Close is Flush that accepts no more messages, and frees the publisher's subscription.
func (p *BulkPublisher) Close(ctx context.Context) error { return p.engine.Close(ctx) }
