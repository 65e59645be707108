package main

import (
	"context"
	"errors"
	"slices"
	"time"
)

// A contender is what a measurement measures.
type contender string

const (
	hawserClient contender = "Hawser"
	natsClient   contender = "nats.go"
	bareSocket   contender = "socket"
)

// patience bounds each wait for the server.
const patience = 10 * time.Second

// conn is what the two libraries' Conn types have in common as they stand.
type conn interface {
	Publish(subject string, data []byte) error
	FlushTimeout(time.Duration) error
	LastError() error
	Close()
}

// A client is a connection of either library. Its functions cover the methods
// whose types differ, at the same cost for both: one indirect call.
type client struct {
	conn
	// publisher returns a function that publishes one and the same Msg.
	publisher func(header map[string][]string, data []byte) func() error
	subscribe func(subject string, handle func(header map[string][]string, data []byte)) error
	// look subscribes by the cheapest means, and asks each message whether it has a Trace-Id.
	look func(subject string, handle func(traced bool, data []byte)) error
	// sample subscribes, and holds each Msg that keep accepts until release.
	sample func(keep func(data []byte) bool) (release func(), err error)
	// listen subscribes a handler that does nothing, and so costs no closure.
	listen func(subject string) error
	// echo answers requests with their data. A failure shows as a timeout.
	echo       func() error
	request    func(data []byte) ([]byte, error)
	reconnects func() uint64
	jetStream  func() (*streamClient, error)
}

// A streamClient is the JetStream side of a client.
type streamClient struct {
	// For Hawser, the last two are both its BulkPublisher. For nats.go, they are
	// PublishAsync and orbit.go's FastPublisher.
	publishAll, bulk, fastIngest streamWriter

	subscribeOrdered, consumeOrdered, consumeAndAck streamReader
	viewOrdered, viewAndAck                         streamReader // for nats.go, the same as without views

	publish func(data []byte) error
	openKey func() (get func() ([]byte, error), err error)
	older   *olderClient
}

// An olderClient is the side that nc.JetStream gives. Its push and fetch acknowledge each message.
type olderClient struct {
	publishAll    streamWriter
	ordered, push streamReader
	fetch         func(batch int) streamReader
}

// A streamWriter publishes what next yields until that is nil, and checks every ack.
type streamWriter func(ctx context.Context, next func() []byte) error

// A streamReader starts to hand the stream's payloads to handle, from the first.
type streamReader func(ctx context.Context, handle func(data []byte)) (stop func() error, err error)

func errorOf[T any](_ T, err error) error { return err }

// A rig holds what a workload uses in one measurement.
type rig struct {
	job
	latency histogram
	closers []func() error
}

func (r *rig) connect() (*client, error) {
	dial := dialHawser
	if r.Contender == natsClient {
		dial = dialNATS
	}
	c, err := dial(r.Server)
	if err != nil {
		return nil, err
	}
	r.closers = append(r.closers, func() error {
		defer c.Close()
		if c.reconnects() > 0 {
			return errors.New("the connection was lost")
		}
		return c.LastError() // such as a slow consumer
	})
	return c, nil
}

func (r *rig) connectJetStream() (*streamClient, error) {
	c, err := r.connect()
	if err != nil {
		return nil, err
	}
	return c.jetStream()
}

// stopFirst has stop called before the connections close.
func (r *rig) stopFirst(stop func()) {
	r.closers = slices.Insert(r.closers, 0, func() error {
		stop()
		return nil
	})
}

// close closes all connections, and fails if any has had an error.
func (r *rig) close() (err error) {
	for _, closer := range r.closers {
		err = errors.Join(err, closer())
	}
	return err
}
