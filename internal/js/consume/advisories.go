package consume

import (
	"encoding/json"
	"errors"
	"time"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
)

// An advisory is the view of an event that a server publishes about a consumer.
type advisory struct {
	Domain     string
	Sequence   uint64    `json:"stream_seq"`
	PauseUntil time.Time `json:"pause_until"`
}

// advisories is a subscription to one kind of them. It is guarded by the lock of the monitor's buffer.
type advisories struct {
	monitor    *stallMonitor
	kind       string
	group      string
	takeLocked func(*advisory)

	inbox   core.Inbox
	refused bool // by the server, which the program does not need to know
}

func (a *advisories) subscribeLocked(info *api.ConsumerInfo) {
	js := a.monitor.b.js
	if _, sameAccount := js.Domain(); a.inbox != nil || a.refused || !sameAccount {
		return
	}
	// Like a pull's inbox it ends with its link, or it would be ahead of that on the next.
	linkBound := info.Config.DeliverSubject == ""
	subject := "$JS.EVENT.ADVISORY.CONSUMER." + a.kind + "." + info.Stream + "." + info.Name
	if inbox, err := js.Conn.Subscribe(subject, a.group, linkBound, a); err == nil {
		a.inbox = inbox
	}
}

func (a *advisories) unsubscribeLocked() {
	if a.inbox != nil {
		a.inbox.Close()
		a.inbox = nil
	}
}

func (a *advisories) Borrows([]byte) bool { return false }

func (a *advisories) Ended(err error) {
	a.monitor.b.queue.Lock()
	defer a.monitor.b.queue.Unlock()
	a.inbox, a.refused = nil, !errors.Is(err, core.ErrDisconnected)
}

// Receive passes over those of another domain, whose consumer only has the same name.
func (a *advisories) Receive(msgs []core.Msg) {
	const maxSize = 4 << 10
	b := a.monitor.b
	domain, _ := b.js.Domain()
	for i := range msgs {
		var event advisory
		if len(msgs[i].Data) > maxSize || json.Unmarshal(msgs[i].Data, &event) != nil || domain != "" && event.Domain != domain {
			continue
		}
		b.queue.Lock()
		a.takeLocked(&event)
		b.queue.Unlock()
	}
}
