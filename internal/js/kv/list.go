package kv

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/js/watch"
)

const defaultMarkerAge = 30 * time.Minute

// specOf describes a watch of filters, which delivers the entries that decode wants.
func specOf[T any](b *Bucket, filters []string, opts watch.Options, decode func(Entry) (T, bool)) (watch.Spec[T], error) {
	if len(filters) == 0 {
		filters = []string{allKeys}
	}
	spec := watch.Spec[T]{Stream: b.Stream.Name, Options: opts, Unfiltered: slices.Contains(filters, allKeys)}
	for _, filter := range filters {
		if !isKeyFilter(filter) {
			return spec, fmt.Errorf("%w: key cannot be empty and must be a valid NATS subject", b.js.Err.InvalidKey)
		}
		spec.Subjects = append(spec.Subjects, b.storedPrefix+filter)
	}
	spec.Decode = func(m core.Msg, at api.Ack) (none T, _ watch.Kind) {
		op := operationOf(m.Header)
		key, ours := strings.CutPrefix(m.Subject, b.storedPrefix)
		if !ours || op != OpPut && opts.IgnoreDeletes {
			return none, watch.Unwanted
		}
		entry, wanted := decode(Entry{b.Name, key, m.Data, at.StreamSeq, at.Pending, time.Unix(0, int64(at.UnixNano)), op})
		switch {
		case !wanted:
			return none, watch.Unwanted
		case op != OpPut:
			return entry, watch.Deletion
		}
		return entry, watch.Value
	}
	return spec, nil
}

func list[T any](ctx context.Context, b *Bucket, filters []string, opts watch.Options, decode func(Entry) (T, bool)) ([]T, error) {
	spec, err := specOf(b, filters, opts, decode)
	if err != nil {
		return nil, err
	}
	return watch.List(ctx, b.js, spec)
}

// Watch follows the keys that filters match, or all. wrap makes a face's entry.
func Watch[T any](ctx context.Context, b *Bucket, filters []string, opts watch.Options, wrap func(*Entry) T) (*watch.Watcher[T], error) {
	spec, err := specOf(b, filters, opts, func(e Entry) (T, bool) { return wrap(&e), true })
	if err != nil {
		return nil, err
	}
	spec.Marker = func(subject string, revision uint64) T {
		key := strings.TrimPrefix(subject, b.storedPrefix)
		return wrap(&Entry{Bucket: b.Name, Key: key, Revision: revision, Created: time.Now(), Op: OpPurge})
	}
	return watch.Start(ctx, b.js, spec)
}

// History returns the entries of a key or filter, oldest first.
func History[T any](ctx context.Context, b *Bucket, key string, opts watch.Options, wrap func(*Entry) T) ([]T, error) {
	opts.IncludeHistory = true
	entries, err := list(ctx, b, []string{key}, opts, func(e Entry) (T, bool) { return wrap(&e), true })
	if err == nil && len(entries) == 0 {
		return nil, b.js.Err.KeyNotFound
	}
	return entries, err
}

// Keys returns the keys that are not deleted, sorted.
func (b *Bucket) Keys(ctx context.Context, opts watch.Options) ([]string, error) {
	opts.MetaOnly, opts.IgnoreDeletes = true, true
	// Without a copy, a key would keep its message's memory alive.
	keys, err := list(ctx, b, nil, opts, func(e Entry) (string, bool) { return strings.Clone(e.Key), true })
	if err == nil && len(keys) == 0 {
		return nil, b.js.Err.NoKeysFound
	}
	// A key that is rewritten meanwhile comes again. Sorting finds it with less memory than a set.
	slices.Sort(keys)
	return slices.Compact(keys), err
}

// ListKeys is Keys on a channel, unsorted.
func (b *Bucket) ListKeys(ctx context.Context, filters []string, opts watch.Options) (*watch.Watcher[string], error) {
	opts.MetaOnly, opts.IgnoreDeletes = true, true
	seen := make(map[string]struct{})
	spec, err := specOf(b, filters, opts, func(e Entry) (string, bool) {
		key, known := strings.Clone(e.Key), len(seen)
		seen[key] = struct{}{}
		return key, len(seen) > known
	})
	if err != nil {
		return nil, err
	}
	spec.Listing = true
	return watch.Start(ctx, b.js, spec)
}

// PurgeDeletes removes the history of each deleted key, and its marker too if that
// is older than age. Zero means 30 minutes, and less means any age.
func (b *Bucket) PurgeDeletes(ctx context.Context, age time.Duration) error {
	markers, err := list(ctx, b, nil, watch.Options{MetaOnly: true}, func(e Entry) (Entry, bool) { return e, e.Op != OpPut })
	if err != nil {
		return err
	}
	for _, marker := range markers {
		// The listing may be a lagging replica's, or of a bucket that has been replaced since.
		subject := b.storedPrefix + marker.Key
		last, err := b.askLeader(ctx, b.Stream, subject, 0)
		if err == nil && (last.Sequence != marker.Revision || operationOf(last.Header) == OpPut) {
			continue
		}
		// A bound by sequence spares a value that has been put since.
		spareFrom := marker.Revision
		if age < 0 || time.Since(marker.Created) > cmp.Or(age, defaultMarkerAge) {
			spareFrom++
		}
		if _, err := b.Stream.Purge(ctx, api.PurgeRequest{Subject: subject, Sequence: spareFrom}); err != nil {
			return err
		}
	}
	return nil
}
