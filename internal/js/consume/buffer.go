package consume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"math"
	"sync"
	"time"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/fifo"
	"github.com/hawser/hawser/internal/slab"
	"github.com/hawser/hawser/internal/view"
	"github.com/hawser/hawser/internal/workers"
)

// Amount is a number of messages and their bytes.
type Amount struct{ Msgs, Bytes int }

func (a Amount) plus(b Amount) Amount  { return Amount{a.Msgs + b.Msgs, a.Bytes + b.Bytes} }
func (a Amount) minus(b Amount) Amount { return Amount{a.Msgs - b.Msgs, a.Bytes - b.Bytes} }

func (m *Msg) amount() Amount { return Amount{1, int(m.size)} }

// A source brings a Buffer its messages.
type source interface {
	// advanceLocked follows each step of the application.
	advanceLocked()
	// unsubscribeLocked lets what is on its way arrive, unless discard is set.
	unsubscribeLocked(discard bool)
	// giveUpLocked discards, and hands back what is on its way and the messages with these ack subjects.
	giveUpLocked(replies []string)
}

// A reader is the application's end of a Buffer: a Handler, an Iterator, a Batch or a fetcher.
// Each embeds its Buffer, and overrides those of its methods that differ.
type reader interface {
	putLocked(*Msg)
	// wakeLocked follows the last message of a read, and a stop.
	wakeLocked()
	closeLocked()
	// windsUpLocked reports whether it will end by itself, and take no more messages.
	windsUpLocked() bool
	// report tells of trouble, and reportEnd why no more messages can come, which is
	// nil if that was asked for. Only the fetch loop calls them.
	report(err error)
	reportEnd(err error)
}

// A Buffer holds the messages between a source and a reader, and takes part in the
// connection's drain. One goroutine, its fetch loop, keeps the source going.
type Buffer struct {
	js       *Client
	consumer Consumer
	reader   reader
	capacity int // of a Batch; else 0

	stopCtx  context.Context // ends on Stop
	drainCtx context.Context // ends on Drain too, and when the quota has arrived
	cancel   context.CancelFunc
	drain    context.CancelFunc
	done     chan struct{}

	awaitsAcks bool        // an Iterator whose messages need acks
	views      *view.Queue // if set, it takes the place of queue; its content is guarded by mu
	prefetch   *prefetch   // if set, it sizes the buffer; likewise

	mu       sync.Mutex
	source   source
	extender extender
	onStop   func()       // called under mu
	onEnd    func([]*Msg) // likewise, with what was not handed over
	slab     slab.Slab[Msg]
	reused   *Msg // set for a reader that keeps no Msg
	queue    fifo.Queue[*Msg]
	held     Amount // in the queue, current and retained; for a Batch, all that has arrived
	current  Amount // the message that the application is working on
	retained int    // messages that are being worked on after the handler has returned
	handed   int64
	quota    int   // how many more may arrive
	unacked  *Msg  // the last that an Iterator returned, until it is acknowledged
	endErr   error // why it ended, unless the application asked for that

	dormant       bool // nothing is pulled before the first call of Next
	running       bool // the handler is being called
	dismissed     bool // the application has called Stop or Drain
	stopped       bool
	loopEnded     bool
	ended         bool
	connDraining  bool
	drainedByConn bool // before anything else had ended it
}

func (b *Buffer) init(parent context.Context, js *Client, consumer Consumer, r reader) {
	b.js, b.consumer, b.reader, b.done, b.quota = js, consumer, r, make(chan struct{}), math.MaxInt
	b.stopCtx, b.cancel = context.WithCancel(parent)
	b.drainCtx, b.drain = context.WithCancel(b.stopCtx)
	if b.capacity == 0 {
		b.extender.init(js.Conn, consumer, (*bufferBacklog)(b))
	}
}

