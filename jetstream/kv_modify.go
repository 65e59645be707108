package jetstream

import (
	"context"
	"errors"
	"fmt"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/internal/codec"
	"github.com/hawser/hawser/internal/js/kv"
)

// ErrModifyOutcomeUnknown says that the change of a [Modify] may be stored, or may yet be.
// Calling it again could apply the change twice.
var ErrModifyOutcomeUnknown = lasting("the change may or may not be stored")

// Modify replaces the value of key by what f makes of it, and returns the value that it has
// stored. If the key is absent, deleted or expired, f gets the zero value and false. Values
// are JSON, unless [WithCodec] says otherwise.
//
// If another writer is first, Modify pauses and calls f again with the newer value, until ctx ends. A
// pause lasts at most 32 times as long as the attempt, and 1 s. So f should only compute. At most one
// of its results is stored. An error from f ends Modify, and is returned as it is.
//
// Modify goes on through lost links and elections until the deadline of ctx. Without one,
// each read and each write has the default timeout. When an ack is lost, it finds out whether
// its write was stored: from the key's history, or else from the message ids that the server
// remembers. Any error means that nothing is stored, unless it matches
// [ErrModifyOutcomeUnknown]. That takes a lost ack, and then one of these:
//
//   - ctx ends, or the connection closes, before the bucket answers again.
//   - The revision after the one that f saw has left the history, and the ids prove nothing.
//     They prove that a write was stored until the server restarts, for two minutes at most.
//     They prove that it was not only if Modify wrote the revision that f saw within that time,
//     and, in a replicated bucket, if a server from 2.12 has led it since.
//
// So give a bucket with busy keys a long History. An Outgoing middleware must not repeat a write.
//
// The key is read from the bucket's leader, or for a mirror from its origin's. If that is
// denied, f may see an older value, though what it makes of that is never stored. A write
// carries a message id, which takes 37 bytes of a MaxValueSize, and it ends a [KeyTTL].
//
// For a type of your own, see "Wrappers and mocks" in docs/jetstream.md.
func Modify[T any](ctx context.Context, kv KeyValue, key string, f func(current T, exists bool) (T, error), opts ...ValueOpt) (T, error) {
	var none, next T
	o, err := valueOptions(opts)
	switch {
	case err != nil:
		return none, err
	case ctx == nil:
		return none, hawser.ErrInvalidContext
	case kv == nil:
		return none, ErrBucketRequired
	case f == nil:
		return none, ErrHandlerRequired
	}
	err = modify(ctx, kv, key, func(data []byte, exists bool) (_ []byte, err error) {
		var current T
		if exists {
			current, err = codec.Decode[T](o.codec, data)
			if err != nil {
				return nil, fmt.Errorf("nats: cannot decode the value of key %q: %w", key, err)
			}
		}
		next, err = f(current, exists)
		if err != nil {
			return nil, err
		}
		data, err = o.codec.Marshal(next)
		if err != nil {
			return nil, fmt.Errorf("nats: cannot encode the value of key %q: %w", key, err)
		}
		return data, nil
	})
	if err != nil {
		return none, err
	}
	return next, nil
}

func modify(ctx context.Context, bucket KeyValue, key string, change kv.Change) error {
	if own, ok := bucket.(keyValue); ok {
		return own.bucket.Modify(ctx, key, change)
	}
	return kv.UntilSwapped(ctx, nil, func() (bool, error) { return swapThroughMethods(ctx, bucket, key, change) })
}

// swapThroughMethods is one attempt on a wrapper or mock. Its entries do not say who wrote
// them, and two writers may well store the same value, so a lost ack stays unknown.
func swapThroughMethods(ctx context.Context, bucket KeyValue, key string, change kv.Change) (swapped bool, _ error) {
	var current []byte
	entry, err := bucket.Get(ctx, key)
	exists := err == nil
	if exists {
		current = entry.Value()
	} else if !errors.Is(err, ErrKeyNotFound) {
		return false, err
	}
	value, err := change(current, exists)
	switch {
	case err != nil:
		return false, err
	case ctx.Err() != nil:
		return false, ctx.Err()
	case exists:
		_, err = bucket.Update(ctx, key, value, entry.Revision())
	default:
		_, err = bucket.Create(ctx, key, value)
	}
	switch {
	case err == nil:
		return true, nil
	case errors.Is(err, ErrKeyExists), errors.Is(err, ErrKeyRevisionMismatch):
		return false, nil
	case kv.ProvesUnstored(errs, err):
		return false, err
	}
	return false, fmt.Errorf("%w: %w; %T: %w", ErrModifyOutcomeUnknown, err, bucket, wrapperLacks("the message ids of a key's revisions"))
}
