// Package publish stores messages in streams, and waits for their acks or hands
// them to futures.
package publish

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
)

// The defaults for sending again while no stream listens.
const (
	defaultRetries   = 2
	defaultRetryWait = 250 * time.Millisecond
)

// A Message is on its way to a stream. It decides what is sent and what each reply
// means, so the two forms of publishing differ only in how they wait.
type Message struct {
	core.Msg
	Retries   int // that are left
	RetryWait time.Duration
	StallWait time.Duration // 0 for the default
	Copied    bool          // Header is no longer the caller's

	needs api.Requirement
}

// New returns a Message that leaves header and data alone.
func New(subject string, header core.Header, data []byte) Message {
	return Message{Msg: core.Msg{Subject: subject, Header: passedOn(header), Data: data}, Retries: defaultRetries, RetryWait: defaultRetryWait}
}

// staleHeaders belong to the way by which a received message came: the deadline of a
// request, and the place in a batch, which the next stream would obey.
var staleHeaders = []string{core.TimeLeftHeader, api.HeaderBatchID, api.HeaderBatchSequence, api.HeaderBatchCommit}

// passedOn returns header without staleHeaders. Every kind of publish goes through it.
func passedOn(header core.Header) core.Header {
	if len(header) == 0 {
		return header
	}
	for _, key := range staleHeaders {
		if _, found := header[key]; found {
			header = maps.Clone(header)
			maps.DeleteFunc(header, func(key string, _ []string) bool { return slices.Contains(staleHeaders, key) })
			break
		}
	}
	return header
}

// Set sets a header, unless value is empty.
func (m *Message) Set(key, value string) {
	if value == "" {
		return
	}
	if !m.Copied {
		header := make(core.Header, len(m.Header)+1)
		maps.Copy(header, m.Header) // values are replaced whole, so their slices can be shared
		m.Header, m.Copied = header, true
		m.Reply = ""
	}
	m.Header[key] = []string{value}
}

// Expect sets a header that holds an expected sequence.
func (m *Message) Expect(key string, sequence uint64) { m.Set(key, strconv.FormatUint(sequence, 10)) }

// SetTTL makes the message expire, if ttl is positive.
func (m *Message) SetTTL(ttl time.Duration) {
	if ttl > 0 {
		m.Require("WithMsgTTL", api.Release2_11)
		m.Set(api.HeaderTTL, api.WholeSeconds(ttl).String())
	}
}

// Require marks an option as unknown to servers before r. These would store its
// header, acknowledge the message and do nothing, so the client has to check.
func (m *Message) Require(option string, r api.Release) {
	if r.Level > m.needs.Level {
		m.needs = api.Requirement{Name: option, Release: r}
	}
}

// handleReply returns the result of an attempt, or says to make another after RetryWait.
func (m *Message) handleReply(js *api.Client, acks *AckReader, reply []byte, err error) (_ *Ack, retry bool, _ error) {
	switch {
	case err == nil:
		ack, err := acks.Read(js.Err, reply)
		if err == nil {
			js.Changed(ack.Stream, m.Subject, ack.Sequence)
		}
		return ack, false, err
	case err != core.ErrNoResponders:
		return nil, false, err
	case m.Retries == 0:
		return nil, false, js.Err.NoStreamResponse
	}
	m.Retries--
	return nil, true, nil
}

// Sync sends m, and waits until a stream has stored it.
func Sync(ctx context.Context, js *api.Client, m Message) (*Ack, error) {
	switch {
	case m.StallWait != 0:
		return nil, js.Err.Option("stall wait cannot be set to sync publish")
	case ctx == nil:
		return nil, core.ErrInvalidContext
	}
	if m.needs.Level > 0 { // else one request is likely to do, which needs no context of its own
		var cancel context.CancelFunc
		ctx, cancel = js.Bound(ctx)
		defer cancel()
		if err := js.CheckPublishable(ctx, m.needs); err != nil {
			return nil, err
		}
	}
	ack, retry, err := m.attempt(ctx, js)
	if !retry {
		return ack, err
	}
	ctx, cancel := js.Bound(ctx)
	defer cancel()
	for retry {
		if err := js.Sleep(ctx, m.RetryWait); err != nil {
			return nil, err
		}
		ack, retry, err = m.attempt(ctx, js)
	}
	return ack, err
}

var ackReaders = sync.Pool{New: func() any { return new(AckReader) }}

func (m *Message) attempt(ctx context.Context, js *api.Client) (_ *Ack, retry bool, _ error) {
	reply, err := js.Conn.Request(ctx, m.Msg, core.CallOptions{Timeout: js.Timeout, Refusal: js.RefusalOf})
	acks := ackReaders.Get().(*AckReader)
	defer ackReaders.Put(acks)
	return m.handleReply(js, acks, reply.Data, err)
}

// Future holds the outcome of an async publish, with a face's own type of ack. Its
// channels are made when they are asked for, and one that can yield nothing stays nil.
type Future[A any] struct {
	mu     sync.Mutex
	ack    *A // one of ack and err is set, once
	err    error
	acked  chan *A
	failed chan error
}

// Ok yields the ack.
func (f *Future[A]) Ok() <-chan *A {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.acked == nil && f.err == nil {
		f.acked = make(chan *A, 1)
		if f.ack != nil {
			f.acked <- f.ack
		}
	}
	return f.acked
}

// Err yields the error.
func (f *Future[A]) Err() <-chan error {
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

// Resolve gives the future its ack.
func (f *Future[A]) Resolve(ack *A) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.ack = ack
	if f.acked != nil {
		f.acked <- ack
	}
}

// Fail calls record first, while the publisher still has to leave the message alone.
func (f *Future[A]) Fail(err error, record func(awaited bool)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	record(f.failed != nil)
	f.err = err
	if f.failed != nil {
		f.failed <- err
	}
}

// Outcome may be called only once the future has resolved.
func (f *Future[A]) Outcome() (*A, error) { return f.ack, f.err }
