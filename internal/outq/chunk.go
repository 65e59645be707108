package outq

import (
	"math/bits"
	"sync"
)

// chunkSize is the size of all chunks but those made for one larger frame.
const chunkSize = 64 << 10

// frameSlack lets a payload whose size is a power of two, as an object's chunk is, fit beside its control line.
const frameSlack = 8 << 10

// pools[i] holds chunks of classSize(i) bytes. Larger ones are not pooled.
var pools [8]sync.Pool

type chunk struct {
	buf   []byte
	start int64 // the position of buf[0]
}

func classSize(class int) int { return chunkSize<<class + min(class, 1)*frameSlack }

// sizeClass returns the smallest class with room for n bytes.
func sizeClass(n int) int {
	class := bits.Len(uint(n-1) / chunkSize)
	if class > 1 && n <= classSize(class-1) {
		class--
	}
	return class
}

func newChunk(start int64, room int) *chunk {
	class := sizeClass(room)
	if class < len(pools) {
		if c, ok := pools[class].Get().(*chunk); ok {
			c.buf, c.start = c.buf[:0], start
			return c
		}
		room = classSize(class)
	}
	return &chunk{buf: make([]byte, 0, room), start: start}
}

func (c *chunk) release() {
	if class := sizeClass(cap(c.buf)); class < len(pools) {
		pools[class].Put(c)
	}
}

func (c *chunk) end() int64 { return c.start + int64(len(c.buf)) }

// appendRange appends the bytes between two positions, unless there are none.
func (c *chunk) appendRange(batch [][]byte, from, to int64) [][]byte {
	if from == to {
		return batch
	}
	return append(batch, c.buf[from-c.start:to-c.start])
}
