package consume

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/fifo"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/wait"
)

// lateMsgs are the messages that came after their fetch had returned. Its requests
// bound them, and no call asks for more before it has taken them. mu is taken last.
type lateMsgs struct {
	mu    sync.Mutex
	queue fifo.Queue[lateMsg]
	bytes int
	last  <-chan struct{} // if set, more may come until it is closed
}

type lateMsg struct {
	core.Msg
	expires time.Time // when the server delivers it again; zero for never
}

func (l *lateMsg) isCurrent() bool { return l.expires.IsZero() || time.Now().Before(l.expires) }

func (l *lateMsgs) add(from *core.Msg, cfg *api.ConsumerSettings) (first bool) {
	kept := lateMsg{Msg: *from}
	if cfg.AckPolicy == "explicit" && cfg.AckWait > 0 && !isLastDelivery(cfg, from.Reply) {
		kept.expires = time.Now().Add(cfg.AckWait)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.queue.Push(kept)
	l.bytes += from.Size()
	return l.queue.Len() == 1
}

// take emits what fits beside held into limit, and a first message of any size.
// It reports whether the next does not fit.
func (l *lateMsgs) take(held, limit Amount, emit func(*core.Msg)) (full bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.queue.Len() > 0 {
		next := l.queue.Items()[0]
		if held.Msgs >= limit.Msgs || limit.Bytes > 0 && held.Msgs > 0 && held.Bytes+next.Size() > limit.Bytes {
			return true
		}
		l.queue.Pop()
		l.bytes -= next.Size()
		if next.isCurrent() {
			held = held.Plus(amountOf(&next.Msg))
			emit(&next.Msg)
		}
	}
	return false
}

// expect says that more may come until drained is closed.
func (l *lateMsgs) expect(drained <-chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.last = drained
}

// expected returns nil, or a channel that is closed when the last has come.
func (l *lateMsgs) expected() <-chan struct{} {
	l.mu.Lock()
	defer l.mu.Unlock()
	if wait.IsClosed(l.last) {
		return nil
	}
	return l.last
}

func (l *lateMsgs) isLatest(drained <-chan struct{}) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.last == drained
}

func (l *lateMsgs) amount() Amount {
	l.mu.Lock()
	defer l.mu.Unlock()
	return Amount{Msgs: l.queue.Len(), Bytes: l.bytes}
}

// giveUp hands back those that the server has not delivered again. It returns an error if
// any will not come again.
func (l *lateMsgs) giveUp(conn core.Conn, info *api.ConsumerInfo) error {
	l.mu.Lock()
	all := l.queue.Items()
	l.queue, l.bytes = fifo.Queue[lateMsg]{}, 0
	l.mu.Unlock()
	if len(all) > 0 && info.Config.AckPolicy == "none" {
		return fmt.Errorf("%w: %d came after their fetch had returned, and will not come again", core.ErrSlowConsumer, len(all))
	}
	var replies []string
	for _, left := range all {
		if left.isCurrent() {
			replies = append(replies, left.Reply)
		}
	}
	handBack(conn, replies)
	return lossOf(conn, info, replies)
}

// A lateFetch is a Batch that has ended while messages may be on their way. It gives them
// up if no call has taken them when their AckWait has passed, or when the connection ends.
type lateFetch struct {
	b       *Buffer
	late    *lateMsgs
	drained <-chan struct{}
	ending  context.Context
	end     context.CancelFunc
}

func watchLateFetch(b *Buffer, late *lateMsgs, drained <-chan struct{}) {
	f := &lateFetch{b: b, late: late, drained: drained}
	f.ending, f.end = context.WithTimeout(b.js.Conn.Context(), ackWaitOf(&b.consumer.CachedInfo().Config))
	late.expect(drained)
	if b.js.Conn.Join(f, core.PhaseReads) != nil {
		f.end()
	}
	go func() {
		defer b.js.Conn.Leave(f)
		defer f.end()
		awaitDrain(b.js.Conn, drained)
		if late.amount().Msgs > 0 {
			<-f.ending.Done()
			f.giveUp()
		}
	}()
}

func (f *lateFetch) ConnDraining() { f.end() }
func (f *lateFetch) ConnClosed()   { f.giveUp() }

func (f *lateFetch) giveUp() {
	if !f.late.isLatest(f.drained) {
		return // what is there now is a later fetch's to give up
	}
	if err := f.late.giveUp(f.b.js.Conn, f.b.consumer.CachedInfo()); err != nil {
		f.b.report(err)
	}
}
