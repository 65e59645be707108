// Orders is a service that takes orders, stores them in a stream and has them shipped. It
// keeps each customer's count of items in memory, and one of its instances publishes a
// report. On SIGINT or SIGTERM it answers every request that has reached it, finishes the
// shipments that it has begun, and exits.
//
//	NATS_URL=nats://127.0.0.1:4222 go run ./examples/orders -probe 127.0.0.1:8080
//
// It needs JetStream, and calls two other services. The nats tool can play both:
//
//	nats reply catalog.price 250
//	nats reply warehouse.ship '"parcel-1"'
//	nats request orders.place '{"id":"1","customer":"ada","item":"tea","count":2}'
//	nats request orders.total '{"customer":"ada","after":1}'
//	nats request orders.redrive ''
package main

import (
	"context"
	"errors"
	"flag"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/hawser/hawser"
)

const gracePeriod = 20 * time.Second

func main() {
	replicas := flag.Int("replicas", 1, "of the streams; 3 on a cluster")
	probe := flag.String("probe", "127.0.0.1:0", "address of the readiness probe")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, *replicas, *probe)
	stop()
	if err != nil {
		slog.Error("orders failed", "error", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, replicas int, probe string) error {
	nc, err := hawser.ConnectContext(ctx, "", hawser.FromEnv(), hawser.Name("orders"), hawser.PropagateDeadlines())
	if err != nil {
		return err
	}
	defer nc.Close()
	listener, err := net.Listen("tcp", probe)
	if err != nil {
		return err
	}
	defer listener.Close()
	s, err := serve(ctx, nc, replicas)
	if err != nil {
		return err
	}
	probing := make(chan error, 1)
	go func() { probing <- http.Serve(listener, s) }()
	slog.Info("ready", "probe", listener.Addr())

	select {
	case <-ctx.Done():
	case err = <-probing:
	}
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), gracePeriod)
	defer cancel()
	return errors.Join(err, nc.Shutdown(grace)) // which ends all that serve has started, and waits for it
}
