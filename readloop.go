package hawser

import (
	"time"

	"github.com/hawser/hawser/internal/wire"
)

// The read buffer shrinks once no read has brought burstBytes for calmTime.
const (
	burstBytes = 2 << 10
	calmTime   = 5 * time.Second
)

// reader is the state of one readLoop.
type reader struct {
	nc    *Conn
	link  *link
	batch readBatch
	// An error that may have been the server's last word, until more follows.
	lastServerErr *ServerError
}

// readLoop reads l until it ends, and is the only place where reconnecting
// starts: whoever else finds a link dead closes its socket. It never waits for
// anything but the socket, so a slow handler cannot hide a PONG.
func (nc *Conn) readLoop(l *link) {
	r := &reader{nc: nc, link: l, batch: readBatch{nc: nc}}
	l.fail(r.run())
	nc.out.Stop(l.Link)
	<-l.flushed
	close(l.done)
	nc.linkEnded(l)
	close(l.replaced)
}

func (r *reader) run() error {
	l, lastBurst := r.link, time.Duration(0)
	if l.filling != nil {
		<-l.filling // the next read repeats its error
	}
	for {
		// The handshake may have left bytes, so parsing comes first.
		err := r.parse()
		r.batch.deliver()
		if err != nil {
			return err
		}
		if l.LastHeard()-lastBurst > calmTime {
			l.parser.Shrink()
		}
		n, err := l.fill()
		switch {
		case err != nil && r.lastServerErr != nil:
			return r.lastServerErr
		case err != nil:
			return l.transportError("read", err)
		case n >= burstBytes:
			lastBurst = l.LastHeard()
		}
	}
}

// parse acts on every whole operation in the buffer.
func (r *reader) parse() error {
	var op wire.Op
	for {
		ok, err := r.link.parser.Next(&op)
		if err != nil {
			return &ProtocolError{Server: r.link.server.String(), Err: err}
		}
		if !ok {
			return nil
		}
		r.lastServerErr = nil
		if op.Kind == wire.KindMsg {
			r.batch.add(&op)
			continue
		}
		// Whoever waits for this operation expects the messages before it.
		r.batch.deliver()
		if err := r.control(&op); err != nil {
			return err
		}
	}
}

func (r *reader) control(op *wire.Op) error {
	switch op.Kind {
	case wire.KindPing:
		r.nc.out.AnswerPing(r.link.Link)
	case wire.KindPong:
		if !r.link.owesPong {
			r.nc.out.Pong(r.link.Link)
		}
		r.link.owesPong = false
	case wire.KindInfo:
		return r.info(op.Body)
	case wire.KindErr:
		return r.serverError(newServerError(r.link.server.String(), op.Body))
	}
	return nil
}

func (r *reader) info(body []byte) error {
	nc := r.nc
	info, err := r.link.parseInfo(body, nc.info.Load())
	if err != nil {
		return &ProtocolError{Server: r.link.server.String(), Err: err}
	}
	nc.mu.Lock()
	defer nc.mu.Unlock()
	nc.applyInfoLocked(r.link, info, true)
	nc.out.SetLimits(info.limits())
	return nil
}

// serverError returns e if it ends the link, and otherwise tells whom it concerns.
func (r *reader) serverError(e *ServerError) error {
	nc := r.nc
	switch {
	case e.kind.fatal:
		return e
	case e.kind.refusal:
		if refused := nc.routes.removeRefused(r.link, e); refused != nil {
			refused.end(forCallbacks(e))
			return nil
		}
	case e.kind.denies != deniesNothing:
		nc.replies.deny(e)
		return nil
	}
	if e.kind.denies == deniesNothing {
		r.lastServerErr = e
	}
	r.link.reported = e
	nc.report(nil, forCallbacks(e))
	return nil
}
