package jetstream

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/internal/js/api"
)

// ObjectWatcher follows the objects of a bucket, through reconnects and restarts.
type ObjectWatcher interface {
	// Updates returns the channel of the infos. When it is closed, WatchErr says why.
	Updates() <-chan *ObjectInfo

	// Stop ends the watch, and closes the channel.
	Stop() error
}

// ListObjectsOpt changes [ObjectStore.List].
type ListObjectsOpt func(opts *listObjectOpts) error

type listObjectOpts struct{ showDeleted bool }

// ListObjectsShowDeleted lists deleted objects too.
func ListObjectsShowDeleted() ListObjectsOpt {
	return func(o *listObjectOpts) error {
		o.showDeleted = true
		return nil
	}
}

func (s *objectStore) Watch(ctx context.Context, opts ...WatchOpt) (ObjectWatcher, error) {
	o, err := parseWatchOpts(opts)
	if err != nil {
		return nil, err
	}
	o.metaOnly = false // an info has no data to leave out, and is itself the body
	w, err := startWatcher(ctx, s.js, s.watchSpec(o))
	if err != nil {
		return nil, err
	}
	return w, nil
}

func (s *objectStore) watchSpec(o watchOpts) watchSpec[*ObjectInfo] {
	return watchSpec[*ObjectInfo]{
		stream: s.stream.name, subjects: []string{infoPrefix(s.bucket) + ">"}, opts: o,
		decode: func(m *hawser.Msg, at api.Ack) (*ObjectInfo, bool, error) {
			info := decodeObjectInfo(m.Data, time.Unix(0, int64(at.UnixNano)))
			if info == nil { // one bad writer must not hide all other objects
				s.js.port.Report(fmt.Errorf("%w: skipped sequence %d of bucket %s", ErrBadObjectMeta, at.StreamSeq, s.bucket))
				return nil, false, nil
			}
			return info, !info.Deleted || !o.ignoreDeletes, nil
		},
	}
}

func (s *objectStore) List(ctx context.Context, opts ...ListObjectsOpt) ([]*ObjectInfo, error) {
	var o listObjectOpts
	if err := apply(&o, opts); err != nil {
		return nil, err
	}
	spec := s.watchSpec(watchOpts{})
	spec.listing = true
	w, err := startWatcher(ctx, s.js, spec)
	if err != nil {
		return nil, err
	}
	infos, err := w.collect()
	if err != nil {
		return nil, err
	}
	// An object that changed during the listing came more than once.
	latest := make(map[string]*ObjectInfo, len(infos))
	for _, info := range infos {
		latest[info.Name] = info
	}
	infos = slices.DeleteFunc(infos, func(info *ObjectInfo) bool {
		return latest[info.Name] != info || info.Deleted && !o.showDeleted
	})
	if len(infos) == 0 {
		return nil, ErrNoObjectsFound
	}
	return infos, nil
}
