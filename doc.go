// Package hawser is a client for the NATS message broker that does not fail
// silently. It has the API of nats.go, so a program moves by changing imports.
//
// # Connecting
//
// One [Conn] serves a whole program, and is safe for concurrent use.
//
//	nc, err := hawser.Connect("nats://127.0.0.1:4222",
//		hawser.ErrorHandler(func(_ *hawser.Conn, _ *hawser.Subscription, err error) {
//			slog.Error("nats", "error", err)
//		}))
//	if err != nil {
//		return err
//	}
//	defer nc.Close()
//
// A link is one socket to one server. When a link fails or goes silent (see
// [LinkTimeout]), the Conn opens another and subscribes again, by default without
// ever giving up. The time in between is an outage.
//
// An error that no call can return goes to the [ErrorHandler], or without one to
// log/slog. It never fails a later call. Callbacks may call any method.
//
// # Publishing and subscribing
//
//	sub, err := nc.Subscribe("orders.*", func(m *hawser.Msg) {
//		fmt.Println(m.Subject, string(m.Data))
//	})
//	if err != nil {
//		return err
//	}
//	err = nc.Publish("orders.new", []byte("tea"))
//
// [Conn.Publish] queues the message, also in an outage. Either the server confirms
// it, or the ErrorHandler gets it back in a [LossError]. Confirmed means that the
// server has read it, not that a subscriber or a stream has it.
//
// [Conn.QueueSubscribe] shares messages among instances, and [Conn.PublishMsg] sends
// headers.
//
// # Requests and services
//
// [Conn.Request] waits for the reply that a subscriber sends with [Msg.Respond].
// [Conn.Handle], [Typed] and [Call] add contexts, JSON and error replies:
//
//	greet := func(ctx context.Context, name string) (string, error) { return "hello, " + name, nil }
//	if _, err := nc.Handle("greet", hawser.Typed(greet), hawser.Concurrency(8)); err != nil {
//		return err
//	}
//	greeting, err := hawser.Call[string](ctx, nc, "greet", "Ada")
//
// After an error, [Retryable] says whether the same call may succeed later.
//
// # Streams
//
// Core NATS keeps nothing for a subscriber that is away. To store messages, and for
// workers, key-value buckets and object stores, use package
// [github.com/hawser/hawser/jetstream]. [Conn.SubscribeOrdered] reads a stream
// once and in order, or says which messages it could not deliver.
//
// Most other names in this package belong to [Conn.JetStream], which is nats.go's
// older API for streams. New code does not need them.
//
// # Shutting down
//
// [Conn.Shutdown] lets handlers finish and waits for the last confirmations. Its error
// holds each publish that was lost meanwhile.
//
//	ctx, cancel := context.WithTimeout(context.Background(), 20*time.Second)
//	defer cancel()
//	return nc.Shutdown(ctx)
//
// To test against a real server, use package [github.com/hawser/hawser/hawsertest].
//
// # In a browser
//
// Built for js/wasm, the client reaches ws:// and wss:// URLs through the browser's WebSocket. The
// browser does the lookup and TLS, and always asks for compression. A nats:// URL needs a custom
// dialer, there and on wasip1. Writes wait while the browser has more than 256 KiB unsent, and a link
// ends if more than 64 MiB is unread.
//
// Some options cannot work through the browser, and Connect returns an [ErrInvalidArg] that names them:
// [WebSocketConnectionHeaders] and its handler, a tls.Config, [RootCAs], [ClientCert],
// [SetCustomDialer], [InProcessServer], [MultipathTCP], and a [Dialer] with more than a Timeout.
// [Conn.TLSConnectionState] returns errors.ErrUnsupported.
package hawser
