package hawsertest

import (
	"fmt"
	"net/netip"
)

// IPv6 makes the server take clients on ::1 instead of 127.0.0.1.
func IPv6() Option {
	return func(s *settings) { s.ipv6 = true }
}

// WebSocket opens a second port for WebSocket clients, and allows them
// compression. A websocket block in [Config] adds to the one that this makes.
func WebSocket() Option {
	return func(s *settings) { s.webSocket = true }
}

// addresses are where a server takes clients.
type addresses struct {
	client          netip.AddrPort
	webSocket       netip.AddrPort
	webSocketScheme string // empty for no WebSocket port
}

// addressesFor reserves the WebSocket port when set is the first to need it.
func (s *Server) addressesFor(set settings) (addresses, error) {
	host := loopback
	if set.ipv6 {
		host = netip.IPv6Loopback()
	}
	addrs := addresses{client: netip.AddrPortFrom(host, s.port.addr.Port())}
	if !set.webSocket {
		return addrs, nil
	}
	if s.webSocketPort.claim == nil {
		var err error
		if s.webSocketPort, err = reservePort(); err != nil {
			return addresses{}, err
		}
	}
	addrs.webSocket, addrs.webSocketScheme = netip.AddrPortFrom(host, s.webSocketPort.addr.Port()), "ws"
	if set.tls.pair != nil {
		addrs.webSocketScheme = "wss"
	}
	return addrs, nil
}

func webSocketConfig(addr netip.AddrPort, tls tlsSettings) string {
	security := "no_tls: true"
	if tls.pair != nil {
		security = "tls { " + tls.fields() + " }"
	}
	// In capitals for the same reason as a cluster's block.
	return fmt.Sprintf("WEBSOCKET { host: %q, port: %d, compression: true, handshake_timeout: %q, %s }\n",
		addr.Addr(), addr.Port(), patience, security)
}

// URL returns the address for clients, as in "nats://127.0.0.1:24222". The
// scheme is the same with [TLS].
func (s *Server) URL() string {
	return "nats://" + s.Addr()
}

// Addr returns the address for clients, as in "127.0.0.1:24222".
func (s *Server) Addr() string {
	return s.addrs.Load().client.String()
}

// WebSocketURL returns the address for WebSocket clients, as in
// "ws://127.0.0.1:24223", or with [TLS] "wss://127.0.0.1:24223". It panics
// without option [WebSocket], since a client takes an empty URL for its default.
func (s *Server) WebSocketURL() string {
	return s.addrs.Load().webSocketScheme + "://" + s.WebSocketAddr()
}

// WebSocketAddr is [Server.WebSocketURL] without the scheme.
func (s *Server) WebSocketAddr() string {
	addrs := s.addrs.Load()
	if addrs.webSocketScheme == "" {
		panic("hawsertest: the server was started without option WebSocket")
	}
	return addrs.webSocket.String()
}
