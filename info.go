package hawser

import (
	"encoding/json"
	"fmt"
	"net"

	"github.com/hawser/hawser/internal/outbound"
	"github.com/hawser/hawser/internal/serverpool"
	"github.com/hawser/hawser/internal/transport"
)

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
// API level, which servers before 2.12 do not tell.
func (nc *Conn) ConnectedServerJetStream() (bool, int) {
	info := nc.connectedInfo()
	return info.JetStream, info.JSApiLevel
}

// RemoteAccount returns the client's account, which servers before 2.12 do not tell.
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
