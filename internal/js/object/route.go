package object

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nuid"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/js/publish"
)

// ingestLag is how long a stream may take to store a message that reached its
// server ahead of an API request.
const ingestLag = 250 * time.Millisecond

// A route says where the writes to a bucket go, and who else may receive them.
//
// Servers keep the API and KV apart across a leaf node link, but not the subjects
// of objects. So a namesake, a bucket of the same name beyond such a link, stores
// and answers the same messages, and its refusals do not say whose they are.
type route struct {
	prefix string // of the subjects that are written to

	domain     string // that the bucket's acks carry
	infoDenied bool   // so the domain is unknown
	exposed    bool   // the set-up is one in which there can be a namesake
	imported   bool   // from another account, which may pass on only the first answer to a message
}

// isForeign reports whether ack is certainly another stream's.
func (r *route) isForeign(ack *publish.Ack) bool { return !r.infoDenied && ack.Domain != r.domain }

// route finds the route once, and again after forgetRoute.
func (s *Store) route(ctx context.Context) (*route, error) {
	if r := s.knownRoute.Load(); r != nil {
		return r, nil
	}
	info, err := s.streamInfo(ctx, "") // the reply to a create does not have the domain
	return s.learnRoute(ctx, info, err)
}

// learnRoute takes the outcome of a request for the stream's info.
func (s *Store) learnRoute(ctx context.Context, info *api.StreamInfo, err error) (*route, error) {
	r := new(route)
	switch {
	case errors.Is(err, core.ErrPermissionViolation):
		r.infoDenied = true
	case err != nil:
		return nil, err
	default:
		r.domain = info.Domain
	}
	if s.js.Prefix != api.DefaultPrefix {
		if r.prefix, err = step(ctx, s.js, s.findPrefix); err != nil {
			return nil, err
		}
	}
	r.exposed = r.domain != "" || r.prefix == "" && s.js.Prefix != api.DefaultPrefix
	r.imported = r.domain == "" && s.js.Prefix != api.DefaultPrefix
	s.knownRoute.Store(r)
	return r, nil
}

// knownPrefix returns the route's prefix, if that needs no request.
func (s *Store) knownPrefix() (prefix string, known bool) {
	if r := s.knownRoute.Load(); r != nil {
		return r.prefix, true
	}
	return "", s.js.Prefix == api.DefaultPrefix
}

// forgetRoute follows a failed write, whose route may have been found in an election.
func (s *Store) forgetRoute() {
	if s.js.Prefix != api.DefaultPrefix {
		s.knownRoute.Store(nil)
	}
}

// findPrefix returns the API prefix if a stream listens under it, and else "".
// An account may import a bucket's subjects either way, and a domain maps none.
func (s *Store) findPrefix(ctx context.Context) (string, error) {
	type answer struct {
		prefix string
		err    error
	}
	answers := make(chan answer, 2)
	for _, prefix := range []string{s.js.Prefix, ""} {
		call, err := s.js.Conn.Start(context.Background(), probe(prefix+chunkPrefix(s.Name)+nuid.Next()), core.CallOptions{Origin: core.InBackground}, func(_ core.Msg, err error) {
			answers <- answer{prefix, err}
		})
		if err != nil {
			return "", err
		}
		defer call.Cancel()
	}
	// The API swallows what it does not know, so the prefix may never answer.
	var overdue <-chan time.Time
	failure := s.js.Err.NoStreamResponse
	for range 2 {
		select {
		case a := <-answers:
			switch {
			case a.err == nil && a.prefix != "":
				return a.prefix, nil
			case a.err == nil: // perhaps a nearer namesake, so go the bucket's distance
				if _, err := s.js.StreamInfo(ctx, s.Stream.Name, api.InfoRequest{}); err != nil {
					return "", err
				}
				overdue = time.After(ingestLag)
			case a.err == core.ErrDisconnected, a.err == core.ErrConnectionClosed:
				return "", a.err
			case a.err != core.ErrNoResponders:
				failure = a.err
			}
		case <-overdue:
		case <-ctx.Done():
			return "", ctx.Err()
		}
	}
	if overdue != nil {
		return "", nil
	}
	return "", failure
}

// probe returns a message that every stream refuses.
func probe(subject string) core.Msg {
	return core.Msg{Subject: subject, Header: core.Header{api.HeaderExpectedStream: {"-"}}}
}

// noteNamesake records that another stream has answered a write, and reports it once.
func (s *Store) noteNamesake() {
	if !s.hasNamesake.Swap(true) {
		s.js.Conn.Report(fmt.Errorf("nats: another stream receives the writes to object store %q too, "+
			"probably a bucket of that name across a leaf node link; rename one, or deny $O.> on the link", s.Name))
	}
}

// awaitIngest polls until stored says so, for at most ingestLag. It follows an
// answer that may be a namesake's, and so ahead of the bucket's own.
func (s *Store) awaitIngest(ctx context.Context, stored func() (bool, error)) error {
	for pause := ingestLag / 64; ; pause *= 2 {
		if done, err := stored(); done || err != nil || pause > ingestLag/2 {
			return err
		}
		if err := s.js.Sleep(ctx, pause); err != nil {
			return err
		}
	}
}
