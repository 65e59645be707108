// Worker converts text to upper case, outlives broker restarts, and accounts
// for every result that it publishes. It stops cleanly on SIGINT or SIGTERM.
//
//	NATS_URL=nats://127.0.0.1:4222 go run ./examples/worker
package main

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/hawser/hawser"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Getenv("NATS_URL"), slog.Default())
	stop()
	if err != nil {
		slog.Error("worker failed", "error", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, url string, log *slog.Logger) error {
	nc, err := hawser.ConnectContext(ctx, url,
		hawser.Name("worker"),
		hawser.RetryOnFailedConnect(true), // the broker may start after us
		hawser.ReconnectHandler(func(nc *hawser.Conn) { log.Info("reconnected", "server", nc.ConnectedUrlRedacted()) }),
		hawser.ErrorHandler(func(nc *hawser.Conn, _ *hawser.Subscription, err error) {
			log.Warn("connection error", "error", err)
			if loss, ok := errors.AsType[*hawser.LossError](err); ok {
				republish(nc, loss, log)
			}
		}))
	if err != nil {
		return err
	}
	defer nc.Close()

	_, err = nc.QueueSubscribe("jobs", "workers", func(job *hawser.Msg) {
		if err := nc.Publish("results", bytes.ToUpper(job.Data)); err != nil {
			log.Error("result refused", "error", err)
		}
	})
	if err != nil {
		return err
	}

	<-ctx.Done()
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	return nc.Shutdown(grace)
}

// republish suits results that may safely arrive twice. Where that holds for
// all messages, the option ResendUnconfirmed does it, and keeps their order.
func republish(nc *hawser.Conn, loss *hawser.LossError, log *slog.Logger) {
	for _, m := range slices.Concat(loss.Unconfirmed, loss.Unsent) {
		if !hawser.Retryable(loss) || nc.PublishMsg(m) != nil {
			log.Error("result lost", "subject", m.Subject, "bytes", len(m.Data))
		}
	}
}
