package outbound

import (
	"fmt"
	"time"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/outq"
	"github.com/hawser/hawser/internal/wire"
)

// Request is the Writer's part of a call that awaits its reply.
type Request struct {
	// Background marks clean-up, which neither waits for room nor minds Refuse.
	Background bool
	// OnLink fails the request with its link, where it would wait for the next.
	OnLink bool
	// Deadline is the end of the time left in its header, or zero if it has none.
	Deadline time.Time

	span outq.Span // of its frame; guarded by Writer.mu
}

func (r *Request) isBackground() bool { return r != nil && r.Background }

// updateTimeLeft corrects the encoded header of a request that has waited. The number
// only falls, so it fits in place, after blanks that a header's reader skips.
func (r *Request) updateTimeLeft(header []byte) {
	if r == nil || r.Deadline.IsZero() {
		return
	}
	value := wire.FindHeader(header, core.TimeLeftHeader)
	copy(value, fmt.Sprintf("%*d", len(value), max(time.Until(r.Deadline).Milliseconds(), 1)))
}
