package ordered

import (
	"context"
	"sync"
	"time"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
)

// A server has one queue for the API requests of all clients, and drops them all when
// that overflows. So the readers of a connection take turns, and share what they ask.
const (
	maxTurns       = 128
	maxStreamTurns = 32 // so that a stream that does not answer leaves turns for the others

	// maxGather is how long a question waits for the answer to the one before it.
	maxGather = 100 * time.Millisecond

	// maxRemembered bounds the streams whose latest state a connection keeps.
	maxRemembered = 256
)

// sharedStreams is what the readers of one connection share.
type sharedStreams struct {
	mu      sync.Mutex
	turns   chan struct{}
	streams map[string]*sharedStream // by API prefix and name, while they have users
	latest  map[string]*Stream       // likewise, but kept for later readers; nil if stream info is denied
}

type sharedStream struct {
	all   *sharedStreams
	turns chan struct{}

	// Guarded by all.mu.
	users        int
	sent, unsent *question // either may be nil
}

// A question is a request for stream info. Its first caller asks for all.
type question struct {
	done chan struct{} // closed once the rest is set

	answered bool // false if that caller gave up
	info     *streamInfo
	err      error
	errs     *api.Errors // the table that err is from
}

// share returns the stream's shared state, which lasts until leave is called.
func (a *API) share() (_ *sharedStream, leave func()) {
	all, key := core.SharedBy[sharedStreams](a.Client.Conn), a.Client.Prefix+a.StreamName
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.streams == nil {
		all.streams, all.turns = map[string]*sharedStream{}, make(chan struct{}, maxTurns)
	}
	s := all.streams[key]
	if s == nil {
		s = &sharedStream{all: all, turns: make(chan struct{}, maxStreamTurns)}
		all.streams[key] = s
	}
	s.users++
	return s, func() {
		all.mu.Lock()
		defer all.mu.Unlock()
		s.users--
		if s.users == 0 {
			delete(all.streams, key)
		}
	}
}

func (a *API) remember(s *Stream) {
	all, key := core.SharedBy[sharedStreams](a.Client.Conn), a.Client.Prefix+a.StreamName
	all.mu.Lock()
	defer all.mu.Unlock()
	if _, known := all.latest[key]; all.latest == nil || !known && len(all.latest) == maxRemembered {
		all.latest = map[string]*Stream{}
	}
	all.latest[key] = s
}

// Expected implements Source. It takes a stream that the connection has not seen for one
// with limits, and in a cluster with replicas.
func (a *API) Expected() *Stream {
	link, all := a.Client.Conn.Link(), core.SharedBy[sharedStreams](a.Client.Conn)
	all.mu.Lock()
	latest, known := all.latest[a.Client.Prefix+a.StreamName]
	all.mu.Unlock()
	var s Stream
	switch {
	case latest != nil:
		s = *latest
	case known:
		return nil
	case link.Clustered:
		s.Clustered, s.Followers = true, make([]Follower, 1)
	}
	s.Latency = link.RTT
	return &s
}

// AwaitTurn implements Source. It fails with ErrDisconnected if there is no link by then.
func (a *API) AwaitTurn(ctx context.Context) (end func(), err error) {
	s, leave := a.share()
	var taken []chan struct{}
	end = func() {
		for _, turns := range taken {
			<-turns
		}
		leave()
	}
	for _, turns := range []chan struct{}{s.turns, s.all.turns} {
		select {
		case turns <- struct{}{}:
			taken = append(taken, turns)
		case <-ctx.Done():
			end()
			return nil, ctx.Err()
		}
	}
	if !a.Client.Conn.Link().Up {
		end()
		return nil, core.ErrDisconnected
	}
	return end, nil
}

// askShared is askLeader for many callers. They join only a question that has not been
// sent, so its answer is as fresh as their own would be.
func (a *API) askShared(ctx context.Context) (*streamInfo, error) {
	s, leave := a.share()
	defer leave()
	for ctx.Err() == nil {
		s.all.mu.Lock()
		q, before := s.unsent, s.sent
		first := q == nil
		if first {
			q = &question{done: make(chan struct{}), errs: a.Client.Err}
			s.unsent = q
		}
		s.all.mu.Unlock()
		if first {
			a.send(ctx, s, q, before)
			return q.info, q.err
		}
		select {
		case <-q.done:
			if q.answered && (q.err == nil || q.errs == a.Client.Err) {
				return q.info, q.err
			}
		case <-ctx.Done():
		}
	}
	return nil, ctx.Err()
}

// send asks q on the caller's goroutine, where a ClientTrace or a middleware expects to run.
func (a *API) send(ctx context.Context, s *sharedStream, q, before *question) {
	defer close(q.done)
	if before != nil {
		select {
		case <-before.done:
		case <-time.After(maxGather):
		case <-ctx.Done():
		}
	}
	s.all.mu.Lock()
	s.sent, s.unsent = q, nil
	s.all.mu.Unlock()
	q.info, q.err = a.askLeader(ctx)
	q.answered = q.err == nil || ctx.Err() == nil
}
