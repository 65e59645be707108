package jetstream

import (
	"fmt"
	"sync"

	"github.com/hawser/hawser"
)

// PubAckFuture is the result of an async publish. It resolves exactly once: one
// of its two channels yields one value, and neither is ever closed.
type PubAckFuture interface {
	// Ok yields the ack if a stream has stored the message.
	Ok() <-chan *PubAck

	// Err yields the error if the publish has failed. That is one of Publish's
	// errors, ErrAsyncPublishTimeout or ErrJetStreamPublisherClosed.
	Err() <-chan error

	// Msg returns the message as it was sent: the one given to PublishMsgAsync,
	// or a copy of it if options added headers.
	Msg() *hawser.Msg
}

// AsyncPublishError goes to the connection's ErrorHandler when an async publish
// fails that has no [MsgErrHandler], and [PubAckFuture.Err] has not been called
// yet. The future still yields the cause. Each failure counts in [hawser.Health],
// and [hawser.Conn.Shutdown] returns those that happen while it waits.
type AsyncPublishError struct {
	Subject string
	Msg     *hawser.Msg // the future's, which its publisher is free to change by now
	Err     error
}

func (e *AsyncPublishError) Error() string {
	return fmt.Sprintf("nats: async publish to %q failed: %v", e.Subject, e.Err)
}

// Unwrap returns the cause.
func (e *AsyncPublishError) Unwrap() error { return e.Err }

// future implements PubAckFuture. Its channels are made when they are asked
// for, and one that can no longer yield anything stays nil.
type future struct {
	msg *hawser.Msg

	mu     sync.Mutex
	ack    *PubAck // one of ack and err is set, once
	err    error
	acked  chan *PubAck
	failed chan error
}

func (f *future) Msg() *hawser.Msg { return f.msg }

func (f *future) Ok() <-chan *PubAck {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.acked == nil && f.err == nil {
		f.acked = make(chan *PubAck, 1)
		if f.ack != nil {
			f.acked <- f.ack
		}
	}
	return f.acked
}

func (f *future) Err() <-chan error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.failed == nil && f.ack == nil {
		f.failed = make(chan error, 1)
		if f.err != nil {
			f.failed <- f.err
		}
	}
	return f.failed
}

func (f *future) succeed(ack *PubAck) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.ack = ack; f.acked != nil {
		f.acked <- ack
	}
}

// fail calls record first, while the publisher still has to leave the message alone.
func (f *future) fail(err error, record func(awaited bool)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	record(f.failed != nil)
	if f.err = err; f.failed != nil {
		f.failed <- err
	}
}
