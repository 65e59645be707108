package jetstream

import (
	"sync/atomic"
	"time"
)

// A server hangs up on a client for which it has queued 64 MiB, or more than the
// link takes in ten seconds. So a pull that the caller has not bounded in bytes
// asks for a window of them, and at most two such requests are open.
const (
	minPullWindow   = 128 << 10
	firstPullWindow = 1 << 20
	maxPullWindow   = 4 << 20

	// A window doubles if it arrives in less than this, and halves if it takes four times as long.
	promptWindow = time.Second

	// maxBufferedBytes stops such pulls while the application has so much left to handle.
	maxBufferedBytes = 16 << 20
)

// pullWindow follows the rate of a client's link. The zero value is ready for use.
type pullWindow struct{ bytes atomic.Int64 }

func (w *pullWindow) size() int {
	if n := w.bytes.Load(); n > 0 {
		return int(n)
	}
	return firstPullWindow
}

// filled takes the time in which a request has used up its window.
func (w *pullWindow) filled(took time.Duration) {
	switch {
	case took < promptWindow:
		w.bytes.Store(int64(min(2*w.size(), maxPullWindow)))
	case took > 4*promptWindow:
		w.bytes.Store(int64(max(w.size()/2, minPullWindow)))
	}
}
