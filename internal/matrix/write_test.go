package matrix_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/jetstream"
)

const (
	batchSize = 12
	idDigits  = 6

	// Ballast is more than the first flow control window of 2 MiB, so the server
	// keeps what follows until the handler has come that far.
	ballastCount, ballastSize = 5, 430 << 10

	// A key is "<copied or skipped>.<mine or other>.<number>".
	copiedKeys   = "copied.>"
	filteredKeys = "*.mine.*"
	otherKeys    = "*.other.*"
)

// compose returns n messages with keys of their own. The first and the last are not
// for a filtered reader, so its position is not at either end of the stream.
func (t *trial) compose(n int) []*message {
	msgs := make([]*message, n)
	for i := range msgs {
		atEnd := i == 0 || i == n-1
		msgs[i] = t.newMessage(atEnd || t.random.IntN(5) > 0, !atEnd && t.random.IntN(4) > 0)
	}
	return msgs
}

func (t *trial) newMessage(copied, mine bool) *message {
	m := &message{copied: copied || !t.stream.copiesPart}
	m.matches = m.copied && (mine || !t.filtered)
	part, owner := "skipped", "other"
	if copied {
		part = "copied"
	}
	if mine {
		owner = "mine"
	}
	m.key = fmt.Sprintf("%s.%s.%08x", part, owner, t.random.Uint32())
	return m
}

// batch composes messages, of which the stream will remove some, and never the first.
func (t *trial) batch() []*message {
	msgs := t.compose(batchSize)
	if t.stream.remove == nil {
		return msgs
	}
	for _, m := range msgs[1:] {
		switch n := t.random.IntN(10); {
		case !m.copied:
		case n == 0 && t.program == nil:
			m.fate = removedBeforeRead
		case n < 3:
			m.fate = removedDuringRead
		}
	}
	// Whatever the seed, every reader has one to lose.
	msgs[batchSize/2] = t.newMessage(true, true)
	msgs[batchSize/2].fate = removedDuringRead
	return msgs
}

// backlog is a batch of which a reader that is held back gets only the ballast.
func (t *trial) backlog() (msgs []*message) {
	for range ballastCount {
		m := t.newMessage(true, true)
		m.ballast = true
		msgs = append(msgs, m)
	}
	return append(msgs, t.batch()...)
}

// overrun moves the stream on, further than a limit on messages holds.
func (t *trial) overrun() {
	t.store(slices.Concat(t.batch(), t.batch()))
	t.removeMessages()
}

// removeMessages does to the stream what its kind is about.
func (t *trial) removeMessages() {
	t.removeFated(removedDuringRead)
	if t.stream.disturb != nil {
		t.stream.disturb(t)
	}
}

func (t *trial) removeFated(f fate) {
	victims := slices.DeleteFunc(slices.Clone(t.messages), func(m *message) bool { return m.fate != f || m.outcome != stored })
	if len(victims) > 0 {
		t.stream.remove(t, victims)
	}
}

// register adds messages to the history before a reader can get them, and returns what to send.
func (t *trial) register(msgs []*message) (out []*hawser.Msg) {
	t.record(func() {
		for _, m := range msgs {
			m.id = len(t.messages)
			m.sent = time.Now()
			m.generation = t.generation
			m.afterStart = t.program != nil
			t.messages = append(t.messages, m)
			out = append(out, t.encode(m))
		}
	})
	return out
}

func (t *trial) encode(m *message) *hawser.Msg {
	msg := hawser.NewMsg(t.prefix + m.key)
	msg.Data = fmt.Appendf(nil, "%0*d", idDigits, m.id)
	if m.ballast {
		msg.Data = append(msg.Data, make([]byte, ballastSize)...)
	}
	switch {
	case t.stream.config.AllowRollup:
		msg.Header.Set(jetstream.MsgRollup, jetstream.MsgRollupSubject)
	case t.stream.config.AllowMsgTTL && m.fate == removedBeforeRead:
		msg.Header.Set(jetstream.MsgTTLHeader, (lifetime / 2).String())
	case t.stream.config.AllowMsgTTL && m.fate == removedDuringRead:
		msg.Header.Set(jetstream.MsgTTLHeader, lifetime.String())
	}
	return msg
}

func idOf(data []byte) (int, error) {
	return strconv.Atoi(string(data[:min(len(data), idDigits)]))
}

// store publishes on the test's own connection, until the server has said what became of each message.
func (t *trial) store(msgs []*message) {
	out := t.register(msgs)
	for i, msg := range out {
		msg.Header.Set(jetstream.MsgIDHeader, strconv.Itoa(msgs[i].id))
	}
	results := publishAsync(t.admin, out)
	for i, r := range results {
		if r.outcome == stored || t.isFull(r.err) {
			continue
		}
		t.retry("publish", func(ctx context.Context) error {
			results[i] = resultOf(t.admin.PublishMsg(ctx, out[i]))
			if t.isFull(results[i].err) {
				return nil
			}
			return results[i].err
		})
	}
	if t.stream.copies != notCopied {
		t.awaitCopies(msgs, results)
	}
	t.recordResults(msgs, results)
	t.query()
}

// isFull reports whether err is the refusal that a stream which fills up is meant to give.
func (t *trial) isFull(err error) bool {
	const accountResourcesExceeded, storeFailed = 10002, 10077
	refusal, ok := errors.AsType[*jetstream.APIError](err)
	return ok && t.stream.fillsUp() && (refusal.ErrorCode == accountResourcesExceeded || refusal.ErrorCode == storeFailed)
}

// awaitCopies changes the origin's sequences to those of the stream that is read, and waits for them.
func (t *trial) awaitCopies(msgs []*message, results []result) {
	var last uint64
	for _, m := range t.messages {
		last = max(last, m.sequence)
	}
	for i, m := range msgs {
		switch {
		case !m.copied:
			results[i].sequence = 0
		case t.stream.copies == sourced: // it numbers its messages itself
			last++
			results[i].sequence = last
		default:
			last = results[i].sequence
		}
	}
	t.awaitStream("the origin is copied", func(s snapshot) bool { return s.LastSeq >= last })
}

func (t *trial) recordResults(msgs []*message, results []result) {
	t.record(func() {
		for i, m := range msgs {
			m.outcome, m.sequence = results[i].outcome, results[i].sequence
		}
	})
}
