package hawser

import (
	"errors"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/nats-io/nuid"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/idmap"
	"github.com/hawser/hawser/internal/outbound"
	"github.com/hawser/hawser/internal/pending"
	"github.com/hawser/hawser/internal/slab"
	"github.com/hawser/hawser/internal/wait"
)

// A call is a request that awaits its reply.
type call struct {
	id      uint64
	subject string
	origin  core.Origin
	inbox   replyInbox
	prefix  string // of the reply subject
	request outbound.Request
	// done is called by whoever removes the call from the table, without locks. It must not block.
	done    func(core.Msg, error)
	borrows bool // done keeps no part of a reply
	// everyReply keeps the call in the table after a reply, so that done gets the next too.
	everyReply bool
}

func (c *call) isBackground() bool {
	return c.origin == core.InBackground || c.origin == core.InBackgroundOnLink
}

func (c *call) isOnLink() bool { return c.origin == core.OnLink || c.origin == core.InBackgroundOnLink }

// replyTable routes replies to their calls. A reply subject ends in a token
// that spells the call's id.
type replyTable struct {
	nc           *Conn
	prefix       string        // of all reply subjects
	sharedPrefix string        // prefix and a dot
	sub          *Subscription // the Sub of every reply; it is not a live one
	lastID       atomic.Uint64
	forUser      waiters[*Msg]
	forEngine    waiters[core.Msg]
	msgs         slab.Slab[Msg] // owned by readLoop
	timers       wait.ReplyTimers

	listenMu sync.Mutex            // taken before routeTable.mu
	shared   atomic.Pointer[inbox] // nil until the first request

	mu      sync.Mutex
	calls   idmap.Map[call]
	awaited int           // what a drain waits for: calls that are not in the background
	idle    chan struct{} // closed when that reaches 0

	bySubject callsBySubject // guarded by mu; mostly nil
	// unanswered counts, by subject, the library's own calls that have ended before the server
	// could deny them. It is guarded by mu.
	unanswered map[string]int
}

// maxUnanswered bounds the subjects in replyTable.unanswered.
const maxUnanswered = 256

func (t *replyTable) init(nc *Conn) {
	t.nc, t.prefix = nc, nc.NewInbox()
	t.sharedPrefix, t.timers.Backlog = t.prefix+".", nc.awaitBacklog
	t.sub = endedSubscription(nc, t.sharedPrefix+"*", AsyncSubscription)
	t.forUser.convert = func(m core.Msg) *Msg { return pending.New(&t.msgs, &m).fill(&m, t.sub) }
	t.forEngine.convert = func(m core.Msg) core.Msg { return m }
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

// takeForReply is removeByID, but leaves a call that takes every reply.
func (t *replyTable) takeForReply(id uint64) *call {
	t.mu.Lock()
	c := t.calls.Get(id)
	if c != nil && !c.everyReply {
		t.forgetLocked(c)
	}
	t.mu.Unlock()
	return c
}

// remove is for a call whose caller has stopped waiting.
func (t *replyTable) remove(c *call) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.calls.Get(c.id) == nil {
		return false
	}
	t.forgetLocked(c)
	t.noteUnansweredLocked(c)
	return true
}

func (t *replyTable) noteUnansweredLocked(c *call) {
	if c.origin == core.ByUser || c.origin == core.OnLink {
		return
	}
	if t.unanswered == nil || len(t.unanswered) == maxUnanswered {
		t.unanswered = make(map[string]int)
	}
	t.unanswered[c.subject]++
}

// takeUnanswered reports whether a denial is that of such a call. Each excuses only one.
func (t *replyTable) takeUnanswered(subject string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.unanswered[subject] == 0 {
		return false
	}
	t.unanswered[subject]--
	return true
}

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
	t.awaited += more
	if t.idle != nil && t.awaited == 0 {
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

// failAll is for a close, during which the link can still bring denials.
func (t *replyTable) failAll(err error) {
	all := t.removeIf(func(c *call) bool {
		t.noteUnansweredLocked(c)
		return true
	})
	for _, c := range all {
		c.done(core.Msg{}, err)
	}
}

// deny fails the calls that a refused publish belongs to, and reports it.
func (t *replyTable) deny(e *ServerError) {
	denied := t.removeDenied(e)
	if len(denied) == 0 {
		if t.passDenial(e) || t.takeUnanswered(e.Subject) {
			return
		}
		t.nc.lost.Add(1)
		t.nc.events.keepLoss(e, len(e.Text))
	}
	if len(denied) == 0 || denied[0].origin == core.ByUser {
		t.nc.report(nil, e)
	}
	for _, c := range denied {
		c.done(core.Msg{}, e)
	}
}

// passDenial reports whether the engine accounts for a denial that belongs to no call.
func (t *replyTable) passDenial(e *ServerError) bool {
	for _, m := range t.nc.routes.members() {
		if r, ok := m.(core.DenialReceiver); ok && r.Denied(e.Subject, e) {
			return true
		}
	}
	return strings.HasSuffix(e.Subject, "."+core.TraceToken)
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
		if len(denied) > 0 { // its own denial is still to come
			t.noteUnansweredLocked(c)
		}
		denied = append(denied, c)
	}
	return denied
}

