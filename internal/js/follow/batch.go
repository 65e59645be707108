package follow

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
)

// A Batch is the messages of one call of the handler, which must neither change nor keep it.
type Batch struct {
	Msgs    []*core.Msg
	To      Checkpoint // after the last
	Attempt int        // from 1
}

// held has the messages that are taken from the queue and not handled yet.
type held struct {
	msgs  []*core.Msg
	bytes int

	// So many of them may be handled. The rest are the start of an atomic batch, or did not fit.
	ready    int
	to       Checkpoint // after those
	inAtomic bool       // to lies inside an atomic batch, and so cannot be saved
}

// drop removes the first n messages.
func (h *held) drop(n int) {
	for _, m := range h.msgs[:n] {
		h.bytes -= int(m.BodyLen)
	}
	h.msgs = slices.Delete(h.msgs, 0, n)
	h.ready = max(h.ready-n, 0)
}

// next returns the next message. Before it waits for one, it has all that is ready handled.
func (f *Follower) next() (*core.Msg, error) {
	queue := f.read.queue
	if f.held.ready > 0 {
		if m, _ := queue.Poll(); m != nil { // an error is final, and so comes again below
			return m, nil
		}
		if err := f.flush(); err != nil {
			return nil, err
		}
	}
	for failures := 0; f.atomic != ""; failures++ {
		m, err := queue.NextWithin(batchQuiet << min(failures, 4))
		if err != core.ErrTimeout {
			return m, err
		}
		ctx := f.waiting()
		switch more, err := f.holdsMore(ctx, f.last.Sequence, f.continuesAtomic); {
		case ctx.Err() != nil:
			return nil, context.Cause(ctx)
		case f.js.Conn.IsDeniedPublish(err):
			f.js.Conn.Report(fmt.Errorf("nats: following stream %q: only the next message can show the end of an atomic batch: %w", f.cfg.Stream, err))
			return queue.Next(ctx)
		case err == nil && !more:
			f.atomic = ""
			f.markReady()
			if err := f.flush(); err != nil {
				return nil, err
			}
		}
	}
	return queue.Next(f.ending)
}

func (f *Follower) continuesAtomic(next *api.StoredMsg) bool {
	return next.Header.Get(api.HeaderBatchID) == f.atomic
}

// take adds a message to those that are held, and has them handled if they are enough.
func (f *Follower) take(m *core.Msg) error {
	at, _ := api.ParseAck(m.Reply) // nothing is admitted without one
	f.pass(at.StreamSeq - 1)
	id := m.Header.Get(api.HeaderBatchID)
	// Programs use ids again, so the first message of an atomic batch ends any other.
	if f.atomic != "" && (id != f.atomic || m.Header.Get(api.HeaderBatchSequence) == "1") {
		f.atomic = ""
		f.markReady()
		if f.partial { // the handler has had it, and only the checkpoint is due
			if err := f.flush(); err != nil {
				return err
			}
		}
	}
	h := &f.held
	if h.ready > 0 && (len(h.msgs) >= f.cfg.MaxMsgs || h.bytes+int(m.BodyLen) > f.cfg.MaxBytes) {
		if err := f.flush(); err != nil {
			return err
		}
	}
	f.last.discount(1)
	f.last = f.last.at(at.StreamSeq, time.Unix(0, int64(at.UnixNano)).UTC())
	if at.StreamSeq <= f.read.stored {
		f.read.finished.Add(1)
		return nil
	}
	h.msgs = append(h.msgs, m)
	h.bytes += int(m.BodyLen)
	f.passed = at.StreamSeq
	f.atomic = id
	if id != "" && m.Header.Get(api.HeaderBatchCommit) != "" {
		f.atomic = ""
	}
	if f.atomic == "" || f.cfg.SplitsAtomic {
		f.markReady()
	}
	if h.ready >= f.cfg.MaxMsgs {
		return f.flush()
	}
	return nil
}

// markReady lets all that is held be handled.
func (f *Follower) markReady() {
	h := &f.held
	h.ready = len(h.msgs)
	h.to, h.inAtomic = f.last, f.atomic != ""
}

// flush has the messages that are ready handled, if there are any, and the checkpoint saved.
func (f *Follower) flush() error {
	h := &f.held
	count := h.ready
	if count > 0 {
		if !f.begin(h.inAtomic || f.partial) {
			return context.Cause(f.ending)
		}
		f.batch.Msgs, f.batch.To = h.msgs[:count], h.to
		resume, err := f.handle(&f.batch)
		if err != nil {
			return err
		}
		if resume != nil {
			if err := f.resume(resume.At); err != nil || h.ready == 0 {
				return err
			}
			return f.flush()
		}
		f.handled = h.to.Sequence
		h.drop(count)
	}
	if !h.inAtomic {
		if err := f.save(h.to); err != nil {
			return err
		}
	}
	f.read.finished.Add(int64(count))
	return nil
}
