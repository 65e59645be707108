package jetstream

import (
	"bytes"
	"context"
	"fmt"

	"github.com/hawser/hawser"
)

const (
	maxLinkHops = 8
	// maxPresize bounds the memory that an info's word alone commits.
	maxPresize = 64 << 20
)

// GetObjectOpt changes [ObjectStore.Get] and its variants.
type GetObjectOpt func(opts *getObjectOpts) error

type getObjectOpts struct{ showDeleted bool }

// GetObjectShowDeleted opens a deleted object too, which has an info but no data.
func GetObjectShowDeleted() GetObjectOpt {
	return func(o *getObjectOpts) error {
		o.showDeleted = true
		return nil
	}
}

func (s *objectStore) Get(ctx context.Context, name string, opts ...GetObjectOpt) (ObjectResult, error) {
	d, err := s.open(ctx, name, opts)
	if err != nil {
		return nil, err
	}
	return d, nil
}

// open follows links to an object, and starts to download it.
func (s *objectStore) open(ctx context.Context, name string, opts []GetObjectOpt) (*download, error) {
	var o getObjectOpts
	if err := apply(&o, opts); err != nil {
		return nil, err
	}
	if ctx == nil {
		return nil, hawser.ErrInvalidContext
	}
	store, target := s, name
	for range maxLinkHops + 1 {
		info, err := store.info(ctx, target, o.showDeleted)
		if err != nil {
			return nil, err
		}
		link := info.link()
		switch {
		case link == nil:
			return store.newDownload(ctx, target, info)
		case link.Name == "":
			return nil, ErrCantGetBucket
		case link.Bucket != store.bucket:
			store, err = step(ctx, s.js, func(ctx context.Context) (*objectStore, error) { return s.js.objectStore(ctx, link.Bucket) })
			if err != nil {
				return nil, err
			}
		}
		target = link.Name
	}
	return nil, fmt.Errorf("%w: %q leads through more than %d links", ErrBadObjectMeta, name, maxLinkHops)
}

func (s *objectStore) GetBytes(ctx context.Context, name string, opts ...GetObjectOpt) ([]byte, error) {
	d, err := s.open(ctx, name, opts)
	if err != nil {
		return nil, err
	}
	defer d.Close()
	data := bytes.NewBuffer(make([]byte, 0, min(d.size, maxPresize)+bytes.MinRead))
	if _, err := data.ReadFrom(d); err != nil {
		return nil, err
	}
	return data.Bytes(), nil
}

func (s *objectStore) GetString(ctx context.Context, name string, opts ...GetObjectOpt) (string, error) {
	data, err := s.GetBytes(ctx, name, opts...)
	return string(data), err
}

func (s *objectStore) GetFile(ctx context.Context, name, file string, opts ...GetObjectOpt) error {
	d, err := s.open(ctx, name, opts)
	if err != nil {
		return err
	}
	defer d.Close()
	return replaceFile(file, d)
}
