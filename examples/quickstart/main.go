// Quickstart answers requests and streams 100,000 orders to an ordered
// subscriber, while its server is killed and restarted. It exits with status 1
// unless every stored order arrives once and in order.
//
// With NATS_URL set it uses that server and kills nothing. It keeps to a stream
// and subjects with a random name, and deletes the stream at the end.
package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/jetstream"
)

const (
	publishers = 64  // each waits for one ack at a time
	quoteEvery = 100 // one order in so many asks the price service first
)

func main() {
	log.SetFlags(0)
	log.SetOutput(os.Stdout)
	if err := run(os.Getenv("NATS_URL"), 100_000); err != nil {
		log.Fatal("FAILED: ", err)
	}
}

func run(url string, orders int) error {
	midway := func() error { return nil }
	if url == "" {
		server, err := hawsertest.StartServer(hawsertest.JetStream())
		if err != nil {
			return err
		}
		defer server.Close()
		url, midway = server.URL(), func() error {
			log.Print("killing the server, and starting it again")
			return server.Restart()
		}
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()

	// Reconnecting needs no options. These two only show what happens.
	nc, err := hawser.Connect(url,
		hawser.ErrorHandler(showError),
		hawser.ReconnectHandler(func(*hawser.Conn) { log.Print("  reconnected") }))
	if err != nil {
		return err
	}
	defer nc.Close()
	log.Print("connected to ", nc.ConnectedUrlRedacted())

	js, err := jetstream.New(nc)
	if err != nil {
		return err
	}
	name := "quickstart-" + rand.Text()
	if _, err := js.CreateStream(ctx, jetstream.StreamConfig{Name: name, Subjects: []string{name + ".orders"}}); err != nil {
		return fmt.Errorf("creating a stream, which needs a server with JetStream: %w", err)
	}
	defer deleteStream(js, name)

	// A small service. If a reply is lost, its caller asks again.
	_, err = nc.Subscribe(name+".price", func(m *hawser.Msg) { _ = m.Respond([]byte("9.99")) })
	if err != nil {
		return err
	}

	// The subscriber has no code for outages.
	book := newLedger(orders)
	sub, err := nc.SubscribeOrdered(ctx, hawser.OrderedConfig{
		Stream:  name,
		OnReset: func(r hawser.OrderedReset) { log.Print("  subscriber resumes at sequence ", r.ResumeSequence) },
	}, book.receive)
	if err != nil {
		return err
	}
	defer func() { _ = sub.Unsubscribe() }()

	var quotes atomic.Int64
	place := func(n int) error {
		if n == orders/2 {
			if err := midway(); err != nil { // the other publishers keep going
				return err
			}
		}
		if n%quoteEvery == 0 {
			if _, err := retry(ctx, func() (*hawser.Msg, error) { return nc.Request(name+".price", nil, time.Second) }); err != nil {
				return err
			}
			quotes.Add(1)
		}
		// The id lets the stream drop a second copy, so Publish sends it again until it is stored.
		id := "order-" + strconv.Itoa(n)
		patient, cancel := context.WithTimeout(ctx, 30*time.Second)
		defer cancel()
		ack, err := js.Publish(patient, name+".orders", []byte(id), jetstream.WithMsgID(id))
		if err != nil {
			return err
		}
		book.store(entry{ack.Sequence, id})
		return nil
	}
	if err = concurrently(orders, place); err == nil {
		err = book.wait(5 * time.Second)
	}

	log.Printf("requests answered: %d, reconnects: %d", quotes.Load(), nc.Stats().Reconnects)
	return errors.Join(err, book.audit())
}

func showError(_ *hawser.Conn, _ *hawser.Subscription, err error) {
	if loss, ok := errors.AsType[*hawser.LossError](err); ok {
		// The price replies are the only plain publishes here.
		log.Printf("  %d price replies may not have arrived, and were handed back", len(loss.Unconfirmed)+len(loss.Unsent))
		return
	}
	log.Print("  ", err)
}

// retry repeats call for as long as its error may pass.
func retry[T any](ctx context.Context, call func() (T, error)) (T, error) {
	for {
		result, err := call()
		if !hawser.Retryable(err) {
			return result, err
		}
		select {
		case <-time.After(50 * time.Millisecond):
		case <-ctx.Done():
			return result, err
		}
	}
}

// concurrently places the orders 1 to n, and stops at the first error.
func concurrently(n int, place func(int) error) error {
	ctx, fail := context.WithCancelCause(context.Background())
	defer fail(nil)
	var last atomic.Int64
	var wg sync.WaitGroup
	for range publishers {
		wg.Go(func() {
			for i := int(last.Add(1)); i <= n && ctx.Err() == nil; i = int(last.Add(1)) {
				if err := place(i); err != nil {
					fail(fmt.Errorf("order %d: %w", i, err))
				}
			}
		})
	}
	wg.Wait()
	return context.Cause(ctx)
}

// deleteStream has a context of its own, so that it also runs after an interrupt.
func deleteStream(js jetstream.JetStream, name string) {
	if err := js.DeleteStream(context.Background(), name); err != nil {
		log.Printf("stream %s may be left behind: %v", name, err)
	}
}
