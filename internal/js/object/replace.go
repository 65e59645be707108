package object

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/nats-io/nuid"

	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/js/publish"
)

// guardedRounds is how often a write yields to a busy bucket, for the sake of a
// namesake that nobody has heard from.
const guardedRounds = 3

// A replacement is one conditional write of an info. The condition lets at most
// one copy in, so it is safe to send more. An answer may be a namesake's, or one
// to a later copy, so unless the check accounts for it, the bucket's own record
// says what became of the write.
type replacement struct {
	store     *Store
	route     *route
	check     *check
	name      string
	old, next record
	msg       publish.Message

	sent     int          // copies
	ack      *publish.Ack // the first that may be the bucket's own
	refused  bool         // the first copy was
	silences int          // copies without an answer
	doubt    error        // of the first of those
}

// replace stores next if the latest message for name is still c.old, and else
// returns errOvertaken. If next has been replaced in turn, the sequence that it
// comes back with is no later than its own.
func (s *Store) replace(ctx context.Context, name string, c *check, next record) (record, error) {
	route, err := s.route(ctx)
	if err != nil {
		return next, err
	}
	info := *next.info
	info.ModTime = time.Time{} // readers take the message's timestamp
	data, err := json.Marshal(info)
	if err != nil {
		return next, err
	}
	next.writes = append([]string{nuid.Next()}, c.old.writes[:min(len(c.old.writes), maxWrites-1)]...)
	r := &replacement{
		store: s, route: route, check: c, name: name, old: c.old, next: next,
		msg: publish.New(route.prefix+s.infoSubject(name), next.header(), data),
	}
	next.sequence, err = r.run(ctx)
	if err != nil && err != errOvertaken {
		s.forgetRoute()
	}
	return next, err
}

func (r *replacement) run(ctx context.Context) (sequence uint64, _ error) {
	for pause := r.store.conflictPauses(); ; {
		msg, err := r.conditional(ctx)
		switch {
		case r.sent == 0:
			if err = cmp.Or(err, ctx.Err()); err != nil {
				return 0, err
			}
			// To give up on a write that is under way would leave its fate unknown.
			ctx = context.WithoutCancel(ctx)
		case err != nil:
			return 0, r.unknown(err)
		case msg.Header[api.HeaderExpectedLast] != nil:
			// That sequence may be an earlier copy's own, and fit a namesake that has refused it.
			if sequence, decided, err := r.verify(ctx, nil); decided {
				return sequence, err
			}
		}

		err = r.send(ctx, msg)
		switch {
		case r.check.accept(r.route, r.ack):
			return r.ack.Sequence, nil
		case r.store.js.Err.WasUnheard(err) && r.sent == 1:
			return 0, err
		case err == nil, r.store.js.Err.IsRefusal(err):
			if sequence, decided, err := r.verify(ctx, err); decided {
				return sequence, err
			}
		default:
			r.doubt = cmp.Or(r.doubt, err)
			r.silences++
			if r.silences > 1 {
				return 0, r.unknown(err)
			}
		}
		if err := pause(ctx); err != nil {
			return 0, r.unknown(err)
		}
	}
}

// conditional adds the bucket's last sequence where a namesake may listen. The
// name's sequence alone can be the same there, and its object would be replaced.
// That sequence also keeps an info out of a bucket that lacks its presumed chunk.
func (r *replacement) conditional(ctx context.Context) (publish.Message, error) {
	msg := r.msg
	msg.Expect(api.HeaderExpectedSubject, r.old.sequence)
	c, hasNamesake := r.check, r.store.hasNamesake.Load()
	if c.stream != nil && !hasNamesake && (r.route.exposed || c.presumed != "") {
		msg.Expect(api.HeaderExpectedLast, c.lastSeq)
		return msg, nil
	}
	if err := c.confirm(ctx); err != nil {
		return msg, err
	}
	if guard := r.route.exposed && (r.sent < guardedRounds || c.answers.Load() > 1) || hasNamesake; !guard || r.route.infoDenied {
		return msg, nil
	}
	info, err := r.store.streamInfo(ctx, "")
	if err == nil {
		msg.Expect(api.HeaderExpectedLast, info.State.LastSeq)
	}
	return msg, err
}

