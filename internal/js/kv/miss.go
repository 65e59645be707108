package kv

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/hawser/hawser/internal/js/api"
)

// The miss of a direct get does not say who sent it, and a mirror answers for its origin
// whatever it lacks. Only the leader can confirm a miss, or say that there is no mirror.

// mirrorCheckInterval is how long a cluster's word holds that a bucket has no mirror.
const mirrorCheckInterval = time.Second

type mirrorCheck struct {
	at    time.Time
	found bool
}

// recentMirrorCheck returns nil if the cluster has to be asked again.
func (b *Bucket) recentMirrorCheck() *mirrorCheck {
	if last := b.mirrorCheck.Load(); last != nil && time.Since(last.at) < mirrorCheckInterval {
		return last
	}
	return nil
}

// knowsOfNoMirror reports whether a miss stands without a request.
func (b *Bucket) knowsOfNoMirror() bool {
	last := b.recentMirrorCheck()
	return last != nil && !last.found || !b.Stream.CachedInfo().Config.AllowDirect
}

// mayHaveMirror spares a cluster's API a request for each miss. A lone server does not list
// the mirrors of a stream.
func (b *Bucket) mayHaveMirror(ctx context.Context) bool {
	if !b.isClustered() {
		return true
	}
	if last := b.recentMirrorCheck(); last != nil {
		return last.found
	}
	asking, cancel := b.js.BoundToHalf(ctx)
	defer cancel()
	b.Stream.Refresh(asking)
	found := len(b.Stream.CachedInfo().Alternates) > 0
	b.mirrorCheck.Store(&mirrorCheck{time.Now(), found})
	return found
}

// checkMiss returns the answer that takes the place of a miss. So it may come before the direct get.
func (b *Bucket) checkMiss(ctx context.Context, key string, revision uint64) (api.StoredMsg, error) {
	if !b.mayHaveMirror(ctx) {
		return api.StoredMsg{}, nil
	}
	return b.askLeader(ctx, b.Stream, b.storedPrefix+key, revision)
}

// confirmMiss is checkMiss after a miss, for which beside, unless it is nil, may have the answer.
// Its failure does not count, since it may have used up its time while the get was held up too.
func (b *Bucket) confirmMiss(ctx context.Context, key string, revision uint64, beside *missCheck) (api.StoredMsg, error) {
	if beside != nil {
		m, err := beside.wait(ctx)
		if err == nil || isBarred(err) || ctx.Err() != nil {
			return m, err
		}
	}
	return b.checkMiss(ctx, key, revision)
}

// A missCheck is a call of checkMiss beside the direct get. It outlasts a get that has found
// its key, so that the handle learns of a denial, and the ErrorHandler does not.
type missCheck struct {
	answer *api.Answer[api.StoredMsg]
	cancel context.CancelFunc
}

// checkMissBeside returns nil unless a miss is likely, and would take a request.
func (b *Bucket) checkMissBeside(ctx context.Context, key string, revision uint64) *missCheck {
	if !b.misses.areLikely() || b.knowsOfNoMirror() || ctx == nil || ctx.Err() != nil {
		return nil
	}
	ctx, cancel := withOwnCancel(ctx)
	return &missCheck{cancel: cancel, answer: api.Beside(func() (api.StoredMsg, error) {
		defer cancel()
		return b.checkMiss(ctx, key, revision)
	})}
}

// withOwnCancel keeps the values and the deadline of ctx.
func withOwnCancel(ctx context.Context) (context.Context, context.CancelFunc) {
	if deadline, ok := ctx.Deadline(); ok {
		return context.WithDeadline(context.WithoutCancel(ctx), deadline)
	}
	return context.WithCancel(context.WithoutCancel(ctx))
}

func (c *missCheck) wait(ctx context.Context) (api.StoredMsg, error) {
	defer context.AfterFunc(ctx, c.cancel)()
	return c.answer.Wait()
}

// abandon may be called on nil.
func (c *missCheck) abandon() {
	if c != nil {
		c.answer.Abandon()
	}
}

const (
	// checkCost is the time that a needless check is taken to cost a server and its client.
	checkCost = 250 * time.Microsecond
	// maxNeedless bounds the needless checks that follow a miss.
	maxNeedless = 64
	// maxCheckedValue is the largest value that a needless check may bring a second time.
	maxCheckedValue = 16 << 10
	// nearRTT is the round trip below which a miss pays for one needless check, and that only
	// after another miss, since it takes likelyScore.
	nearRTT     = time.Millisecond
	likelyScore = 2
)

// A missForecast says when to check a miss beside the get. That saves a round trip for an absent key,
// and wastes a request for a present one. So a miss pays for as many needless checks as a round trip is
// worth. A handle that finds its keys makes none, and needs no permission for them. Concurrent calls
// may lose each other's counts.
type missForecast struct {
	score atomic.Int32
	large atomic.Bool // the bucket has values above maxCheckedValue
}

func (f *missForecast) areLikely() bool { return f.score.Load() >= likelyScore && !f.large.Load() }

func (f *missForecast) noteMiss(rtt time.Duration) {
	earned := int32(1)
	if rtt >= nearRTT {
		earned += int32(min(rtt/checkCost, maxNeedless))
	}
	f.score.Store(min(f.score.Load()+earned, max(earned, likelyScore)))
}

func (f *missForecast) noteHit(size int) {
	if size > maxCheckedValue {
		f.large.Store(true)
	}
	if score := f.score.Load(); score > 0 {
		f.score.Store(score - 1)
	}
}
