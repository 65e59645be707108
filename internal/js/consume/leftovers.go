package consume

import (
	"sync"
	"time"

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

// add keeps msg, which is from as the caller wants it.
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
		if next.expires.IsZero() || time.Now().Before(next.expires) {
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
	if l.last != nil && isClosed(l.last) {
		l.last = nil
	}
	return l.last
}

func (l *leftovers[M]) amount() Amount {
	l.mu.Lock()
	defer l.mu.Unlock()
	return Amount{l.queue.Len(), l.bytes}
}

// discard returns the ack subjects of those that the server has not delivered again.
func (l *leftovers[M]) discard() (replies []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, left := range l.queue.Items() {
		if left.expires.IsZero() || time.Now().Before(left.expires) {
			replies = append(replies, left.reply)
		}
	}
	l.queue, l.bytes = fifo.Queue[leftover[M]]{}, 0
	return replies
}
