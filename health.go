package hawser

import "time"

// Statistics counts a connection's traffic. Bytes are headers and data.
type Statistics struct {
	InMsgs     uint64
	OutMsgs    uint64
	InBytes    uint64
	OutBytes   uint64
	Reconnects uint64
}

// Stats returns the totals since Connect.
func (nc *Conn) Stats() Statistics {
	out := nc.out.Stats()
	return Statistics{
		InMsgs: nc.inMsgs.Load(), InBytes: nc.inBytes.Load(),
		OutMsgs: out.Msgs, OutBytes: out.Bytes,
		Reconnects: nc.reconnects.Load(),
	}
}

// Health is a snapshot of a connection, for readiness probes and metrics.
type Health struct {
	Status Status

	RTT        time.Duration // of the latest PING, its wait in the queue included
	SinceHeard time.Duration // since the latest byte from any server; 0 before the first link

	QueuedBytes      int // accepted, and not yet written
	UnconfirmedBytes int // written, and not yet confirmed

	Lost    uint64 // since Connect: publishes in a LossError, denied ones, and async JetStream ones that failed
	Dropped uint64 // received messages that a slow subscription or an unfinished drain discarded
}

// Health returns a snapshot of the connection. It does no I/O.
func (nc *Conn) Health() Health {
	nc.mu.Lock()
	defer nc.mu.Unlock()
	out := nc.out.Stats()
	h := Health{
		Status: nc.Status(), RTT: out.RTT,
		QueuedBytes: out.Unsent, UnconfirmedBytes: out.Unconfirmed,
		Lost: nc.lost.Load(), Dropped: nc.dropped.Load(),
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
