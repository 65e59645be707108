package jetstream

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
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
			if store, err = s.js.objectStore(ctx, link.Bucket); err != nil {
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

// replaceFile changes the file at path only once all of content is on disk.
func replaceFile(path string, content io.Reader) error {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	mode := fs.FileMode(0o600)
	switch stat, err := os.Stat(path); {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return err
	case !stat.Mode().IsRegular():
		return writeInPlace(path, content)
	default:
		mode = stat.Mode().Perm()
	}

	temp, err := os.CreateTemp(filepath.Dir(path), ".object-*")
	if err != nil {
		return err
	}
	if _, err = io.Copy(temp, content); err == nil {
		err = errors.Join(temp.Chmod(mode), temp.Sync())
	}
	if err = cmp.Or(err, temp.Close()); err == nil {
		err = os.Rename(temp.Name(), path)
	}
	if err != nil {
		_ = os.Remove(temp.Name()) // the cause matters more
	}
	return err
}

func writeInPlace(path string, content io.Reader) error {
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = io.Copy(f, content)
	return cmp.Or(err, f.Close())
}
