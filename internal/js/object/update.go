package object

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nuid"

	"github.com/hawser/hawser/internal/js/api"
)

// Delete marks an object as deleted, and removes its data.
func (s *Store) Delete(ctx context.Context, name string) error {
	if err := s.checkName(name, s.js.Err.NameRequired); err != nil {
		return err
	}
	return s.write(ctx, func() error { return s.delete(ctx, name) })
}

func (s *Store) delete(ctx context.Context, name string) error {
	done, err := s.commit(ctx, name, func(old record) (record, error) {
		info, err := old.readable(s.js.Err)
		if err != nil {
			return old, err
		}
		marker := *info
		marker.Deleted, marker.Digest = true, ""
		marker.Size, marker.Chunks = 0, 0
		return record{info: &marker, sharedWith: old.sharedWith}, nil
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

// UpdateMeta replaces the name, description, headers and metadata of an object.
func (s *Store) UpdateMeta(ctx context.Context, name string, meta Meta) error {
	if err := cmp.Or(s.checkName(name, s.js.Err.NameRequired), s.checkName(meta.Name, s.js.Err.NameRequired)); err != nil {
		return err
	}
	meta = meta.clone()
	return s.write(ctx, func() error { return s.updateMeta(ctx, name, meta) })
}

func (s *Store) updateMeta(ctx context.Context, name string, meta Meta) error {
	if meta.Name == name {
		_, err := s.commit(ctx, name, func(old record) (record, error) { return old.withMeta(s.js.Err, meta) })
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

func (r record) withMeta(errs *api.Errors, meta Meta) (record, error) {
	switch _, err := r.readable(errs); {
	case errors.Is(err, errs.BadObjectMeta):
		return r, err
	case !r.live():
		return r, errs.UpdateMetaDeleted
	}
	info := *r.info
	info.Meta, info.Opts = meta, r.info.Opts
	return record{info: &info, sharedWith: r.sharedWith}, nil
}

// rename copies an info to its new name, and purges the original. If another
// writer gets to the original first, it takes the copy back and returns errOvertaken.
func (s *Store) rename(ctx context.Context, name string, meta Meta) error {
	c := s.startCheck()
	defer c.stop()
	if err := c.read(ctx, name, ""); err != nil {
		return err
	}
	source := c.old
	renamed, err := source.withMeta(s.js.Err, meta)
	if err != nil {
		return err
	}
	vacant := func(target record) (record, error) {
		if target.live() {
			return target, s.js.Err.ObjectAlreadyExists
		}
		return renamed, nil
	}
	target, err := s.record(ctx, meta.Name)
	if err == nil {
		_, err = vacant(target) // before anything is written
	}
	if err == nil && source.info.Chunks > 0 {
		source, renamed.sharedWith, err = s.share(ctx, name, c, meta.Name)
	}
	if err != nil {
		return err
	}
	c.old = target
	copied, err := s.commitAfter(ctx, meta.Name, c, vacant)
	if err != nil {
		return err
	}

	ctx = context.WithoutCancel(ctx)
	overtaken, err := s.removeOriginal(ctx, name, source)
	if overtaken {
		err = s.takeBack(ctx, meta.Name, copied.record)
	}
	switch {
	case err != nil:
		return fmt.Errorf("nats: the rename is half done, so %q and %q may share their data: %w", name, meta.Name, err)
	case overtaken:
		return errOvertaken
	}
	return nil
}

// share notes newName in each info that has the chunks of c.old, and returns
// their names. Wherever the rename is cut, a writer of one then knows of the others.
func (s *Store) share(ctx context.Context, name string, c *check, newName string) (_ record, users []string, err error) {
	source := c.old
	if users, err = s.usersOf(ctx, source.info.NUID, source.sharedWith); err != nil {
		return source, nil, err
	}
	users = append(slices.DeleteFunc(users, func(user string) bool { return user == name }), name)
	var noted record
	for i, user := range users {
		c.old = source
		if user != name {
			if c.old, err = s.record(ctx, user); err != nil {
				return source, nil, err
			}
			if !c.old.uses(source.info.NUID) {
				return source, nil, errOvertaken
			}
		}
		others := slices.Concat(users[:i], users[i+1:], []string{newName})
		if noted, err = s.replace(ctx, user, c, record{info: c.old.info, sharedWith: others}); err != nil {
			return source, nil, err
		}
	}
	return noted, users, nil
}

func (s *Store) removeOriginal(ctx context.Context, name string, source record) (overtaken bool, err error) {
	removed, exact, err := s.purgeInfo(ctx, name, source.sequence)
	if err != nil || removed > 0 || exact {
		return err == nil && removed == 0, err
	}
	// An earlier attempt, whose reply was lost, may have removed it. That is
	// certain enough only if nobody has written the name since.
	now, err := s.record(ctx, name)
	if err == nil && now.sequence != 0 {
		err = s.js.Err.ObjectOutcomeUnknown
	}
	return false, err
}

// takeBack removes the copy of a rename, and the chunks that were spared for its sake.
func (s *Store) takeBack(ctx context.Context, name string, copied record) error {
	for pause := s.conflictPauses(); ; {
		now, err := s.record(ctx, name) // another rename may have noted its name there
		if err != nil || !now.uses(copied.info.NUID) || !slices.Contains(now.writes, copied.writes[0]) {
			return err // whoever replaced the copy has seen to the chunks
		}
		removed, exact, err := s.purgeInfo(ctx, name, now.sequence)
		switch {
		case err != nil:
			return err
		case removed > 0 && now.info.Chunks > 0:
			return s.purgeUnshared(ctx, now)
		case removed > 0, !exact:
			return nil
		}
		if err := pause(ctx); err != nil {
			return err
		}
	}
}

// AddLink makes name lead to obj.
func (s *Store) AddLink(ctx context.Context, name string, obj *Info) (*Info, error) {
	switch err := s.checkName(name, s.js.Err.NameRequired); {
	case err != nil:
		return nil, err
	case obj == nil || obj.Name == "":
		return nil, s.js.Err.ObjectRequired
	case obj.Deleted:
		return nil, s.js.Err.NoLinkToDeleted
	case obj.link() != nil:
		return nil, s.js.Err.NoLinkToLink
	}
	if err := cmp.Or(Kind.CheckName(s.js.Err, obj.Bucket), s.checkName(obj.Name, s.js.Err.ObjectRequired)); err != nil {
		return nil, err
	}
	return s.addLink(ctx, name, Link{Bucket: obj.Bucket, Name: obj.Name})
}

// AddBucketLink makes name lead to a bucket, unless its face has found fault with that.
func (s *Store) AddBucketLink(ctx context.Context, name, bucket string, fault error) (*Info, error) {
	if err := cmp.Or(s.checkName(name, s.js.Err.NameRequired), fault); err != nil {
		return nil, err
	}
	return s.addLink(ctx, name, Link{Bucket: bucket})
}

func (s *Store) addLink(ctx context.Context, name string, link Link) (*Info, error) {
	info := &Info{Meta: Meta{Name: name, Opts: &Options{Link: &link}}, Bucket: s.Name, NUID: nuid.Next()}
	err := s.write(ctx, func() error {
		_, err := s.commit(ctx, name, func(old record) (record, error) {
			if old.info != nil && old.info.link() == nil {
				return old, s.js.Err.ObjectAlreadyExists
			}
			return record{info: info}, nil
		})
		return err
	})
	if err != nil {
		return nil, err
	}
	info.ModTime = time.Now().UTC()
	return info, nil
}
