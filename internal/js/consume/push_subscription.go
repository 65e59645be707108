package consume

import (
	"context"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/pending"
)

// PushHooks are a face's part in a push subscription.
type PushHooks struct {
	// NotActive says that heartbeats have stopped.
	NotActive error
	// Gap says that the deliveries after last, up to sent, have not arrived.
	Gap func(last api.Ack, sent uint64) error
	// RenameLocked corrects the subject, before the application has the subscription.
	RenameLocked func(subject string)
}

// A pushSubscription fills the queue of a Subscription from a push consumer that
// the application names. Its inbox outlives links.
type pushSubscription struct {
	attachment
	queue  *pending.Queue
	hooks  PushHooks
	ctx    context.Context // ends when it is stopped
	cancel context.CancelFunc

	// Guarded by the queue's lock.
	push      push
	extender  extender
	alone     bool    // it gets every delivery of the consumer
	losesGaps bool    // what a gap leaves out is not delivered again
	start     api.Ack // the last delivery before it subscribed
	lastReply string  // of the latest delivery
	expected  uint64  // the consumer sequence up to which all has come or been reported
}

// SubscribePush fills queue with the messages of a push consumer until it ends.
// ctx bounds only the set-up.
func SubscribePush(ctx context.Context, js *Client, target Target, hooks PushHooks, queue *pending.Queue) error {
	s := &pushSubscription{queue: queue, hooks: hooks}
	s.push = push{conn: js.Conn, queue: queue, filter: s, onEnd: queue.Refuse, extender: &s.extender, settingUp: true}
	found, err := s.find(ctx, js, target, false)
	if err != nil {
		return err
	}
	s.ctx, s.cancel = context.WithCancel(js.Conn.Context())
	first := s.CachedInfo().Config.DeliverSubject
	if err := queue.Open(first, s); err != nil {
		s.cancel()
		return err
	}
	return queue.SetUp(func() error {
		// With a subscriber in place, the server refuses to hand the consumer to a rival.
		if err = s.subscribe(); err == nil && !found {
			err = s.create(ctx)
		}
		if subject := s.CachedInfo().Config.DeliverSubject; err == nil && subject != first {
			queue.Lock()
			hooks.RenameLocked(subject)
			queue.Unlock()
			err = s.subscribe()
		}
		if err == nil {
			s.begin()
		}
		return err
	})
}

func (s *pushSubscription) subscribe() error {
	info := s.CachedInfo()
	cfg := &info.Config
	standIn := newStandIn(s.js.Client, info)
	s.queue.Lock()
	defer s.queue.Unlock()
	switch {
	case s.js.Conn.Context().Err() != nil:
		return core.ErrConnectionClosed
	case s.ctx.Err() != nil:
		return core.ErrConnectionDraining
	case s.push.inbox != nil:
		s.push.inbox.Close()
	}
	s.start, s.expected = api.Ack{ConsumerSeq: info.Delivered.Consumer, StreamSeq: info.Delivered.Stream}, info.Delivered.Consumer
	s.alone, s.push.standIn = cfg.DeliverGroup == "", standIn
	s.losesGaps = s.alone && cfg.AckPolicy != "explicit"
	return s.push.subscribeLocked(cfg.DeliverSubject, cfg.DeliverGroup, false)
}

func (s *pushSubscription) begin() {
	// The application has not asked for these calls, and may not be allowed them.
	probed := &handle{js: &Client{Client: s.js.Quiet()}}
	probed.info.Store(s.CachedInfo())
	monitor := newPushMonitor(probed)
	monitor.probes = !monitor.beats && !s.target.SkipLookup
	s.queue.Lock()
	defer s.queue.Unlock()
	s.push.monitor, s.push.settingUp = monitor, false
	if s.ctx.Err() == nil {
		s.extender.init(s.js.Conn, &s.Named, s.queue)
	}
	// Nobody else reads an ephemeral consumer that was made for it.
	if cfg := &s.CachedInfo().Config; cfg.AckPolicy != "none" && (cfg.Durable != "" || !s.owned.Load()) {
		s.push.reportLoss = s.reportLoss
	}
	s.push.wakeLocked()
	if monitor.beats || monitor.probes {
		go s.watch(monitor)
	}
}

// watch only reports, since the consumer may be made again.
func (s *pushSubscription) watch(monitor *pushMonitor) {
	for err := monitor.await(s.ctx, nil); err != nil; err = monitor.await(s.ctx, nil) {
		if err == s.js.Err.NoHeartbeat {
			err = s.hooks.NotActive
		}
		s.queue.Report(err)
	}
}

func (s *pushSubscription) AdvanceLocked() { s.push.advanceLocked() }

// EndAfterLocked leaves the count to the server, unless that would include its own
// signals, or leave no time for a stand-in.
func (s *pushSubscription) EndAfterLocked(total int64) {
	if s.CachedInfo().Config.IdleHeartbeat == 0 && s.push.standIn == nil {
		s.push.inbox.EndAfter(total)
	}
}

func (s *pushSubscription) StopLocked(discard bool) {
	s.cancel()
	switch {
	case s.push.inbox == nil:
	case discard:
		s.push.giveUpLocked(s.extender.stopLocked())
	default:
		s.push.unsubscribeLocked(false)
	}
}

func (s *pushSubscription) reportLoss(replies []string) {
	if err := lossOf(s.js.Conn, s.CachedInfo(), replies); err != nil {
		s.queue.Report(err)
	}
}

func (s *pushSubscription) acceptsLocked([]core.Msg) bool { return true }
func (s *pushSubscription) endReadLocked()                {}

// admitLocked only reports gaps.
func (s *pushSubscription) admitLocked(m *core.Msg) bool {
	if s.losesGaps {
		if ack, ok := api.ParseAck(m.Reply); ok {
			if ack.ConsumerSeq > s.expected+1 && (s.lastReply != "" || !s.target.SkipLookup) {
				s.reportGapLocked(ack.ConsumerSeq - 1)
			}
			s.expected = ack.ConsumerSeq
		}
	}
	s.lastReply = m.Reply
	return true
}

func (s *pushSubscription) heartbeatLocked(beat api.Heartbeat) {
	if last, known := s.lastLocked(); known && s.alone && beat.LastConsumer != last.ConsumerSeq && beat.LastConsumer != s.expected {
		s.reportGapLocked(beat.LastConsumer)
	}
}

// lastLocked returns the latest delivery, which may be one from before it subscribed.
func (s *pushSubscription) lastLocked() (last api.Ack, known bool) {
	if s.lastReply == "" {
		return s.start, !s.target.SkipLookup
	}
	return api.ParseAck(s.lastReply)
}

func (s *pushSubscription) reportGapLocked(sent uint64) {
	last, _ := s.lastLocked()
	s.expected = sent
	s.queue.Report(s.hooks.Gap(last, sent))
}
