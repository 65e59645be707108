package publish

import (
	"bytes"
	"math/bits"
	"slices"

	"github.com/hawser/hawser/internal/core"
)

// sizeClasses is the number of values of sizeClass.
const sizeClasses = bits.UintSize

// sizeClass returns the exponent of the power of two that holds size bytes. Memory is pooled
// by class, so that a copy never takes twice what it needs.
func sizeClass(size int) int { return bits.Len(uint(max(size, 1) - 1)) }

// A msgCopy is memory for what an async publish must not share with its caller. It serves
// one message after another, all of one size class.
type msgCopy struct {
	data   []byte
	header core.Header
	values []string // of all fields
}

// fill makes m refer to c, in place of the caller's memory.
func (c *msgCopy) fill(m *Message) {
	if len(m.Data) > cap(c.data) {
		c.data = make([]byte, 0, 1<<sizeClass(len(m.Data)))
	}
	m.Data = append(c.data[:0], m.Data...)
	if !m.borrowsHeader {
		if len(m.Header) == 0 {
			m.Header = nil // the caller may fill an empty map
		}
		return
	}
	if c.header == nil {
		c.header = make(core.Header, len(m.Header))
	}
	clear(c.header)
	c.values = c.values[:0]
	for key, values := range m.Header {
		c.values = append(c.values, values...)
		c.header[key] = c.values[len(c.values)-len(values):]
	}
	m.Header = c.header
}

// clone returns the message in memory of its own, for the program to keep.
func (m *Message) clone() core.Msg {
	clone := core.Msg{Subject: m.Subject}
	if len(m.Data) > 0 {
		clone.Data = bytes.Clone(m.Data)
	}
	if m.Header != nil {
		clone.Header = make(core.Header, len(m.Header))
	}
	for key, values := range m.Header {
		clone.Header[key] = slices.Clone(values)
	}
	return clone
}
