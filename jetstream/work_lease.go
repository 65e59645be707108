package jetstream

import (
	"sync"
	"time"
)

// A lease keeps the server from delivering a message again while a worker has it.
type lease struct {
	mu    sync.Mutex
	timer *time.Timer // nil once released
}

func newLease(m *message, cfg *ConsumerConfig) *lease {
	ackWait := cfg.AckWait
	for _, wait := range cfg.BackOff {
		ackWait = tighter(ackWait, wait)
	}
	period := max(ackWait/3, time.Millisecond) // one renewal may go missing

	l := new(lease)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.timer = time.AfterFunc(period, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		if port := m.session.js.port; l.timer != nil && port.Life().Err() == nil {
			_ = port.Send(m.Reply(), "", progressBody) // it fails without a link, which the connection reports
			l.timer.Reset(period)
		}
	})
	return l
}

// release sees to it that no renewal follows, which would undo the delay of a nak.
func (l *lease) release() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.timer != nil {
		l.timer.Stop()
		l.timer = nil
	}
}
