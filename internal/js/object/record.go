package object

import (
	"context"
	"encoding/base64"
	"errors"
	"math/rand/v2"
	"strconv"
	"strings"
	"time"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
)

// Headers of an info's message, which other clients ignore. Each is a list of words.
const (
	// writesHeader has the id of this write, and those of the writes before it.
	writesHeader = "Hawser-Writes"
	// sharedHeader has the encoded names that a rename may have left with the same chunks.
	sharedHeader = "Hawser-Shared-With"

	maxWrites = 8
)

// A record is the latest message on the info subject of a name.
type record struct {
	sequence   uint64   // 0 if there is none
	info       *Info    // nil if there is none, or it is unreadable
	writes     []string // newest first, and at least one; the sequence stands in for a missing id
	sharedWith []string
}

// readable returns the info, even that of a deleted object.
func (r record) readable(errs *api.Errors) (*Info, error) {
	switch {
	case r.sequence == 0:
		return nil, errs.ObjectNotFound
	case r.info == nil:
		return nil, errs.BadObjectMeta
	}
	return r.info, nil
}

func (r record) live() bool { return r.info != nil && !r.info.Deleted }

// uses reports whether the record is an object with the chunks of nuid.
func (r record) uses(nuid string) bool { return r.live() && r.info.NUID == nuid }

func (r record) header() core.Header {
	h := core.Header{api.HeaderRollup: {"sub"}, writesHeader: {strings.Join(r.writes, " ")}}
	var names []string
	for _, name := range r.sharedWith {
		names = append(names, encodeName(name))
	}
	if names != nil {
		h[sharedHeader] = []string{strings.Join(names, " ")}
	}
	return h
}

func decodeRecord(msg api.StoredMsg) record {
	r := record{sequence: msg.Sequence, info: decodeInfo(msg.Data, msg.Time), writes: strings.Fields(msg.Header.Get(writesHeader))}
	if len(r.writes) == 0 {
		r.writes = []string{strconv.FormatUint(msg.Sequence, 10)}
	}
	for word := range strings.FieldsSeq(msg.Header.Get(sharedHeader)) {
		if name, err := base64.URLEncoding.DecodeString(word); err == nil {
			r.sharedWith = append(r.sharedWith, string(name))
		}
	}
	return r
}

// record asks the leader, since a replica that lags would name chunks that are
// gone. A user who may only use direct gets makes do with those.
func (s *Store) record(ctx context.Context, name string) (record, error) {
	msg, err := step(ctx, s.js, func(ctx context.Context) (api.StoredMsg, error) {
		request := api.GetRequest{LastFor: s.infoSubject(name)}
		msg, err := s.Stream.GetFromLeader(ctx, request)
		if errors.Is(err, core.ErrPermissionViolation) || err == core.ErrNoResponders { // denied, or not imported
			return s.Stream.Get(ctx, request)
		}
		return msg, err
	})
	if err != nil && !errors.Is(err, s.js.Err.MsgNotFound) {
		return record{}, api.Bare(err, s.js.Err.StreamNotFound)
	}
	return decodeRecord(msg), nil
}

// usersOf returns those of names that are objects with the chunks of nuid.
func (s *Store) usersOf(ctx context.Context, nuid string, names []string) (users []string, _ error) {
	for _, name := range names {
		record, err := s.record(ctx, name)
		if err != nil {
			return nil, err
		}
		if record.uses(nuid) {
			users = append(users, name)
		}
	}
	return users, nil
}

const (
	// maxConflictPause, and a round trip, spreads out the writers that race for one name.
	maxConflictPause = 5 * time.Millisecond
	// minConflictRounds is for a link so slow that one round takes a default timeout.
	minConflictRounds = 16
)

// errOvertaken says that another writer was first, and that nothing was stored.
var errOvertaken = errors.New("nats: another write to the object came first")

// A committed record took the place of old.
type committed struct {
	record
	old record
	// unused says that old's chunks are left over, unless a rename is under way.
	unused bool
}

// commit stores the record that next derives from the present one. The write is
// conditional, so each version is replaced by exactly one writer, which is then
// the one to purge its chunks.
//
// After an error nothing was stored, unless it matches ErrObjectOutcomeUnknown.
func (s *Store) commit(ctx context.Context, name string, next func(old record) (record, error)) (committed, error) {
	return s.commitAfter(ctx, name, nil, next)
}

// commitAfter is commit for a caller that may have made the first check.
func (s *Store) commitAfter(ctx context.Context, name string, first *check, next func(old record) (record, error)) (committed, error) {
	for pause := s.conflictPauses(); ; first = nil {
		if done, err := s.tryCommit(ctx, name, first, next); err != errOvertaken {
			return done, err
		}
		if err := first.confirm(ctx); err != nil {
			return committed{}, err
		}
		if err := pause(ctx); err != nil {
			return committed{}, err
		}
	}
}

func (s *Store) tryCommit(ctx context.Context, name string, c *check, next func(old record) (record, error)) (_ committed, err error) {
	if c == nil {
		c = s.startCheck()
		defer c.stop()
		if err := c.read(ctx, name, ""); err != nil {
			return committed{}, err
		}
	}
	done := committed{old: c.old}
	if done.record, err = next(c.old); err != nil {
		return committed{}, err
	}
	// A rename of any name that shares these chunks rewrites old first, so what
	// is found here still holds if the write succeeds.
	if c.old.live() && !done.uses(c.old.info.NUID) {
		users, err := s.usersOf(ctx, c.old.info.NUID, c.old.sharedWith)
		if err != nil {
			return committed{}, err
		}
		done.unused = len(users) == 0
	}
	done.record, err = s.replace(ctx, name, c, done.record)
	return done, err
}

// conflictPauses returns what a loop calls between the rounds that it loses to
// other writers. That fails once they have gone on for the default timeout.
func (s *Store) conflictPauses() func(context.Context) error {
	began, rounds := time.Now(), 0
	return func(ctx context.Context) error {
		rounds++
		if rounds > minConflictRounds && time.Since(began) > s.js.Timeout {
			return stalled(s.js.Timeout)
		}
		return s.js.Sleep(ctx, rand.N(maxConflictPause+s.js.Conn.Link().LeastRTT))
	}
}
