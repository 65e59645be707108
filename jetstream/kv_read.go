package jetstream

import (
	"context"
	"errors"
	"time"
)

// mirrorCheckInterval is how long a cluster's word holds that a bucket has no mirror.
const mirrorCheckInterval = time.Second

func (kv *keyValue) Get(ctx context.Context, key string) (KeyValueEntry, error) {
	return kv.GetRevision(ctx, key, 0)
}

func (kv *keyValue) GetRevision(ctx context.Context, key string, revision uint64) (KeyValueEntry, error) {
	entry, err := kv.read(ctx, key, revision)
	switch {
	case err != nil:
		return nil, err
	case entry.op != KeyValuePut:
		return nil, ErrKeyNotFound
	}
	return entry, nil
}

// read is GetRevision that returns markers too.
//
// A server makes every mirror in the account answer direct gets for its origin,
// whatever the mirror's config says, and whatever keys it lacks or keeps longer.
func (kv *keyValue) read(ctx context.Context, key string, revision uint64) (*kvEntry, error) {
	if !isKey(key) {
		return nil, ErrInvalidKey
	}
	subject, request := kv.storedPrefix+key, getMsgRequest{Sequence: revision}
	if revision == 0 {
		request.LastFor = subject
	}
	m, err := kv.stream.get(ctx, request)
	if kv.stream.CachedInfo().Config.AllowDirect &&
		(err == ErrMsgNotFound && kv.mayHaveMirror(ctx) || err == nil && kv.isMirrorsOwn(m, subject)) {
		if current, answered := kv.askLeader(ctx, request); answered {
			m, err = current, nil
		} else if ctx.Err() != nil {
			return nil, ctx.Err()
		}
	}
	switch {
	case errors.Is(err, ErrMsgNotFound), err == nil && (m == nil || m.Subject != subject):
		return nil, ErrKeyNotFound
	case err != nil:
		return nil, err
	}
	return &kvEntry{bucket: kv.bucket, key: key, value: m.Data, revision: m.Sequence, created: m.Time, op: operationOf(m.Header)}, nil
}

// askLeader returns a message, or nil for none. A bucket stays readable without its leader.
func (kv *keyValue) askLeader(ctx context.Context, request getMsgRequest) (_ *RawStreamMsg, answered bool) {
	ctx, cancel := kv.js.boundToHalf(ctx)
	defer cancel()
	m, err := kv.leader.get(ctx, kv.stream, request)
	return m, err == nil || err == ErrMsgNotFound
}

// isMirrorsOwn reports whether m comes from a mirror that has renamed it, or has
// kept it past the bucket's TTL.
func (kv *keyValue) isMirrorsOwn(m *RawStreamMsg, subject string) bool {
	from, ttl := m.Header[StreamHeader], kv.stream.CachedInfo().Config.MaxAge
	return len(from) > 0 && from[len(from)-1] != kv.stream.name && (m.Subject != subject || ttl > 0 && time.Since(m.Time) > ttl)
}

// mayHaveMirror spares a cluster's API a request for each miss, which does not
// say who sent it. A lone server does not list the mirrors of a stream.
func (kv *keyValue) mayHaveMirror(ctx context.Context) bool {
	// A lone leaf node calls itself a cluster.
	if c := kv.stream.CachedInfo().Cluster; c == nil || c.Name == "" || c.Name == c.Leader {
		return true
	}
	if last := kv.mirrorCheck.Load(); last != nil && time.Since(last.at) < mirrorCheckInterval {
		return last.found
	}
	asking, cancel := kv.js.boundToHalf(ctx)
	defer cancel()
	_, _ = kv.stream.Info(asking) // without an answer, the last one holds
	found := len(kv.stream.CachedInfo().Alternates) > 0
	kv.mirrorCheck.Store(&mirrorCheck{time.Now(), found})
	return found
}

type mirrorCheck struct {
	at    time.Time
	found bool
}
