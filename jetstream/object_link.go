package jetstream

import (
	"cmp"
	"context"
	"time"

	"github.com/nats-io/nuid"
)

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
	err := s.write(ctx, func() error {
		_, err := s.commit(ctx, name, func(old objectRecord) (objectRecord, error) {
			if old.info != nil && old.info.link() == nil {
				return old, ErrObjectAlreadyExists
			}
			return objectRecord{info: info}, nil
		})
		return err
	})
	if err != nil {
		return nil, err
	}
	info.ModTime = time.Now().UTC()
	return info, nil
}
