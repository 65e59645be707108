package jetstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
)

func (s *objectStore) Delete(ctx context.Context, name string) error {
	if err := checkObjectName(name, ErrNameRequired); err != nil {
		return err
	}
	done, err := s.commit(ctx, name, func(old objectRecord) (*ObjectInfo, error) {
		info, err := old.readable()
		if err != nil {
			return nil, err
		}
		marker := *info
		marker.Deleted, marker.Size, marker.Chunks, marker.Digest = true, 0, 0, ""
		return &marker, nil
	})
	if err != nil {
		return err
	}
	_, err = s.purgeChunks(ctx, done.old.info)
	return err
}

func (s *objectStore) UpdateMeta(ctx context.Context, name string, meta ObjectMeta) error {
	if err := cmp.Or(checkObjectName(name, ErrNameRequired), checkObjectName(meta.Name, ErrNameRequired)); err != nil {
		return err
	}
	if meta.Name == name {
		_, err := s.commit(ctx, name, func(old objectRecord) (*ObjectInfo, error) { return old.withMeta(meta) })
		return err
	}
	ctx, cancel := s.js.bound(ctx)
	defer cancel()
	for {
		if overtaken, err := s.rename(ctx, name, meta); !overtaken {
			return err
		}
	}
}

func (r objectRecord) withMeta(meta ObjectMeta) (*ObjectInfo, error) {
	switch _, err := r.readable(); {
	case errors.Is(err, ErrBadObjectMeta):
		return nil, err
	case !r.live():
		return nil, ErrUpdateMetaDeleted
	}
	info := *r.info
	info.ObjectMeta, info.Opts = meta, r.info.Opts
	return &info, nil
}

// rename copies an info to its new name, and purges the original. Whoever removes
// an info owns its chunks, so if another writer was first, the copy is taken back.
func (s *objectStore) rename(ctx context.Context, name string, meta ObjectMeta) (overtaken bool, err error) {
	var source objectRecord
	copied, err := s.commit(ctx, meta.Name, func(target objectRecord) (_ *ObjectInfo, err error) {
		if source, err = s.record(ctx, name); err != nil {
			return nil, err
		}
		if source.live() && target.live() {
			return nil, ErrObjectAlreadyExists
		}
		return source.withMeta(meta)
	})
	if err != nil {
		return false, err
	}
	ctx = context.WithoutCancel(ctx)
	if overtaken, err = s.removeOriginal(ctx, name, source); overtaken {
		_, _, err = s.purgeInfo(ctx, meta.Name, copied.sequence)
	}
	if err != nil {
		return false, fmt.Errorf("nats: the rename is half done, so %q and %q may share their data: %w", name, meta.Name, err)
	}
	return overtaken, nil
}

func (s *objectStore) removeOriginal(ctx context.Context, name string, source objectRecord) (overtaken bool, err error) {
	removed, exact, err := s.purgeInfo(ctx, name, source.sequence)
	if err != nil || removed > 0 || exact {
		return err == nil && removed == 0, err
	}
	// An earlier attempt, whose reply was lost, may have removed it. That is
	// certain enough only if nobody has written the name since.
	now, err := s.record(ctx, name)
	if err == nil && now.sequence != 0 {
		err = ErrObjectOutcomeUnknown
	}
	return false, err
}
