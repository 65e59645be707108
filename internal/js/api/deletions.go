package api

import (
	"sync"

	"github.com/hawser/hawser/internal/core"
)

// deletions holds a connection's latest call of DeleteInBackground for each stream, until it is over.
type deletions struct {
	mu     sync.Mutex
	latest map[string]<-chan struct{} // by API prefix and name
}

// Deleting returns a channel that is closed when the latest deletion of a temporary consumer
// of stream is over, or nil if it is over already. A server may work on a later create first.
func (c *Client) Deleting(stream string) <-chan struct{} {
	all := core.SharedBy[deletions](c.Conn)
	all.mu.Lock()
	defer all.mu.Unlock()
	return all.latest[c.Prefix+stream]
}

// noteDeletion has Deleting return over, until forget is called.
func (c *Client) noteDeletion(stream string, over <-chan struct{}) (forget func()) {
	all, key := core.SharedBy[deletions](c.Conn), c.Prefix+stream
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.latest == nil {
		all.latest = map[string]<-chan struct{}{}
	}
	all.latest[key] = over
	return func() {
		all.mu.Lock()
		defer all.mu.Unlock()
		if all.latest[key] == over {
			delete(all.latest, key)
		}
	}
}
