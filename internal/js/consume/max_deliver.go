package consume

import (
	"sync"
	"time"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
)

const (
	// maxDeliverGroup has one of a consumer's readers report a message, and not each.
	maxDeliverGroup = "hawser"
	// maxListed bounds the sequences in one report.
	maxListed = 100
	// maxRemembered is how many reported messages a connection is sure to remember.
	maxRemembered = 8192
)

// givenUpMsgs gathers the messages that the server has given up, for one report.
type givenUpMsgs struct {
	count      int
	sequences  []uint64
	nextReport time.Time
}

func (m *stallMonitor) addGivenUpLocked(a *advisory) {
	info, g := m.consumer.CachedInfo(), &m.givenUp
	if a.Sequence == 0 || core.SharedBy[reportedMsgs](m.b.js.Conn).take(msgName{info.Stream, info.Name, a.Sequence}) {
		return
	}
	g.count++
	if len(g.sequences) < maxListed {
		g.sequences = append(g.sequences, a.Sequence)
	}
}

func (m *stallMonitor) reportGivenUpLocked() {
	if m.givenUp.count == 0 {
		return
	}
	info := m.consumer.CachedInfo()
	m.report(m.b.js.Stalls.MaxDeliver(info.Stream, info.Name, m.givenUp.count, m.givenUp.sequences))
	m.givenUp = givenUpMsgs{nextReport: time.Now().Add(stallTimeOf(&info.Config))}
}

type msgName struct {
	stream, consumer string
	sequence         uint64
}

// reportedMsgs has the messages that the program knows will not come again. It belongs to the
// connection, since the server's advisory may wait for the next reader's first pull.
type reportedMsgs struct {
	mu            sync.Mutex
	recent, older map[msgName]struct{}
}

// noteReported keeps the server's advisory about a delivery from being reported too.
func noteReported(conn core.Conn, info *api.ConsumerInfo, sequence uint64) {
	r := core.SharedBy[reportedMsgs](conn)
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.recent == nil || len(r.recent) == maxRemembered {
		r.older, r.recent = r.recent, make(map[msgName]struct{})
	}
	r.recent[msgName{info.Stream, info.Name, sequence}] = struct{}{}
}

// take reports whether a message has been noted, and forgets it.
func (r *reportedMsgs) take(name msgName) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	_, isRecent := r.recent[name]
	_, isOlder := r.older[name]
	delete(r.recent, name)
	delete(r.older, name)
	return isRecent || isOlder
}
