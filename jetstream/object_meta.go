package jetstream

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/nats-io/nuid"
)

func (s *objectStore) Delete(ctx context.Context, name string) error {
	if err := checkObjectName(name, ErrNameRequired); err != nil {
		return err
	}
	old, err := s.commit(ctx, name, func(old objectRecord) (*ObjectInfo, error) {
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
	return s.purgeChunks(ctx, old.info)
}

func (s *objectStore) UpdateMeta(ctx context.Context, name string, meta ObjectMeta) error {
	if err := cmp.Or(checkObjectName(name, ErrNameRequired), checkObjectName(meta.Name, ErrNameRequired)); err != nil {
		return err
	}
	updated := func(old objectRecord) (*ObjectInfo, error) {
		switch _, err := old.readable(); {
		case errors.Is(err, ErrBadObjectMeta):
			return nil, err
		case !old.live():
			return nil, ErrUpdateMetaDeleted
		}
		info := *old.info
		info.ObjectMeta, info.Opts = meta, old.info.Opts
		return &info, nil
	}
	if meta.Name == name {
		_, err := s.commit(ctx, name, updated)
		return err
	}

	var source objectRecord
	_, err := s.commit(ctx, meta.Name, func(target objectRecord) (_ *ObjectInfo, err error) {
		if source, err = s.record(ctx, name); err != nil {
			return nil, err
		}
		if source.live() && target.live() {
			return nil, ErrObjectAlreadyExists
		}
		return updated(source)
	})
	if err != nil {
		return err
	}
	// The bound spares an object that has been put under the old name since.
	return s.purge(ctx, WithPurgeSubject(s.infoSubject(name)), WithPurgeSequence(source.sequence+1))
}

func (s *objectStore) AddLink(ctx context.Context, name string, obj *ObjectInfo) (*ObjectInfo, error) {
	switch err := checkObjectName(name, ErrNameRequired); {
	case err != nil:
		return nil, err
	case obj == nil || obj.Name == "":
		return nil, ErrObjectRequired
	case obj.Deleted:
		return nil, ErrNoLinkToDeleted
	case obj.link() != nil:
		return nil, ErrNoLinkToLink
	}
	if err := cmp.Or(checkStoreName(obj.Bucket), checkObjectName(obj.Name, ErrObjectRequired)); err != nil {
		return nil, err
	}
	return s.addLink(ctx, name, ObjectLink{Bucket: obj.Bucket, Name: obj.Name})
}

func (s *objectStore) AddBucketLink(ctx context.Context, name string, bucket ObjectStore) (*ObjectInfo, error) {
	if err := checkObjectName(name, ErrNameRequired); err != nil {
		return nil, err
	}
	if bucket == nil {
		return nil, ErrBucketRequired
	}
	target, ok := bucket.(*objectStore)
	if !ok {
		return nil, ErrBucketMalformed
	}
	return s.addLink(ctx, name, ObjectLink{Bucket: target.bucket})
}

func (s *objectStore) addLink(ctx context.Context, name string, link ObjectLink) (*ObjectInfo, error) {
	info := &ObjectInfo{ObjectMeta: ObjectMeta{Name: name, Opts: &ObjectMetaOptions{Link: &link}}, Bucket: s.bucket, NUID: nuid.Next()}
	_, err := s.commit(ctx, name, func(old objectRecord) (*ObjectInfo, error) {
		if old.info != nil && old.info.link() == nil {
			return nil, ErrObjectAlreadyExists
		}
		return info, nil
	})
	if err != nil {
		return nil, err
	}
	info.ModTime = time.Now().UTC()
	return info, nil
}
