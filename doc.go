// Package hawser is a client for the NATS message broker that does not fail
// silently. It has the API of nats.go, so a program moves by changing imports.
//
// A [Conn] keeps six promises:
//
//   - Trouble in the background never fails a later call. It goes to the
//     [ErrorHandler] and [Conn.LastError], and without a handler to log/slog.
//   - Every accepted publish is confirmed by the server, still queued, or
//     handed back in a [LossError]. Confirmed means parsed and routed, not that
//     a subscriber or a stream has it: for that, use package jetstream.
//   - A dead link is noticed in seconds; see [LinkTimeout].
//   - The connection comes back. By default it retries for ever.
//   - Nothing freezes. Every wait ends on Close and on its context or timeout,
//     and any method may be called from any callback.
//   - [Conn.SubscribeOrdered] delivers each stored message once and in order,
//     or says which ones it could not.
//
// Start with [Connect], [Conn.Publish], [Conn.Subscribe] and [Conn.Request].
//
// For streams, consumers, key-value buckets and object stores, new code should use
// package [github.com/hawser/hawser/jetstream]. Most of the names in this
// package belong to [Conn.JetStream], which is nats.go's older API for the same.
package hawser
