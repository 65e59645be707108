package hawser

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"net"
	"time"

	"github.com/hawser/hawser/internal/serverpool"
	"github.com/hawser/hawser/internal/transport"
	"github.com/hawser/hawser/internal/wait"
	"github.com/hawser/hawser/internal/workers"
)

const (
	firstBackoff  = 100 * time.Millisecond
	backoffGrowth = 1.5
	// minLinkSpacing keeps a peer that accepts and hangs up from causing a busy loop.
	minLinkSpacing = 20 * time.Millisecond
)

// An outage is the search for the next link. It belongs to one goroutine.
type outage struct {
	cause    error
	costly   bool // the link took publishes with it
	rounds   int  // over all servers, so far
	servers  []*serverpool.Server
	failures map[*serverpool.Server]error // the latest of each
}

// linkEnded is called by readLoop as it exits.
func (nc *Conn) linkEnded(l *link) {
	cause := forCallbacks(l.failure())
	nc.mu.Lock()
	next := l.successor
	if nc.IsClosed() {
		nc.mu.Unlock()
		if next != nil {
			next.fail(nil)
		}
		return // close does the rest
	}
	nc.link.Store(nil)
	nc.pool.TryLast(l.server)
	retry := cause == nil || nc.opts.AllowReconnect
	left := new(dropped)
	if retry {
		left = nc.routes.detach(l, cmp.Or(cause, ErrDisconnected))
	}
	if cause != nil && l.failure() != l.reported {
		_, broke := cause.(*TransportError) //nolint:errorlint // never wrapped here
		nc.events.post(event{
			kind: eventError, err: cause, advisory: !natsGoReportsWithNil(cause),
			harmless: (broke || cause == ErrStaleConnection) && retry && len(left.losses) == 0,
		})
	}
	if retry {
		nc.reportLosses(left.losses)
		nc.setLinkStatusLocked(RECONNECTING)
	} else {
		nc.setLinkStatusLocked(DISCONNECTED)
	}
	nc.events.post(event{kind: eventDisconnected, err: cause})
	nc.mu.Unlock()

	left.notify()
	if !retry {
		nc.close(closing{cause: cause})
		return
	}
	if next != nil {
		nc.install(next)
		return
	}
	o := &outage{cause: cause, costly: len(left.losses) > 0}
	if cause != nil {
		o.recordFailure(l.server, l.failure())
		// A link that could not take the replay counts as one more failed round.
		if !nc.out.Proven(l.Link) {
			o.rounds = l.rounds + 1
		}
	}
	go func() {
		if cause == nil || nc.pause(minLinkSpacing-l.Now()) {
			nc.reconnect(o)
		}
	}()
}

// reconnect tries all servers, round after round, until one gives a link or
// the connection closes.
func (nc *Conn) reconnect(o *outage) {
	for ; len(nc.usableServers()) > 0; o.rounds++ {
		if chosen, delay := nc.chosenServer(); chosen != nil {
			if !nc.pause(max(delay, time.Duration(min(o.rounds, 1))*minLinkSpacing)) || nc.try(o, chosen, true) {
				return
			}
			continue
		}
		pause, full := time.Duration(0), false
		if o.rounds > 0 {
			pause, full = nc.backoff(o.rounds)
		}
		if pause > 0 && !nc.pause(pause) || nc.tryAll(o, full) {
			return
		}
	}
	nc.giveUp(o)
}

// tryAll makes one round, and reports whether the outage is over. Only a round after a
// full pause counts toward MaxReconnect, which programs choose for the time that it buys.
func (nc *Conn) tryAll(o *outage, counts bool) bool {
	for _, server := range nc.usableServers() {
		if nc.try(o, server, counts) {
			return true
		}
		// A cluster may advertise addresses that lead nowhere from here. The
		// configured servers must not wait for each of them to time out.
		if timeout, ok := errors.AsType[net.Error](o.failures[server]); !server.Discovered || !ok || !timeout.Timeout() {
			continue
		}
		for _, seed := range nc.usableServers() {
			if !seed.Discovered && nc.try(o, seed, false) {
				return true
			}
		}
	}
	return false
}

// try reports whether the outage is over, with a link or with the connection closed.
func (nc *Conn) try(o *outage, server *serverpool.Server, counts bool) bool {
	l, err := nc.openLink(nc.ctx, server)
	if err != nil {
		return !nc.attemptFailed(o, server, counts, err)
	}
	l.rounds = o.rounds
	nc.install(l)
	return true
}

