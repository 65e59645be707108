package jetstream

import (
	"context"
	"time"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/internal/js/group"
)

// GroupConfig describes a group. All members must give the same Partitions and Bucket.
type GroupConfig struct {
	// Stream has the messages. The consumers on it are named Name, a hyphen and a number.
	Stream, Name string
	// Partitions are up to 1,024 filters that do not overlap, in any order. None means one
	// partition of everything, and so one active member with standbys.
	Partitions []string
	// Bucket holds the leases, under keys that begin with "group.". It must exist, and groups may share it.
	Bucket string
	// TTL is that of a lease, by default ten seconds and at least one. Choose it as for [Lead].
	// The consumers' AckWait is half of it.
	TTL time.Duration

	// StartSequence is where the consumers begin if this call creates them, in place of the stream's start.
	StartSequence uint64
	// MaxAckPending bounds the unfinished messages of a partition, by default to 2,048.
	MaxAckPending int
}

// ErrSubjectsUncovered is reported by [JoinGroup] if the stream can store messages that are in no partition.
// The subjects of a mirror or a source, and of some transforms, are not checked.
var ErrSubjectsUncovered = group.ErrUncovered

// JoinGroup is [Work] for messages whose order matters, on instances that come and go. It declares a
// durable consumer for each partition, and the members share those evenly by leases. ctx bounds only the set-up.
//
// For each key, handlers run one at a time and in stream order, through failures, outages, deploys and
// crashes. After a crash, only the message that a key had in progress is repeated. The key is that of
// [hawser.OrderBy], by default the subject, and all its messages must be in one partition.
// [hawser.Concurrency] is the number of keys of each partition that run at once.
//
// A message that fails is reported and tried again in place. Its key waits, and other keys go on until
// 1,000 messages or 64 MiB wait for failing keys in the partition. A handler's own Nak is such a wait too,
// but [RetryAfter] keeps its handler, and so holds other keys back on purpose.
// With [WorkDeadLetter] or a [Permanent] error, you choose that the key goes on without the message.
//
// A member that ends gives each partition up once its running handlers have returned, and another takes
// it at once. After a crash that takes about the TTL. A handler's context ends with the cause [ErrLeaseLost]
// if its member loses the partition. A process that is paused may not see that in time; see [FenceOf].
//
// Partitions that differ from those of the group's consumers are refused. A member ends if one of its
// consumers is deleted. docs/groups.md says how to resize a group.
func JoinGroup(ctx context.Context, js JetStream, cfg GroupConfig, h hawser.HandlerFunc, opts ...WorkOpt) (*Worker, error) {
	c, err := clientOf(ctx, js)
	if err != nil {
		return nil, err
	}
	bySubject := WorkWith(hawser.OrderBy(func(m *hawser.Msg) string { return m.Subject }))
	worker, err := c.workConfig(h, append([]WorkOpt{bySubject}, opts...))
	if err != nil {
		return nil, err
	}
	if worker.Group != "" {
		return nil, errs.Option("PullPriorityGroup does not apply to JoinGroup, whose leases choose the owner")
	}
	member, err := group.Join(ctx, c.consumers, group.Config(cfg), worker)
	if err != nil {
		return nil, err
	}
	return &Worker{member}, nil
}

// FenceOf returns the fence of the partition whose message a handler of [JoinGroup] has, and otherwise
// false. It is larger with each owner of that partition. Use it as that of [Lead].
func FenceOf(ctx context.Context) (fence uint64, ok bool) { return group.FenceOf(ctx) }
