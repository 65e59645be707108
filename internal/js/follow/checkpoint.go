package follow

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/js/ordered"
	"github.com/hawser/hawser/internal/wire"
)

// timePrecision allows for a database that has rounded the times of a checkpoint.
const timePrecision = time.Millisecond

// Checkpoint has the fields of jetstream.Checkpoint.
type Checkpoint struct {
	Stream     string
	Sequence   uint64
	Time       time.Time
	Created    time.Time
	Filters    string
	Passed     uint64
	HolesUntil uint64
	Unread     uint64
}

// position returns the sequence up to which nothing is left to handle.
func (c *Checkpoint) position() uint64 { return max(c.Sequence, c.Passed) }

// continues reports whether a follower has made c, and it is not just the start of a stream.
func (c *Checkpoint) continues() bool { return c.position() > 0 || c.Filters != "" }

// check refuses a checkpoint that is damaged, or that a follower of these filters cannot continue.
func (c *Checkpoint) check(errs *api.Errors, stream string, filters []string) error {
	earlier := strings.Fields(c.Filters)
	damage := ""
	switch {
	case c.Stream == "" && *c != (Checkpoint{}):
		damage = "it names no stream"
	case c.Stream != "" && c.Stream != stream:
		return errs.Option(fmt.Sprintf("the checkpoint is of stream %q, not %q", c.Stream, stream))
	case c.Sequence == 0 && !c.Time.IsZero():
		damage = "it has the time of a message, but no sequence"
	case c.position() >= math.MaxInt64 || c.HolesUntil >= math.MaxInt64:
		damage = "no stream has such a sequence"
	case c.Unread > c.HolesUntil-min(c.HolesUntil, c.Sequence):
		damage = "it counts more unread messages than there are sequences"
	case slices.ContainsFunc(earlier, func(filter string) bool { return !api.IsFilter(filter) }):
		damage = fmt.Sprintf("%q is not a list of filters", c.Filters)
	}
	if damage != "" {
		return errs.Option("the checkpoint is damaged: " + damage)
	}
	for _, filter := range filters {
		if len(earlier) > 0 && !wire.MatchesAny(earlier, filter) {
			return errs.Option(fmt.Sprintf("the checkpoint is of a follower of %q, which has not handled the earlier messages of %q", c.Filters, filter))
		}
	}
	return nil
}

// mayBeIn reports whether s may have the message of c.
func (c *Checkpoint) mayBeIn(s *ordered.Stream) bool {
	return !c.Time.IsZero() && s.First <= c.Sequence && c.Sequence <= s.Last
}

// askForMessage asks for the message of c, or returns nil if s cannot have it.
func (f *Follower) askForMessage(ctx context.Context, s *ordered.Stream, c Checkpoint) *api.Answer[api.StoredMsg] {
	if !c.mayBeIn(s) {
		return nil
	}
	return api.Beside(func() (api.StoredMsg, error) { return f.get(ctx, api.GetRequest{Sequence: c.Sequence}) })
}

// checkStream fails unless s is the stream that c is of, and still reaches it. stored is nil
// unless askForMessage has been called already.
func (f *Follower) checkStream(ctx context.Context, s *ordered.Stream, c Checkpoint, stored *api.Answer[api.StoredMsg]) error {
	differ := func(a, b time.Time) bool { return a.Sub(b).Abs() >= timePrecision }
	replaced := !c.Created.IsZero() && !s.CreatedDrifts && differ(s.Created, c.Created)
	if !c.Time.IsZero() && s.First <= c.Sequence {
		replaced = replaced || s.FirstTime.Sub(c.Time) >= timePrecision
	}
	if c.mayBeIn(s) {
		if stored == nil {
			stored = f.askForMessage(ctx, s, c)
		}
		// The message itself is the best proof: a stream that was restored from a backup has it too.
		switch m, err := stored.Wait(); {
		case err == nil:
			replaced = differ(m.Time, c.Time)
		case err != f.js.Err.MsgNotFound:
			return err
		}
	}
	switch {
	case replaced:
		return fmt.Errorf("%w: the checkpoint at sequence %d is not of this %q", ordered.ErrStreamReplaced, c.Sequence, f.cfg.Stream)
	case s.Last < c.position():
		return fmt.Errorf("%w: %q ends at sequence %d, and the checkpoint is at %d", f.cfg.Behind, f.cfg.Stream, s.Last, c.position())
	}
	return nil
}

// discount expects so many messages fewer up to HolesUntil.
func (c *Checkpoint) discount(n uint64) { c.Unread -= min(c.Unread, n) }

// at returns c after the given message.
func (c Checkpoint) at(sequence uint64, stored time.Time) Checkpoint {
	c.Sequence, c.Time = sequence, stored
	if c.HolesUntil <= sequence {
		c.HolesUntil = 0
	}
	c.Unread = min(c.Unread, c.HolesUntil-min(c.HolesUntil, sequence))
	return c
}

// filters returns what the follower takes, in an order that does not depend on its options'.
func (f *Follower) filters() []string {
	if len(f.cfg.Subjects) == 0 {
		return []string{">"}
	}
	return slices.Sorted(slices.Values(f.cfg.Subjects))
}

// Checkpoint returns that of the last message that is handled and saved.
func (f *Follower) Checkpoint() Checkpoint {
	f.mu.Lock()
	defer f.mu.Unlock()
	c := f.checkpoint
	// Without this, the next follower would take what has gone since for missed.
	if f.through > c.Sequence && (f.read.trims || c.Sequence == 0) {
		c.Passed = f.through
	}
	return c
}
