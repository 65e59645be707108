package jetstream

import (
	"context"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/publish"
)

// Errors of [PublishBatch].
var (
	// ErrBatchOutcomeUnknown says that the batch may be stored. Send it again only if one
	// of its messages has an id of yours. A stream with one replica whose storage runs out
	// in a batch keeps the messages that fit, and the error's text then says so.
	ErrBatchOutcomeUnknown = lasting("the batch may or may not be stored")
	// ErrBatchSpansStreams says that the subjects of a batch are in more than one stream.
	ErrBatchSpansStreams = lasting("a batch must go to one stream")
	// ErrAtomicPublishDisabled says that the stream lacks AllowAtomicPublish.
	ErrAtomicPublishDisabled = refusal(400, JSErrCodeAtomicPublishDisabled, "atomic publish is disabled")
	// ErrBatchTooLarge says that a batch has more messages than the server takes, by default 1,000.
	ErrBatchTooLarge = refusal(400, JSErrCodeAtomicPublishTooLargeBatch, "atomic publish batch is too large")
	// ErrBatchHasDuplicate says that the stream has the id of a message, but not this batch.
	ErrBatchHasDuplicate = refusal(400, JSErrCodeAtomicPublishDuplicateMessage, "atomic publish batch contains duplicate message id")
)

// BatchAck says that a stream has stored a batch, without a gap.
type BatchAck struct {
	Stream    string `json:"stream"`
	Sequence  uint64 `json:"seq"` // of the last message
	Count     int    `json:"count"`
	Duplicate bool   `json:"duplicate,omitempty"` // it was found stored, by this call's first attempt or an earlier call
	Domain    string `json:"domain,omitempty"`
}

// PublishBatch stores all of the messages or none, and once. It needs server 2.12.1 and a
// stream with AllowAtomicPublish, and leaves msgs unchanged.
//
// It retries through a lost link, a lost ack and an election until the deadline of ctx,
// or else the default timeout. Give it ten seconds or more on a cluster. After an error
// nothing is stored, unless that matches [ErrBatchOutcomeUnknown].
//
// Set a message's options as headers. [ExpectedLastSeqHeader] on the first message, or
// [ExpectedLastSubjSeqHeader] on the first of a subject, is judged against the stream as it
// was before the batch. A [MsgIDHeader] makes a repeat of the batch a duplicate, within the
// stream's duplicate window. The first message and the last are given ids if they have none.
func PublishBatch(ctx context.Context, js JetStream, msgs []*hawser.Msg) (*BatchAck, error) {
	c, err := clientOf(ctx, js)
	if err != nil {
		return nil, err
	}
	batch := make([]core.Msg, len(msgs))
	for i, m := range msgs {
		if m == nil {
			return nil, hawser.ErrInvalidMsg
		}
		batch[i] = core.Msg{Subject: m.Subject, Header: core.Header(m.Header), Data: m.Data}
	}
	ack, err := publish.Batch(ctx, c.api, batch)
	return (*BatchAck)(ack), err
}
