package publish

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/wait"
	"github.com/hawser/hawser/internal/wire"
)

const (
	// ringSize bounds the number of messages that are accepted and not yet stored.
	ringSize = 4096
	// DefaultBulkBytes bounds their size.
	DefaultBulkBytes = 4 << 20
	// keptBuffer is the largest copy whose memory is used again.
	keptBuffer = 1 << 10
	// maxLostBytes bounds the messages that wait to be handed back.
	maxLostBytes = 64 << 20
	lossOverhead = 256
)

// An entry is the copy of one message.
type entry struct {
	subject   string
	body      []byte // the encoded header, and the data
	headerLen int
	risky     bool  // the stream is likely to refuse it
	answered  bool  // in the present run
	denied    bool  // that answer is a denial of its subject
	err       error // the refusal, if so
}

// Bulk is jetstream.BulkPublisher. It sends its messages in runs: see run.
//
// The read loop takes mu, so nothing waits or runs user code under it.
type Bulk struct {
	js           *api.Client
	stream       *api.Stream
	maxBytes     int
	inbox        core.Inbox
	prefix       string          // of reply subjects, with its final dot
	traceSubject string          // see endRunLocked
	maxMsgSize   int             // of the stream, if positive
	ctx          context.Context // ends when it closes
	cancel       context.CancelFunc

	mu sync.Mutex
	// The entries from head to next have been sent, and those from there to tail wait.
	ring             [ringSize]entry
	head, next, tail uint64
	bytes            int
	flushTo          uint64        // somebody waits for the entries before this one
	moved            chan struct{} // closed when head has moved
	emptied          chan struct{} // closed when it has reached tail
	knownSubject     string        // is one of the stream's
	progress         uint64        // counts the entries that are finished
	frame            wire.Pub
	token            [32]byte

	allowsBatches bool
	singleTo      uint64 // the entries before this one get an ack each
	dueTo         uint64 // those before this one wait for no other
	lingerTo      uint64 // what linger will move dueTo to, or 0
	linger        *time.Timer
	cannotTrace   bool
	answerTime    time.Duration // of the stream, at the latest measurement
	run
	losses

	joined, watched bool
	refusal         error // why no more is accepted
	draining        bool
}

// NewBulk returns an empty Bulk.
func NewBulk(ctx context.Context, js *api.Client, name string, maxBytes int) (*Bulk, error) {
	stream := js.NewStream(name, new(api.StreamInfo))
	asked := time.Now()
	info, err := stream.Info(ctx, api.InfoRequest{})
	switch {
	case err != nil:
		return nil, err
	case info.Config.NoAck || len(info.Config.Subjects) == 0:
		return nil, js.Err.Option(fmt.Sprintf("stream %q acknowledges no publishes, since it has NoAck or no subjects", name))
	}
	b := &Bulk{js: js, stream: stream, maxBytes: maxBytes, prefix: js.Conn.NewInbox() + ".", answerTime: time.Since(asked)}
	b.traceSubject = b.prefix + core.TraceToken
	b.allowsBatches, b.maxMsgSize = info.Config.AllowBatchPublish, info.Config.MaxMsgSize
	if b.inbox, err = js.Conn.Subscribe(b.prefix+">", "", false, b); err != nil {
		return nil, err
	}
	b.linger = time.AfterFunc(time.Hour, b.endLinger)
	b.linger.Stop()
	b.ctx, b.cancel = context.WithCancel(context.Background())
	return b, nil
}

func (b *Bulk) at(index uint64) *entry { return &b.ring[index%ringSize] }

