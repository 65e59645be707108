package main

import (
	"math"
	"math/bits"
	"sync/atomic"
	"time"
)

// steps is the number of buckets from one power of two to the next.
const (
	stepBits = 7
	steps    = 1 << stepBits
)

// A histogram counts durations, rounded down by less than 1%, in a fixed space.
// It is safe for concurrent use.
type histogram [(64 - stepBits) * steps]atomic.Uint32

func (h *histogram) add(d time.Duration) {
	shift := max(bits.Len64(uint64(d))-stepBits-1, 0)
	h[shift*steps+int(d>>shift)].Add(1)
}

// quantile returns the duration that the share q of all does not exceed, or
// zero if there are none.
func (h *histogram) quantile(q float64) time.Duration {
	var total float64
	for i := range h {
		total += float64(h[i].Load())
	}
	i := 0
	for rank := math.Ceil(q * total); rank > float64(h[i].Load()); i++ {
		rank -= float64(h[i].Load())
	}
	shift := max(i/steps-1, 0)
	return time.Duration(i-shift*steps) << shift
}