// InboxPrefix starts reply subjects, unless [CustomInboxPrefix] says otherwise.
const InboxPrefix = "_INBOX."

// NewInbox returns a unique subject under [InboxPrefix].
func NewInbox() string { return InboxPrefix + nuid.Next() }

// NewInbox returns a unique subject under the connection's inbox prefix.
func (nc *Conn) NewInbox() string {
	if prefix := nc.opts.InboxPrefix; prefix != "" {
		return prefix + "." + nuid.Next()
	}
	return NewInbox()
}

// isInbox reports whether either NewInbox may have made subject.
func (nc *Conn) isInbox(subject string) bool {
	return strings.HasPrefix(subject, InboxPrefix) || strings.HasPrefix(subject, nc.opts.InboxPrefix+".")
}

// NewRespInbox returns a unique subject under the inbox that requests share.
func (nc *Conn) NewRespInbox() string { return nc.replies.sharedPrefix + nuid.Next() }

// A replyInbox is where the replies to a call arrive.
type replyInbox interface {
	open(t *replyTable, subject string, id uint64) error
	refused() error
}

// An inbox receives replies: for all calls, or for the one with the given id.
type inbox struct {
	route   route
	table   *replyTable
	id      uint64 // 0 if shared
	refusal atomic.Pointer[error]
	copier  msgCopier // owned by readLoop
}

func (in *inbox) open(t *replyTable, subject string, id uint64) error {
	in.table, in.id = t, id
	in.route = route{subject: subject, sub: t.sub, to: in, mode: perReadLast}
	return t.nc.routes.add(&in.route)
}

func (in *inbox) isOpen() bool { return in != nil && in.refusal.Load() == nil }

// refused returns the server's refusal of the subscription, or nil.
func (in *inbox) refused() error {
	if err := in.refusal.Load(); err != nil {
		return *err
	}
	return nil
}

// sharedInbox subscribes on first use, and again after a refusal.
func (t *replyTable) sharedInbox() (*inbox, error) {
	if in := t.shared.Load(); in.isOpen() {
		return in, nil
	}
	t.listenMu.Lock()
	defer t.listenMu.Unlock()
	in := t.shared.Load()
	if !in.isOpen() {
		in = new(inbox)
		if err := in.open(t, t.sharedPrefix+"*", 0); err != nil {
			return nil, err
		}
		t.shared.Store(in)
	}
	return in, nil
}

// Borrows leaves the copying to answer, which knows whether the call needs it.
func (*inbox) Borrows([]byte) bool { return true }

func (in *inbox) Receive(msgs []core.Msg) {
	t := in.table
	for i := range msgs {
		if m := &msgs[i]; in.id != 0 {
			in.answer(t.removeByID(in.id), m)
		} else if id, ok := t.idOf(m.Subject); ok {
			in.answer(t.takeForReply(id), m)
		} else if !strings.HasPrefix(m.Subject, t.prefix) {
			in.receiveStray(m)
		}
	}
}

// answer does nothing if c is nil: the call was given up, or has had its reply.
func (in *inbox) answer(c *call, m *core.Msg) {
	if c == nil {
		return
	}
	if (!c.borrows || m.HeaderLen > 0) && !in.copier.keep(m, false) {
		in.table.nc.report(in.table.sub, ErrBadHeaderMsg)
	}
	if m.IsNoResponders() {
		c.done(core.Msg{}, ErrNoResponders)
	} else {
		c.done(*m, nil)
	}
}

var errStrayReply = errors.New("nats: dropped a reply that came under another subject while several requests waited; UseOldRequestStyle can tell them apart")

// receiveStray handles a reply that does not name its call, as when a stored
// message is pulled with a request. If the program waits for one reply, it is that one.
func (in *inbox) receiveStray(m *core.Msg) {
	if c, ok := in.table.removeOnlyByUser(); ok {
		in.answer(c, m)
	} else {
		in.table.nc.report(nil, errStrayReply)
	}
}

// removeOnlyByUser removes and returns the program's call, or nil. It returns false if there are
// several. The library's own calls pull nothing, and the program cannot know when one waits.
func (t *replyTable) removeOnlyByUser() (only *call, ok bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for c := range t.calls.Values {
		if c.origin != core.ByUser {
			continue
		}
		if only != nil {
			return nil, false
		}
		only = c
	}
	if only != nil {
		t.forgetLocked(only)
	}
	return only, true
}

// Ended fails the calls that wait on this inbox, and no others.
func (in *inbox) Ended(err error) {
	t := in.table
	in.refusal.Store(&err)
	t.nc.report(nil, err)
	if in.id == 0 {
		for _, c := range t.removeIf(func(c *call) bool { return c.inbox == in }) {
			c.done(core.Msg{}, err)
		}
	} else if c := t.removeByID(in.id); c != nil {
		c.done(core.Msg{}, err)
	}
}