// Publish accepts a copy of a message.
func (b *Bulk) Publish(ctx context.Context, subject string, header core.Header, data []byte) error {
	if ctx == nil {
		return core.ErrInvalidContext
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if subject != b.knownSubject || subject == "" {
		if err := b.checkSubjectLocked(ctx, subject); err != nil {
			return err
		}
	}
	for b.refusal == nil && (b.tail-b.head == ringSize || b.bytes >= b.maxBytes) {
		if err := b.awaitMoveLocked(ctx); err != nil {
			return err
		}
	}
	if b.refusal != nil {
		return b.refusal
	}
	if b.lostBytes >= maxLostBytes {
		return b.js.Err.TooManyLosses
	}
	e, valid := b.at(b.tail), true
	e.body = e.body[:0]
	if header != nil {
		e.body, valid = wire.AppendHeader(e.body, passedOn(header))
	}
	e.subject, e.headerLen = subject, len(e.body)
	switch limit := b.js.Conn.MaxPayload(); {
	case !valid:
		return core.ErrBadHeaderMsg
	case limit > 0 && int64(len(e.body)+len(data)) > limit:
		return core.ErrMaxPayload
	}
	if !b.joined {
		if err := b.js.Conn.Join(b, core.PhasePublishes); err != nil {
			return err
		}
		b.joined = true
	}
	if !b.watched {
		b.watched = true
		go b.watch(b.progress)
	}
	e.body = append(e.body, data...)
	e.risky = b.isRisky(e)
	b.tail++
	b.bytes += len(e.body)
	b.sendLocked()
	return nil
}

// isRisky is true for a message that is too large for the stream, or expects a sequence,
// whether of the stream or of a subject.
func (b *Bulk) isRisky(e *entry) bool {
	return b.maxMsgSize > 0 && len(e.body) > b.maxMsgSize ||
		e.headerLen > 0 && bytes.Contains(e.body[:e.headerLen], []byte("\nNats-Expected-Last-S"))
}

// checkSubjectLocked keeps a message from another stream, or from none. It releases mu if it has to ask.
func (b *Bulk) checkSubjectLocked(ctx context.Context, subject string) error {
	captured := func() bool { return wire.MatchesAny(b.stream.CachedInfo().Config.Subjects, subject) }
	if !wire.IsSubject(subject) {
		return core.ErrBadSubject
	}
	if !captured() {
		b.mu.Unlock()
		_, err := b.stream.Info(ctx, api.InfoRequest{}) // it may have been updated
		b.mu.Lock()
		if !captured() {
			return errors.Join(fmt.Errorf("%w: stream %q does not capture %q", b.js.Err.InvalidSubject, b.stream.Name, subject), err)
		}
	}
	b.knownSubject = subject
	return nil
}

// awaitMoveLocked releases mu while it waits.
func (b *Bulk) awaitMoveLocked(ctx context.Context) error {
	moved := wait.Signal(false, &b.moved)
	b.mu.Unlock()
	defer b.mu.Lock()
	select {
	case <-moved:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Flush waits for the outcome of all so far. If ctx ends first, it gives up all that is pending.
func (b *Bulk) Flush(ctx context.Context) error {
	if ctx == nil {
		return core.ErrInvalidContext
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	mark, collected := b.tail, b.collections
	b.flushTo = mark
	b.sendLocked()
	for b.head < mark {
		if err := b.awaitMoveLocked(ctx); err != nil && b.head < mark {
			b.giveUpLocked(err)
		}
	}
	err := b.collectLocked()
	if err == nil && b.collections != collected {
		err = b.js.Conn.LossError(nil, nil, errors.New("messages were lost, and a concurrent Flush has returned them"))
	}
	b.leaveIfDoneLocked()
	return err
}

// Close is Flush that accepts no more.
func (b *Bulk) Close(ctx context.Context) error {
	if ctx == nil {
		return core.ErrInvalidContext
	}
	b.mu.Lock()
	b.refuseLocked(b.js.Err.BulkPublisherClosed)
	b.mu.Unlock()
	defer b.cancel()
	defer b.inbox.Close()
	return b.Flush(ctx)
}

func (b *Bulk) refuseLocked(reason error) {
	b.refusal = cmp.Or(b.refusal, reason)
	wakeAll(&b.moved)
}

// finishLocked moves head past its entry, which is stored unless there is a cause.
func (b *Bulk) finishLocked(cause error, mayBeStored bool) {
	e := b.at(b.head)
	if cause != nil {
		b.loseLocked(e, cause, mayBeStored)
	} else {
		b.js.Changed(b.stream.Name, e.subject, api.UnknownSequence)
	}
	b.bytes -= len(e.body)
	if cap(e.body) > keptBuffer {
		e.body = nil
	}
	b.head++
	b.next = max(b.next, b.head)
	b.progress++
}

// movedLocked follows calls of finishLocked.
func (b *Bulk) movedLocked() {
	wakeAll(&b.moved)
	if b.head == b.tail {
		wakeAll(&b.emptied)
		b.leaveIfDoneLocked()
	}
}

// giveUpLocked hands back all that is pending.
func (b *Bulk) giveUpLocked(cause error) {
	if !b.committed || b.link != b.js.Conn.Reconnects() {
		b.endRunLocked() // so that what is delayed cannot be stored behind later messages
	}
	b.closeRunLocked(b.head, cause)
	for b.head < b.tail {
		b.finishLocked(cause, false)
	}
	b.movedLocked()
}

// leaveIfDoneLocked stays while there are losses, so that the end of the connection reports them.
func (b *Bulk) leaveIfDoneLocked() {
	if b.joined && b.head == b.tail && len(b.lost) == b.counted {
		b.joined = false
		b.js.Conn.Leave(b)
	}
}

// Resolved implements core.Publisher. A Shutdown in a handler calls it, and returns ahead of ConnDraining.
func (b *Bulk) Resolved() <-chan struct{} {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.drainLocked()
	return wait.Signal(b.head == b.tail, &b.emptied)
}

// ConnDraining implements core.Member.
func (b *Bulk) ConnDraining() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.refuseLocked(core.ErrConnectionDraining)
	b.drainLocked()
}

// drainLocked flushes for a Shutdown, which then returns the losses.
func (b *Bulk) drainLocked() {
	b.draining, b.flushTo = true, b.tail
	b.countLossesLocked()
	b.sendLocked()
	b.leaveIfDoneLocked()
}

// ConnClosed implements core.Member. The program may exit next, without a Flush.
func (b *Bulk) ConnClosed() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.refusal, b.reported = core.ErrConnectionClosed, true
	b.giveUpLocked(core.ErrConnectionClosed)
	if len(b.lost) > 0 {
		b.js.Conn.Report(b.lossErrorLocked())
	}
	b.countLossesLocked()
	b.leaveIfDoneLocked()
	b.cancel()
}

// Ended implements core.Receiver.
func (b *Bulk) Ended(err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.refuseLocked(err)
	b.giveUpLocked(err)
}

// losses are the messages that wait to be handed back.
type losses struct {
	lost        []loss
	lostBytes   int
	counted     int  // of lost, those that the connection knows of
	reported    bool // the ErrorHandler has heard that there are some
	collections int
}

type loss struct {
	core.Msg
	cause       error
	mayBeStored bool
}

func (b *Bulk) loseLocked(e *entry, cause error, mayBeStored bool) {
	m := core.Msg{Subject: e.subject, Data: bytes.Clone(e.body[e.headerLen:])}
	if e.headerLen > 0 {
		m.Header, _, _ = wire.DecodeHeader(string(e.body[:e.headerLen])) // our own encoding
	}
	b.lost = append(b.lost, loss{m, cause, mayBeStored})
	b.lostBytes += len(e.subject) + len(e.body) + lossOverhead
	if b.draining {
		b.countLossesLocked()
	}
	if !b.reported && (b.head >= b.flushTo || b.draining) {
		b.reported = true
		b.js.Conn.Report(fmt.Errorf("nats: the bulk publisher of stream %q has messages for Flush to hand back: %w", b.stream.Name, cause))
	}
}

// countLossesLocked puts the losses into the connection's health, and the result of a Shutdown.
func (b *Bulk) countLossesLocked() {
	for _, l := range b.lost[b.counted:] {
		b.js.Conn.Lose(l.Msg, l.cause, l.mayBeStored, true)
	}
	b.counted = len(b.lost)
}

func (b *Bulk) lossErrorLocked() error {
	var unconfirmed, unsent []core.Msg
	for _, l := range b.lost {
		if l.mayBeStored {
			unconfirmed = append(unconfirmed, l.Msg)
		} else {
			unsent = append(unsent, l.Msg)
		}
	}
	cause, last := b.lost[0].cause, b.lost[len(b.lost)-1].cause
	if !errors.Is(cause, last) {
		cause = errors.Join(cause, last)
	}
	return b.js.Conn.LossError(unconfirmed, unsent, cause)
}

func (b *Bulk) collectLocked() error {
	if len(b.lost) == 0 {
		return nil
	}
	b.countLossesLocked()
	err := b.lossErrorLocked()
	b.losses = losses{collections: b.collections + 1}
	return err
}
