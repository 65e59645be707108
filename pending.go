package hawser

// The default limits on what may wait in a subscription. For messages, a sync
// subscription uses [SyncQueueLen] instead.
const (
	DefaultSubPendingMsgsLimit  = 500_000
	DefaultSubPendingBytesLimit = 64 << 20
)

// amount is a number of messages and the bytes of their headers and data.
type amount struct{ msgs, bytes int }

// within reports whether the pending messages and more would respect the limits.
func (s *Subscription) within(more tally) bool {
	return (s.limit.msgs < 0 || s.pending.count+more.count <= s.limit.msgs) &&
		(s.limit.bytes < 0 || s.pending.bytes+more.bytes <= s.limit.bytes) &&
		s.pending.fits(more, memoryLimit(s.limit.bytes))
}

// withQueue runs f under the lock of an open subscription that has a queue.
func (s *Subscription) withQueue(f func()) error {
	if err := s.lockOpen(); err != nil {
		return err
	}
	defer s.mu.Unlock()
	if s.kind == ChanSubscription {
		return ErrTypeSubscription
	}
	f()
	return nil
}

func (s *Subscription) readAmount(read func() amount) (int, int, error) {
	a := amount{-1, -1}
	err := s.withQueue(func() { a = read() })
	return a.msgs, a.bytes, err
}

// Pending returns how many messages wait to be handed over, and their bytes.
// Like the other methods about the queue, it fails for a channel subscription.
func (s *Subscription) Pending() (int, int, error) {
	return s.readAmount(func() amount { return amount{s.pending.count, s.pending.bytes} })
}

// QueuedMsgs returns the first result of [Subscription.Pending].
func (s *Subscription) QueuedMsgs() (int, error) {
	msgs, _, err := s.Pending()
	return msgs, err
}

// MaxPending returns the most messages and bytes that have been pending.
func (s *Subscription) MaxPending() (int, int, error) {
	return s.readAmount(func() amount { return s.peak })
}

// ClearMaxPending sets what [Subscription.MaxPending] returns back to zero.
func (s *Subscription) ClearMaxPending() error { return s.withQueue(func() { s.peak = amount{} }) }

// PendingLimits returns the limits on pending messages and bytes.
func (s *Subscription) PendingLimits() (int, int, error) {
	return s.readAmount(func() amount { return s.limit })
}

// SetPendingLimits sets the limits on pending messages and bytes; negative for
// none. A message beyond them is dropped and reported as [ErrSlowConsumer]. An
// ordered subscription drops nothing, and holds the server back instead.
//
// The bytes are those of headers and data. Pending messages are also held to
// twice that limit in memory, subjects and decoded headers included, or to
// 1 MiB if that is more.
func (s *Subscription) SetPendingLimits(msgLimit, bytesLimit int) error {
	var invalid error
	if err := s.withQueue(func() {
		if msgLimit == 0 || bytesLimit == 0 {
			invalid = ErrInvalidArg
			return
		}
		s.limit = amount{msgLimit, bytesLimit}
	}); err != nil {
		return err
	}
	return invalid
}

// Delivered returns how many messages have been handed over.
func (s *Subscription) Delivered() (int64, error) {
	if err := s.lockOpen(); err != nil {
		return -1, err
	}
	defer s.mu.Unlock()
	return s.delivered, nil
}

// Dropped returns how many messages were dropped for want of room.
func (s *Subscription) Dropped() (int, error) {
	if err := s.lockOpen(); err != nil {
		return -1, err
	}
	defer s.mu.Unlock()
	return s.dropped, nil
}
