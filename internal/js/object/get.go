package object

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

	"github.com/hawser/hawser/internal/core"
)

const (
	maxLinkHops = 8
	// maxPresize bounds the memory that an info's word alone commits.
	maxPresize = 64 << 20
)

// Get follows links to an object, and starts to download it.
func (s *Store) Get(ctx context.Context, name string, showDeleted bool) (*Download, error) {
	if ctx == nil {
		return nil, core.ErrInvalidContext
	}
	store, target := s, name
	for range maxLinkHops + 1 {
		info, err := store.Info(ctx, target, showDeleted)
		if err != nil {
			return nil, err
		}
		link := info.link()
		switch {
		case link == nil:
			return store.newDownload(ctx, target, info)
		case link.Name == "":
			return nil, s.js.Err.CantGetBucket
		case link.Bucket != store.Name:
			store, err = step(ctx, s.js, func(ctx context.Context) (*Store, error) { return Open(ctx, s.js, link.Bucket) })
			if err != nil {
				return nil, err
			}
		}
		target = link.Name
	}
	return nil, fmt.Errorf("%w: %q leads through more than %d links", s.js.Err.BadObjectMeta, name, maxLinkHops)
}

// GetBytes reads a whole object into memory.
func (s *Store) GetBytes(ctx context.Context, name string, showDeleted bool) ([]byte, error) {
	d, err := s.Get(ctx, name, showDeleted)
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

// GetFile writes an object to a file, once its data is verified.
func (s *Store) GetFile(ctx context.Context, name, file string, showDeleted bool) error {
	d, err := s.Get(ctx, name, showDeleted)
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
