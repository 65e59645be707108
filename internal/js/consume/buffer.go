package consume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/pending"
	"github.com/hawser/hawser/internal/workers"
)

// Amount is a number of messages and their bytes, as the server charges them against max_bytes.
type Amount = pending.Amount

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
	putLocked(*core.Msg)
	// wakeLocked follows the last message of a read.
	wakeLocked()
	closeLocked()
	// windsUpLocked reports whether it will end by itself, and take no more messages.
	windsUpLocked() bool
	// report passes on an error, and reportEnd why no more messages can come, which is
	// nil if that was asked for. Only the fetch loop calls them.
	report(err error)
	reportEnd(err error)
}

// A Buffer connects a source to the queue of a reader, and takes part in the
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

	awaitsAcks bool          // an Iterator whose messages need acks
	prefetch   *prefetch     // if set, it sizes the buffer; its content is guarded by the lock
	stalls     *stallMonitor // nil for a fetch, and for an ordered consumer
	pushEvents chan error    // if set, it takes a run of drops, and the end of the inbox

	// The queue's lock guards the rest. A fetch hands its messages over at once, and leaves it empty.
	queue    pending.QueueOf[Msg]
	source   source
	extender extender
	onStop   func(reason error) // called under the lock, before the messages are discarded
	onEnd    func()             // likewise, at the end
	fetched  Amount             // what a fetch has handed over
	retained Amount             // messages that are being worked on after the handler has returned
	aside    int                // room beyond the plan's
	handled  int64              // at the last step of the prefetch
	unacked  *Msg               // the last that an Iterator returned, until it is acknowledged

	backlogRequest *backlogRequest // nil unless one is open

	dormant       bool // nothing is pulled before the first call of Next
	dismissed     bool // the application has called Stop or Drain
	connDraining  bool
	drainedByConn bool // before anything else had ended it
}

func (b *Buffer) init(parent context.Context, js *Client, consumer Consumer, r reader) {
	b.js, b.consumer = js, consumer
	b.reader, b.done = r, make(chan struct{})
	b.stopCtx, b.cancel = context.WithCancel(parent)
	b.drainCtx, b.drain = context.WithCancel(b.stopCtx)
	b.queue.Init((*bufferOwner)(b), (*bufferOwner)(b))
	b.queue.CountsSubjects = true
	b.queue.HoldLocked() // for the fetch loop
	if b.capacity == 0 {
		b.extender.init(js.Conn, consumer, &b.queue.Queue)
	}
}

// start calls prepare, and then runs the fetch loop that it returns, whose error is
// why no more messages can come.
func (b *Buffer) start(prepare func() (fetchLoop func() error)) error {
	if err := b.queue.Open("", (*bufferOwner)(b)); err != nil {
		b.cancel()
		return err
	}
	fetchLoop := prepare()
	b.js.Conn.Workers().GoLoop(func() {
		defer b.queue.Release()
		defer b.drain()
		workers.Guard(func() {
			b.queue.Exhaust(fetchLoop())
			b.reader.reportEnd(b.err())
		}, func() {
			b.report(workers.ErrGoexit)
			b.queue.Exhaust(workers.ErrGoexit)
		})
	})
	return nil
}

func (b *Buffer) err() error {
	b.queue.Lock()
	defer b.queue.Unlock()
	return b.errLocked()
}

