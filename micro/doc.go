// Package micro builds services that answer requests over NATS, and that any
// NATS client can discover and monitor.
//
// [AddService] starts a service. Each of its endpoints is a subject with a
// [Handler], in a queue group, so that instances share the load. The service
// itself answers PING, INFO and STATS on the subjects from [ControlSubject].
//
// The API is that of nats.go's micro package. On top of it, an endpoint can
// work on several requests at once ([WithEndpointConcurrency]), take middleware
// ([WithEndpointMiddleware]), and be served by a [hawser.HandlerFunc], such as
// one from [hawser.Typed] ([Func]).
//
// # Errors
//
// A service goes on through dropped requests, refused subscriptions, handlers
// that panic and reconnects. Its own ErrorHandler receives the errors of its own
// subscriptions. It leaves the connection's handlers alone: they may be set at
// any time, and get what they would receive without the service.
//
// # Stopping
//
// Stop and [hawser.Conn.Shutdown] both let the service answer the requests that
// have arrived. Shutdown also waits for that, and for the DoneHandler.
// [hawser.Conn.Close] discards the requests that wait, and cancels the context
// of those in progress.
package micro
