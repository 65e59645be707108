package serverpool

import (
	"errors"
	"fmt"
	"net"
	"net/url"
	"strings"
)

var defaultPorts = map[string]string{"nats": "4222", "tls": "4222", "ws": "80", "wss": "443"}

// IsWebSocket reports whether u asks for a WebSocket.
func IsWebSocket(u *url.URL) bool { return u.Scheme == "ws" || u.Scheme == "wss" }

// IsSecure reports whether u asks for TLS.
func IsSecure(u *url.URL) bool { return u.Scheme == "tls" || u.Scheme == "wss" }

// Parse reads a server's address and fills in a missing scheme and port. Its
// errors never quote the address, which may hold a password.
func Parse(raw, defaultScheme string) (*url.URL, error) {
	if !strings.Contains(raw, "://") {
		raw = defaultScheme + "://" + raw
	}
	u, err := url.Parse(raw)
	// An "@" behind the host is a credential that an unescaped "/", "?" or "#" cut short.
	if err != nil || strings.Contains(u.Path+u.RawQuery+u.Fragment, "@") {
		return nil, errors.New("not of the form [scheme://][user:password@]host[:port], with special characters percent-encoded")
	}
	port, known := defaultPorts[u.Scheme]
	switch {
	case !known:
		return nil, fmt.Errorf("unknown scheme %q", u.Scheme)
	case u.Hostname() == "":
		return nil, errors.New("no host")
	case u.Port() == "":
		u.Host = net.JoinHostPort(u.Hostname(), port)
	}
	return u, nil
}

// Redact prints u with its password or token masked.
func Redact(u *url.URL) string {
	masked := *u
	if _, hasPassword := u.User.Password(); u.User != nil && !hasPassword {
		masked.User = url.User("xxxxx")
	}
	if masked.RawQuery != "" {
		masked.RawQuery = "xxxxx" // gateways take tokens there
	}
	return masked.Redacted()
}
