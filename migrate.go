package hawser

import (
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
	// How long a link that is being left may take to confirm what it carried.
	migrateConfirmWait = 5 * time.Second
	forcedConfirmWait  = 250 * time.Millisecond
)

// LameDuckModeHandler is called when the server says that it will shut down.
func LameDuckModeHandler(cb ConnHandler) Option {
	return set(func(o *Options) { o.LameDuckModeHandler = cb })
}

// NoLameDuckMigration stays with a server that has said it will shut down,
// until it does. By default the connection moves to another within two seconds.
func NoLameDuckMigration() Option { return set(func(o *Options) { o.NoLameDuckMigration = true }) }

// migrate leaves a server in lame duck mode. The next link is opened first, so
// nothing is given up unless there is somewhere to go, and the gap is short.
func (nc *Conn) migrate(old *link) {
	var next *link
	for wait := rand.N(migrateWithin); next == nil; wait = migrateWithin {
		nc.awaitUpTo(wait, old.done, nc.life.Done())
		if nc.currentLink() != old {
			return
		}
		next = nc.openSuccessor(old)
	}
	nc.mu.Lock()
	current := nc.link == old
	if current {
		old.successor = next
	}
	nc.mu.Unlock()
	if !current {
		next.fail(nil)
		return
	}

	// Replies still flow meanwhile: another client may be waiting like us.
	release := nc.out.hold(&nc.out.requestHolds)
	defer release()
	nc.awaitUpTo(migrateReplyWait, nc.replies.whenIdle(), old.done)
	nc.routes.stopWork(old)
	nc.leave(old, migrateConfirmWait)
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
		l, err := nc.openLink(nc.life, server)
		switch {
		case err != nil && server != old.server:
			nc.events.post(event{kind: eventAttemptFailed, err: err})
		case err != nil:
		case l.greeting.LameDuckMode || l.greeting.ID == old.greeting.ID:
			l.fail(nil)
		default:
			return l
		}
	}
	return nil
}

// leave ends a link on purpose, without a loss if it confirms in time, and
// returns once the connection has moved on.
func (nc *Conn) leave(l *link, confirmWait time.Duration) {
	release := nc.out.hold(&nc.out.publishHolds)
	defer release()
	if trip := nc.out.confirmation(); trip != nil {
		nc.awaitUpTo(confirmWait, trip.done, l.done)
	}
	l.fail(nil)
	closesBefore(l.replaced, nc.life.Done())
}

// ForceReconnect replaces the link, or in an outage cuts the present pause
// short. It does not wait for the next link, but gives the old one up to 250 ms
// to confirm what it carried.
func (nc *Conn) ForceReconnect() error {
	if err := nc.usable(); err != nil {
		return err
	}
	if l := nc.currentLink(); l != nil {
		nc.leave(l, forcedConfirmWait)
	} else {
		offer(nc.retryNow, struct{}{})
	}
	return nil
}
