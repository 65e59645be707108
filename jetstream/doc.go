// Package jetstream stores messages in the streams of a NATS server, and reads
// them through consumers. It has the names and signatures of nats.go's package
// of the same name. Start with [New].
//
// A [PubAck] says that a stream has the message. After a timeout or [hawser.ErrDisconnected] it may or
// may not have it. Give each message an id with [WithMsgID], and it is sent again until its deadline,
// and stored once.
//
// For many messages, use PublishAsync or a [BulkPublisher]. [PublishBatch] stores
// several together or not at all.
//
// To read a stream, choose one of these:
//
//   - [Work] treats each message as a job, with retries and dead letters. Instances
//     share the messages.
//   - [Consumer.Consume] shares them too, and leaves the acks to you.
//   - [Follow] builds state from all messages, in order, and resumes from a checkpoint.
//     [Project] does so with many messages in each transaction.
//   - An ordered consumer ([OrderedConsumerConfig]) reads all messages in order, without acks.
//
// [KeyValue] and [ObjectStore] keep values and large objects in streams. [Lead] elects
// one instance with a key-value bucket.
//
// Names and subjects must be UTF-8. Match errors with [errors.Is]. A server's refusal is an [APIError],
// which matches the sentinel that has the same [ErrorCode].
package jetstream
