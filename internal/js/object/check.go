package object

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/nats-io/nuid"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/js/publish"
)

// A check is all that a write finds out beforehand, in one round trip: the record that
// it is to replace, and enough to tell the bucket's ack from a namesake's.
//
// A stream answers messages in order. So any stream that acknowledges a write has
// answered the check's probe before, and the bucket answers that as it does the reads.
type check struct {
	store *Store

	old     record
	stream  *api.StreamInfo // nil if that is denied, or once lastSeq is out of date
	lastSeq uint64          // of the stream, or of the write that was accepted since
	// presumed is the subject of an only chunk whose ack was accepted, and that nobody has counted.
	presumed string

	probe   core.Call // nil if none was sent
	links   uint64    // the connection's reconnects at that time
	answers atomic.Int32
	deaf    atomic.Bool // answers may have been missed
}

// startCheck sends the probe, which must go ahead of the writes.
func (s *Store) startCheck() *check {
	c := &check{store: s, links: s.js.Conn.Reconnects()}
	prefix, known := s.knownPrefix()
	if !known {
		return c
	}
	opts := core.CallOptions{Origin: core.InBackgroundOnLink, EveryReply: true}
	// Without a probe no ack is accepted, which costs only a round trip.
	c.probe, _ = s.js.Conn.Start(context.Background(), probe(prefix+chunkPrefix(s.Name)+nuid.Next()), opts, func(_ core.Msg, err error) {
		if err != nil {
			c.deaf.Store(true)
		}
		c.answers.Add(1)
	})
	return c
}

// stop does nothing on nil. A write that goes on meanwhile reads the record instead.
func (c *check) stop() {
	if c != nil && c.probe != nil {
		c.deaf.Store(true)
		c.probe.Cancel()
	}
}

// read gets the record of name and, beside it, the stream's info with the count of a subject, if any.
func (c *check) read(ctx context.Context, name, counted string) (err error) {
	s := c.store
	route := s.knownRoute.Load()
	if route != nil && route.infoDenied {
		c.old, err = s.record(ctx, name)
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	info := api.Beside(func() (*api.StreamInfo, error) { return s.streamInfo(ctx, counted) })
	defer info.Abandon()
	if c.old, err = s.record(ctx, name); err != nil {
		return err
	}
	c.stream, err = info.Wait()
	if errors.Is(err, s.js.Err.StreamNotFound) { // the record may have waited for a cluster to learn of it
		c.stream, err = s.streamInfo(ctx, counted)
	}
	if err != nil && !errors.Is(err, core.ErrPermissionViolation) {
		return err
	}
	if err == nil {
		c.lastSeq = c.stream.State.LastSeq
	}
	if _, known := s.knownPrefix(); known && route == nil {
		_, err = s.learnRoute(ctx, c.stream, err)
		return err
	}
	return nil
}

// accept reports whether ack can only be the bucket's: one stream has answered the probe,
// and the sequence is the bucket's next. It follows each write, with nil if that had no ack.
func (c *check) accept(route *route, ack *publish.Ack) bool {
	s := c.store
	alone := c.answers.Load() == 1 && !c.deaf.Load() && c.links == s.js.Conn.Reconnects() && !route.imported && !s.hasNamesake.Load()
	if !alone || c.stream == nil || ack == nil || ack.Sequence != c.lastSeq+1 {
		c.stream = nil
		return false
	}
	c.lastSeq = ack.Sequence
	return true
}

// confirm counts the presumed chunk, if there is one. It does nothing on nil.
func (c *check) confirm(ctx context.Context) error {
	if c == nil || c.presumed == "" {
		return nil
	}
	held, err := c.store.countChunks(ctx, c.presumed)
	if err == nil && held != 1 {
		err = c.store.incomplete(held, 1)
	}
	c.presumed = ""
	return err
}