// start calls prepare, and then runs the fetch loop that it returns, whose error is
// why no more messages can come.
func (b *Buffer) start(prepare func() (fetchLoop func() error)) error {
	phase := core.PhaseSubscriptions
	if b.capacity > 0 {
		phase = core.PhaseReads // a handler may be waiting for this fetch
	}
	if err := b.js.Conn.Join((*member)(b), phase); err != nil {
		b.cancel()
		return err
	}
	fetchLoop := prepare()
	b.js.Conn.GoLoop(func() {
		defer b.markLoopEnded()
		workers.Guard(func() { b.reader.reportEnd(b.endWith(fetchLoop())) }, func() {
			b.report(workers.ErrGoexit)
			_ = b.endWith(workers.ErrGoexit) // reported just now
		})
	})
	return nil
}

// endWith records why the fetch loop has ended, and returns the reason that counts.
func (b *Buffer) endWith(err error) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.stopped {
		b.endErr = err
	}
	return b.endErr
}

func (b *Buffer) markLoopEnded() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.loopEnded = true
	b.endIfDoneLocked()
}

func (b *Buffer) report(err error) {
	if core.Retryable(err) && !errors.Is(err, core.ErrSlowConsumer) && !errors.Is(err, core.ErrMaxSubscriptionsExceeded) {
		err = core.RecoveringError{Err: err}
	}
	if err != core.ErrConnectionClosed {
		info := b.consumer.CachedInfo()
		b.js.Conn.Report(fmt.Errorf("nats: consumer %q of stream %q: %w", info.Name, info.Stream, err))
	}
}

func (b *Buffer) reportEnd(error) {}

// Closed returns a channel that is closed when the last handler has returned.
func (b *Buffer) Closed() <-chan struct{} { return b.done }

// Stop hands the buffered messages back.
func (b *Buffer) Stop() { b.stop(nil) }

func (b *Buffer) stop(reason error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.unacked, b.dismissed = nil, b.dismissed || reason == nil
	if b.stopped || b.ended {
		b.endIfDoneLocked()
		return
	}
	b.stopped, b.endErr = true, reason
	b.cancel()
	if b.source != nil {
		b.source.giveUpLocked(b.extender.stopLocked())
	}
	if b.onStop != nil {
		b.onStop()
	}
	b.reader.wakeLocked()
	b.endIfDoneLocked()
}

// Drain ends after the messages that are buffered or on their way.
func (b *Buffer) Drain() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.dismissed = true
	b.drainLocked()
}

func (b *Buffer) drainLocked() {
	b.drain()
	if b.source != nil {
		b.source.unsubscribeLocked(false)
	}
}

// member is a buffer as the connection sees it.
type member Buffer

func (m *member) ConnDraining() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.connDraining, m.drainedByConn = true, m.drainCtx.Err() == nil
	(*Buffer)(m).drainLocked()
}

func (m *member) ConnClosed() { (*Buffer)(m).stop(core.ErrConnectionClosed) }

func (b *Buffer) windsUp() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.reader.windsUpLocked()
}

// newMsgLocked makes large messages alone, so that keeping a message does not keep
// much else alive.
func (b *Buffer) newMsgLocked(raw *core.Msg) (m *Msg) {
	const maxSlab, smallMsg = 16, 640
	size := raw.Size()
	switch {
	case b.reused != nil:
		m = b.reused
	case size > smallMsg:
		m = new(Msg)
	default:
		m = b.slab.New(maxSlab)
	}
	m.Msg, m.buffer, m.size = *raw, b, int32(size)
	return m
}

// hasRoomLocked is false for more than a pull has asked for, which an earlier request may bring.
func (b *Buffer) hasRoomLocked() bool {
	return b.quota > 0 && b.held.Msgs < cmp.Or(b.capacity, 2*MaxBatch)
}

// addLocked takes a message from the source, which calls arrivedLocked after the last.
func (b *Buffer) addLocked(m *Msg) {
	b.held = b.held.plus(m.amount())
	b.reader.putLocked(m)
	if b.quota--; b.quota == 0 {
		b.drain()
	}
}

