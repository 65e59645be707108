package hawser

import (
	"errors"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/nats-io/nuid"

	"github.com/hawser/hawser/internal/core"
)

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
	in.route.subject, in.route.sub, in.route.mode = subject, t.sub, perReadLast
	in.route.engine, in.route.borrower = in, in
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
			in.answer(t.removeByID(id), m)
		} else if !strings.HasPrefix(m.Subject, t.prefix) {
			in.receiveStray(m)
		}
	}
}

// answer does nothing if c is nil: the call was given up, or has had its reply.
func (in *inbox) answer(c *call, m *core.Msg) {
	switch t := in.table; {
	case c == nil:
	case c.borrows && m.HeaderLen == 0:
		c.engineDone(*m, nil)
	default:
		if !in.copier.keep(m, false) {
			t.nc.report(t.sub, ErrBadHeaderMsg)
		}
		if reply := newReceived(&in.copier.msgs, m, t.sub); reply.isNoResponders() {
			c.complete(nil, ErrNoResponders)
		} else {
			c.complete(reply, nil)
		}
	}
}

var errStrayReply = errors.New("nats: dropped a reply that came under another subject while several requests waited; UseOldRequestStyle can tell them apart")

// receiveStray handles a reply that does not name its call, as when a stored
// message is pulled with a request. With one call waiting, it is for that one.
func (in *inbox) receiveStray(m *core.Msg) {
	if c, waiting := in.table.removeOnly(); waiting > 1 {
		in.table.nc.report(nil, errStrayReply)
	} else {
		in.answer(c, m)
	}
}

// removeOnly returns how many calls wait. If it is one, it removes and returns it.
func (t *replyTable) removeOnly() (only *call, waiting int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if waiting = t.calls.Len(); waiting == 1 {
		only = slices.Collect(t.calls.Values)[0]
		t.forgetLocked(only)
	}
	return only, waiting
}

// Ended fails the calls that wait on this inbox, and no others.
func (in *inbox) Ended(err error) {
	t := in.table
	in.refusal.Store(&err)
	t.nc.report(nil, err)
	if in.id == 0 {
		for _, c := range t.removeIf(func(c *call) bool { return c.inbox == in }) {
			c.complete(nil, err)
		}
	} else if c := t.removeByID(in.id); c != nil {
		c.complete(nil, err)
	}
}
