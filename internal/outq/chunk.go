package outq

import (
	"math/bits"
	"sync"
)

// chunkSize is the size of all chunks but those made for one larger frame.
const chunkSize = 64 << 10

// pools[i] holds chunks of chunkSize<<i bytes. Larger ones are not pooled.
var pools [8]sync.Pool

type chunk struct {
	buf   []byte
	start int64 // the position of buf[0]
}

func sizeClass(n int) int { return bits.Len(uint(n-1) / chunkSize) }

func newChunk(start int64, room int) *chunk {
	class := sizeClass(room)
	if class < len(pools) {
		if c, ok := pools[class].Get().(*chunk); ok {
			c.buf, c.start = c.buf[:0], start
			return c
		}
		room = chunkSize << class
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
