package kv

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/js/publish"
)

// Put stores value, whatever key held before, and returns the revision.
func (b *Bucket) Put(ctx context.Context, key string, value []byte) (uint64, error) {
	return b.write(ctx, key, publish.New("", nil, value))
}

// Create is Put for a key that is absent or deleted. A ttl of 0 is none.
func (b *Bucket) Create(ctx context.Context, key string, value []byte, ttl time.Duration) (uint64, error) {
	ctx, cancel := b.js.Bound(ctx)
	defer cancel()
	if err := b.checkEntryTTL(ctx, ttl); err != nil {
		return 0, err
	}
	// A refusal does not say whether the key holds a value or a marker. A read
	// does, but only if it has seen the revision that the leader had.
	var marker, atLeader uint64
	for pause, began := time.Duration(0), time.Now(); ; pause = max(2*pause, time.Millisecond) {
		revision, refusal := b.writeOver(ctx, key, marker, expecting(marker, value, ttl))
		if !b.js.Err.IsConflict(refusal) {
			return revision, refusal
		}
		if atLeader == 0 || marker != 0 { // else a busy key would keep ahead of every read
			atLeader = lastSequenceIn(refusal)
		}
		marker = 0
		last, err := b.read(ctx, key, 0)
		if err != nil {
			return 0, err
		}
		if last.Sequence < atLeader {
			if current, err := b.askOrigin(ctx, key, 0); err == nil {
				last = current
			}
		}
		switch {
		case last.Sequence == 0, last.Sequence < atLeader: // removed since, or yet to reach this replica
		case operationOf(last.Header) == OpPut:
			return 0, b.conflictAs(b.js.Err.KeyExists, refusal)
		default:
			marker = last.Sequence
		}
		// The time that the write and the two reads spend on the link is none that a replica has had.
		if marker == 0 && pause > 0 && time.Since(began)+pause > maxReplicaLag+b.roundTrips(3) {
			return 0, b.conflictAs(b.js.Err.KeyExists, refusal)
		}
		if err := b.js.Sleep(ctx, pause); err != nil {
			return 0, err
		}
	}
}

// Update is Put for a key that is at revision, or with 0 was never written.
func (b *Bucket) Update(ctx context.Context, key string, value []byte, revision uint64) (uint64, error) {
	revision, err := b.writeOver(ctx, key, revision, expecting(revision, value, 0))
	return revision, b.conflictAs(b.js.Err.KeyRevisionMismatch, err)
}

func expecting(revision uint64, value []byte, ttl time.Duration) publish.Message {
	m := publish.New("", nil, value)
	m.Expect(api.HeaderExpectedSubject, revision)
	m.SetTTL(ttl)
	return m
}

// Mark writes the marker of OpDelete or OpPurge, if the key is at revision or that is 0.
func (b *Bucket) Mark(ctx context.Context, key string, op Op, revision uint64, ttl time.Duration) error {
	marker := core.Header{operationHeader: {wordDelete}}
	if op == OpPurge {
		marker = core.Header{operationHeader: {wordPurge}, api.HeaderRollup: {"sub"}}
	} else if ttl > 0 { // the value would come back when the marker expired
		return b.js.Err.TTLOnDeleteNotSupported
	}
	if err := b.checkEntryTTL(ctx, ttl); err != nil {
		return err
	}
	m := publish.New("", marker, nil)
	m.SetTTL(ttl)
	if revision != 0 {
		m.Expect(api.HeaderExpectedSubject, revision)
	}
	_, err := b.writeOver(ctx, key, revision, m)
	return b.conflictAs(b.js.Err.KeyRevisionMismatch, err)
}

// write addresses m to key, and stores it.
func (b *Bucket) write(ctx context.Context, key string, m publish.Message) (uint64, error) {
	if !IsKey(key) {
		return 0, b.js.Err.InvalidKey
	}
	m.Subject = b.writePrefix + key
	ack, err := publish.Sync(ctx, b.js, m)
	switch {
	case err != nil:
		return 0, err
	case ack.Stream != b.origin.Name && ack.Stream != b.Stream.Name: // a mirror may have been promoted
		return 0, fmt.Errorf("%w: stream %q took the write to %s, not %q", b.js.Err.InvalidJSAck, ack.Stream, m.Subject, b.origin.Name)
	}
	return ack.Sequence, nil
}

// raisesTTL reports whether a server would keep a message for the marker's TTL
// instead of ttl. It does so without a word.
func raisesTTL(cfg *api.StreamSettings, ttl time.Duration) bool {
	return cfg.MaxMsgsPerSubject != 1 && api.WholeSeconds(ttl) < cfg.SubjectDeleteMarkerTTL.Truncate(time.Second)
}

// checkEntryTTL refuses a TTL that the bucket would not keep to.
func (b *Bucket) checkEntryTTL(ctx context.Context, ttl time.Duration) error {
	if ttl < 0 {
		return b.js.Err.Option("a TTL cannot be negative")
	}
	cfg := &b.Stream.CachedInfo().Config
	writesElsewhere := cfg.Mirror != nil && cfg.Mirror.External == nil
	if ttl == 0 || !writesElsewhere && !raisesTTL(cfg, ttl) {
		return nil
	}
	// The bucket may have been updated since it was opened.
	ctx, cancel := b.js.BoundToHalf(ctx)
	defer cancel()
	if info, err := b.js.Unreported().StreamInfo(ctx, b.origin.Name, api.InfoRequest{}); err == nil {
		cfg = &info.Config
	}
	if !raisesTTL(cfg, ttl) {
		return nil
	}
	return b.js.Err.Option(fmt.Sprintf("a bucket with a History above 1 would raise the TTL of %v to its LimitMarkerTTL of %v", ttl, cfg.SubjectDeleteMarkerTTL))
}

// lastSequenceIn returns the sequence that ends the text of a conflict, or 0.
func lastSequenceIn(conflict error) uint64 {
	text := conflict.Error()
	sequence, _ := strconv.ParseUint(text[strings.LastIndexByte(text, ' ')+1:], 10, 64)
	return sequence
}

// conflictAs makes err match meaning too, if it is a failed expectation.
func (b *Bucket) conflictAs(meaning, err error) error {
	if b.js.Err.IsConflict(err) {
		return &ConflictError{Refusal: err, Meaning: meaning}
	}
	return err
}

// ConflictError is a failed expectation of a revision, with the sentinel that it stands for.
type ConflictError struct{ Refusal, Meaning error }

func (e *ConflictError) Error() string {
	return fmt.Sprintf("%v: %s", e.Refusal, strings.TrimPrefix(e.Meaning.Error(), "nats: "))
}

func (e *ConflictError) Unwrap() []error { return []error{e.Refusal, e.Meaning} }
