package jetstream

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/internal/js/api"
)

// KeyWatcher follows keys through reconnects and server restarts. If its bucket
// is replaced, the ErrorHandler hears [hawser.ErrStreamReplaced], and it goes on
// at the first revision of the new one.
type KeyWatcher interface {
	// Updates delivers the initial entries, one nil, and then the updates. A
	// closed channel yields nil too, and WatchErr then tells why it is closed.
	Updates() <-chan KeyValueEntry

	// Stop ends the watch and closes the channel, whether or not anyone reads it.
	Stop() error
}

func (kv *keyValue) Watch(ctx context.Context, keys string, opts ...WatchOpt) (KeyWatcher, error) {
	return kv.WatchFiltered(ctx, []string{keys}, opts...)
}

func (kv *keyValue) WatchAll(ctx context.Context, opts ...WatchOpt) (KeyWatcher, error) {
	return kv.WatchFiltered(ctx, nil, opts...)
}

func (kv *keyValue) WatchFiltered(ctx context.Context, keys []string, opts ...WatchOpt) (KeyWatcher, error) {
	spec, err := kv.entrySpec(keys, opts)
	if err != nil {
		return nil, err
	}
	w, err := startWatcher(ctx, kv.js, spec)
	if err != nil {
		return nil, err
	}
	return w, nil
}

func (kv *keyValue) entrySpec(filters []string, opts []WatchOpt) (watchSpec[KeyValueEntry], error) {
	spec, err := keySpec[KeyValueEntry](kv, filters, opts)
	spec.decode = kv.decodeEntries(func(op KeyValueOp) bool { return op == KeyValuePut || !spec.opts.ignoreDeletes })
	return spec, err
}

func (kv *keyValue) decodeEntries(wanted func(KeyValueOp) bool) func(*hawser.Msg, api.Ack) (KeyValueEntry, bool, error) {
	return func(m *hawser.Msg, at api.Ack) (KeyValueEntry, bool, error) {
		op := operationOf(m.Header)
		key, ours := strings.CutPrefix(m.Subject, kv.storedPrefix)
		if !ours || !wanted(op) {
			return nil, false, nil
		}
		return &kvEntry{
			bucket: kv.bucket, key: key, value: m.Data, op: op,
			revision: at.StreamSeq, delta: at.Pending, created: time.Unix(0, int64(at.UnixNano)),
		}, true, nil
	}
}

// keySpec describes a watch of filters, all but its decode.
func keySpec[T any](kv *keyValue, filters []string, opts []WatchOpt) (spec watchSpec[T], err error) {
	if len(filters) == 0 {
		filters = []string{AllKeys}
	}
	for _, filter := range filters {
		if !isKeyFilter(filter) {
			return spec, fmt.Errorf("%w: %q is neither a key nor a filter", ErrInvalidKey, filter)
		}
		spec.subjects = append(spec.subjects, kv.storedPrefix+filter)
	}
	spec.stream, spec.unfiltered = kv.stream.name, slices.Contains(filters, AllKeys)
	spec.opts, err = parseWatchOpts(opts)
	return spec, err
}
