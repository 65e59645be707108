package jetstream

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/hawser/hawser"
)

// maxReplicaLag is how long Create tries to learn what a key holds. A mirror
// with a filter or a TTL of its own may never have it.
const maxReplicaLag = 2 * time.Second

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
	if err := kv.checkEntryTTL(ctx, o.ttl); err != nil {
		return 0, err
	}
	// A refusal does not say whether the key holds a value or a marker. A read
	// does, but only if it has seen the revision that the leader had.
	var marker, atLeader uint64
	for pause, began := time.Duration(0), time.Now(); ; pause = max(2*pause, time.Millisecond) {
		revision, refusal := kv.write(ctx, key, &hawser.Msg{Data: value}, WithExpectLastSequencePerSubject(marker), WithMsgTTL(o.ttl))
		if !isConflict(refusal) {
			return revision, refusal
		}
		if atLeader == 0 || marker != 0 { // else a busy key would keep ahead of every read
			atLeader = lastSequenceIn(refusal)
		}
		marker = 0
		switch last, err := kv.read(ctx, key, 0); {
		case errors.Is(err, ErrKeyNotFound): // removed since, or yet to reach this replica
		case err != nil:
			return 0, err
		case last.revision < atLeader:
		case last.op == KeyValuePut:
			return 0, conflictAs(ErrKeyExists, refusal)
		default:
			marker = last.revision
		}
		if marker == 0 && pause > 0 && time.Since(began)+pause > maxReplicaLag {
			return 0, conflictAs(ErrKeyExists, refusal)
		}
		if err := kv.js.awaitRetry(ctx, pause); err != nil {
			return 0, err
		}
	}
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
	if err := kv.checkEntryTTL(ctx, o.ttl); err != nil {
		return err
	}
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
	switch {
	case err != nil:
		return 0, err
	case ack.Stream != kv.origin:
		return 0, fmt.Errorf("%w: stream %q took the write to %s, not %q", ErrInvalidJSAck, ack.Stream, m.Subject, kv.origin)
	}
	return ack.Sequence, nil
}

func isConflict(err error) bool {
	e, ok := errors.AsType[*APIError](err)
	return ok && (e.ErrorCode == JSErrCodeStreamWrongLastSequence || e.ErrorCode == JSErrCodeStreamWrongLastSequenceConstant)
}

// lastSequenceIn returns the sequence that ends the text of a conflict, or 0.
func lastSequenceIn(conflict error) uint64 {
	text := conflict.Error()
	sequence, _ := strconv.ParseUint(text[strings.LastIndexByte(text, ' ')+1:], 10, 64)
	return sequence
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
