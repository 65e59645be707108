package main

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"log"
	"os"
	"sync"
	"time"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/jetstream"
)

// A cache holds the last value that a stream has for each subject.
type cache struct {
	mu      sync.Mutex
	state   state
	changed chan struct{}
}

// state is saved as a whole, so that the values and the sequence always agree.
type state struct {
	Next   uint64    // the first sequence not applied; 0 for the stream's first
	Stored time.Time // of the last message that was applied
	Values map[string]string
}

// continuesIn reports whether s was built from this stream, and not from an
// earlier one of its name. It goes by the messages: a restart can change a
// stream's creation time, and a memory stream can start over with the same one.
func (s *state) continuesIn(stream *jetstream.StreamInfo) bool {
	switch held := stream.State; {
	case s.Next == 0 || held.LastSeq < s.Next-1:
		return false
	case held.Msgs > 0 && held.FirstSeq < s.Next:
		return !held.FirstTime.After(s.Stored)
	}
	return !stream.Created.After(s.Stored) // it has nothing left to compare with
}

// load returns the cache saved at path, or an empty one if there is none.
func load(path string) (*cache, error) {
	c := &cache{state: state{Values: map[string]string{}}, changed: make(chan struct{}, 1)}
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return c, nil
	} else if err != nil {
		return nil, err
	}
	return c, json.Unmarshal(data, &c.state)
}

func (c *cache) save(path string) error {
	c.mu.Lock()
	data, err := json.Marshal(c.state)
	c.mu.Unlock()
	if err != nil {
		return err
	}
	if err := os.WriteFile(path+".new", data, 0o600); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}

// follow keeps c up to date until the subscription ends. Call it once.
func (c *cache) follow(ctx context.Context, nc *hawser.Conn, stream *jetstream.StreamInfo) (*hawser.Subscription, error) {
	// A subscription knows only of replacements in its own lifetime.
	if !c.state.continuesIn(stream) {
		log.Print("nothing is saved for this stream: rebuilding")
		c.state = state{Values: map[string]string{}}
	} else {
		log.Print("resuming at sequence ", c.state.Next)
	}
	return nc.SubscribeOrdered(ctx, hawser.OrderedConfig{
		Stream:  stream.Config.Name,
		Start:   hawser.FromSequence(c.state.Next),
		OnReset: c.reset,
	}, c.apply)
}

func (c *cache) apply(m *hawser.Msg) {
	meta, err := m.Metadata()
	if err != nil {
		log.Print(err)
		return
	}
	c.update(func(s *state) {
		s.Values[m.Subject] = string(m.Data)
		s.Next = meta.Sequence.Stream + 1
		s.Stored = meta.Timestamp
	})
}

// reset forgets all values if messages were missed, since any may be stale. The
// rest of the stream follows, and fills the cache again.
func (c *cache) reset(r hawser.OrderedReset) {
	_, gone := errors.AsType[*hawser.SequencesGoneError](r.Reason)
	if gone || errors.Is(r.Reason, hawser.ErrStreamReplaced) {
		log.Print("rebuilding: ", r.Reason)
		c.update(func(s *state) { s.Values, s.Next = map[string]string{}, r.ResumeSequence })
	}
}

func (c *cache) update(change func(*state)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change(&c.state)
	select {
	case c.changed <- struct{}{}:
	default:
	}
}

// await waits until subject has the given value. It serves one caller at a time.
func (c *cache) await(ctx context.Context, subject, value string) error {
	for {
		c.mu.Lock()
		reached := c.state.Values[subject] == value
		c.mu.Unlock()
		if reached {
			return nil
		}
		select {
		case <-c.changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
