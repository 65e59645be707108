// Orders is a service that takes orders, stores them in a stream and has them
// shipped. On SIGINT or SIGTERM it answers every request that has reached it,
// finishes the shipments that it has begun, and exits.
//
//	NATS_URL=nats://127.0.0.1:4222 go run ./examples/orders
//
// It needs JetStream, and calls two other services. The nats tool can play both:
//
//	nats reply catalog.price 250
//	nats reply warehouse.ship '"parcel-1"'
//	nats request orders.place '{"id":"1","customer":"ada","item":"tea","count":2}'
package main

import (
	"context"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/hawser/hawser"
)

const gracePeriod = 20 * time.Second

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Getenv("NATS_URL"))
	stop()
	if err != nil {
		slog.Error("orders failed", "error", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, url string) error {
	nc, err := hawser.ConnectContext(ctx, url, hawser.Name("orders"))
	if err != nil {
		return err
	}
	defer nc.Close()
	if err := serve(ctx, nc); err != nil {
		return err
	}
	slog.Info("ready")

	<-ctx.Done()
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), gracePeriod)
	defer cancel()
	return nc.Shutdown(grace) // stops the endpoint and the worker, and waits for both
}
