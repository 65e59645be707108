package jetstream

import (
	"context"
	"encoding/base64"
	"errors"
	"strconv"
	"strings"

	"github.com/hawser/hawser"
)

// Headers of an info's message, which other clients ignore. Each is a list of words.
const (
	// writesHeader has the id of this write, and those of the writes before it.
	writesHeader = "Hawser-Writes"
	// sharedHeader has the encoded names that a rename may have left with the same chunks.
	sharedHeader = "Hawser-Shared-With"

	maxWrites = 8
)

// An objectRecord is the latest message on the info subject of a name.
type objectRecord struct {
	sequence   uint64      // 0 if there is none
	info       *ObjectInfo // nil if there is none, or it is unreadable
	writes     []string    // newest first, and at least one; the sequence stands in for a missing id
	sharedWith []string
}

// readable returns the info, even that of a deleted object.
func (r objectRecord) readable() (*ObjectInfo, error) {
	switch {
	case r.sequence == 0:
		return nil, ErrObjectNotFound
	case r.info == nil:
		return nil, ErrBadObjectMeta
	}
	return r.info, nil
}

func (r objectRecord) live() bool { return r.info != nil && !r.info.Deleted }

// uses reports whether the record is an object with the chunks of nuid.
func (r objectRecord) uses(nuid string) bool { return r.live() && r.info.NUID == nuid }

func (r objectRecord) header() hawser.Header {
	h := hawser.Header{MsgRollup: {MsgRollupSubject}, writesHeader: {strings.Join(r.writes, " ")}}
	var names []string
	for _, name := range r.sharedWith {
		names = append(names, encodeObjectName(name))
	}
	if names != nil {
		h.Set(sharedHeader, strings.Join(names, " "))
	}
	return h
}

func decodeObjectRecord(msg *RawStreamMsg) objectRecord {
	r := objectRecord{sequence: msg.Sequence, info: decodeObjectInfo(msg.Data, msg.Time), writes: strings.Fields(msg.Header.Get(writesHeader))}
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
func (s *objectStore) record(ctx context.Context, name string) (objectRecord, error) {
	msg, err := step(ctx, s.js, func(ctx context.Context) (*RawStreamMsg, error) {
		request := getMsgRequest{LastFor: s.infoSubject(name)}
		msg, err := s.leader.get(ctx, s.stream, request)
		if errors.Is(err, hawser.ErrPermissionViolation) {
			return s.stream.get(ctx, request)
		}
		return msg, err
	})
	switch {
	case errors.Is(err, ErrMsgNotFound):
		return decodeObjectRecord(new(RawStreamMsg)), nil
	case err != nil:
		return objectRecord{}, bare(err, ErrStreamNotFound)
	}
	return decodeObjectRecord(msg), nil
}

// usersOf returns those of names that are objects with the chunks of nuid.
func (s *objectStore) usersOf(ctx context.Context, nuid string, names []string) (users []string, _ error) {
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
