package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/hawser/hawser/jetstream"
)

// serve calls start, and then serves mux until ctx ends or something in the background does.
func (s *shop) serve(ctx context.Context, mux *http.ServeMux, start func(context.Context) error) error {
	running, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	s.fail = fail
	for _, step := range []func(context.Context) error{s.loadFlags, s.openStock, start} {
		if err := step(running); err != nil {
			return err
		}
	}
	listener, err := net.Listen("tcp", *listen)
	if err != nil {
		return err
	}
	mux.HandleFunc("GET /ready", s.ready)
	server := http.Server{Handler: mux, ReadTimeout: 10 * time.Second}
	go func() { fail(server.Serve(listener)) }()
	fmt.Printf("http://%s\n", listener.Addr())

	<-running.Done()
	if ctx.Err() == nil {
		err = context.Cause(running)
	}
	grace, cancel := context.WithTimeout(context.Background(), 2*maxRequestTime)
	defer cancel()
	return errors.Join(err, server.Shutdown(grace)) // its requests still need the connection
}

// A task is a worker, a follower or a cache.
type task interface {
	Done() <-chan struct{}
	Err() error
}

// watch ends the service with a task, which outlasts every outage and so has failed for good.
func (s *shop) watch(t task, err error) error {
	if err == nil {
		go func() {
			<-t.Done()
			s.fail(t.Err())
		}()
	}
	return err
}

// ready is the readiness probe. That the connection is up says nothing about the streams.
func (s *shop) ready(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeout(r.Context(), 3*time.Second)
	defer cancel()
	if err := errors.Join(s.db.PingContext(ctx), jetstream.Ready(ctx, s.js, "ORDERS", "TIMERS", "KV_stock")); err != nil {
		refuse(w, err)
	}
}

// refuse keeps the cause, which may name hosts and users, out of the response.
func refuse(w http.ResponseWriter, cause error) {
	slog.Warn("a request has failed", "error", cause)
	http.Error(w, "try again", http.StatusServiceUnavailable)
}
