package hawser

import (
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hawser/hawser/internal/handler"
)

// fallbackWait is how long code that answers after its handler has returned may
// take to send another reply in place of one that failed.
const fallbackWait = 100 * time.Millisecond

// isRequest reports whether somebody waits on a reply subject. To a stream, a
// reply would be an acknowledgement.
func isRequest(reply string) bool { return reply != "" && !strings.HasPrefix(reply, "$JS.ACK.") }

// A caller waits for the answer to a request of Conn.Handle. All copies of the
// request share it. Its methods do nothing on nil, which stands for nobody.
type caller struct {
	sub      *Subscription
	reply    string
	answered atomic.Bool
	returned atomic.Bool           // the handler has
	unsent   atomic.Pointer[error] // why the latest reply failed
}

// callerOf returns who waits on m, and makes m keep track of being answered.
func (s *Subscription) callerOf(m *Msg) *caller {
	if m.caller == nil && isRequest(m.Reply) {
		m.caller = &caller{sub: s, reply: m.Reply}
	}
	return m.caller
}

// responded takes the outcome of sending a reply, and returns it.
func (c *caller) responded(err error) error {
	switch {
	case c == nil, err == ErrConnectionClosed:
	case err == nil:
		c.answered.Store(true)
	default:
		c.unsent.Store(new(err))
		if c.returned.Load() {
			time.AfterFunc(fallbackWait, c.checkUnsent)
		}
	}
	return err
}

func (c *caller) handlerReturned() {
	if c != nil {
		c.returned.Store(true)
		c.checkUnsent()
	}
}

// checkUnsent sends an error in place of a reply that failed, unless another has gone out.
func (c *caller) checkUnsent() {
	if err := c.unsent.Load(); err != nil && !c.answered.Swap(true) {
		c.sub.nc.report(c.sub, fmt.Errorf("nats: cannot send a reply: %w", *err))
		c.sendError(*err)
	}
}

// refuse sends the error reply for err, if no reply has gone out.
func (c *caller) refuse(err error) {
	if c != nil && !c.answered.Swap(true) {
		c.sendError(err)
	}
}

func (c *caller) sendError(err error) {
	nc := c.sub.nc
	unsent := nc.PublishMsg(disclose(err).replyTo(c.reply))
	if unsent == nil {
		return
	}
	nc.report(c.sub, fmt.Errorf("nats: cannot send an error reply: %w", unsent))
	if unsent == ErrMaxPayload {
		_ = nc.PublishMsg(disclose(unsent).replyTo(c.reply)) // better than a timeout, and reported already
	}
}

// fail tells the ErrorHandler of a handler's error, and the caller if it still waits.
func (s *Subscription) fail(to *caller, err error) {
	answered, _ := errors.AsType[*handler.Answered](err)
	if answered == nil || !answered.Quiet {
		s.nc.report(s, err)
	}
	if answered == nil {
		to.refuse(err)
	}
}
