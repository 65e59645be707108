package hawser

import (
	"math"
	"math/bits"
)

// minMemoryLimit keeps a small pending limit from being used up by the overhead
// of its messages.
const minMemoryLimit = 1 << 20

// memoryLimit returns the heap that messages may take under a limit on the
// bytes of their headers and data, which is negative for none.
func memoryLimit(bytesLimit int) int {
	if bytesLimit < 0 || bytesLimit > math.MaxInt/2 {
		return math.MaxInt
	}
	return max(2*bytesLimit, minMemoryLimit)
}

// footprint returns the heap that a received message takes, or a little more.
func (m *Msg) footprint() int { return int(m.footprintUnits) << m.footprintShift() }

// The unit grows with the message, so that the figure fits into a Msg's padding.
func (m *Msg) footprintShift() int { return 3 + bits.Len32(uint32(m.size)>>10) }

// fits reports whether l may take more memory. An empty list takes any one
// message, or else one with a large header might never be delivered.
func (l *msgList) fits(more tally, limit int) bool {
	return l.footprint+more.footprint <= limit || l.count+more.count <= 1
}
