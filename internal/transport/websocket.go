package transport

import (
	"cmp"
	"net/http"
	"net/url"
	"sync/atomic"
)

const maxMessage = 256 << 10

// Upgrade says how to ask for a WebSocket.
type Upgrade struct {
	Target   url.URL // host, path and query
	Header   http.Header
	Compress bool
}

// messageLimit is the size of the largest message that a WebSocket writes.
type messageLimit struct{ fitted atomic.Int64 }

// FitPayload keeps messages within max_payload. The server holds an inflated
// message to that, however many NATS frames it carries.
func (l *messageLimit) FitPayload(maxPayload int64) {
	if maxPayload > 0 {
		l.fitted.Store(min(maxPayload, maxMessage))
	}
}

// firstMessage returns as much of b as one message may hold.
func (l *messageLimit) firstMessage(b []byte) []byte {
	return b[:min(len(b), int(cmp.Or(l.fitted.Load(), maxMessage)))]
}
