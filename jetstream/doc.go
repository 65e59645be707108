// Package jetstream stores messages in the streams of a NATS server, and reads
// them through consumers. It has the names and signatures of nats.go's package
// of the same name.
//
// A [PubAck] says that a stream has the message. After a timeout or
// [hawser.ErrDisconnected] it may or may not have it. Give each message an id
// with [WithMsgID] and publish again while [hawser.Retryable] says so: the
// stream keeps one copy.
//
// Match errors with [errors.Is]. A server's refusal is an [APIError], which
// matches the sentinel that has the same [ErrorCode].
package jetstream
