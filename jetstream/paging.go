package jetstream

import (
	"context"
	"fmt"
	"iter"
	"slices"
)

const (
	maxRewinds      = 32 // steps back in a row, before a list counts as too unsteady to read
	maxMissingNames = 10 // that an error spells out
)

type listRequest struct {
	Offset  int    `json:"offset"`
	Subject string `json:"subject,omitempty"`
}

// listPage is the reply of any of the four list endpoints.
type listPage[T comparable] struct {
	Total     int      `json:"total"`
	Limit     int      `json:"limit"` // how many of them a page covers
	Streams   []T      `json:"streams"`
	Consumers []T      `json:"consumers"`
	Missing   []string `json:"missing"` // no server answered for these
}

// list yields the entries of a paged list, and then an error if it has one.
func list[T comparable](ctx context.Context, js *client, endpoint string, name func(T) string, opts ...StreamListOpt) iter.Seq2[T, error] {
	var request listRequest
	optErr := apply(&request, opts)
	fetch := func(offset int) (*listPage[T], error) {
		return call[listPage[T]](ctx, js, endpoint, listRequest{Offset: offset, Subject: request.Subject})
	}
	return func(yield func(T, error) bool) {
		err := optErr
		if err == nil {
			err = walkPages(fetch, name, func(entry T) bool { return yield(entry, nil) })
		}
		if err != nil {
			var none T
			yield(none, err)
		}
	}
}

// walkPages visits the entries of a list, until visit returns false.
//
// The server sorts by name and pages by offset, so a deletion moves unread
// entries onto a page that has been read. Each page is therefore made to overlap
// the one before. If it does not, the walk steps back until one does.
func walkPages[T comparable](fetch func(offset int) (*listPage[T], error), name func(T) string, visit func(T) bool) error {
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
		entries, names, err := page.contents(name)
		if err != nil {
			return err
		}
		// An entry that is being deleted counts, but is not on the page.
		isLast := max(len(names), page.Limit) >= page.Total-offset
		if !isLast && len(names) < 2 { // nothing beyond the overlap
			return fmt.Errorf("%w: got %d of %d entries", ErrIncompleteList, offset+len(names), page.Total)
		}
		if offset > 0 && (len(names) == 0 || names[0] > reached) {
			if rewinds++; rewinds > maxRewinds {
				return fmt.Errorf("%w: it changes faster than it can be read", ErrIncompleteList)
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
			return missing.err()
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
func (p *listPage[T]) contents(name func(T) string) (entries []T, names []string, err error) {
	var null T
	entries, names = slices.Concat(p.Streams, p.Consumers), slices.Clone(p.Missing)
	for _, entry := range entries {
		if entry == null || name(entry) == "" {
			return nil, nil, ErrInvalidJetStreamResponse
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
		if m.count++; m.count <= maxMissingNames {
			m.first = append(m.first, name)
		}
	}
}

func (m *missingEntries) err() error {
	if m.count == 0 {
		return nil
	}
	return fmt.Errorf("%w: no server answered for %d of its entries, such as %q", ErrIncompleteList, m.count, m.first)
}
