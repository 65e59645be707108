package hawser

import (
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/hawser/hawser/internal/serverpool"
)

const (
	// migrateWithin spreads the moves of a server's clients, so that the members
	// of a queue group are not all away at once.
	migrateWithin = 2 * time.Second
	// migrateReplyWait is how long new requests are held for the sake of older ones.
	migrateReplyWait = 500 * time.Millisecond
	// A move waits so long for an inbound backlog to clear by itself, and then,
	// with the work that can go elsewhere stopped, so long for what is left of it.
	migrateCatchUpWait = 3 * time.Second
	migrateBacklogWait = 30 * time.Second

	// leaveWait is how long publishes are held for the sake of a link that is being left.
	leaveWait = 5 * time.Second
	// forcedWait and a round trip take its place in ForceReconnect, unless a backlog is arriving.
	forcedWait = 250 * time.Millisecond
	// backlogDelay is how much slower than usual a round trip must be to show a backlog.
	backlogDelay = 100 * time.Millisecond
)

// LameDuckModeHandler is called when the server says that it will shut down.
func LameDuckModeHandler(cb ConnHandler) Option {
	return set(func(o *Options) { o.LameDuckModeHandler = cb })
}

// NoLameDuckMigration stays with a server that has said it will shut down, until it does.
//
// By default the connection begins to move within 2 s, unless no other server can be reached. It gives
// the old server 33 s for its backlog, 500 ms for replies and 5 s for confirmation. Beyond those, the
// ErrorHandler gets [ErrBacklogDropped] or a [LossError]. Requests and handlers that are under way keep
// waiting, and reply over the new link. The move shows as a disconnect with a nil error and a
// reconnect, and is logged with log/slog.
func NoLameDuckMigration() Option { return set(func(o *Options) { o.NoLameDuckMigration = true }) }

// leaveLameDuck leaves a server in lame duck mode. The next link is opened first, so
// nothing is given up unless there is somewhere to go, and the gap is short.
func (nc *Conn) leaveLameDuck(old *link) {
	var next *link
	for wait := rand.N(migrateWithin); next == nil; wait = migrateWithin {
		nc.awaitUpTo(wait, old.done, nc.ctx.Done())
		if nc.currentLink() != old {
			return
		}
		next = nc.openSuccessor(old)
	}
	nc.mu.Lock()
	current := nc.link.Load() == old
	if current {
		old.successor = next
	}
	nc.mu.Unlock()
	if !current {
		next.fail(nil)
		return
	}
	nc.log(slog.LevelWarn, "hawser: leaving a server in lame duck mode; core messages published during the switch can be missed",
		slog.String("from", old.server.String()), slog.String("to", next.server.String()))

	if !nc.catchUp(old, migrateCatchUpWait, migrateCatchUpWait) {
		nc.routes.stopWork(old)
		nc.awaitPong(old, leaveWait, old.Now()+migrateBacklogWait)
	}

	// Replies still flow meanwhile: another client may be waiting like us.
	release := nc.out.HoldRequests()
	defer release()
	nc.awaitUpTo(migrateReplyWait, nc.replies.whenIdle(), old.done)
	nc.routes.stopWork(old)
	nc.leave(old, leaveWait)
}

// openSuccessor returns a link to another server, or nil. It tries the old URL
// too, last, since a name or a load balancer may lead elsewhere by now.
func (nc *Conn) openSuccessor(old *link) *link {
	servers := slices.DeleteFunc(nc.usableServers(), func(s *serverpool.Server) bool { return s == old.server })
	servers = append(servers, old.server)
	if chosen, _ := nc.chosenServer(); chosen != nil {
		servers = slices.Insert(servers, 0, chosen)
	}
	for _, server := range servers {
		l, err := nc.openLink(nc.ctx, server)
		switch {
		case err != nil && server != old.server:
			nc.events.post(event{kind: eventAttemptFailed, err: err})
		case err != nil:
		case l.info.LameDuckMode || l.info.ID == old.info.ID:
			l.fail(nil)
		default:
			return l
		}
	}
	return nil
}

// catchUp reports whether l, within the limit, has confirmed what is queued and
// brought what the server had routed to it. More is routed while a backlog
// arrives, so it goes on until a round trip shows none.
func (nc *Conn) catchUp(l *link, idleWait, limit time.Duration) bool {
	for deadline := l.Now() + limit; ; {
		began := l.ReadCount()
		if !nc.awaitPong(l, idleWait, deadline) {
			return false
		}
		usual := 2*nc.out.LeastRTT(l.Link) + backlogDelay
		if l.Now()-began.At <= usual || !l.BusySince(began) {
			return true
		}
	}
}

// awaitPong reports whether a round trip on l succeeds by the deadline, on l's
// clock. It gives up sooner if idleWait passes without a backlog arriving.
func (nc *Conn) awaitPong(l *link, idleWait, deadline time.Duration) bool {
	trip := nc.out.RoundTripOn(l.Link)
	for busy := trip != nil; busy && l.Now() < deadline; {
		began := l.ReadCount()
		nc.awaitUpTo(min(idleWait, deadline-began.At), trip.Done(), l.done)
		select {
		case <-trip.Done():
			return trip.Err() == nil
		case <-l.done:
			return false
		default:
			busy = l.BusySince(began)
		}
	}
	return false
}

// leave ends a link on purpose, without a loss in either direction if it catches
// up in time, and returns once the connection has moved on.
func (nc *Conn) leave(l *link, idleWait time.Duration) {
	release := nc.out.HoldPublishes()
	defer release()
	if !nc.catchUp(l, idleWait, leaveWait) && !l.hasEnded() && !nc.IsClosed() && !nc.routes.isEmpty() {
		nc.report(nil, fmt.Errorf("%w (from %s)", ErrBacklogDropped, l.server))
	}
	l.fail(nil)
	closesBefore(l.replaced, nc.ctx.Done())
}

// ForceReconnect replaces the link, or in an outage cuts the present pause
// short. It does not wait for the next link, but gives the old one a round trip
// and 250 ms to confirm what it carried, or up to 5 s while a backlog of messages
// arrives. If that is not enough, the ErrorHandler gets [ErrBacklogDropped].
func (nc *Conn) ForceReconnect() error {
	if err := nc.usable(); err != nil {
		return err
	}
	if l := nc.currentLink(); l != nil {
		nc.leave(l, forcedWait+nc.out.LeastRTT(l.Link))
	} else {
		offer(nc.retryNow, struct{}{})
	}
	return nil
}
