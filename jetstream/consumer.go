package jetstream

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/hawser/hawser/internal/backoff"
)

// Consumer is a handle on a pull consumer. It is safe for concurrent use, and
// keeps its requests within the limits in the consumer's configuration.
type Consumer interface {
	// Fetch asks for up to batch messages, and at most a million. It returns at
	// once, and the batch fills until it is full or FetchMaxWait has passed.
	Fetch(batch int, opts ...FetchOpt) (MessageBatch, error)
	// FetchBytes is Fetch for up to maxBytes. If the first message is larger,
	// the batch ends with ErrMaxBytesExceeded.
	FetchBytes(maxBytes int, opts ...FetchOpt) (MessageBatch, error)
	// FetchNoWait is Fetch for only the messages that are there now.
	FetchNoWait(batch int) (MessageBatch, error)
	// Consume calls handler with each message until it is stopped. It resumes
	// after a reconnect or a change of leader, reports whatever interrupts it
	// (see ConsumeErrHandler), and ends by itself only if the consumer is gone,
	// its requests are refused as invalid, or the connection closes.
	Consume(handler MessageHandler, opts ...PullConsumeOpt) (ConsumeContext, error)
	// Messages is Consume as an iterator.
	Messages(opts ...PullMessagesOpt) (MessagesContext, error)
	// Next fetches one message, or returns hawser.ErrTimeout.
	Next(opts ...FetchOpt) (Msg, error)
	// Info asks the server for the consumer's state.
	Info(context.Context) (*ConsumerInfo, error)
	// CachedInfo returns the server's latest report, without asking for another.
	CachedInfo() *ConsumerInfo
}

// ConsumeContext controls one call of Consume. Its methods do not block.
type ConsumeContext interface {
	// Stop ends consuming and discards the buffered messages, which the server
	// delivers again after their AckWait.
	Stop()
	// Drain ends consuming after the messages that are buffered or on their way.
	Drain()
	// Closed returns a channel that is closed when the last handler has returned.
	Closed() <-chan struct{}
}

// consumerHandle knows a consumer's latest state.
type consumerHandle struct {
	js   *client
	info atomic.Pointer[ConsumerInfo]
}

func (h *consumerHandle) CachedInfo() *ConsumerInfo { return h.info.Load() }

func (h *consumerHandle) Info(ctx context.Context) (*ConsumerInfo, error) {
	known := h.CachedInfo()
	info, err := h.js.consumerInfo(ctx, known.Stream, known.Name)
	if err == nil {
		h.info.Store(info)
	}
	return info, err
}

// isGone asks the server why a consumer is quiet, and learns its present limits.
// It asks twice, since a server that is catching up may not know of it yet.
func (h *consumerHandle) isGone(ctx context.Context) bool {
	const probeTimeout = 2 * time.Second
	for _, pause := range []int{0, 3} {
		probe, cancel := h.js.withReplyTimeout(ctx, probeTimeout)
		err := backoff.Wait(probe, pause)
		if err == nil {
			_, err = h.Info(probe)
		}
		cancel()
		if !saysGone(err) {
			return false
		}
	}
	return true
}

// saysGone reports whether err is the server's word that a consumer is not there.
func saysGone(err error) bool {
	return errors.Is(err, ErrConsumerNotFound) || errors.Is(err, ErrStreamNotFound)
}
