package object

import (
	"cmp"
	"context"
	"fmt"

	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/js/publish"
)

// lookUpBucket goes beside the first chunks. So a missing bucket, or no right to
// read it, shows before more than one window of data is sent.
func (u *upload) lookUpBucket(ctx context.Context) (err error) {
	if u.route != nil {
		return nil
	}
	c := cmp.Or(u.check, &check{store: u.store})
	if err = c.read(ctx, u.info.Name, u.subject); err == nil {
		u.route, err = u.store.route(ctx)
	}
	u.noBucket = err == u.store.js.Err.StreamNotFound
	return err
}

// settleByCheck reports whether no count is needed, thanks to the check that went beside an only chunk.
func (u *upload) settleByCheck() bool {
	switch c := u.check; {
	case c == nil:
		return false
	case u.info.Chunks == 0:
		return true
	case u.resent, u.refusal != nil, u.links != u.store.js.Conn.Reconnects():
		return false
	case u.route.infoDenied:
		return true // as in checkCount
	case c.stream == nil:
		return false
	case c.stream.State.Subjects[u.subject] == 1 && (u.lastAck == nil || u.lastAck.Sequence <= c.lastSeq):
		return true // lastSeq includes the chunk; a server counts subjects only after it has read that
	case keepsWhatItAcks(&c.stream.Config) && c.accept(u.route, u.lastAck):
		c.presumed = u.subject
		return true
	}
	return false
}

// keepsWhatItAcks is true of a bucket's stream, unless someone has edited it.
func keepsWhatItAcks(cfg *api.StreamSettings) bool {
	return cfg.Retention == "limits" && cfg.Discard == "new" && cfg.SubjectTransform == nil
}

// checkOrder cannot compare a namesake's sequences with the bucket's, so after a
// resend it needs the bucket's own ack for each chunk.
func (u *upload) checkOrder(ack *publish.Ack) error {
	overtook := false
	if u.route.isForeign(ack) {
		u.store.noteNamesake()
		u.foreign = true
	} else {
		overtook = u.lastAck != nil && ack.Sequence <= u.lastAck.Sequence
		u.lastAck = ack
	}
	if overtook || u.resent && u.foreign {
		return u.orderError()
	}
	return nil
}

// checkCount finds what acks do not show: a chunk that was resent on a new link,
// one that a purge or the bucket's TTL has removed since, and whose refusal it was.
func (u *upload) checkCount(ctx context.Context) error {
	u.dropCheck()
	if u.route.infoDenied && !u.resent && u.refusal == nil {
		return nil // it may not count, and the acks show nothing amiss
	}
	sent := uint64(u.info.Chunks)
	var held uint64
	for grown := true; grown && held < sent; {
		before := held
		err := u.store.awaitIngest(ctx, func() (_ bool, err error) {
			held, err = u.count(ctx)
			grown = held > before
			return grown, err
		})
		if err != nil {
			return cmp.Or(u.refusal, err)
		}
	}
	switch {
	case held != sent:
		return cmp.Or(u.refusal, u.store.incomplete(held, sent))
	case u.refusal != nil && u.resent:
		return u.orderError()
	case u.refusal != nil:
		u.store.noteNamesake()
		u.refusal, u.done = nil, u.info.Size
		u.progress(u.done, u.total)
	}
	return nil
}

// count has the check for the info's write go beside it.
func (u *upload) count(ctx context.Context) (uint64, error) {
	u.dropCheck()
	u.check = u.store.startCheck()
	if err := u.check.read(ctx, u.info.Name, u.subject); err != nil {
		return 0, err
	}
	if u.check.stream == nil { // it is denied, as this says
		return u.store.countChunks(ctx, u.subject)
	}
	return u.check.stream.State.Subjects[u.subject], nil
}

func (u *upload) dropCheck() {
	u.check.stop()
	u.check = nil
}

func (s *Store) incomplete(held, sent uint64) error {
	return fmt.Errorf("%w: the bucket holds %d chunks, not %d", s.js.Err.ObjectIncomplete, held, sent)
}

func (u *upload) orderError() error {
	return fmt.Errorf("%w: a chunk may have overtaken one that had to be sent again", u.store.js.Err.ObjectIncomplete)
}
