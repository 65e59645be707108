package hawser

import (
	"encoding/json"
	"fmt"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"github.com/hawser/hawser/internal/outbound"
	"github.com/hawser/hawser/internal/serverpool"
	"github.com/hawser/hawser/internal/transport"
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
	return nc.link.Load() == nil && (nc.Status() == RECONNECTING || nc.IsDraining())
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
	if l := nc.lastLink.Load(); l != nil {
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

// ServerInfo is what a server says about itself and the client's account.
type ServerInfo struct {
	ID              string   `json:"server_id"`
	Name            string   `json:"server_name"`
	Proto           int      `json:"proto"`
	Version         string   `json:"version"`
	Host            string   `json:"host"`
	Port            int      `json:"port"`
	Headers         bool     `json:"headers"`
	AuthRequired    bool     `json:"auth_required,omitempty"`
	TLSRequired     bool     `json:"tls_required,omitempty"`
	TLSAvailable    bool     `json:"tls_available,omitempty"`
	MaxPayload      int64    `json:"max_payload"`
	CID             uint64   `json:"client_id,omitempty"`
	ClientIP        string   `json:"client_ip,omitempty"`
	Nonce           string   `json:"nonce,omitempty"`
	Cluster         string   `json:"cluster,omitempty"`
	ConnectURLs     []string `json:"connect_urls,omitempty"`
	LameDuckMode    bool     `json:"ldm,omitempty"`
	JetStream       bool     `json:"jetstream,omitempty"`
	IsSystemAccount bool     `json:"acc_is_sys,omitempty"`
	RemoteAccount   string   `json:"remote_account,omitempty"`
	JSApiLevel      int      `json:"api_lvl,omitempty"`
	Domain          string   `json:"domain,omitempty"`
}

// parseInfo reads an INFO over the link's previous one, so that what a server
// says only once, such as the account or lame duck mode, is kept.
func (l *link) parseInfo(body []byte, previous *ServerInfo) (*ServerInfo, error) {
	info := *previous
	info.ConnectURLs = nil
	if err := json.Unmarshal(body, &info); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrJsonParse, err)
	}
	l.parser.AllowPayload(info.MaxPayload)
	if ws, ok := l.conn.(*transport.WebSocket); ok {
		ws.FitPayload(info.MaxPayload)
	}
	return &info, nil
}

// connectedInfo is empty without a link.
func (nc *Conn) connectedInfo() *ServerInfo {
	if nc.currentLink() == nil {
		return new(ServerInfo)
	}
	return nc.info.Load()
}

// ofLink describes the present link, or returns "" if there is none.
func (nc *Conn) ofLink(describe func(*link) string) string {
	if l := nc.currentLink(); l != nil {
		return describe(l)
	}
	return ""
}

func addrString(addr net.Addr) string {
	if addr == nil {
		return ""
	}
	return addr.String()
}

// ConnectedUrl returns the server's URL without its credentials and query, so that
// it is safe to log. Like the other Connected methods, it returns "" without a link.
func (nc *Conn) ConnectedUrl() string {
	return nc.ofLink(func(l *link) string { return l.server.PublicURL().String() })
}

// ConnectedUrlRedacted returns the server's URL with its password or token masked.
func (nc *Conn) ConnectedUrlRedacted() string {
	return nc.ofLink(func(l *link) string { return serverpool.Redact(l.server.URL) })
}

// ConnectedAddr returns the server's network address.
func (nc *Conn) ConnectedAddr() string {
	return nc.ofLink(func(l *link) string { return addrString(l.raw.RemoteAddr()) })
}

// LocalAddr returns the client's network address, or "" without a link.
func (nc *Conn) LocalAddr() string {
	return nc.ofLink(func(l *link) string { return addrString(l.raw.LocalAddr()) })
}

// ConnectedServerId returns the server's unique id.
func (nc *Conn) ConnectedServerId() string { return nc.connectedInfo().ID }

// ConnectedServerName returns the server's configured name.
func (nc *Conn) ConnectedServerName() string { return nc.connectedInfo().Name }

// ConnectedServerVersion returns the server's version.
func (nc *Conn) ConnectedServerVersion() string { return nc.connectedInfo().Version }

// ConnectedClusterName returns the name of the server's cluster, if it has one.
func (nc *Conn) ConnectedClusterName() string { return nc.connectedInfo().Cluster }

// ConnectedDomain returns the server's JetStream domain, if it has one.
func (nc *Conn) ConnectedDomain() string { return nc.connectedInfo().Domain }

// ConnectedServerJetStream returns whether the server runs JetStream, and its
// API level, which servers before 2.12 do not send.
func (nc *Conn) ConnectedServerJetStream() (bool, int) {
	info := nc.connectedInfo()
	return info.JetStream, info.JSApiLevel
}

// RemoteAccount returns the client's account, which servers before 2.12 do not send.
func (nc *Conn) RemoteAccount() string { return nc.connectedInfo().RemoteAccount }

// IsSystemAccount reports whether the client's account is the system account.
func (nc *Conn) IsSystemAccount() bool { return nc.connectedInfo().IsSystemAccount }

// MaxPayload returns the latest server's limit on headers and data together.
func (nc *Conn) MaxPayload() int64 { return nc.info.Load().MaxPayload }

// HeadersSupported reports whether the latest server carries headers.
func (nc *Conn) HeadersSupported() bool { return nc.info.Load().Headers }

// AuthRequired reports whether the latest server demands credentials.
func (nc *Conn) AuthRequired() bool { return nc.info.Load().AuthRequired }

// TLSRequired reports whether the latest server demands TLS.
func (nc *Conn) TLSRequired() bool { return nc.info.Load().TLSRequired }

// GetClientID returns the latest server's number for this client.
func (nc *Conn) GetClientID() (uint64, error) {
	if err := nc.usable(); err != nil {
		return 0, err
	}
	if id := nc.info.Load().CID; id != 0 {
		return id, nil
	}
	return 0, ErrClientIDNotSupported
}

// GetClientIP returns the client's address as the latest server sees it.
func (nc *Conn) GetClientIP() (net.IP, error) {
	if err := nc.usable(); err != nil {
		return nil, err
	}
	if ip := net.ParseIP(nc.info.Load().ClientIP); ip != nil {
		return ip, nil
	}
	return nil, ErrClientIPNotSupported
}

func (info *ServerInfo) limits() outbound.ServerLimits {
	return outbound.ServerLimits{MaxPayload: info.MaxPayload, Headers: info.Headers}
}
