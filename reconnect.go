package hawser

import (
	"cmp"
	"errors"
	"math"
	"math/rand/v2"
	"time"

	"github.com/hawser/hawser/internal/serverpool"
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
	rounds   int // over all servers, so far
	servers  []*serverpool.Server
	failures map[*serverpool.Server]error // the latest of each
}

// linkEnded is called by readLoop as it exits.
func (nc *Conn) linkEnded(l *link) {
	cause := forCallbacks(l.failure())
	nc.mu.Lock()
	if nc.IsClosed() {
		nc.mu.Unlock()
		return // close does the rest
	}
	nc.link = nil
	nc.pool.TryLast(l.server)
	if cause != nil && l.failure() != l.told {
		nc.report(nil, cause)
	}
	retry := cause == nil || nc.opts.AllowReconnect
	left := new(leftovers)
	if retry {
		left = nc.routes.detach(l, cmp.Or(cause, ErrDisconnected))
		nc.reportLosses(left.losses)
		nc.setLinkStatus(RECONNECTING)
	} else {
		nc.setLinkStatus(DISCONNECTED)
	}
	nc.events.post(event{kind: eventDisconnected, err: cause})
	nc.mu.Unlock()

	left.notify()
	if !retry {
		nc.close(closing{cause: cause})
		return
	}
	o := &outage{cause: cause}
	if cause != nil {
		o.note(l.server, l.failure())
		// A link that could not take the replay counts as one more failed round.
		if !l.proven {
			o.rounds = l.rounds + 1
		}
	}
	go func() {
		if cause == nil || nc.pause(minLinkSpacing-l.now()) {
			nc.reconnect(o)
		}
	}()
}

// reconnect tries all servers, round after round, until one gives a link or
// the connection closes.
func (nc *Conn) reconnect(o *outage) {
	for ; ; o.rounds++ {
		if len(nc.nextRound()) == 0 {
			nc.giveUp(o)
			return
		}
		if o.rounds > 0 && !nc.pause(nc.backoff(o.rounds)) {
			return
		}
		for _, server := range nc.nextRound() {
			l, err := nc.openLink(nc.life, server)
			if err == nil {
				l.rounds = o.rounds
				nc.install(l)
				return
			}
			if !nc.attemptFailed(o, server, err) {
				return
			}
		}
	}
}

func (nc *Conn) nextRound() []*serverpool.Server {
	nc.mu.Lock()
	defer nc.mu.Unlock()
	return nc.pool.Round(nc.opts.MaxReconnect)
}

// note records a server's failure.
func (o *outage) note(server *serverpool.Server, err error) {
	if o.failures == nil {
		o.failures = make(map[*serverpool.Server]error)
	}
	if _, seen := o.failures[server]; !seen {
		o.servers = append(o.servers, server)
	}
	o.failures[server] = err
}

// attemptFailed reports a failed attempt, and returns whether to go on.
func (nc *Conn) attemptFailed(o *outage, server *serverpool.Server, err error) bool {
	nc.mu.Lock()
	if nc.IsClosed() {
		nc.mu.Unlock()
		return false
	}
	server.Failures++
	previous := o.failures[server]
	o.note(server, err)
	nc.events.post(event{kind: eventAttemptFailed, err: err})
	// That a server is still unreachable is no news.
	if !isDialError(err) || !isDialError(previous) {
		nc.report(nil, forCallbacks(err))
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

// backoff returns the pause after so many rounds.
func (nc *Conn) backoff(rounds int) time.Duration {
	o := nc.opts
	if o.CustomReconnectDelayCB != nil {
		return o.CustomReconnectDelayCB(rounds)
	}
	// Spread by a quarter each way, so that clients do not return in step.
	grown := float64(firstBackoff) * math.Pow(backoffGrowth, float64(rounds-1)) * (0.75 + rand.Float64()/2)
	if grown < float64(o.ReconnectWait) {
		return time.Duration(grown)
	}
	wait := max(o.ReconnectWait, time.Millisecond)
	if o.ReconnectJitter > 0 {
		wait = after(wait, rand.N(o.ReconnectJitter))
	}
	return wait
}

// pause returns false if the connection closes first.
func (nc *Conn) pause(d time.Duration) bool {
	timer := nc.startTimer(d)
	defer nc.stopTimer(timer)
	select {
	case <-timer.C:
	case <-nc.retryNow:
	case <-nc.life.Done():
	}
	return nc.life.Err() == nil
}
