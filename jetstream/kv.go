package jetstream

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/hawser/hawser"
)

const (
	// KeyValueMaxHistory is the most revisions that a bucket can keep of a key.
	KeyValueMaxHistory = 64
	// AllKeys is the filter that matches every key.
	AllKeys = ">"
)

// KeyValue is a handle on one bucket. It is safe for concurrent use.
//
// A key is one or more tokens of A-Z a-z 0-9 _ / = and -, joined by dots. A
// filter may also have the tokens * and, last, >. Anything else gives
// ErrInvalidKey. Revisions count the writes to the whole bucket.
//
// A write that fails with hawser.ErrDisconnected, or because its context has
// ended, may have been stored.
type KeyValue interface {
	// Get returns the latest entry of key, or ErrKeyNotFound if there is none
	// or it is deleted. Any replica may answer, even one that lags.
	Get(ctx context.Context, key string) (KeyValueEntry, error)

	// GetRevision is Get for one revision of key, or with 0 for the latest.
	GetRevision(ctx context.Context, key string, revision uint64) (KeyValueEntry, error)

	// Put stores value, whatever key held before, and returns the revision.
	Put(ctx context.Context, key string, value []byte) (uint64, error)

	// PutString is Put for a string.
	PutString(ctx context.Context, key string, value string) (uint64, error)

	// Create is Put for a key that is absent or deleted. Otherwise its error
	// matches ErrKeyExists.
	Create(ctx context.Context, key string, value []byte, opts ...KVCreateOpt) (uint64, error)

	// Update is Put for a key that is at revision, or with 0 was never written.
	// Otherwise its error matches ErrKeyRevisionMismatch. It ends a KeyTTL.
	Update(ctx context.Context, key string, value []byte, revision uint64) (uint64, error)

	// Delete writes a marker that hides key. Its history stays.
	Delete(ctx context.Context, key string, opts ...KVDeleteOpt) error

	// Purge is Delete that also removes the history of key.
	Purge(ctx context.Context, key string, opts ...KVDeleteOpt) error

	// Watch delivers the latest entry of each key that the filter matches, then
	// nil, then each update. It lasts until Stop, or the end of ctx or of the
	// connection.
	Watch(ctx context.Context, keys string, opts ...WatchOpt) (KeyWatcher, error)

	// WatchAll is Watch for every key.
	WatchAll(ctx context.Context, opts ...WatchOpt) (KeyWatcher, error)

	// WatchFiltered is Watch for several filters, which must not overlap. With
	// none it watches every key.
	WatchFiltered(ctx context.Context, keys []string, opts ...WatchOpt) (KeyWatcher, error)

	// Keys returns the keys that are not deleted, sorted, or ErrNoKeysFound.
	// A key that exists all the while is among them, once. If the listing is
	// cut short, the error is one of those that WatchErr describes.
	Keys(ctx context.Context, opts ...WatchOpt) ([]string, error)

	// ListKeys is Keys on a channel, unsorted. An empty bucket is no error.
	ListKeys(ctx context.Context, opts ...WatchOpt) (KeyLister, error)

	// ListKeysFiltered is ListKeys for filters as in WatchFiltered.
	ListKeysFiltered(ctx context.Context, filters ...string) (KeyLister, error)

	// History returns the entries of a key or filter, oldest first and markers
	// included, or ErrKeyNotFound. It fails as Keys does if it is cut short.
	History(ctx context.Context, key string, opts ...WatchOpt) ([]KeyValueEntry, error)

	// Bucket returns the name of the bucket.
	Bucket() string

	// PurgeDeletes removes the history of each deleted key, and its marker too
	// if that is old enough. It spares whatever is written meanwhile.
	PurgeDeletes(ctx context.Context, opts ...KVPurgeOpt) error

	// Status asks the server for a report, which is a *KeyValueBucketStatus.
	Status(ctx context.Context) (KeyValueStatus, error)
}

// keyValue implements KeyValue.
type keyValue struct {
	js     *client
	bucket string
	stream *stream
	// A key is stored under one prefix, and written to another if the bucket is
	// a mirror or lies behind an API prefix.
	storedPrefix, writePrefix string
}

func (kv *keyValue) Bucket() string { return kv.bucket }

func (kv *keyValue) Get(ctx context.Context, key string) (KeyValueEntry, error) {
	return kv.GetRevision(ctx, key, 0)
}

func (kv *keyValue) GetRevision(ctx context.Context, key string, revision uint64) (KeyValueEntry, error) {
	entry, err := kv.read(ctx, key, revision)
	switch {
	case err != nil:
		return nil, err
	case entry.op != KeyValuePut:
		return nil, ErrKeyNotFound
	}
	return entry, nil
}

