package micro

import (
	"maps"
	"sync"
	"time"

	"github.com/nats-io/nuid"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/workers"
)

// Service is one instance of a service. Its methods may be called from any
// goroutine, and from any handler or callback.
type Service interface {
	// AddEndpoint subscribes a handler under a name, made of the same
	// characters as the service's. The name is also the subject, unless
	// WithEndpointSubject gives one. It fails once the service has stopped.
	AddEndpoint(string, Handler, ...EndpointOpt) error

	// AddGroup returns a Group whose name is the prefix of its endpoints' subjects.
	AddGroup(string, ...GroupOpt) Group

	// Info returns a copy of what the service answers to INFO.
	Info() Info

	// Stats returns a copy of what the service answers to STATS. Called from the
	// DoneHandler, it gives the final counts.
	Stats() Stats

	// Reset sets the endpoints' counts to zero, and Stats.Started to now.
	Reset()

	// Stop unsubscribes, and returns at once. Requests that have arrived or are
	// on their way are still handled; the DoneHandler is called when that is over.
	// Further calls do nothing.
	Stop() error

	// Stopped reports whether Stop has been called, or the connection has begun
	// to drain or has closed.
	Stopped() bool
}

type service struct {
	group // the root of all groups

	// Fixed.
	nc     *hawser.Conn
	conn   core.Conn
	config Config
	id     string

	// The connection takes mu under its own locks, so nothing that holds mu may
	// call a method of the Conn or of a Subscription.
	mu         sync.Mutex
	started    time.Time
	endpoints  []*endpoint            // only appended to
	subs       []*hawser.Subscription // for Stop to drain
	stopped    bool
	holds      int // what must end before onDone: subscriptions, and errors to report
	onDone     DoneHandler
	unreported workers.Serial[*NATSError]
	overflow   int // errors that found unreported full
}

// AddService starts an instance of a service, with a new ID. It runs until Stop
// is called or nc ends, and outlives reconnects.
//
// Like Subscribe, AddService and AddEndpoint do not wait for the server. Flush
// nc before notifying another connection that the service is ready.
func AddService(nc *hawser.Conn, config Config) (Service, error) {
	if err := config.validate(); err != nil {
		return nil, err
	}
	if nc == nil {
		return nil, hawser.ErrInvalidConnection
	}
	config.Metadata = maps.Clone(config.Metadata)
	s := &service{nc: nc, conn: core.Of(nc), config: config, id: nuid.Next(), started: time.Now().UTC()}
	s.group = group{service: s, queue: queueChoice{config.QueueGroup, config.QueueGroupDisabled}.over(DefaultQueueGroup)}
	s.initReports()

	s.holds = 1 // so that a close cannot finish a service that is half built
	if err := s.conn.Join((*member)(s), core.PhaseSubscriptions); err != nil {
		return nil, err
	}
	defer s.release()
	if err := s.start(); err != nil {
		_ = s.Stop() // it cannot fail
		return nil, err
	}
	s.locked(func() { s.onDone = config.DoneHandler })
	return s, nil
}

func (s *service) start() error {
	if c := s.config.Endpoint; c != nil {
		opts := endpointOpts{subject: c.Subject, metadata: maps.Clone(c.Metadata), queue: queueChoice{c.QueueGroup, c.QueueGroupDisabled}}
		if err := s.add("default", c.Handler, opts); err != nil {
			return err
		}
	}
	return s.answerDiscovery()
}

func (s *service) locked(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
}
