// Package idmap is a map for ids that are counted upward, and mostly deleted in that order.
// With hundreds of requests in flight, an ordinary map costs a tenth more CPU for each.
package idmap

// maxRing bounds the ring, which never shrinks, to 256 KiB.
const maxRing = 1 << 14

// Map keeps a value in the slot of a ring that its id selects, and so hashes nothing.
// One that is still there when the ids come round moves to an ordinary map. The zero
// value is empty.
type Map[V any] struct {
	ring  []slot[V] // its length is a power of two
	older map[uint64]*V
	count int
}

type slot[V any] struct {
	id    uint64
	value *V
}

// Len returns the number of values.
func (m *Map[V]) Len() int { return m.count }

func (m *Map[V]) slotOf(id uint64) *slot[V] { return &m.ring[id&uint64(len(m.ring)-1)] }

// Put adds a value, which is not nil, under an id that has none.
func (m *Map[V]) Put(id uint64, value *V) {
	m.count++
	if 2*m.count > len(m.ring) && len(m.ring) < maxRing {
		old := m.ring
		m.ring = make([]slot[V], max(2*len(old), 8))
		for _, s := range old {
			if s.value != nil {
				*m.slotOf(s.id) = s
			}
		}
	}
	s := m.slotOf(id)
	if s.value != nil {
		if m.older == nil {
			m.older = make(map[uint64]*V)
		}
		m.older[s.id] = s.value
	}
	*s = slot[V]{id, value}
}

// Get returns the value of id, or nil.
func (m *Map[V]) Get(id uint64) *V {
	if m.count == 0 {
		return nil
	}
	if s := m.slotOf(id); s.id == id && s.value != nil {
		return s.value
	}
	return m.older[id]
}

// Delete removes the value of id, which must have one.
func (m *Map[V]) Delete(id uint64) {
	if s := m.slotOf(id); s.id == id && s.value != nil {
		s.value = nil
	} else {
		delete(m.older, id)
	}
	m.count--
}

// Values yields each value, which the loop may delete.
func (m *Map[V]) Values(yield func(*V) bool) {
	for i := range m.ring {
		if v := m.ring[i].value; v != nil && !yield(v) {
			return
		}
	}
	for _, v := range m.older {
		if !yield(v) {
			return
		}
	}
}
