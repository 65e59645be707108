package kv

import (
	"context"
	"errors"
	"time"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
)

// Op says whether an entry is a value or a marker.
type Op uint8

// The operations, numbered as in every face.
const (
	OpPut Op = iota
	OpDelete
	OpPurge
)

// The header of a marker that a client writes, and its values.
const (
	operationHeader = "KV-Operation"
	wordDelete      = "DEL"
	wordPurge       = "PURGE"
)

// operationOf reads the markers of clients, and those of the server.
func operationOf(h core.Header) Op {
	switch h.Get(operationHeader) {
	case wordDelete:
		return OpDelete
	case wordPurge:
		return OpPurge
	}
	switch h.Get(api.HeaderMarkerReason) {
	case "Remove":
		return OpDelete
	case "MaxAge", "Purge":
		return OpPurge
	}
	return OpPut
}

// Entry is one revision of a key.
type Entry struct {
	Bucket, Key     string
	Value           []byte
	Revision, Delta uint64
	Created         time.Time
	Op              Op
}

// mirrorCheckInterval is how long a cluster's word holds that a bucket has no mirror.
const mirrorCheckInterval = time.Second

// Get returns one revision of key, or with 0 the latest, unless that is a marker.
func (b *Bucket) Get(ctx context.Context, key string, revision uint64) (*Entry, error) {
	entry, err := b.read(ctx, key, revision)
	if err == nil && entry.Op != OpPut {
		return nil, b.js.Err.KeyNotFound
	}
	return entry, err
}

// read is Get that returns markers too.
//
// A server makes every mirror in the account answer direct gets for its origin,
// whatever the mirror's config says, and whatever keys it lacks or keeps longer.
func (b *Bucket) read(ctx context.Context, key string, revision uint64) (*Entry, error) {
	if !isKey(key) {
		return nil, b.js.Err.InvalidKey
	}
	request := b.Stream.LastOf(b.storedPrefix, key)
	subject := request.LastFor
	if revision != 0 {
		request = api.GetRequest{Sequence: revision}
	}
	stored, err := b.Stream.GetValue(ctx, request)
	m := &stored
	if b.Stream.CachedInfo().Config.AllowDirect &&
		(err == b.js.Err.MsgNotFound && b.mayHaveMirror(ctx) || err == nil && b.isMirrorsOwn(m, subject)) {
		if current, answered := b.askLeader(ctx, request); answered {
			m, err = current, nil
		} else if ctx.Err() != nil {
			return nil, ctx.Err()
		}
	}
	switch {
	case errors.Is(err, b.js.Err.MsgNotFound), err == nil && (m == nil || m.Subject != subject):
		return nil, b.js.Err.KeyNotFound
	case err != nil:
		return nil, err
	}
	return &Entry{Bucket: b.Name, Key: key, Value: m.Data, Revision: m.Sequence, Created: m.Time, Op: operationOf(m.Header)}, nil
}

// askLeader returns a message, or nil for none. A bucket stays readable without its leader.
func (b *Bucket) askLeader(ctx context.Context, request api.GetRequest) (_ *api.StoredMsg, answered bool) {
	ctx, cancel := b.js.BoundToHalf(ctx)
	defer cancel()
	m, err := b.Stream.GetFromLeader(ctx, request)
	return m, err == nil || err == b.js.Err.MsgNotFound
}

// isMirrorsOwn reports whether m comes from a mirror that has renamed it, or has
// kept it past the bucket's TTL.
func (b *Bucket) isMirrorsOwn(m *api.StoredMsg, subject string) bool {
	from, ttl := m.Header[api.HeaderStream], b.Stream.CachedInfo().Config.MaxAge
	return len(from) > 0 && from[len(from)-1] != b.Stream.Name && (m.Subject != subject || ttl > 0 && time.Since(m.Time) > ttl)
}

// mayHaveMirror spares a cluster's API a request for each miss, which does not
// say who sent it. A lone server does not list the mirrors of a stream.
func (b *Bucket) mayHaveMirror(ctx context.Context) bool {
	// A lone leaf node calls itself a cluster.
	if c := b.Stream.CachedInfo().Cluster; c == nil || c.Name == "" || c.Name == c.Leader {
		return true
	}
	if last := b.mirrorCheck.Load(); last != nil && time.Since(last.at) < mirrorCheckInterval {
		return last.found
	}
	asking, cancel := b.js.BoundToHalf(ctx)
	defer cancel()
	b.Stream.Refresh(asking)
	found := len(b.Stream.CachedInfo().Alternates) > 0
	b.mirrorCheck.Store(&mirrorCheck{time.Now(), found})
	return found
}

type mirrorCheck struct {
	at    time.Time
	found bool
}