func (b *Buffer) arrivedLocked() {
	if !b.isEmptyLocked() {
		b.extender.startLocked()
	}
	b.reader.wakeLocked()
}

// handBack has messages that no handler has had delivered again, and reports those that cannot be.
func (b *Buffer) handBack(replies []string) {
	if len(replies) > 0 && b.consumer.needsAcks() {
		b.reportLoss(replies)
		handBack(b.js.Conn, replies)
	}
}

func (b *Buffer) reportLoss(replies []string) {
	if err := lossOf(&b.consumer.CachedInfo().Config, replies); err != nil {
		b.report(err)
	}
}

// bufferBacklog is the messages of a Buffer that have not been handed over.
type bufferBacklog Buffer

func (b *bufferBacklog) Lock()   { b.mu.Lock() }
func (b *bufferBacklog) Unlock() { b.mu.Unlock() }

func (b *bufferBacklog) BacklogLocked() core.Backlog {
	return core.Backlog{Delivered: b.handed, Msgs: b.held.Msgs - b.current.Msgs - b.retained}
}

func (b *bufferBacklog) RepliesLocked() iter.Seq[string] {
	if b.views != nil {
		return b.views.Replies()
	}
	return func(yield func(string) bool) {
		for _, m := range b.queue.Items() {
			if !yield(m.Reply) {
				return
			}
		}
	}
}

func (b *Buffer) putLocked(m *Msg) {
	if b.views != nil {
		b.views.Push(&m.Msg)
	} else {
		b.queue.Push(m)
	}
}

// handledLocked counts the messages that the application has finished, or that a Batch has given it.
func (b *Buffer) handledLocked() int64 {
	if b.capacity > 0 {
		return int64(b.held.Msgs)
	}
	return b.handed - int64(b.current.Msgs+b.retained)
}

func (b *Buffer) isEmptyLocked() bool { return b.queue.Len() == 0 && b.views.IsEmpty() }
func (b *Buffer) wakeLocked()         {}
func (b *Buffer) closeLocked()        {}

// nextLocked returns the next message, or nil. Only now does the one before count as
// done, so that a buffer of one prefetches nothing.
func (b *Buffer) nextLocked() (m *Msg) {
	var taken Amount
	if !b.stopped && b.queue.Len() > 0 {
		m = b.queue.Pop()
		taken = m.amount()
	}
	b.handOverLocked(taken)
	return m
}

func (b *Buffer) handOverLocked(taken Amount) {
	finished := b.current
	b.current = taken
	b.handed += int64(taken.Msgs)
	b.finishLocked(finished)
}

// finishLocked gives back the room of what the application is done with.
func (b *Buffer) finishLocked(finished Amount) {
	b.held = b.held.minus(finished)
	if b.prefetch != nil {
		b.prefetch.step(finished.Msgs, b.current.Msgs+b.retained > 0, time.Now)
	}
	if b.source != nil && !b.stopped {
		b.source.advanceLocked()
	}
}

// endIfDoneLocked ends a buffer that has nothing left to do.
func (b *Buffer) endIfDoneLocked() {
	if !b.ended && b.loopEnded && !b.running && b.retained == 0 && (b.isEmptyLocked() || b.stopped) {
		b.ended = true
		b.cancel()
		b.extender.stopLocked()
		if b.onEnd != nil {
			b.keepViewsLocked()
			b.onEnd(b.queue.Items())
		}
		if b.views != nil {
			b.views.Clear()
		}
		b.queue, b.source = fifo.Queue[*Msg]{}, nil
		b.reader.closeLocked()
		close(b.done)
	}
	// The connection stays open for the ack of an iterator's last message.
	if b.ended && (b.unacked == nil || !b.connDraining) {
		b.js.Conn.Leave((*member)(b))
	}
}
