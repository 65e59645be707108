package hawser

import (
	"cmp"

	"github.com/hawser/hawser/internal/pending"
)

// The default limits on what may wait in a subscription. For messages, a sync
// subscription uses [SyncQueueLen] instead.
const (
	DefaultSubPendingMsgsLimit  = 500_000
	DefaultSubPendingBytesLimit = 64 << 20
)

// withQueue runs f under the lock of an open subscription that has a queue.
func (s *Subscription) withQueue(f func()) error {
	if err := s.lockOpen(); err != nil {
		return err
	}
	defer s.queue.Unlock()
	if s.kind == ChanSubscription {
		return ErrTypeSubscription
	}
	f()
	return nil
}

func (s *Subscription) readAmount(read func() pending.Amount) (int, int, error) {
	a := pending.Amount{Msgs: -1, Bytes: -1}
	err := s.withQueue(func() { a = read() })
	return a.Msgs, a.Bytes, err
}

// Pending returns how many messages wait or are in the handler, and their bytes. For
// [Conn.Handle], and for the limits, only those count that wait.
// Like the other methods about the queue, it fails for a channel subscription.
func (s *Subscription) Pending() (int, int, error) {
	return s.readAmount(func() pending.Amount {
		if s.kind == PullSubscription {
			return s.lateMsgs()
		}
		return s.queue.UnfinishedLocked()
	})
}

// QueuedMsgs returns the first result of [Subscription.Pending].
func (s *Subscription) QueuedMsgs() (int, error) {
	msgs, _, err := s.Pending()
	return msgs, err
}

// MaxPending returns the most messages and bytes that have been pending.
func (s *Subscription) MaxPending() (int, int, error) {
	return s.readAmount(func() pending.Amount { return s.queue.Peak })
}

// ClearMaxPending sets what [Subscription.MaxPending] returns back to zero.
func (s *Subscription) ClearMaxPending() error {
	return s.withQueue(func() { s.queue.Peak = pending.Amount{} })
}

// PendingLimits returns the limits on pending messages and bytes.
func (s *Subscription) PendingLimits() (int, int, error) {
	return s.readAmount(func() pending.Amount { return s.queue.Limit })
}

// SetPendingLimits sets the limits on pending messages and bytes; negative for
// none. A message beyond them is dropped and reported as [ErrSlowConsumer]. An
// ordered subscription drops nothing, and holds the server back instead.
//
// The bytes are those of headers and data. Pending messages are also held to twice that limit in
// memory, subjects and decoded headers included, or to 1 MiB or one message if that is more.
func (s *Subscription) SetPendingLimits(msgLimit, bytesLimit int) error {
	var invalid error
	err := s.withQueue(func() {
		if msgLimit == 0 || bytesLimit == 0 {
			invalid = ErrInvalidArg
			return
		}
		s.queue.Limit = pending.Amount{Msgs: msgLimit, Bytes: bytesLimit}
	})
	return cmp.Or(err, invalid)
}

// Delivered returns how many messages have been handed over.
func (s *Subscription) Delivered() (int64, error) {
	if err := s.lockOpen(); err != nil {
		return -1, err
	}
	defer s.queue.Unlock()
	return s.queue.DeliveredLocked(), nil
}

// Dropped returns how many messages were dropped because the subscription was full.
func (s *Subscription) Dropped() (int, error) {
	if err := s.lockOpen(); err != nil {
		return -1, err
	}
	defer s.queue.Unlock()
	return int(s.queue.DroppedLocked()), nil
}
