package jetstream

import (
	"context"
	"fmt"
	"math"
	"sync"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/internal/bridge"
	"github.com/hawser/hawser/internal/fifo"
	"github.com/hawser/hawser/internal/workers"
)

// A feed brings a session its messages. Its methods need session.mu.
type feed interface {
	// advance follows each step of the application.
	advance()
	// halt unsubscribes. Unless discard is set, what is on its way still arrives.
	halt(discard bool)
}

// A session is one call of Consume, Messages, Fetch or Work: it holds the messages
// between a feed and the application, and takes part in the connection's drain.
//
// One goroutine, the supply, keeps a feed going and deals with its trouble.
type session struct {
	js    *client
	label string // names the consumer in errors

	consumerInfo func() *ConsumerInfo // as cached

	// At most one of these is set; with neither, Next takes the messages.
	handler MessageHandler
	batch   chan Msg // has room for all that is pulled

	awaitsAcks bool // an iterator whose messages need acks
	onError    ConsumeErrHandlerFunc
	onStop     func()           // called under mu when the session is stopped
	onEnd      func([]*message) // called under mu at the end, with what was not handed over

	alive  context.Context // ends on Stop
	wanted context.Context // ends on Drain too, and when the quota has arrived
	kill   context.CancelFunc
	enough context.CancelFunc
	ready  chan struct{} // tells one caller of Next to look again
	done   chan struct{}

	mu           sync.Mutex
	feed         feed
	slab         msgSlab
	queue        fifo.Queue[*message]
	held         amount // in the queue, in hand and borrowed; for a batch, all that has arrived
	inHand       amount // the message that the application is working on
	borrowed     int    // messages that are being worked on after the handler has returned
	handed       int64
	quota        int  // how many more may arrive
	dormant      bool // nothing is pulled before the first call of Next
	running      bool // the handler is being called
	stopped      bool
	supplied     bool // the supply has returned
	ended        bool
	connDraining bool
	unacked      *message // the last that Next returned, until it is settled
	notice       error    // trouble that Next has yet to tell
	endErr       error    // why it ended, unless the application asked for that
}

func (js *client) newSession(parent context.Context, consumerInfo func() *ConsumerInfo) *session {
	info := consumerInfo()
	s := &session{
		js: js, label: fmt.Sprintf("consumer %q of stream %q", info.Name, info.Stream), consumerInfo: consumerInfo,
		ready: make(chan struct{}, 1), done: make(chan struct{}), quota: math.MaxInt,
	}
	s.alive, s.kill = context.WithCancel(parent)
	s.wanted, s.enough = context.WithCancel(s.alive)
	return s
}

// start calls prepare, and then runs the supply that it returns. The supply's
// error is why no more messages can come.
func (s *session) start(prepare func() (supply func() error)) error {
	phase := bridge.Subscriptions
	if s.batch != nil && s.js.port.InHandler() {
		phase = bridge.Reads // the handler's own drain covers what it fetches
	}
	if err := s.js.port.Join((*member)(s), phase); err != nil {
		s.kill()
		return err
	}
	supply := prepare()
	s.js.port.Go(func() {
		defer s.markSupplied()
		workers.Guard(func() {
			if err := s.endWith(supply()); err != nil && s.handler != nil {
				s.report(err)
			}
		}, func() {
			s.reportToConn(workers.ErrGoexit)
			_ = s.endWith(workers.ErrGoexit) // reported just now
		})
	})
	return nil
}

// endWith records why the supply has ended, and returns the reason that counts.
func (s *session) endWith(err error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.stopped {
		s.endErr = err
	}
	return s.endErr
}

func (s *session) markSupplied() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.supplied = true
	s.settle()
}

// report tells of trouble. Only the supply calls it.
func (s *session) report(err error) {
	switch {
	case s.onError != nil && err == hawser.ErrConnectionClosed:
		s.onError(s, ErrConnectionClosed)
	case s.onError != nil:
		s.onError(s, err)
	case err != hawser.ErrConnectionClosed:
		s.reportToConn(err)
	}
}

func (s *session) reportToConn(err error) { s.js.port.Report(fmt.Errorf("nats: %s: %w", s.label, err)) }

func (s *session) Closed() <-chan struct{} { return s.done }

func (s *session) Stop() { s.stop(nil) }

func (s *session) stop(reason error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.unacked = nil
	if s.stopped || s.ended {
		s.settle()
		return
	}
	s.stopped, s.endErr = true, reason
	s.kill()
	if s.feed != nil {
		s.feed.halt(true)
	}
	if s.onStop != nil {
		s.onStop()
	}
	s.signal()
	s.settle()
}

func (s *session) Drain() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.enough()
	if s.feed != nil {
		s.feed.halt(false)
	}
}

// member is a session as the connection sees it.
type member session

func (m *member) ConnDraining() {
	m.mu.Lock()
	m.connDraining = true
	m.mu.Unlock()
	(*session)(m).Drain()
}

func (m *member) ConnClosed() { (*session)(m).stop(hawser.ErrConnectionClosed) }

// The methods below need s.mu.

// settle ends a session that has nothing left to do.
func (s *session) settle() {
	if !s.ended && s.supplied && !s.running && s.borrowed == 0 && (s.queue.Len() == 0 || s.stopped) {
		s.end()
	}
	// The connection stays open for the ack of an iterator's last message.
	if s.ended && (s.unacked == nil || !s.connDraining) {
		s.js.port.Leave((*member)(s))
	}
}

func (s *session) end() {
	s.ended = true
	s.kill()
	if s.onEnd != nil {
		s.onEnd(s.queue.Items())
	}
	s.queue, s.feed = fifo.Queue[*message]{}, nil
	if s.batch != nil {
		close(s.batch)
	}
	close(s.done)
}
