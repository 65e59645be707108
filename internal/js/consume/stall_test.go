package consume

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
)

// A stallModel is a consumer with the default AckWait and a MaxAckPending of 1, and a reader of it, on a fake clock.
type stallModel struct {
	progress
	server  api.ConsumerInfo
	reader  readerState
	now     time.Time
	checks  int
	reports []stallReason
}

func newStallModel(waiting uint64) *stallModel {
	m := &stallModel{now: time.Now()}
	m.server.Config = api.ConsumerSettings{AckPolicy: "explicit", MaxAckPending: 1}
	m.server.NumPending = waiting
	m.progress = newProgress(new(m.server))
	return m
}

// deliver sends a message to some reader, and returns what that reads.
func (m *stallModel) deliver(deliveries uint64) []core.Msg {
	s := &m.server
	if deliveries == 1 {
		s.Delivered.Stream++
		s.NumPending--
	}
	s.Delivered.Consumer++
	s.Delivered.LastActive, s.NumAckPending = m.now, 1
	ack := api.Ack{Stream: "S", Consumer: "C", Deliveries: deliveries, StreamSeq: s.Delivered.Stream, ConsumerSeq: s.Delivered.Consumer, Pending: s.NumPending}
	return []core.Msg{{Reply: ack.Subject()}}
}

func (m *stallModel) receive(deliveries uint64) {
	m.read(m.deliver(deliveries), func() time.Time { return m.now })
}

// wait lets time pass with heartbeats, and if extended is set with somebody's in-progress acks.
func (m *stallModel) wait(d time.Duration, extended bool) {
	for range d / defaultHeartbeat {
		m.now = m.now.Add(defaultHeartbeat)
		m.server.Timestamp = m.now
		if extended {
			m.server.Delivered.LastActive = m.now
		}
		m.heartbeat(api.Heartbeat{LastConsumer: m.server.Delivered.Consumer, LastStream: m.server.Delivered.Stream}, m.now)
		if !m.isCheckDue(m.reader, m.now) {
			continue
		}
		m.checks++
		if reason := m.judge(new(m.server), m.reader, m.now); reason != notStalled {
			m.reports = append(m.reports, reason)
		}
	}
}

func TestAnotherReadersWorkIsNoStall(t *testing.T) {
	m := newStallModel(100)
	for range 10 {
		m.deliver(1)
		m.wait(25*time.Second, false)
	}
	require.Zero(t, m.checks, "each job ends within its AckWait")

	m.deliver(2) // handed back in a deploy
	m.wait(10*time.Minute, true)
	require.Empty(t, m.reports)
	require.LessOrEqual(t, m.checks, 12)

	m.wait(10*time.Minute, false) // nakked with a long delay
	require.Equal(t, []stallReason{atMaxAckPending}, m.reports)
}

func TestAStallIsReportedAgainOnlyAfterANewMessage(t *testing.T) {
	m := newStallModel(100)
	for episode := 1; episode <= 3; episode++ {
		for delivery := range uint64(50) {
			m.receive(delivery + 1)
			m.wait(defaultHeartbeat, false)
		}
		require.Len(t, m.reports, episode)
		require.Equal(t, episode, m.checks)
	}
}

func TestAFullConsumerStallsOnlyOnceAMessageWaits(t *testing.T) {
	m := newStallModel(1)
	m.receive(1)
	m.wait(time.Hour, false)
	require.Empty(t, m.reports)
	m.server.NumPending++
	m.wait(maxCheckGap, false)
	require.Equal(t, []stallReason{atMaxAckPending}, m.reports)
}

func TestAPauseAmidABacklogNeedsNoAdvisory(t *testing.T) {
	m := newStallModel(100)
	m.receive(1)
	m.reader.freed = true
	m.server.NumAckPending = 0
	m.server.Paused, m.server.Config.PauseUntil = true, new(m.now.Add(time.Hour))
	m.wait(30*time.Minute, false)
	require.Equal(t, []stallReason{paused}, m.reports)
	require.Equal(t, 1, m.checks)
}

func TestAStandbyReportsOnlyWhenNobodyHasThePin(t *testing.T) {
	m := newStallModel(100)
	m.server.PriorityGroups = []api.PriorityGroup{{Pin: "another"}}
	m.server.Paused, m.server.Config.PauseUntil = true, new(m.now.Add(time.Hour))
	m.pause(*m.server.Config.PauseUntil)
	m.wait(10*time.Minute, false)
	require.Empty(t, m.reports)
	m.server.PriorityGroups = []api.PriorityGroup{{}}
	m.wait(maxCheckGap, false)
	require.Equal(t, []stallReason{paused}, m.reports)
}
