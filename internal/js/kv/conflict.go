package kv

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/js/publish"
)

// writeOver is write for a message that expects its key at base.
//
// A leader that has been replaced, and does not know yet, refuses a base that it has not seen,
// and sooner than its successor stores the same write. So the leader is asked about such a refusal.
func (b *Bucket) writeOver(ctx context.Context, key string, base uint64, m publish.Message) (uint64, error) {
	revision, refusal := b.write(ctx, key, m)
	if !b.namesRevisionBefore(refusal, base) {
		return revision, refusal
	}
	ctx, cancel := b.js.Bound(ctx)
	defer cancel()
	for failures := 1; ; failures++ {
		last, err := b.awaitOrigin(ctx, key)
		if err == nil && last.Sequence > base+1 {
			last, err = b.nextAfter(ctx, key, base)
		}
		switch {
		case isBarred(err), errors.Is(err, b.js.Err.StreamNotFound), err == b.js.Err.MsgNotFound:
			return 0, refusal // nothing speaks against it
		case err != nil:
			return 0, errUnconfirmed(key, err)
		case last.Sequence > base && isCopyOf(&last, &m, base):
			// Without an id, it may as well be that of another writer.
			return 0, errUnconfirmed(key, errors.New("the key has that value now"))
		case last.Sequence != base:
			return 0, refusal
		}
		if err := b.pauseAfter(ctx, failures); err != nil {
			return 0, errUnconfirmed(key, err)
		}
		// At most one copy is stored, since each expects base.
		revision, err = b.write(ctx, key, m)
		switch {
		case err == nil:
			return revision, nil
		case !b.js.Err.IsConflict(err):
			return 0, errUnconfirmed(key, err)
		}
	}
}

// namesRevisionBefore reports whether err is the conflict of a node that has not seen base.
// One with a write in flight names none, and is too common to be doubted.
func (b *Bucket) namesRevisionBefore(err error, base uint64) bool {
	return err != nil && b.js.Err.IsConflict(err) && !b.js.Err.HasCode(err, api.CodeWriteInFlight) &&
		lastSequenceIn(err) < base && b.isClustered()
}

// awaitOrigin returns the key's latest revision at the leader, through an election.
func (b *Bucket) awaitOrigin(ctx context.Context, key string) (api.StoredMsg, error) {
	return b.awaitRead(ctx, func(ctx context.Context) (api.StoredMsg, error) {
		m, err := b.askOrigin(ctx, key, 0)
		if isBarred(err) { // which is no outage, and shows no revision
			return api.StoredMsg{}, nil
		}
		return m, err
	})
}

// isCopyOf reports whether stored is what m would be, if it had followed base.
func isCopyOf(stored *api.StoredMsg, m *publish.Message, base uint64) bool {
	return stored.Header.Get(api.HeaderExpectedSubject) == strconv.FormatUint(base, 10) &&
		stored.Header.Get(api.HeaderMsgID) == "" && operationOf(stored.Header) == operationOf(m.Header) && bytes.Equal(stored.Data, m.Data)
}

// errUnconfirmed matches the error of any other write whose ack has not come.
func errUnconfirmed(key string, cause error) error {
	const text = "nats: the write to key %q may be stored, though a node that lags has refused it"
	if errors.Is(cause, context.DeadlineExceeded) || errors.Is(cause, context.Canceled) {
		return fmt.Errorf(text+": %w", key, cause)
	}
	return fmt.Errorf(text+" (%w), and no ack has come: %w", key, cause, context.DeadlineExceeded)
}
