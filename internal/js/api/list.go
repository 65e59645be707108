package api

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"sync/atomic"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/workers"
)

const (
	maxRewinds      = 32 // steps back in a row, before a list counts as too unsteady to read
	maxMissingNames = 10 // that an error spells out
)

// listPage is the reply of any of the four list endpoints.
type listPage[T comparable] struct {
	Total     int      `json:"total"`
	Limit     int      `json:"limit"` // how many of them a page covers
	Streams   []T      `json:"streams"`
	Consumers []T      `json:"consumers"`
	Missing   []string `json:"missing"` // no server answered for these
}

// StreamNames lists the streams that store something which subject matches, or with "" all.
func (c *Client) StreamNames(ctx context.Context, subject string) iter.Seq2[string, error] {
	return list(ctx, c, streamNames, subject, ownName)
}

// OnlyStream names the one stream that stores subject, or returns "" if none or several do.
func (c *Client) OnlyStream(ctx context.Context, subject string) (only string, _ error) {
	for name, err := range c.StreamNames(ctx, subject) {
		if err != nil || only != "" {
			return "", err
		}
		only = name
	}
	return only, nil
}

// StreamInfos is StreamNames for reports, whose names the face supplies.
func StreamInfos[Info comparable](ctx context.Context, c *Client, subject string, name func(Info) string) iter.Seq2[Info, error] {
	return list(ctx, c, streamList, subject, name)
}

// ConsumerNames lists the consumers of a stream.
func (s *Stream) ConsumerNames(ctx context.Context) iter.Seq2[string, error] {
	return list(ctx, s.Client, consumerNames+s.Name, "", ownName)
}

// ConsumerInfos is ConsumerNames for reports.
func ConsumerInfos[Info comparable](ctx context.Context, s *Stream, name func(Info) string) iter.Seq2[Info, error] {
	return list(ctx, s.Client, consumerList+s.Name, "", name)
}

func ownName(name string) string { return name }

// list yields the entries of a paged list, and then an error if it has one.
func list[T comparable](ctx context.Context, c *Client, endpoint, subject string, name func(T) string) iter.Seq2[T, error] {
	fetch := func(offset int) (*listPage[T], error) {
		return Call[listPage[T]](ctx, c, endpoint, struct {
			Offset  int    `json:"offset"`
			Subject string `json:"subject,omitempty"`
		}{offset, subject})
	}
	return func(yield func(T, error) bool) {
		err := c.Err.CheckOptionalFilter(subject)
		if err == nil {
			err = walkPages(c.Err, fetch, name, func(entry T) bool { return yield(entry, nil) })
		}
		if err != nil {
			yield(*new(T), err)
		}
	}
}

// walkPages visits the entries of a list, until visit returns false.
//
// The server sorts by name and pages by offset, so a deletion moves unread
// entries onto a page that has been read. Each page is therefore made to overlap
// the one before. If it does not, the walk steps back until one does.
func walkPages[T comparable](errs *Errors, fetch func(offset int) (*listPage[T], error), name func(T) string, visit func(T) bool) error {
	var (
		offset, stride, rewinds int
		reached                 string // all names up to this one are dealt with
		missing                 missingEntries
	)
	for {
		page, err := fetch(offset)
		if err != nil {
			return err
		}
		entries, names, err := page.contents(errs, name)
		if err != nil {
			return err
		}
		// An entry that is being deleted counts, but is not on the page.
		isLast := max(len(names), page.Limit) >= page.Total-offset
		if !isLast && len(names) < 2 { // nothing beyond the overlap
			return fmt.Errorf("%w: got %d of %d entries", errs.IncompleteList, offset+len(names), page.Total)
		}
		if offset > 0 && (len(names) == 0 || names[0] > reached) {
			rewinds++
			if rewinds > maxRewinds {
				return fmt.Errorf("%w: it changes faster than it can be read", errs.IncompleteList)
			}
			offset = max(offset-stride, 0)
			continue
		}

		for _, entry := range entries {
			if name(entry) > reached && !visit(entry) {
				return nil
			}
		}
		missing.add(page.Missing, reached)
		if isLast {
			return missing.err(errs)
		}
		if last := names[len(names)-1]; last > reached {
			reached, rewinds = last, 0
		}
		stride = len(names) - 1
		offset += stride
	}
}

