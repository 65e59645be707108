package consume

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/fifo"
	"github.com/hawser/hawser/internal/js/api"
)

// leftovers are the messages that came after their fetch had returned. Its requests
// bound them, and no call asks for more before it has taken them. mu is taken last.
type leftovers[M any] struct {
	mu    sync.Mutex
	queue fifo.Queue[leftover[M]]
	bytes int
	last  <-chan struct{} // if set, more may come until it is closed
}

type leftover[M any] struct {
	msg     M
	reply   string
	size    int
	expires time.Time // when the server delivers it again; zero for never
}

func (l *leftover[M]) isCurrent() bool { return l.expires.IsZero() || time.Now().Before(l.expires) }

// add keeps msg, which is the delivery from in the caller's type.
func (l *leftovers[M]) add(msg M, from *Msg, cfg *api.ConsumerSettings) (first bool) {
	kept := leftover[M]{msg: msg, reply: from.Reply, size: int(from.size)}
	if cfg.AckPolicy == "explicit" && cfg.AckWait > 0 && !isLastDelivery(cfg, from.Reply) {
		kept.expires = time.Now().Add(cfg.AckWait)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.queue.Push(kept)
	l.bytes += kept.size
	return l.queue.Len() == 1
}

// take emits what fits beside held into limit, and returns held with that added. It takes a
// first message of any size. full says that the next does not fit.
func (l *leftovers[M]) take(held, limit Amount, emit func(M)) (_ Amount, full bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.queue.Len() > 0 {
		next := l.queue.Items()[0]
		if held.Msgs >= limit.Msgs || limit.Bytes > 0 && held.Msgs > 0 && held.Bytes+next.size > limit.Bytes {
			return held, true
		}
		l.queue.Pop()
		l.bytes -= next.size
		if next.isCurrent() {
			held = held.plus(Amount{1, next.size})
			emit(next.msg)
		}
	}
	return held, false
}

// expect says that more may come until drained is closed.
func (l *leftovers[M]) expect(drained <-chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.last = drained
}

// expected returns nil, or a channel that is closed when the last has come.
func (l *leftovers[M]) expected() <-chan struct{} {
	l.mu.Lock()
	defer l.mu.Unlock()
	if isClosed(l.last) {
		return nil
	}
	return l.last
}

func (l *leftovers[M]) isLatest(drained <-chan struct{}) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.last == drained
}

func (l *leftovers[M]) amount() Amount {
	l.mu.Lock()
	defer l.mu.Unlock()
	return Amount{l.queue.Len(), l.bytes}
}

// giveUp hands back those that the server has not delivered again. It returns an error if
// any will not come again.
func (l *leftovers[M]) giveUp(conn core.Conn, cfg *api.ConsumerSettings) error {
	l.mu.Lock()
	all := l.queue.Items()
	l.queue, l.bytes = fifo.Queue[leftover[M]]{}, 0
	l.mu.Unlock()
	if len(all) > 0 && cfg.AckPolicy == "none" {
		return fmt.Errorf("%w: %d came after their fetch had returned, and will not come again", core.ErrSlowConsumer, len(all))
	}
	var replies []string
	for _, left := range all {
		if left.isCurrent() {
			replies = append(replies, left.reply)
		}
	}
	handBack(conn, replies)
	return lossOf(cfg, replies)
}

// A lateFetch is a Batch that has ended while messages may be on their way. It gives them
// up if no call has taken them when their AckWait has passed, or when the connection ends.
type lateFetch struct {
	b       *Buffer
	late    *leftovers[*Msg]
	drained <-chan struct{}
	ending  context.Context
	end     context.CancelFunc
}

func watchLateFetch(b *Buffer, late *leftovers[*Msg], drained <-chan struct{}) {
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
	if err := f.late.giveUp(f.b.js.Conn, &f.b.consumer.CachedInfo().Config); err != nil {
		f.b.report(err)
	}
}
