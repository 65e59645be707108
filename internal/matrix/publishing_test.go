package matrix_test

import (
	"context"
	"fmt"
	"slices"

	"github.com/stretchr/testify/require"
)

// beginPublishing starts the witness and the publisher, and publishes a first batch.
func (t *trial) beginPublishing() {
	t.startReader()
	require.NoError(t, t.refusal)
	t.startPublisher()
	t.publishUntilAnswered()
}

// finishPublishing shows that the publisher still works after the stream has changed.
func (t *trial) finishPublishing() {
	generation := t.generation
	t.removeMessages()
	if t.generation != generation { // the witness's consumer has gone with the stream
		t.program.shutdown()
		t.record(func() { t.end, t.reports = nil, nil })
		t.startReader()
	}
	t.publishUntilAnswered()

	// A message that was said not to be stored may yet be on its way to the witness.
	t.look()
	t.awaitStream("the witness has every message", func(s snapshot) bool {
		return !s.holdsSequence(s.LastSeq) || slices.ContainsFunc(t.deliveries, func(d delivery) bool { return d.sequence == s.LastSeq })
	})
}

func (t *trial) startPublisher() {
	t.publishing = t.connect(t.url)
	t.retry("start the publisher", func(ctx context.Context) (err error) {
		t.publishBatch, err = t.publisher.start(ctx, t.publishing)
		return err
	})
}

// publishUntilAnswered publishes batches until one is stored, or a stream that fills up refuses.
func (t *trial) publishUntilAnswered() {
	t.retry("publish a batch", func(context.Context) error {
		for _, r := range t.publish() {
			if r.outcome == unknown || r.outcome == notStored && !t.stream.fillsUp() {
				return r.err
			}
		}
		return nil
	})
}

// publish gives the publisher one batch, and waits until the witness has what was stored.
func (t *trial) publish() []result {
	ctx, cancel := context.WithTimeout(t.Context(), attemptTimeout)
	defer cancel()
	msgs := t.compose(batchSize)
	results := t.publishBatch(ctx, t.register(msgs))
	t.recordResults(msgs, results)
	last := t.look().LastSeq
	if i := slices.IndexFunc(msgs, func(m *message) bool { return m.sequence > last }); i >= 0 {
		t.failWith([]fault{{wrongAck, fmt.Sprintf("%v was acknowledged, and the stream ends at %d", msgs[i], last)}})
	}
	t.settle()
	return results
}