// contents returns the page's entries, and the sorted names of all that it
// covers. A missing name may or may not have an entry too.
func (p *listPage[T]) contents(errs *Errors, name func(T) string) (entries []T, names []string, err error) {
	var null T
	entries, names = slices.Concat(p.Streams, p.Consumers), slices.Clone(p.Missing)
	for _, entry := range entries {
		if entry == null || name(entry) == "" {
			return nil, nil, errs.InvalidJetStreamResponse
		}
		names = append(names, name(entry))
	}
	slices.Sort(names)
	return entries, slices.Compact(names), nil
}

// missingEntries counts what a cluster could not report on.
type missingEntries struct {
	count int
	first []string // at most maxMissingNames
}

func (m *missingEntries) add(names []string, after string) {
	for _, name := range names {
		if name <= after {
			continue
		}
		m.count++
		if m.count <= maxMissingNames {
			m.first = append(m.first, name)
		}
	}
}

func (m *missingEntries) err(errs *Errors) error {
	if m.count == 0 {
		return nil
	}
	return fmt.Errorf("%w: no server answered for %d of its entries, such as %q", errs.IncompleteList, m.count, m.first)
}

// listerBuffer is how far a lister runs ahead of its reader. A list that fits
// needs no reader at all for its goroutine to end.
const listerBuffer = 1024

// Lister delivers a list on a channel, under the method names of every face's listers.
type Lister[T any] struct {
	entries chan T
	err     atomic.Pointer[error]
}

// NewLister converts entries and sends those that are wanted to a channel, until
// their first error or the end of ctx or of the connection.
func NewLister[S, T any](ctx context.Context, c *Client, entries iter.Seq2[S, error], convert func(S) (_ T, wanted bool)) *Lister[T] {
	return startLister(ctx, c, entries, convert, func(error) {})
}

// ListOnChannel is NewLister for a face that returns only the channel.
func ListOnChannel[S, T any](ctx context.Context, c *Client, entries iter.Seq2[S, error], convert func(S) (_ T, wanted bool)) <-chan T {
	return startLister(ctx, c, entries, convert, c.ReportCutShort).entries
}

// ReportCutShort reports to the ErrorHandler why a list has ended, unless it is whole or
// its caller has cancelled it.
func (c *Client) ReportCutShort(err error) {
	switch {
	case errors.Is(err, c.Err.IncompleteList):
		c.Conn.Report(err)
	case err != nil && err != context.Canceled:
		c.Conn.Report(c.Err.CutShort(err))
	}
}

// Each is the convert of a lister that wants every entry as it is.
func Each[T any](entry T) (T, bool) { return entry, true }

func startLister[S, T any](ctx context.Context, c *Client, entries iter.Seq2[S, error], convert func(S) (T, bool), ended func(error)) *Lister[T] {
	l := &Lister[T]{entries: make(chan T, listerBuffer)}
	sendAll := func() error {
		for found, err := range entries {
			if err != nil {
				return err
			}
			if entry, wanted := convert(found); wanted {
				select {
				case l.entries <- entry:
				case <-ctx.Done():
					return ctx.Err()
				case <-c.Conn.Context().Done():
					return core.ErrConnectionClosed
				}
			}
		}
		return nil
	}
	go func() {
		defer close(l.entries)
		err := c.Err.CutShort(workers.ErrGoexit) // in a ClientTrace or a middleware
		defer l.err.Store(&err)
		defer func() { ended(err) }()
		err = sendAll()
	}()
	return l
}

// Info returns the channel of the entries.
func (l *Lister[T]) Info() <-chan T { return l.entries }

// Name is Info.
func (l *Lister[T]) Name() <-chan T { return l.entries }

// Err says why the channel was closed early.
func (l *Lister[T]) Err() error {
	if err := l.err.Load(); err != nil {
		return *err
	}
	return nil
}
