package jetstream

import (
	"context"
	"time"

	"github.com/hawser/hawser/internal/js/kv"
)

// ErrLeaseLost is the [context.Cause] of a leader whose key is another's, or could not be
// renewed in time. The ErrorHandler receives it too.
var ErrLeaseLost = kv.ErrLeaseLost

// Lead runs f whenever this process holds a key, so that one of several instances does the
// work. It blocks until ctx ends, the connection drains or closes, or f returns by itself,
// and returns that error or the result of f. Then it releases the key, and a rival takes
// over within a quarter of a second. After a crash that takes ttl. If f has failed, or the
// bucket cannot be used, the ErrorHandler receives that error too.
//
// Any bucket will do, on any server; the key must be used for nothing else. The lease is
// renewed four times per ttl. Choose ten seconds or more on a cluster, so that it outlasts
// an election, and at least five round trips on a far link. A bucket's own TTL caps it.
//
// The context of f ends a tenth of ttl before a rival can start, by this process's own
// clock. f must then return, and is called again if the key is won again. But a process
// that is paused, or is slow to look at its context, can still act as leader after
// another has begun. That is what fence is for. It is larger in each term: send it with
// each write, and have the store refuse one that is lower than a fence that it has seen.
//
// A fence is the server's time in microseconds, or one more than the fence before if that
// is larger. So it needs 64 bits, and rises also when the bucket starts over, unless the
// server's clock has been set back as well.
//
// Ended from outside, Lead returns the error of ctx or [hawser.ErrConnectionDraining], unless f has
// returned another. [hawser.Conn.Close] releases nothing, and so counts as a crash. If the key holds
// something other than a lease, Lead fails with [ErrKeyExists].
func Lead(ctx context.Context, js JetStream, bucket, key string, ttl time.Duration, f func(ctx context.Context, fence uint64) error) error {
	if f == nil {
		return ErrHandlerRequired
	}
	c, err := clientOf(ctx, js)
	if err != nil {
		return err
	}
	return kv.Lead(ctx, c.api, bucket, key, ttl, func(ctx context.Context, fence uint64) error {
		return recovering(func() error { return f(ctx, fence) })
	})
}
