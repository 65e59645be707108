package publish

import (
	"context"
	"errors"
	"hash/maphash"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/wire"
)

const (
	// defaultDuplicates is a stream's window by default, which is assumed if it cannot be asked.
	defaultDuplicates = 2 * time.Minute
	// maxLookups bounds the requests of findAll that are under way at once.
	maxLookups = 64
)

// streamFacts is what a resend depends on.
type streamFacts struct {
	name   string // empty if there is no stream, or none that the API shows
	window time.Duration
	noAck  bool
	hidden bool // the API cannot be asked
}

func (s streamFacts) found() bool { return s.name != "" }

// ackedRoots has hashes of the first tokens of subjects that streams have acknowledged on a
// connection. Without the API, nothing else tells an election from a subject without a stream.
type ackedRoots [64]atomic.Uint64

var rootSeed = maphash.MakeSeed()

func rootSlot(js *api.Client, subject string) (slot *atomic.Uint64, hash uint64) {
	root, _, _ := strings.Cut(subject, ".")
	hash = maphash.String(rootSeed, root)
	roots := core.SharedBy[ackedRoots](js.Conn)
	return &roots[hash%uint64(len(roots))], hash
}

func noteAcked(js *api.Client, subject string) {
	if slot, hash := rootSlot(js, subject); slot.Load() != hash {
		slot.Store(hash)
	}
}

// mayExist reports whether it is worth waiting for a stream that does not listen to subject.
func (s streamFacts) mayExist(js *api.Client, subject string) bool {
	slot, hash := rootSlot(js, subject)
	return s.found() || s.hidden && slot.Load() == hash
}

// streams finds the streams of subjects, and remembers them. It is made when a publish
// fails, and lives only until that is over, so what it knows is fresh.
type streams struct {
	js *api.Client

	mu        sync.Mutex
	configs   []*api.StreamSettings
	bySubject map[string]streamFacts // for those that no config shows
	hidden    bool                   // there is no API to ask
	silences  int
}

// known returns the stream of subject, if that needs no request.
func (s *streams) known(subject string) (streamFacts, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, config := range s.configs {
		if wire.MatchesAny(config.Subjects, subject) {
			return factsOf(config), true
		}
	}
	if stream, found := s.bySubject[subject]; found {
		return stream, true
	}
	return streamFacts{window: defaultDuplicates, hidden: s.hidden}, s.hidden
}

func factsOf(config *api.StreamSettings) streamFacts {
	return streamFacts{name: config.Name, window: config.Duplicates, noAck: config.NoAck}
}

// find fails only while the API does not answer, as in an election.
func (s *streams) find(ctx context.Context, subject string) (streamFacts, error) {
	if stream, found := s.known(subject); found {
		return stream, nil
	}
	name, err := lookUp(ctx, s, func(ctx context.Context, js *api.Client) (string, error) { return js.OnlyStream(ctx, subject) })
	if err != nil {
		return streamFacts{}, err
	}
	if stream, found := s.known(subject); found && name == "" {
		return stream, nil
	}
	return s.findByName(ctx, subject, name)
}

// findByName is find for a subject whose stream is known. An empty name is none.
func (s *streams) findByName(ctx context.Context, subject, name string) (streamFacts, error) {
	stream := streamFacts{name: name, window: defaultDuplicates}
	var info *api.StreamInfo
	if name != "" {
		var err error
		info, err = lookUp(ctx, s, func(ctx context.Context, js *api.Client) (*api.StreamInfo, error) {
			return js.StreamInfo(ctx, name, api.InfoRequest{})
		})
		if err != nil {
			return streamFacts{}, err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if info != nil {
		stream = factsOf(&info.Config)
		s.configs = append(s.configs, &info.Config)
	}
	if s.bySubject == nil {
		s.bySubject = map[string]streamFacts{}
	}
	s.bySubject[subject] = stream
	return stream, nil
}

// lookUp makes one request. For one that will never succeed it returns the zero value.
func lookUp[T any](ctx context.Context, s *streams, request func(context.Context, *api.Client) (T, error)) (none T, _ error) {
	s.mu.Lock()
	earlier := min(s.silences, maxGrowth)
	s.mu.Unlock()
	waiting, cancel := s.js.WithReplyTimeout(ctx, silence(s.js, earlier))
	defer cancel()
	result, err := request(waiting, s.js.Background())

	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case err == nil:
		return result, nil
	case ctx.Err() != nil:
		return none, ctx.Err()
	case errors.Is(err, context.DeadlineExceeded):
		s.silences++
		return none, errSilence
	case core.Retryable(err), errors.Is(err, s.js.Err.StreamNotFound):
		return none, errSilence
	}
	s.hidden = true
	return none, nil
}

// findAll makes the subjects known, as far as the API answers. The first answer mostly
// covers the rest, so it asks for more at once only while that is not so.
func (s *streams) findAll(ctx context.Context, subjects []string) {
	// A stream that does not answer must not always stand in the way of the others.
	rand.Shuffle(len(subjects), func(i, j int) { subjects[i], subjects[j] = subjects[j], subjects[i] })
	for width := 1; len(subjects) > 0; width = min(2*width, maxLookups) {
		var lookups sync.WaitGroup
		errs := make([]error, width)
		for i := 0; i < width && len(subjects) > 0; subjects = subjects[1:] {
			subject := subjects[0]
			if _, found := s.known(subject); !found {
				failure := &errs[i]
				lookups.Go(func() { _, *failure = s.find(ctx, subject) })
				i++
			}
		}
		lookups.Wait()
		if errors.Join(errs...) != nil && width > 1 {
			return
		}
	}
}
