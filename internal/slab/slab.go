// Package slab allocates small values a few at a time. Nothing is reused, so a
// value belongs to its user permanently, and keeps only its slab mates alive.
package slab

// Slab hands out values from arrays that start at one and double, so that a slab
// which is seldom used wastes nothing. The zero value is ready for use.
type Slab[T any] struct {
	used []T // only its length changes, which costs no write barrier
}

// New returns a zero value from an array of at most limit.
func (s *Slab[T]) New(limit int) *T {
	if len(s.used) == cap(s.used) {
		s.used = make([]T, 0, min(max(2*cap(s.used), 1), limit))
	}
	s.used = s.used[:len(s.used)+1]
	return &s.used[len(s.used)-1]
}

// Take returns an empty slice with room for n, from an array of at most limit if
// n is less. s may be nil.
func (s *Slab[T]) Take(n, limit int) []T {
	if s == nil || n > limit {
		return make([]T, 0, n)
	}
	if cap(s.used)-len(s.used) < n {
		s.used = make([]T, 0, min(max(2*cap(s.used), n), limit))
	}
	start := len(s.used)
	s.used = s.used[:start+n]
	return s.used[start : start : start+n]
}
