package jetstream

import (
	"cmp"
	"context"
	"errors"
)

func (s *objectStore) Delete(ctx context.Context, name string) error {
	if err := checkObjectName(name, ErrNameRequired); err != nil {
		return err
	}
	return s.write(ctx, func() error { return s.delete(ctx, name) })
}

func (s *objectStore) delete(ctx context.Context, name string) error {
	done, err := s.commit(ctx, name, func(old objectRecord) (objectRecord, error) {
		info, err := old.readable()
		if err != nil {
			return old, err
		}
		marker := *info
		marker.Deleted, marker.Size, marker.Chunks, marker.Digest = true, 0, 0, ""
		return objectRecord{info: &marker, sharedWith: old.sharedWith}, nil
	})
	if err != nil {
		return err
	}
	// A repeated delete purges again, unless the chunks may have moved on to a name unknown here.
	if done.unused || !done.old.live() && len(done.old.sharedWith) == 0 {
		return s.purgeUnshared(ctx, done.old)
	}
	return nil
}

func (s *objectStore) UpdateMeta(ctx context.Context, name string, meta ObjectMeta) error {
	if err := cmp.Or(checkObjectName(name, ErrNameRequired), checkObjectName(meta.Name, ErrNameRequired)); err != nil {
		return err
	}
	meta = meta.clone()
	return s.write(ctx, func() error { return s.updateMeta(ctx, name, meta) })
}

func (s *objectStore) updateMeta(ctx context.Context, name string, meta ObjectMeta) error {
	if meta.Name == name {
		_, err := s.commit(ctx, name, func(old objectRecord) (objectRecord, error) { return old.withMeta(meta) })
		return err
	}
	for pause := s.conflictPauses(); ; {
		if err := s.rename(ctx, name, meta); err != errOvertaken {
			return err
		}
		if err := pause(ctx); err != nil {
			return err
		}
	}
}

func (r objectRecord) withMeta(meta ObjectMeta) (objectRecord, error) {
	switch _, err := r.readable(); {
	case errors.Is(err, ErrBadObjectMeta):
		return r, err
	case !r.live():
		return r, ErrUpdateMetaDeleted
	}
	info := *r.info
	info.ObjectMeta, info.Opts = meta, r.info.Opts
	return objectRecord{info: &info, sharedWith: r.sharedWith}, nil
}
