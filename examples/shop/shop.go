package main

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/jetstream"
	"github.com/hawser/hawser/otel"
)

// gracePeriod is what handlers get after SIGTERM. Kubernetes kills after 30 s.
const gracePeriod = 20 * time.Second

// A shop is one process's connections.
type shop struct {
	db          *sql.DB
	nc          *hawser.Conn
	js          jetstream.JetStream
	flushTraces func(context.Context) error

	// Only in api and worker.
	flags *jetstream.Cache[*int]
	stock jetstream.KeyValue
	fail  context.CancelCauseFunc // ends the service
}

func open(ctx context.Context, name string) (s *shop, err error) {
	s = new(shop)
	if s.flushTraces, err = startTracing(); err != nil {
		return nil, err
	}
	if s.db, err = openDatabase(); err != nil {
		return nil, err
	}
	if s.nc, err = hawser.ConnectContext(ctx, "", hawser.FromEnv(), hawser.Name("shop "+name), otel.Tracing()); err != nil {
		return nil, err
	}
	s.js, err = jetstream.New(s.nc)
	return s, err
}

// close lets the handlers finish, and hands leases and partitions to the other instances.
func (s *shop) close() error {
	ctx, cancel := context.WithTimeout(context.Background(), gracePeriod)
	defer cancel()
	return errors.Join(s.nc.Shutdown(ctx), s.db.Close(), s.flushTraces(ctx))
}
