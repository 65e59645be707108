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
// to a later copy, so the bucket's own record says what became of the write.
type replacement struct {
	store     *Store
	route     *route
	name      string
	old, next record
	msg       publish.Message

	sent     int          // copies
	ack      *publish.Ack // the first that may be the bucket's own
	refused  bool         // the first copy was
	silences int          // copies without an answer
	doubt    error        // of the first of those
}

// replace stores next if the latest message for name is still old, and else
// returns errOvertaken. If next has been replaced in turn, the sequence that it
// comes back with is no later than its own.
func (s *Store) replace(ctx context.Context, name string, old, next record) (record, error) {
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
	next.writes = append([]string{nuid.Next()}, old.writes[:min(len(old.writes), maxWrites-1)]...)
	r := &replacement{
		store: s, route: route, name: name, old: old, next: next,
		msg: publish.New(route.prefix+s.infoSubject(name), next.header(), data),
	}
	if next.sequence, err = r.run(ctx); err != nil && err != errOvertaken {
		s.forgetRoute()
	}
	return next, err
}

func (r *replacement) run(ctx context.Context) (sequence uint64, _ error) {
	for pause := r.store.conflictPauses(); ; {
		msg, err := r.conditional(ctx)
		if r.sent == 0 {
			if err = cmp.Or(err, ctx.Err()); err != nil {
				return 0, err
			}
			// To give up on a write that is under way would leave its fate unknown.
			ctx = context.WithoutCancel(ctx)
		} else if err != nil {
			return 0, r.unknown(err)
		}

		switch err := r.send(ctx, msg); {
		case r.store.js.Err.WasUnheard(err) && r.sent == 1:
			return 0, err
		case err == nil, r.store.js.Err.IsRefusal(err):
			if sequence, decided, err := r.verify(ctx, err); decided {
				return sequence, err
			}
		default:
			r.doubt = cmp.Or(r.doubt, err)
			if r.silences++; r.silences > 1 {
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
func (r *replacement) conditional(ctx context.Context) (publish.Message, error) {
	msg := r.msg
	msg.Expect(api.HeaderExpectedSubject, r.old.sequence)
	if guard := r.route.exposed && r.sent < guardedRounds || r.store.hasNamesake.Load(); !guard || r.route.infoDenied {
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
	s, lasting := r.store, refusal != nil && !r.store.js.Err.IsConflict(refusal)
	var now record
	var changed bool
	err := s.awaitIngest(ctx, func() (_ bool, err error) {
		now, err = s.record(ctx, r.name)
		// A lower sequence comes from a replica that lags, and none from a rename.
		changed = err == nil && (now.sequence > r.old.sequence || now.sequence == 0 && r.old.sequence != 0)
		return changed || !lasting, err
	})
	switch id := r.next.writes[0]; {
	case changed && slices.Contains(now.writes, id):
		if sequence = now.sequence; now.writes[0] != id {
			return r.old.sequence, true, nil
		}
		if r.refused || r.ack != nil && r.ack.Sequence != sequence {
			s.noteNamesake()
		}
		return sequence, true, nil
	case changed && now.sequence != 0 && slices.Contains(now.writes, r.old.writes[0]):
		return 0, true, errOvertaken
	case err == nil && !changed && !lasting:
		return 0, false, nil
	}

	// The record does not tell, so the answers must: if they can only be the bucket's.
	alone := !s.hasNamesake.Load()
	switch acked := r.ack != nil && (alone || r.route.domain != ""); {
	case acked && changed:
		return r.old.sequence, true, nil
	case acked && err != nil && r.sent == 1:
		return r.ack.Sequence, true, nil
	case !alone, r.ack != nil, r.doubt != nil, err != nil:
		return 0, true, r.unknown(cmp.Or(err, refusal, errOvertaken))
	case changed:
		return 0, true, errOvertaken
	}
	return 0, true, refusal
}

func (r *replacement) unknown(cause error) error {
	return r.store.outcomeUnknown(cmp.Or(r.doubt, cause))
}
