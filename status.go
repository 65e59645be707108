package hawser

import (
	"slices"
	"sync/atomic"
	"time"
)

// Status is the state of a connection.
type Status int

// The states of a connection. One that drains keeps its draining status
// through an outage.
const (
	DISCONNECTED = Status(iota)
	CONNECTED
	CLOSED
	RECONNECTING
	CONNECTING
	DRAINING_SUBS
	DRAINING_PUBS
)

// statusBuffer is the capacity of the channels that report changes of status.
const statusBuffer = 10

func (s Status) String() string {
	return statusName(int(s), "DISCONNECTED", "CONNECTED", "CLOSED", "RECONNECTING", "CONNECTING", "DRAINING_SUBS", "DRAINING_PUBS")
}

func statusName(status int, names ...string) string {
	if status < 0 || status >= len(names) {
		return "unknown status"
	}
	return names[status]
}

// Status returns the state of the connection. It never blocks.
func (nc *Conn) Status() Status { return Status(nc.status.Load()) }

// IsClosed reports whether the connection has closed permanently.
func (nc *Conn) IsClosed() bool { return nc.Status() == CLOSED }

// IsConnected reports whether the connection has a link, draining or not.
func (nc *Conn) IsConnected() bool { return nc.currentLink() != nil }

// IsReconnecting reports whether the connection is looking for a link.
func (nc *Conn) IsReconnecting() bool {
	nc.mu.Lock()
	defer nc.mu.Unlock()
	return nc.link == nil && (nc.Status() == RECONNECTING || nc.IsDraining())
}

// IsDraining reports whether Drain or Shutdown is under way.
func (nc *Conn) IsDraining() bool {
	status := nc.Status()
	return status == DRAINING_SUBS || status == DRAINING_PUBS
}

// usable returns the error for a nil or closed connection.
func (nc *Conn) usable() error {
	switch {
	case nc == nil:
		return ErrInvalidConnection
	case nc.IsClosed():
		return ErrConnectionClosed
	}
	return nil
}

// StatusChanged returns a channel that is sent each change to one of the given
// states; by default CONNECTED, RECONNECTING, DISCONNECTED and CLOSED. It holds
// ten changes and misses those that find it full. The connection closes it only in
// [Conn.RemoveStatusListener], which is safer than closing it yourself.
func (nc *Conn) StatusChanged(statuses ...Status) chan Status {
	if len(statuses) == 0 {
		statuses = []Status{CONNECTED, RECONNECTING, DISCONNECTED, CLOSED}
	}
	ch := make(chan Status, statusBuffer)
	nc.mu.Lock()
	defer nc.mu.Unlock()
	if nc.listeners == nil {
		nc.listeners = make(map[chan Status][]Status)
	}
	nc.listeners[ch] = slices.Clone(statuses)
	return ch
}

// RemoveStatusListener stops and closes a channel from [Conn.StatusChanged].
func (nc *Conn) RemoveStatusListener(ch chan Status) {
	nc.mu.Lock()
	defer nc.mu.Unlock()
	if _, ok := nc.listeners[ch]; ok {
		delete(nc.listeners, ch)
		unlessClosed(func() { close(ch) })
	}
}

// unlessClosed runs an operation on a channel that the program may have closed.
func unlessClosed(operation func()) (done bool) {
	defer func() { done = recover() == nil }()
	operation()
	return true
}

func (nc *Conn) setStatusLocked(status Status) {
	nc.status.Store(int32(status))
	announce(nc.listeners, status)
}

func (nc *Conn) setLinkStatusLocked(status Status) {
	if !nc.IsDraining() {
		nc.setStatusLocked(status)
	}
}

func announce[S comparable](listeners map[chan S][]S, status S) {
	for ch, wanted := range listeners {
		if slices.Contains(wanted, status) && !unlessClosed(func() { offer(ch, status) }) {
			delete(listeners, ch)
		}
	}
}

// Statistics counts a connection's traffic. Bytes are headers and data.
type Statistics struct {
	InMsgs     uint64
	OutMsgs    uint64
	InBytes    uint64
	OutBytes   uint64
	Reconnects uint64 // links that came up after Connect had returned; failed attempts do not count
}

// Stats returns the totals since Connect.
func (nc *Conn) Stats() Statistics {
	out := nc.out.Stats()
	return Statistics{
		InMsgs: atomic.LoadUint64(&nc.InMsgs), InBytes: atomic.LoadUint64(&nc.InBytes),
		OutMsgs: out.Msgs, OutBytes: out.Bytes,
		Reconnects: nc.reconnects(),
	}
}

func (nc *Conn) reconnects() uint64 { return atomic.LoadUint64(&nc.Reconnects) }

// Health is a snapshot of a connection, for readiness probes and metrics.
type Health struct {
	Status Status

	RTT        time.Duration // of the latest PING, its wait in the queue included
	SinceHeard time.Duration // since the latest byte from any server; 0 before the first link

	QueuedBytes      int // accepted, and not yet written
	UnconfirmedBytes int // written, and not yet confirmed

	Lost    uint64 // since Connect: publishes in a LossError, denied ones, and async JetStream ones that failed
	Dropped uint64 // received messages that a slow subscription or an unfinished drain discarded

	Expired  uint64 // requests that were skipped, since their callers had given up; see PropagateDeadlines
	Rejected uint64 // requests that MaxQueue has answered
}

// Health returns a snapshot of the connection. It does no I/O. CONNECTED says that one
// server answers, not that JetStream has a quorum.
func (nc *Conn) Health() Health {
	nc.mu.Lock()
	defer nc.mu.Unlock()
	out := nc.out.Stats()
	h := Health{
		Status: nc.Status(), RTT: out.RTT,
		QueuedBytes: out.Unsent, UnconfirmedBytes: out.Unconfirmed,
		Lost: nc.lost.Load(), Dropped: nc.dropped.Load(), Expired: nc.expired.Load(), Rejected: nc.rejected.Load(),
	}
	if l := nc.lastLink; l != nil {
		heard := l.LastHeard() // first, or it could be later than now
		h.SinceHeard = l.Now() - heard
	}
	return h
}

// Buffered returns the number of bytes that wait to be written.
func (nc *Conn) Buffered() (int, error) {
	if err := nc.usable(); err != nil {
		return -1, err
	}
	return nc.Health().QueuedBytes, nil
}