// read is GetRevision that returns markers too.
func (kv *keyValue) read(ctx context.Context, key string, revision uint64) (*kvEntry, error) {
	if !isKey(key) {
		return nil, ErrInvalidKey
	}
	subject, request := kv.storedPrefix+key, getMsgRequest{Sequence: revision}
	if revision == 0 {
		request.LastFor = subject
	}
	m, err := kv.stream.get(ctx, request)
	switch {
	case errors.Is(err, ErrMsgNotFound), err == nil && m.Subject != subject:
		return nil, ErrKeyNotFound
	case err != nil:
		return nil, err
	}
	return &kvEntry{bucket: kv.bucket, key: key, value: m.Data, revision: m.Sequence, created: m.Time, op: operationOf(m.Header)}, nil
}

func (kv *keyValue) Put(ctx context.Context, key string, value []byte) (uint64, error) {
	return kv.write(ctx, key, &hawser.Msg{Data: value})
}

func (kv *keyValue) PutString(ctx context.Context, key string, value string) (uint64, error) {
	return kv.Put(ctx, key, []byte(value))
}

func (kv *keyValue) Create(ctx context.Context, key string, value []byte, opts ...KVCreateOpt) (uint64, error) {
	o, err := parseCreateOpts(opts)
	if err != nil {
		return 0, err
	}
	ctx, cancel := kv.js.bound(ctx)
	defer cancel()
	over := func(revision uint64) (uint64, error) {
		return kv.write(ctx, key, &hawser.Msg{Data: value}, WithExpectLastSequencePerSubject(revision), WithMsgTTL(o.ttl))
	}
	revision, err := over(0)
	if !isConflict(err) {
		return revision, err
	}
	switch last, readErr := kv.read(ctx, key, 0); {
	case errors.Is(readErr, ErrKeyNotFound): // the rival write has not reached this replica
	case readErr != nil:
		return 0, readErr
	case last.op != KeyValuePut:
		revision, err = over(last.revision)
	}
	return revision, conflictAs(ErrKeyExists, err)
}

func (kv *keyValue) Update(ctx context.Context, key string, value []byte, revision uint64) (uint64, error) {
	revision, err := kv.write(ctx, key, &hawser.Msg{Data: value}, WithExpectLastSequencePerSubject(revision))
	return revision, conflictAs(ErrKeyRevisionMismatch, err)
}

func (kv *keyValue) Delete(ctx context.Context, key string, opts ...KVDeleteOpt) error {
	o, err := parseDeleteOpts(opts)
	switch {
	case err != nil:
		return err
	case o.ttl > 0: // the value would come back when the marker expired
		return ErrTTLOnDeleteNotSupported
	}
	return kv.mark(ctx, key, hawser.Header{kvOperationHeader: {kvDelete}}, o)
}

func (kv *keyValue) Purge(ctx context.Context, key string, opts ...KVDeleteOpt) error {
	o, err := parseDeleteOpts(opts)
	if err != nil {
		return err
	}
	return kv.mark(ctx, key, hawser.Header{kvOperationHeader: {kvPurge}, MsgRollup: {MsgRollupSubject}}, o)
}

func (kv *keyValue) mark(ctx context.Context, key string, marker hawser.Header, o kvDeleteOpts) error {
	opts := []PublishOpt{WithMsgTTL(o.ttl)}
	if o.revision != 0 {
		opts = append(opts, WithExpectLastSequencePerSubject(o.revision))
	}
	_, err := kv.write(ctx, key, &hawser.Msg{Header: marker}, opts...)
	return conflictAs(ErrKeyRevisionMismatch, err)
}

// write addresses m to key, and stores it.
func (kv *keyValue) write(ctx context.Context, key string, m *hawser.Msg, opts ...PublishOpt) (uint64, error) {
	if !isKey(key) {
		return 0, ErrInvalidKey
	}
	m.Subject = kv.writePrefix + key
	ack, err := kv.js.PublishMsg(ctx, m, opts...)
	if err != nil {
		return 0, err
	}
	return ack.Sequence, nil
}

func isConflict(err error) bool {
	e, ok := errors.AsType[*APIError](err)
	return ok && (e.ErrorCode == JSErrCodeStreamWrongLastSequence || e.ErrorCode == JSErrCodeStreamWrongLastSequenceConstant)
}

// conflictAs makes err match meaning too, if it is a failed expectation.
func conflictAs(meaning, err error) error {
	if isConflict(err) {
		return &conflictError{refusal: err, meaning: meaning}
	}
	return err
}

type conflictError struct{ refusal, meaning error }

func (e *conflictError) Error() string {
	return fmt.Sprintf("%v: %s", e.refusal, strings.TrimPrefix(e.meaning.Error(), "nats: "))
}

func (e *conflictError) Unwrap() []error { return []error{e.refusal, e.meaning} }

func isKey(key string) bool {
	for token := range strings.SplitSeq(key, ".") {
		if !isKeyToken(token) {
			return false
		}
	}
	return true
}

func isKeyFilter(filter string) bool {
	for token := range strings.SplitSeq(strings.TrimSuffix(filter, ".>"), ".") {
		if token != "*" && !isKeyToken(token) {
			return filter == AllKeys
		}
	}
	return true
}

func isKeyToken(token string) bool {
	for i := range len(token) {
		if b := token[i]; !isNameByte(b) && b != '/' && b != '=' {
			return false
		}
	}
	return token != ""
}
