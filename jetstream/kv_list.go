package jetstream

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/internal/js/api"
)

// KeyLister delivers keys, each once. Read the channel until it is closed, then
// check [WatchErr].
type KeyLister interface {
	// Keys returns the channel of the keys.
	Keys() <-chan string

	// Stop gives the listing up. It is not needed once the channel is closed.
	Stop() error
}

func (kv *keyValue) History(ctx context.Context, key string, opts ...WatchOpt) ([]KeyValueEntry, error) {
	spec, err := kv.entrySpec([]string{key}, append([]WatchOpt{IncludeHistory()}, opts...))
	if err != nil {
		return nil, err
	}
	entries, err := kv.listEntries(ctx, spec)
	if err == nil && len(entries) == 0 {
		return nil, ErrKeyNotFound
	}
	return entries, err
}

func (kv *keyValue) Keys(ctx context.Context, opts ...WatchOpt) ([]string, error) {
	// Sorting finds the repeats, with less memory than a set.
	w, err := kv.listKeys(ctx, nil, opts, func(string) bool { return true })
	if err != nil {
		return nil, err
	}
	keys, err := w.collect()
	switch {
	case err != nil:
		return nil, err
	case len(keys) == 0:
		return nil, ErrNoKeysFound
	}
	slices.Sort(keys)
	return slices.Compact(keys), nil
}

func (kv *keyValue) ListKeys(ctx context.Context, opts ...WatchOpt) (KeyLister, error) {
	return kv.listDistinctKeys(ctx, nil, opts)
}

func (kv *keyValue) ListKeysFiltered(ctx context.Context, filters ...string) (KeyLister, error) {
	return kv.listDistinctKeys(ctx, filters, nil)
}

func (kv *keyValue) listDistinctKeys(ctx context.Context, filters []string, opts []WatchOpt) (KeyLister, error) {
	seen := make(map[string]struct{})
	w, err := kv.listKeys(ctx, filters, opts, func(key string) bool {
		known := len(seen)
		seen[key] = struct{}{}
		return len(seen) > known
	})
	if err != nil {
		return nil, err
	}
	return w, nil
}

// listKeys offers a key to wanted again if it is rewritten during the listing.
func (kv *keyValue) listKeys(ctx context.Context, filters []string, opts []WatchOpt, wanted func(key string) bool) (*watcher[string], error) {
	spec, err := keySpec[string](kv, filters, opts)
	if err != nil {
		return nil, err
	}
	spec.listing, spec.opts.metaOnly = true, true
	spec.decode = func(m *hawser.Msg, _ api.Ack) (string, bool, error) {
		key, ours := strings.CutPrefix(m.Subject, kv.storedPrefix)
		if !ours || operationOf(m.Header) != KeyValuePut {
			return "", false, nil
		}
		key = strings.Clone(key) // or it would keep its message's memory alive
		return key, wanted(key), nil
	}
	return startWatcher(ctx, kv.js, spec)
}

func (kv *keyValue) PurgeDeletes(ctx context.Context, opts ...KVPurgeOpt) error {
	age := defaultMarkerAge
	for _, opt := range opts {
		if opt != nil {
			age = opt.markerAge()
		}
	}
	spec, err := kv.entrySpec(nil, []WatchOpt{MetaOnly()})
	if err != nil {
		return err
	}
	spec.decode = kv.decodeEntries(func(op KeyValueOp) bool { return op != KeyValuePut })
	markers, err := kv.listEntries(ctx, spec)
	if err != nil {
		return err
	}
	for _, marker := range markers {
		// The listing may be a lagging replica's, or of a bucket that has been replaced since.
		subject := kv.storedPrefix + marker.Key()
		last, answered := kv.askLeader(ctx, getMsgRequest{LastFor: subject})
		if answered && (last == nil || last.Sequence != marker.Revision() || operationOf(last.Header) == KeyValuePut) {
			continue
		}
		// A bound by sequence spares a value that has been put since.
		spareFrom := marker.Revision()
		if age < 0 || time.Since(marker.Created()) > age {
			spareFrom++
		}
		if err := kv.stream.Purge(ctx, WithPurgeSubject(subject), WithPurgeSequence(spareFrom)); err != nil {
			return err
		}
	}
	return nil
}

func (kv *keyValue) listEntries(ctx context.Context, spec watchSpec[KeyValueEntry]) ([]KeyValueEntry, error) {
	spec.listing = true
	w, err := startWatcher(ctx, kv.js, spec)
	if err != nil {
		return nil, err
	}
	return w.collect()
}
