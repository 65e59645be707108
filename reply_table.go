package hawser

import (
	"strings"
	"sync"
	"sync/atomic"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/idmap"
	"github.com/hawser/hawser/internal/outbound"
	"github.com/hawser/hawser/internal/wait"
)

// origin says on whose behalf a request is made.
type origin uint8

const (
	byUser       origin = iota
	byLibrary           // its caller reports a denial, so the ErrorHandler is spared it
	inBackground        // as byLibrary, for clean-up: it neither waits for room nor minds a drain
	onLink              // as byLibrary, and never sent on a later link
)

// A call is a request that awaits its reply.
type call struct {
	id      uint64
	subject string
	origin  origin
	inbox   replyInbox
	request outbound.Request
	// One of these is set. Neither may block.
	done       func(*Msg, error)
	engineDone func(core.Msg, error)
	borrows    bool // engineDone keeps no part of a reply
}

// complete is called by whoever removes the call from the table, without locks.
func (c *call) complete(reply *Msg, err error) {
	if c.done != nil {
		c.done(reply, err)
	} else {
		c.engineDone(forEngine(reply, err))
	}
}

func (c *call) isBackground() bool { return c.origin == inBackground }

// replyTable routes replies to their calls. A reply subject ends in a token
// that spells the call's id.
type replyTable struct {
	nc           *Conn
	prefix       string        // of all reply subjects
	sharedPrefix string        // prefix and a dot
	sub          *Subscription // the Sub of every reply; it is not a live one
	lastID       atomic.Uint64
	waiters      sync.Pool
	timers       wait.ReplyTimers

	listenMu sync.Mutex            // taken before routeTable.mu
	shared   atomic.Pointer[inbox] // nil until the first request

	mu      sync.Mutex
	calls   idmap.Map[call]
	awaited int           // what a drain waits for: calls that are not in the background
	idle    chan struct{} // closed when that reaches 0

	bySubject callsBySubject // guarded by mu; mostly nil
}

func (t *replyTable) init(nc *Conn) {
	t.nc, t.prefix = nc, nc.NewInbox()
	t.sharedPrefix, t.timers.Backlog = t.prefix+".", nc.awaitBacklog
	t.sub = &Subscription{Subject: t.sharedPrefix + "*", nc: nc, closed: true}
}

func (t *replyTable) add(c *call) {
	t.mu.Lock()
	t.calls.Put(c.id, c)
	t.bySubject.add(c)
	if !c.isBackground() {
		t.countAwaitedLocked(1)
	}
	t.mu.Unlock()
}

// findRequest returns the request of the call that waits on a reply subject, or nil.
func (t *replyTable) findRequest(subject string) *outbound.Request {
	id, _ := t.idOf(subject)
	t.mu.Lock()
	defer t.mu.Unlock()
	if c := t.calls.Get(id); c != nil {
		return &c.request
	}
	return nil
}

func (t *replyTable) idOf(subject string) (uint64, bool) {
	token, ours := strings.CutPrefix(subject, t.prefix)
	if !ours {
		return 0, false
	}
	return decodeToken(strings.TrimPrefix(token, "."))
}

// removeByID removes and returns the call with the given id, or nil.
func (t *replyTable) removeByID(id uint64) *call {
	t.mu.Lock()
	c := t.calls.Get(id)
	if c != nil {
		t.forgetLocked(c)
	}
	t.mu.Unlock()
	return c
}

func (t *replyTable) remove(c *call) bool { return t.removeByID(c.id) != nil }

func (t *replyTable) removeIf(match func(*call) bool) []*call {
	t.mu.Lock()
	defer t.mu.Unlock()
	var removed []*call
	for c := range t.calls.Values {
		if match(c) {
			t.forgetLocked(c)
			removed = append(removed, c)
		}
	}
	return removed
}

func (t *replyTable) forgetLocked(c *call) {
	t.calls.Delete(c.id)
	t.unindexLocked(c)
	if !c.isBackground() {
		t.countAwaitedLocked(-1)
	}
}

func (t *replyTable) countAwaitedLocked(more int) {
	if t.awaited += more; t.idle != nil && t.awaited == 0 {
		close(t.idle)
		t.idle = nil
	}
}

// whenIdle returns a channel that is closed once only background calls wait.
func (t *replyTable) whenIdle() <-chan struct{} {
	t.mu.Lock()
	defer t.mu.Unlock()
	return wait.Signal(t.awaited == 0, &t.idle)
}

func (t *replyTable) failAll(err error) {
	for _, c := range t.removeIf(func(*call) bool { return true }) {
		c.complete(nil, err)
	}
}

// deny fails the calls that a refused publish belongs to, and reports it.
func (t *replyTable) deny(e *ServerError) {
	denied := t.removeDenied(e)
	if len(denied) == 0 {
		t.nc.lost.Add(1)
		t.nc.events.keepLoss(e, len(e.Text))
	}
	if len(denied) == 0 || denied[0].origin == byUser {
		t.nc.report(nil, e)
	}
	for _, c := range denied {
		c.complete(nil, e)
	}
}

// A token is an id in ten digits of base 32, which last for decades at any rate.
const (
	tokenLen    = 10
	tokenDigits = "0123456789ABCDEFGHIJKLMNOPQRSTUV"
)

func encodeToken(id uint64) (token [tokenLen]byte) {
	for i := tokenLen - 1; i >= 0; i-- {
		token[i], id = tokenDigits[id%32], id/32
	}
	return token
}

func decodeToken(token string) (id uint64, ok bool) {
	if len(token) != tokenLen {
		return 0, false
	}
	for i := range tokenLen {
		switch c := token[i]; {
		case c >= '0' && c <= '9':
			id = id*32 + uint64(c-'0')
		case c >= 'A' && c <= 'V':
			id = id*32 + uint64(c-'A'+10)
		default:
			return 0, false
		}
	}
	return id, true
}

// callsBySubject finds the calls that a denied publish belongs to. Keeping it
// would slow every request, so it exists only from a denial until no call waits.
type callsBySubject map[string]map[*call]struct{}

// add does nothing on nil.
func (index callsBySubject) add(c *call) {
	if index == nil {
		return
	}
	if index[c.subject] == nil {
		index[c.subject] = make(map[*call]struct{})
	}
	index[c.subject][c] = struct{}{}
}

// unindexLocked follows the removal of c from the table.
func (t *replyTable) unindexLocked(c *call) {
	if t.bySubject == nil {
		return
	}
	same := t.bySubject[c.subject]
	delete(same, c)
	if t.calls.Len() == 0 {
		t.bySubject = nil
	} else if len(same) == 0 {
		delete(t.bySubject, c.subject)
	}
}

// removeDenied removes and returns the calls that a refused publish belongs to.
func (t *replyTable) removeDenied(e *ServerError) (denied []*call) {
	if e.kind.denies == deniesReply {
		id, _ := t.idOf(e.Subject)
		if c := t.removeByID(id); c != nil {
			denied = append(denied, c)
		}
		return denied
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.bySubject == nil && t.calls.Len() > 0 {
		t.bySubject = make(callsBySubject)
		for c := range t.calls.Values {
			t.bySubject.add(c)
		}
	}
	for c := range t.bySubject[e.Subject] {
		t.forgetLocked(c)
		denied = append(denied, c)
	}
	return denied
}
