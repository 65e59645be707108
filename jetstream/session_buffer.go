package jetstream

import "github.com/hawser/hawser/internal/workers"

// amount is a number of messages and their bytes.
type amount struct{ msgs, bytes int }

func (a *amount) add(m *message) { a.msgs, a.bytes = a.msgs+1, a.bytes+int(m.size) }

func (s *session) deliver() {
	workers.Guard(s.deliverQueued, func() {
		s.reportToConn(workers.ErrGoexit)
		s.js.port.Go(s.deliver)
	})
}

func (s *session) deliverQueued() {
	for {
		s.mu.Lock()
		m := s.take()
		if m == nil {
			s.running = false
			s.settle()
			s.mu.Unlock()
			return
		}
		s.mu.Unlock()
		s.handler(m)
	}
}

// borrow lets the handler keep its message until giveBack. Meanwhile it takes up
// room in the buffer, and the session does not end.
func (s *session) borrow() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.inHand.msgs, s.borrowed = 0, s.borrowed+1
}

func (s *session) giveBack() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.held.msgs, s.borrowed = s.held.msgs-1, s.borrowed-1
	if s.feed != nil {
		s.feed.advance()
	}
	s.settle()
}

// The methods below need s.mu.

// accept takes a message from the feed, which calls wake after the last.
func (s *session) accept(m *message) {
	s.held.add(m)
	if s.batch != nil {
		s.batch <- m
	} else {
		s.queue.Push(m)
	}
	if s.quota--; s.quota == 0 {
		s.enough()
	}
}

func (s *session) wake() {
	switch {
	case s.queue.Len() == 0:
	case s.handler == nil:
		s.signal()
	case !s.running:
		s.running = true
		s.js.port.Go(s.deliver)
	}
}

func (s *session) signal() {
	select {
	case s.ready <- struct{}{}:
	default:
	}
}

// take returns the next message, or nil. Only now does the one before count as
// done, so that a buffer of one prefetches nothing.
func (s *session) take() (m *message) {
	s.held.msgs, s.held.bytes, s.inHand = s.held.msgs-s.inHand.msgs, s.held.bytes-s.inHand.bytes, amount{}
	if s.stopped {
		return nil
	}
	if s.queue.Len() > 0 {
		m = s.queue.Pop()
		s.inHand.add(m)
		s.handed++
	}
	if s.feed != nil {
		s.feed.advance()
	}
	return m
}
