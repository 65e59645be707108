package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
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
	nc *hawser.Conn
	js jetstream.JetStream
}

// serve starts the endpoint and the worker, which run until nc shuts down.
func serve(ctx context.Context, nc *hawser.Conn) error {
	js, err := jetstream.New(nc)
	if err != nil {
		return err
	}
	s := shop{nc, js}

	stream, err := js.CreateOrUpdateStream(ctx, jetstream.StreamConfig{
		Name: "ORDERS", Subjects: []string{"orders.placed", "orders.failed"},
	})
	if err != nil {
		return err
	}
	placed, err := stream.CreateOrUpdateConsumer(ctx, jetstream.ConsumerConfig{
		Durable: "shipping", FilterSubject: "orders.placed", MaxDeliver: 5,
	})
	if err != nil {
		return err
	}
	_, err = jetstream.Work(placed, s.ship,
		jetstream.WorkWith(hawser.Concurrency(8), hawser.Use(within(time.Minute))),
		jetstream.WorkOnLastFailure(s.giveUp))
	if err != nil {
		return err
	}

	service, err := micro.AddService(nc, micro.Config{Name: "orders", Version: "1.0.0"})
	if err != nil {
		return err
	}
	err = service.AddGroup("orders").AddEndpoint("place", micro.Func(hawser.Typed(s.place)),
		micro.WithEndpointConcurrency(16), micro.WithEndpointMiddleware(within(5*time.Second)))
	if err != nil {
		return err
	}
	return nc.Flush() // now the server knows of the endpoint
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

func (s shop) place(ctx context.Context, order Order) (Receipt, error) {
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
func (s shop) ship(ctx context.Context, msg *hawser.Msg) error {
	var order Order
	if err := json.Unmarshal(msg.Data, &order); err != nil {
		return jetstream.Permanent(err)
	}
	parcel, err := hawser.Call[string](ctx, s.nc, "warehouse.ship", order)
	if refusal, ok := errors.AsType[*hawser.ServiceError](err); ok && refusal.Code < 500 {
		return jetstream.Permanent(err)
	}
	if err != nil {
		return err // it comes again, after a pause
	}
	return s.nc.PublishContext(ctx, &hawser.Msg{Subject: "orders.shipped", Data: fmt.Appendf(nil, "%s %s", order.ID, parcel)})
}

// giveUp keeps an order that will not be tried again, with the reason.
func (s shop) giveUp(ctx context.Context, msg *hawser.Msg, cause error) {
	failed := &hawser.Msg{Subject: "orders.failed", Header: hawser.Header{"Reason": {cause.Error()}}, Data: msg.Data}
	if _, err := s.js.PublishMsg(ctx, failed); err != nil {
		slog.Error("a failed order was not kept", "error", err)
	}
}
