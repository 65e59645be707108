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
	mu    sync.Mutex
	stats EndpointStats // only the counters
}

func (t *tally) addRequest(took time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.stats.NumRequests++
	t.stats.ProcessingTime += took
}

// addError only replaces the text if the request has been counted as failed.
func (t *tally) addError(text string, counted bool) {
	if len(text) > maxErrorText {
		text = strings.ToValidUTF8(text[:maxErrorText], "") + "..."
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if !counted {
		t.stats.NumErrors++
	}
	t.stats.LastError = text
}

func (t *tally) reset() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.stats = EndpointStats{}
}

func (t *tally) read() *EndpointStats {
	t.mu.Lock()
	defer t.mu.Unlock()
	stats := t.stats
	stats.AverageProcessingTime = stats.ProcessingTime / time.Duration(max(stats.NumRequests, 1))
	return &stats
}
