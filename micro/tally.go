package micro

import (
	"strings"
	"sync"
	"time"
)

// maxErrorText bounds LastError. It may quote a request, and all endpoints'
// stats must fit in one message.
const maxErrorText = 1 << 10

// tally keeps an endpoint's counters. Its lock is taken last of all.
type tally struct {
	mu               sync.Mutex
	requests, errors int
	lastError        string
	busy             time.Duration
}

func (t *tally) addRequest(took time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.requests++
	t.busy += took
}

// addError only replaces the text if the request has been counted as failed.
func (t *tally) addError(text string, counted bool) {
	if len(text) > maxErrorText {
		text = strings.ToValidUTF8(text[:maxErrorText], "") + "..."
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if !counted {
		t.errors++
	}
	t.lastError = text
}

func (t *tally) reset() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.requests, t.errors, t.lastError, t.busy = 0, 0, "", 0
}

func (t *tally) read() *EndpointStats {
	t.mu.Lock()
	defer t.mu.Unlock()
	return &EndpointStats{
		NumRequests:           t.requests,
		NumErrors:             t.errors,
		LastError:             t.lastError,
		ProcessingTime:        t.busy,
		AverageProcessingTime: t.busy / time.Duration(max(t.requests, 1)),
	}
}