// recordFailure records a server's failure.
func (o *outage) recordFailure(server *serverpool.Server, err error) {
	if o.failures == nil {
		o.failures = make(map[*serverpool.Server]error)
	}
	if _, seen := o.failures[server]; !seen {
		o.servers = append(o.servers, server)
	}
	o.failures[server] = err
}

// attemptFailed reports a failed attempt, and returns whether to go on.
func (nc *Conn) attemptFailed(o *outage, server *serverpool.Server, counts bool, err error) bool {
	nc.mu.Lock()
	if nc.IsClosed() {
		nc.mu.Unlock()
		return false
	}
	server.Failures++
	if counts {
		server.Spent++
	}
	previous := o.failures[server]
	o.recordFailure(server, err)
	nc.events.post(event{kind: eventAttemptFailed, err: err})
	// That a server is still unreachable is no news.
	if !isUnreachable(err) || !isUnreachable(previous) {
		reported, hadLink := forCallbacks(err), nc.lastLink.Load() != nil
		nc.events.post(event{
			kind: eventError, err: reported, advisory: !hadLink || !natsGoReportsWithNil(reported),
			harmless: isUnreachable(err) && hadLink && !o.costly,
		})
	}
	nc.mu.Unlock()

	if nc.opts.AbortOnAuthError && isSameAuthError(err, previous) {
		nc.close(closing{cause: forCallbacks(err)})
		return false
	}
	return true
}

func isDialError(err error) bool {
	e, ok := errors.AsType[*TransportError](err)
	return ok && e.Op == "dial"
}

// isUnreachable reports whether an attempt found no server. Behind a proxy or a
// container's port, the dial succeeds even then.
func isUnreachable(err error) bool {
	e, ok := errors.AsType[*TransportError](err)
	return isDialError(err) || ok && e.Op == "handshake" && (transport.IsHangUp(err) || errors.Is(err, context.DeadlineExceeded))
}

func isSameAuthError(err, previous error) bool {
	e, ok := errors.AsType[*ServerError](err)
	return ok && e.kind.auth && errors.Is(previous, e.kind.sentinel)
}

func (nc *Conn) giveUp(o *outage) {
	failure := new(ConnectError)
	for _, server := range o.servers {
		failure.Reasons = append(failure.Reasons, o.failures[server])
	}
	if len(failure.Reasons) == 0 && o.cause != nil {
		failure.Reasons = []error{o.cause}
	}
	nc.close(closing{cause: failure, unreported: true, lastErr: failure.plain()})
}

// backoff returns the pause after so many rounds, and whether it is as long as the options ask.
func (nc *Conn) backoff(rounds int) (_ time.Duration, full bool) {
	o := nc.opts
	if o.CustomReconnectDelayCB != nil {
		if delay, ok := consult(nc, "CustomReconnectDelay", func() time.Duration { return o.CustomReconnectDelayCB(rounds) }); ok {
			return delay, true
		}
	}
	// Spread by a quarter each way, so that clients do not return in step.
	grown := float64(firstBackoff) * math.Pow(backoffGrowth, float64(rounds-1)) * (0.75 + rand.Float64()/2)
	if grown < float64(o.ReconnectWait) {
		return time.Duration(grown), false
	}
	pause := max(o.ReconnectWait, time.Millisecond)
	jitter := o.ReconnectJitter
	if nc.wantsTLS.Load() {
		jitter = o.ReconnectJitterTLS
	}
	if jitter > 0 {
		pause = wait.Later(pause, rand.N(jitter))
	}
	return pause, true
}

// consult calls a handler that steers reconnecting. If that does not return, the
// result is false, and the choice falls to the client.
func consult[T any](nc *Conn, option string, handler func() T) (T, bool) {
	answer, err := transport.Await(nc.ctx, func() (T, error) { return handler(), nil }, nil)
	if errors.Is(err, workers.ErrGoexit) {
		nc.report(nil, fmt.Errorf("%w (in %s)", err, option))
	}
	return answer, err == nil
}

// pause returns false if the connection closes first.
func (nc *Conn) pause(d time.Duration) bool {
	timer := nc.timers.Start(d)
	defer nc.timers.Stop(timer)
	select {
	case <-timer.C:
	case <-nc.retryNow:
	case <-nc.ctx.Done():
	}
	return nc.ctx.Err() == nil
}