// errLocked says why it has ended, unless the application asked for that.
func (b *Buffer) errLocked() error {
	if err := b.queue.ErrLocked(); err != core.ErrMaxMessages {
		return err
	}
	return nil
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

func (b *Buffer) reportEnd(error)       {}
func (b *Buffer) putLocked(m *core.Msg) { b.queue.PushLocked(m) }
func (b *Buffer) closeLocked()          {}

func (b *Buffer) wakeLocked() {
	b.extender.startLocked()
	b.queue.WakeLocked()
}

// Closed returns a channel that is closed when the last handler has returned.
func (b *Buffer) Closed() <-chan struct{} { return b.done }

// Stop hands the buffered messages back.
func (b *Buffer) Stop() { b.stop(nil) }

func (b *Buffer) stop(reason error) {
	b.queue.Lock()
	defer b.queue.Unlock()
	b.unacked, b.dismissed = nil, b.dismissed || reason == nil
	b.queue.CloseLocked(reason)
	b.leaveIfDoneLocked()
}

// Drain ends after the messages that are buffered or on their way.
func (b *Buffer) Drain() {
	b.queue.Lock()
	defer b.queue.Unlock()
	b.dismissed = true
	b.queue.DrainLocked()
}

// leaveIfDoneLocked keeps the connection open for the ack of an iterator's last message.
func (b *Buffer) leaveIfDoneLocked() {
	if b.queue.StateLocked() == pending.Finished && (b.unacked == nil || !b.connDraining) {
		b.js.Conn.Leave((*bufferOwner)(b))
	}
}

func (b *Buffer) windsUp() bool {
	b.queue.Lock()
	defer b.queue.Unlock()
	return b.reader.windsUpLocked()
}

// heldLocked counts what takes up room: the messages that wait or are worked on, or all of a fetch.
func (b *Buffer) heldLocked() Amount {
	return b.queue.UnfinishedLocked().Plus(b.fetched).Plus(Amount{Msgs: b.retained.Msgs - b.aside})
}

// hasRoomLocked is false for more than a pull has asked for, which an earlier request may bring.
func (b *Buffer) hasRoomLocked() bool {
	return b.queue.WantedLocked() > 0 && b.heldLocked().Msgs < cmp.Or(b.capacity, 2*MaxBatch)
}

// arrivedLocked counts all messages so far, and handledLocked those that the application has
// finished, or that a fetch has given it.
func (b *Buffer) arrivedLocked() int64 { return b.queue.ArrivedLocked() + int64(b.fetched.Msgs) }

func (b *Buffer) handledLocked() int64 {
	return b.queue.HandledLocked() + int64(b.fetched.Msgs-b.retained.Msgs)
}

// handBack has messages that no handler has had delivered again, and reports those that cannot be.
func (b *Buffer) handBack(replies []string) {
	if len(replies) > 0 && b.consumer.needsAcks() {
		b.reportLoss(replies)
		handBack(b.js.Conn, replies)
	}
}

func (b *Buffer) reportLoss(replies []string) {
	if err := lossOf(b.js.Conn, b.consumer.CachedInfo(), replies); err != nil {
		b.report(err)
	}
}

// bufferOwner is a Buffer as its queue and the connection see it.
type bufferOwner Buffer

func (o *bufferOwner) Register(string) error {
	if o.capacity > 0 {
		return o.js.Conn.Join(o, core.PhaseReads) // a handler may be waiting for this fetch
	}
	return o.js.Conn.Join(o, core.PhaseSubscriptions)
}

func (o *bufferOwner) Go(q *pending.Queue)          { o.js.Conn.Workers().Start(q) }
func (o *bufferOwner) Report(err error)             { (*Buffer)(o).report(err) }
func (o *bufferOwner) Build(m *Msg, from *core.Msg) { m.Msg, m.buffer = *from, (*Buffer)(o) }
func (o *bufferOwner) Reply(m *Msg) string          { return m.Reply }
func (o *bufferOwner) Lends()                       {}
func (o *bufferOwner) ResumedLocked()               {}
func (o *bufferOwner) EndAfterLocked(int64)         {} // makes it a LimitedSource; no pull asks for more
func (o *bufferOwner) ConnClosed()                  { (*Buffer)(o).stop(core.ErrConnectionClosed) }

func (o *bufferOwner) ConnDraining() {
	o.queue.Lock()
	defer o.queue.Unlock()
	o.connDraining, o.drainedByConn = true, o.drainCtx.Err() == nil
	o.queue.DrainLocked()
}

func (o *bufferOwner) DroppedLocked(first bool) {
	if first && len(o.pushEvents) == 0 {
		o.pushEvents <- core.ErrSlowConsumer
	}
}

// AdvanceLocked gives back the room of what the application is done with. Only now does
// the message before count as done, so that a buffer of one prefetches nothing.
func (o *bufferOwner) AdvanceLocked() {
	if o.prefetch != nil && o.prefetch.handlers == 0 {
		handled := (*Buffer)(o).handledLocked()
		o.prefetch.step(int(handled-o.handled), handled < o.queue.DeliveredLocked(), time.Now)
		o.handled = handled
	}
	if o.source != nil {
		o.source.advanceLocked()
	}
}

// StopLocked leaves a discard to ClosedLocked, which knows whether there is anything to give up.
func (o *bufferOwner) StopLocked(discard bool) {
	o.drain()
	if o.source != nil && !discard {
		o.source.unsubscribeLocked(false)
	}
}

func (o *bufferOwner) ClosedLocked(complete bool) {
	o.cancel()
	unread := o.extender.stopLocked()
	if o.source != nil && !complete {
		o.source.giveUpLocked(unread)
	}
	if o.onStop != nil && !complete {
		o.onStop(o.queue.ErrLocked())
	}
}

func (o *bufferOwner) FinishedLocked() {
	if o.onEnd != nil {
		o.onEnd()
	}
	o.source = nil
	o.reader.closeLocked()
	close(o.done)
	(*Buffer)(o).leaveIfDoneLocked()
}