func (r *replacement) send(ctx context.Context, msg publish.Message) error {
	js := r.store.js
	ack, err := step(ctx, js, func(ctx context.Context) (*publish.Ack, error) { return publish.Sync(ctx, js, msg) })
	r.sent++
	r.refused = r.sent == 1 && js.Err.IsRefusal(err)
	if err == nil && r.route.isForeign(ack) {
		r.store.noteNamesake()
	} else if r.ack == nil {
		r.ack = ack
	}
	return err
}

// verify reads the record after an answer. Undecided, the write is to be sent again.
func (r *replacement) verify(ctx context.Context, refusal error) (sequence uint64, decided bool, _ error) {
	s := r.store
	e := evidence{lastingRefusal: refusal != nil && !s.js.Err.IsConflict(refusal)}
	e.readErr = s.awaitIngest(ctx, func() (_ bool, err error) {
		e.now, err = s.record(ctx, r.name)
		return r.changedIn(e.now) || !e.lastingRefusal, err
	})
	e.hasNamesake = s.hasNamesake.Load()
	switch r.judge(e) {
	case writeNotSeen:
		return 0, false, nil
	case writeIsLatest:
		if r.refused || r.ack != nil && r.ack.Sequence != e.now.sequence {
			s.noteNamesake()
		}
		return e.now.sequence, true, nil
	case writeReplaced:
		return r.old.sequence, true, nil
	case writeAcked:
		return r.ack.Sequence, true, nil
	case writeOvertaken:
		return 0, true, errOvertaken
	case writeRefused:
		return 0, true, refusal
	}
	return 0, true, r.unknown(cmp.Or(e.readErr, refusal, errOvertaken))
}

// evidence is what verify has found out.
type evidence struct {
	now            record
	readErr        error // why now is not known
	lastingRefusal bool  // the answer was a refusal, and not for a conflict
	hasNamesake    bool
}

// A writeOutcome is what became of a write.
type writeOutcome uint8

const (
	writeUnknown   writeOutcome = iota
	writeNotSeen                // the record is as before, and another copy may get in
	writeIsLatest               // it is the record
	writeReplaced               // it was stored, and so was a later one
	writeAcked                  // it was stored, though only its ack says so
	writeOvertaken              // another write took its place
	writeRefused                // by the bucket itself
)

// changedIn ignores a lower sequence, which comes from a replica that lags. A rename leaves none.
func (r *replacement) changedIn(now record) bool {
	return now.sequence > r.old.sequence || now.sequence == 0 && r.old.sequence != 0
}

// judge has no I/O, and changes nothing.
func (r *replacement) judge(e evidence) writeOutcome {
	changed := e.readErr == nil && r.changedIn(e.now)
	switch position := slices.Index(e.now.writes, r.next.writes[0]); {
	case changed && position == 0:
		return writeIsLatest
	case changed && position > 0:
		return writeReplaced
	case changed && e.now.sequence != 0 && slices.Contains(e.now.writes, r.old.writes[0]):
		return writeOvertaken
	case e.readErr == nil && !changed && !e.lastingRefusal:
		return writeNotSeen
	}

	// The record does not say, so the answers must: if they can only be the bucket's.
	switch acked := r.ack != nil && (!e.hasNamesake || r.route.domain != ""); {
	case acked && changed:
		return writeReplaced
	case acked && e.readErr != nil && r.sent == 1:
		return writeAcked
	case e.hasNamesake, r.ack != nil, r.doubt != nil, e.readErr != nil:
		return writeUnknown
	case changed:
		return writeOvertaken
	}
	return writeRefused
}

func (r *replacement) unknown(cause error) error {
	return r.store.outcomeUnknown(cmp.Or(r.doubt, cause))
}
