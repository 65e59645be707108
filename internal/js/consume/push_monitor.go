package consume

import (
	"cmp"
	"context"
	"time"

	"github.com/hawser/hawser/internal/js/api"
)

const (
	// quietProbe is how long a push consumer without heartbeats may be silent before
	// the server is asked about it. It sends no word of its own deletion.
	quietProbe = 30 * time.Second
	// reconnectProbe takes its place after a lost link, which the consumer may not have outlived.
	reconnectProbe = 2 * time.Second
)

// A pushMonitor notices that a push consumer has fallen silent.
type pushMonitor struct {
	consumer *handle
	silence  api.Silence
	timeout  time.Duration
	beats    bool // heartbeats are sure to reach this client
	probes   bool // it asks the server about a silent consumer
}

func newPushMonitor(consumer *handle) *pushMonitor {
	m := &pushMonitor{consumer: consumer, silence: api.NewSilence(), timeout: quietProbe, probes: true}
	// In a group, each heartbeat reaches only one member.
	if cfg := &consumer.CachedInfo().Config; cfg.IdleHeartbeat > 0 && cfg.DeliverGroup == "" {
		m.beats, m.timeout = true, api.HeartbeatTimeout(cfg.IdleHeartbeat)
	}
	m.heard()
	return m
}

func (m *pushMonitor) heard() { m.silence.Allow(m.timeout) }

// await returns ConsumerDeleted, NoHeartbeat or the next of events, or nil once ctx has ended.
func (m *pushMonitor) await(ctx context.Context, events <-chan error) error {
	js := m.consumer.js
	for {
		var replaced <-chan struct{}
		if !m.beats {
			replaced = js.Conn.Link().Replaced
		}
		select {
		case <-ctx.Done():
			return nil
		case err := <-events:
			return err
		case <-replaced:
			if js.Conn.RoundTrip(ctx) != nil {
				return nil //nolint:nilerr // ctx or the connection has ended
			}
			m.silence.Allow(reconnectProbe)
		case <-time.After(cmp.Or(max(m.silence.Left(), 0), m.timeout)):
			switch {
			case !m.silence.Outlasts(ctx, js.Conn.RoundTrip):
			case m.probes && m.consumer.isGone(ctx):
				return js.Err.ConsumerDeleted
			case m.beats && m.silence.Left() <= 0 && ctx.Err() == nil:
				return js.Err.NoHeartbeat
			}
		}
	}
}
