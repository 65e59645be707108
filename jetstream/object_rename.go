package jetstream

import (
	"context"
	"fmt"
	"slices"
)

// rename copies an info to its new name, and purges the original. If another
// writer gets to the original first, it takes the copy back and returns errOvertaken.
func (s *objectStore) rename(ctx context.Context, name string, meta ObjectMeta) error {
	source, err := s.record(ctx, name)
	if err != nil {
		return err
	}
	renamed, err := source.withMeta(meta)
	if err != nil {
		return err
	}
	vacant := func(target objectRecord) (objectRecord, error) {
		if target.live() {
			return target, ErrObjectAlreadyExists
		}
		return renamed, nil
	}
	if source.info.Chunks > 0 {
		target, err := s.record(ctx, meta.Name)
		if err == nil {
			_, err = vacant(target) // before anything is written
		}
		if err == nil {
			source, renamed.sharedWith, err = s.share(ctx, name, source, meta.Name)
		}
		if err != nil {
			return err
		}
	}
	copied, err := s.commit(ctx, meta.Name, vacant)
	if err != nil {
		return err
	}

	ctx = context.WithoutCancel(ctx)
	overtaken, err := s.removeOriginal(ctx, name, source)
	if overtaken {
		err = s.takeBack(ctx, meta.Name, copied.objectRecord)
	}
	switch {
	case err != nil:
		return fmt.Errorf("nats: the rename is half done, so %q and %q may share their data: %w", name, meta.Name, err)
	case overtaken:
		return errOvertaken
	}
	return nil
}

// share notes newName in each info that has the chunks of source, and returns
// their names. Wherever the rename is cut, a writer of one then knows of the others.
func (s *objectStore) share(ctx context.Context, name string, source objectRecord, newName string) (_ objectRecord, users []string, err error) {
	if users, err = s.usersOf(ctx, source.info.NUID, source.sharedWith); err != nil {
		return source, nil, err
	}
	users = append(slices.DeleteFunc(users, func(user string) bool { return user == name }), name)
	var noted objectRecord
	for i, user := range users {
		old := source
		if user != name {
			if old, err = s.record(ctx, user); err != nil {
				return source, nil, err
			}
			if !old.uses(source.info.NUID) {
				return source, nil, errOvertaken
			}
		}
		others := slices.Concat(users[:i], users[i+1:], []string{newName})
		if noted, err = s.replace(ctx, user, old, objectRecord{info: old.info, sharedWith: others}); err != nil {
			return source, nil, err
		}
	}
	return noted, users, nil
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

// takeBack removes the copy of a rename, and the chunks that were spared for its sake.
func (s *objectStore) takeBack(ctx context.Context, name string, copied objectRecord) error {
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
