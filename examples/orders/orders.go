package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/jetstream"
	"github.com/hawser/hawser/micro"
)

// An Order is a request to orders.place. One that repeats an ID within the
// stream's duplicate window is stored once, so a caller may retry.
type Order struct {
	ID       string `json:"id"`
	Customer string `json:"customer"`
	Item     string `json:"item"`
	Count    int    `json:"count"`
}

// A Receipt says that an order is stored.
type Receipt struct {
	Number uint64 `json:"number"`
	Cents  int    `json:"cents"`
}

type shop struct {
	nc       *hawser.Conn
	js       jetstream.JetStream
	shipping jetstream.ConsumeContext
	totals   *totals
	leading  chan struct{} // closed when the election for the reports has ended
}

// serve starts the service, which runs until nc shuts down.
func serve(ctx context.Context, nc *hawser.Conn, replicas int) (*shop, error) {
	js, err := jetstream.New(nc)
	if err != nil {
		return nil, err
	}
	s := &shop{nc: nc, js: js, leading: make(chan struct{})}
	placed, err := declare(ctx, js, replicas)
	if err != nil {
		return nil, err
	}
	s.shipping, err = jetstream.Work(placed, hawser.Typed(s.ship),
		jetstream.WorkWith(hawser.Concurrency(8), hawser.Use(within(time.Minute))),
		jetstream.WorkDeadLetter("orders.failed", 5))
	if err != nil {
		return nil, err
	}
	if s.totals, err = followTotals(ctx, js); err != nil {
		return nil, err
	}
	go func() {
		defer close(s.leading)
		if err := jetstream.Lead(context.WithoutCancel(ctx), js, "LEASES", "report", 10*time.Second, s.report); !nc.IsDraining() && !nc.IsClosed() {
			slog.Error("this instance will report no more", "error", err)
		}
	}()

	service, err := micro.AddService(nc, micro.Config{Name: "orders", Version: "1.0.0"})
	if err != nil {
		return nil, err
	}
	group := service.AddGroup("orders")
	for name, h := range map[string]hawser.HandlerFunc{"place": hawser.Typed(s.place), "total": hawser.Typed(s.totals.ask), "redrive": hawser.Typed(s.redrive)} {
		err := group.AddEndpoint(name, micro.Func(h),
			micro.WithEndpointConcurrency(16), micro.WithEndpointMaxQueue(100), micro.WithEndpointMiddleware(within(time.Minute)))
		if err != nil {
			return nil, err
		}
	}
	return s, nc.Flush() // now the server knows of the endpoints
}

func declare(ctx context.Context, js jetstream.JetStream, replicas int) (placed jetstream.Consumer, _ error) {
	for name, subject := range map[string]string{"ORDERS": "orders.placed", "FAILED": "orders.failed"} {
		if _, err := js.CreateOrUpdateStream(ctx, jetstream.StreamConfig{Name: name, Subjects: []string{subject}, Replicas: replicas}); err != nil {
			return nil, err
		}
	}
	if _, err := js.CreateOrUpdateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "LEASES", Replicas: replicas}); err != nil {
		return nil, err
	}
	return js.CreateOrUpdateConsumer(ctx, "ORDERS", jetstream.ConsumerConfig{Durable: "shipping", AckWait: 5 * time.Second})
}

// ServeHTTP is the readiness probe. That nc is connected says nothing about JetStream.
func (s *shop) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeout(r.Context(), 3*time.Second)
	defer cancel()
	var err error
	select {
	case <-s.shipping.Closed():
		err = errors.Join(errors.New("the worker has ended"), jetstream.ConsumeErr(s.shipping))
	case <-s.leading:
		err = errors.New("the reports have ended")
	default:
		err = errors.Join(jetstream.Ready(ctx, s.js, "ORDERS"), s.totals.follower.CatchUp(ctx))
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
	}
}

// within is a middleware that gives each message a deadline.
func within(limit time.Duration) hawser.Middleware {
	return func(next hawser.HandlerFunc) hawser.HandlerFunc {
		return func(ctx context.Context, msg *hawser.Msg) error {
			ctx, cancel := context.WithTimeout(ctx, limit)
			defer cancel()
			return next(ctx, msg)
		}
	}
}

func (s *shop) place(ctx context.Context, order Order) (Receipt, error) {
	if order.ID == "" || order.Count < 1 || order.Count > 1000 {
		return Receipt{}, &hawser.ServiceError{Code: 400, Description: "an order needs an id and a count from 1 to 1000"}
	}
	cents, err := hawser.Call[int](ctx, s.nc, "catalog.price", order.Item)
	if err != nil {
		return Receipt{}, err // the catalog's own ServiceError reaches our caller
	}
	data, err := json.Marshal(order)
	if err != nil {
		return Receipt{}, err
	}
	stored, err := s.js.Publish(ctx, "orders.placed", data, jetstream.WithMsgID(order.ID))
	if err != nil {
		return Receipt{}, err
	}
	return Receipt{Number: stored.Sequence, Cents: cents * order.Count}, nil
}

// ship may see an order twice, so the warehouse goes by its ID.
func (s *shop) ship(ctx context.Context, order Order) (none struct{}, _ error) {
	parcel, err := hawser.Call[string](ctx, s.nc, "warehouse.ship", order)
	if refusal, ok := errors.AsType[*hawser.ServiceError](err); ok && !refusal.Retryable() && refusal.Code < 500 {
		return none, jetstream.Permanent(err) // a dead letter at once
	}
	if err != nil {
		return none, err // it comes again, after a pause
	}
	return none, s.nc.PublishContext(ctx, &hawser.Msg{Subject: "orders.shipped", Data: fmt.Appendf(nil, "%s %s", order.ID, parcel)})
}

// redrive has the failed orders tried again, once their cause is mended.
func (s *shop) redrive(ctx context.Context, _ struct{}) (int, error) {
	return jetstream.Redrive(ctx, s.js, "FAILED", "")
}

// report runs on one instance at a time. Its readers ignore a fence below one that they have seen.
func (s *shop) report(ctx context.Context, fence uint64) error {
	for {
		if s.totals.follower.CatchUp(ctx) == nil {
			if err := s.nc.PublishContext(ctx, &hawser.Msg{Subject: "orders.report", Data: fmt.Appendf(nil, "%d %d", fence, s.totals.orders())}); err != nil {
				slog.Warn("a report was not sent", "error", err)
			}
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(time.Second):
		}
	}
}
