package kv

import (
	"cmp"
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

func (op Op) String() string {
	if op > OpPurge {
		return "Unknown Operation"
	}
	return [...]string{"KeyValuePutOp", "KeyValueDeleteOp", "KeyValuePurgeOp"}[op]
}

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

const (
	// maxReplicaLag is how long a replica has to show a write, if the leader cannot be asked.
	// By then the key may have expired, or the bucket have been replaced.
	maxReplicaLag = 2 * time.Second
	maxReadPause  = 250 * time.Millisecond
)

// Get returns one revision of key, or with 0 the latest, unless that is a marker.
func (b *Bucket) Get(ctx context.Context, key string, revision uint64) (*Entry, error) {
	if !IsKey(key) {
		return nil, b.js.Err.InvalidKey
	}
	m, err := b.read(ctx, key, revision)
	switch {
	case err != nil:
		return nil, err
	case m.Sequence == 0 || operationOf(m.Header) != OpPut:
		return nil, b.js.Err.KeyNotFound
	}
	return &Entry{Bucket: b.Name, Key: key, Value: m.Data, Revision: m.Sequence, Created: m.Time}, nil
}

// read returns a value, a marker, or a message with no sequence for neither.
//
// Any replica answers a direct get, and so does every mirror in the account, whatever
// it lacks or keeps longer. So the leader is asked about an answer that is behind this
// connection's writes, or that may be a mirror's.
func (b *Bucket) read(ctx context.Context, key string, revision uint64) (api.StoredMsg, error) {
	floor := b.floorOf(key)
	beside := b.checkMissBeside(ctx, key, revision)
	defer beside.abandon()
	for pause := time.Duration(0); ; pause = min(max(2*pause, time.Millisecond), maxReadPause) {
		asked := time.Now()
		m, fromMirror, err := b.askAny(ctx, key, revision)
		missed, behind := errors.Is(err, b.js.Err.MsgNotFound), !floor.Admits(m.Sequence)
		switch {
		case err != nil && !missed:
			return api.StoredMsg{}, err
		case missed:
			b.misses.noteMiss(min(time.Since(asked), b.js.Conn.Link().LeastRTT))
		default:
			b.misses.noteHit(len(m.Data))
		}
		if !behind && !fromMirror && (!missed || b.knowsOfNoMirror()) {
			return m, nil
		}
		if pause == 0 {
			var cancel context.CancelFunc
			ctx, cancel = b.js.Bound(ctx)
			defer cancel()
		}
		var current api.StoredMsg
		switch {
		case behind:
			current, err = b.askOrigin(ctx, key, revision)
		case fromMirror:
			current, err = b.askLeader(ctx, b.Stream, b.storedPrefix+key, revision)
		default:
			current, err = b.confirmMiss(ctx, key, revision, beside)
		}
		barred := isBarred(err)
		switch {
		case err == nil:
			if behind && revision == 0 && !floor.Admits(current.Sequence) {
				answer := api.Floor{Sequence: cmp.Or(current.Sequence, floor.Sequence), Removed: current.Sequence == 0, Since: asked}
				b.writes.Answered(b.origin.Client.Prefix, b.originName, key, answer)
			}
			return current, nil
		case ctx.Err() != nil:
			return api.StoredMsg{}, ctx.Err()
		case !behind && (barred || !fromMirror): // a bucket stays readable without its leader
			return m, nil
		case barred && (revision != 0 && m.Sequence != 0 || asked.Sub(floor.Since) > maxReplicaLag):
			if revision == 0 {
				b.writes.Waive(b.originName, key, floor.Since)
			}
			return m, nil
		case !barred && !core.Retryable(err):
			return api.StoredMsg{}, err
		}
		if err := b.js.Sleep(ctx, pause); err != nil {
			return api.StoredMsg{}, err
		}
	}
}

// isBarred reports whether a request to the leader is denied, or not imported.
func isBarred(err error) bool {
	return errors.Is(err, core.ErrPermissionViolation) || err == core.ErrNoResponders
}

// floorOf returns what a read of key must find.
func (b *Bucket) floorOf(key string) api.Floor {
	info := b.Stream.CachedInfo()
	if b.origin == b.Stream && (!info.Config.AllowDirect || !b.isClustered()) {
		return api.Floor{} // the bucket's own answers are its leader's
	}
	return b.writes.Floor(b.origin.Client.Prefix, b.originName, key)
}

// askAny makes a direct get, if the bucket allows that. It blanks the message of another key.
func (b *Bucket) askAny(ctx context.Context, key string, revision uint64) (_ api.StoredMsg, fromMirror bool, _ error) {
	request := b.Stream.LastOf(b.storedPrefix, key)
	subject := request.LastFor
	if revision != 0 {
		request = api.GetRequest{Sequence: revision}
	}
	m, err := b.Stream.Get(ctx, request)
	// The server's value follows any that was stored.
	from := m.Header[api.HeaderStream]
	fromMirror = b.Stream.CachedInfo().Config.AllowDirect && len(from) > 0 && from[len(from)-1] != b.Stream.Name
	if m.Subject != subject {
		m = api.StoredMsg{}
	}
	return m, fromMirror, err
}

// askOrigin asks the leader that takes the bucket's writes.
func (b *Bucket) askOrigin(ctx context.Context, key string, revision uint64) (api.StoredMsg, error) {
	m, err := b.askLeader(ctx, b.origin, subjectPrefix(b.originName)+key, revision)
	if b.origin != b.Stream && errors.Is(err, b.js.Err.StreamNotFound) { // a mirror outlives its origin
		return b.askLeader(ctx, b.Stream, b.storedPrefix+key, revision)
	}
	return m, err
}

// askLeader leaves time for another request, since an election swallows this one.
func (b *Bucket) askLeader(ctx context.Context, stream *api.Stream, subject string, revision uint64) (api.StoredMsg, error) {
	ctx, cancel := b.js.BoundToHalf(ctx)
	defer cancel()
	request := api.GetRequest{Sequence: revision}
	if revision == 0 {
		request.LastFor = subject
	}
	m, err := stream.GetFromLeader(ctx, request)
	if err == b.js.Err.MsgNotFound || err == nil && m.Subject != subject {
		return api.StoredMsg{}, nil
	}
	return m, err
}

func (b *Bucket) isClustered() bool {
	c := b.Stream.CachedInfo().Cluster
	return c != nil && c.Name != "" && c.Name != c.Leader // a lone leaf node calls itself a cluster
}
