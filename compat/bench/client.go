package main

import (
	"errors"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/hawser/hawser"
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
	subscribe func(handle func(header map[string][]string, data []byte)) error
	// echo answers requests with their data. A failure shows as a timeout.
	echo       func() error
	request    func(data []byte) ([]byte, error)
	reconnects func() uint64
}

func dialHawser(addr string) (*client, error) {
	nc, err := hawser.Connect(addr)
	if err != nil {
		return nil, err
	}
	return &client{
		conn: nc,
		publisher: func(header map[string][]string, data []byte) func() error {
			msg := &hawser.Msg{Subject: subject, Header: header, Data: data}
			return func() error { return nc.PublishMsg(msg) }
		},
		subscribe: func(handle func(map[string][]string, []byte)) error {
			return errorOf(nc.Subscribe(subject, func(m *hawser.Msg) { handle(m.Header, m.Data) }))
		},
		echo: func() error {
			return errorOf(nc.Subscribe(subject, func(m *hawser.Msg) { _ = m.Respond(m.Data) }))
		},
		request: func(data []byte) ([]byte, error) {
			reply, err := nc.Request(subject, data, patience)
			if err != nil {
				return nil, err
			}
			return reply.Data, nil
		},
		reconnects: func() uint64 { return nc.Stats().Reconnects },
	}, nil
}

func dialNATS(addr string) (*client, error) {
	nc, err := nats.Connect(addr)
	if err != nil {
		return nil, err
	}
	return &client{
		conn: nc,
		publisher: func(header map[string][]string, data []byte) func() error {
			msg := &nats.Msg{Subject: subject, Header: header, Data: data}
			return func() error { return nc.PublishMsg(msg) }
		},
		subscribe: func(handle func(map[string][]string, []byte)) error {
			return errorOf(nc.Subscribe(subject, func(m *nats.Msg) { handle(m.Header, m.Data) }))
		},
		echo: func() error {
			return errorOf(nc.Subscribe(subject, func(m *nats.Msg) { _ = m.Respond(m.Data) }))
		},
		request: func(data []byte) ([]byte, error) {
			reply, err := nc.Request(subject, data, patience)
			if err != nil {
				return nil, err
			}
			return reply.Data, nil
		},
		reconnects: func() uint64 { return nc.Stats().Reconnects },
	}, nil
}

func errorOf[T any](_ T, err error) error { return err }

// A rig holds what a workload uses in one measurement.
type rig struct {
	addr      string
	contender contender
	latency   histogram
	closers   []func() error
}

func (r *rig) connect() (*client, error) {
	dial := dialHawser
	if r.contender == natsClient {
		dial = dialNATS
	}
	c, err := dial(r.addr)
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

// close closes all connections, and fails if any has had trouble.
func (r *rig) close() (err error) {
	for _, closer := range r.closers {
		err = errors.Join(err, closer())
	}
	return err
}
