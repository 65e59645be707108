package serverpool

import (
	"errors"
	"net"
	"net/url"
	"regexp"
	"strings"
)

// defaultPorts has the schemes that programs use for a server. nats.go takes any other
// as plain TCP, but a mistyped "tls" would then send credentials in clear.
var defaultPorts = map[string]string{
	"nats": "4222", "tls": "4222", "ws": "80", "wss": "443",
	"tcp": "4222", "http": "4222", "https": "4222", "nats-route": "4222", "nats-leaf": "4222",
}

// IsWebSocket reports whether u asks for a WebSocket.
func IsWebSocket(u *url.URL) bool { return u.Scheme == "ws" || u.Scheme == "wss" }

var (
	errNotURL = errors.New("not of the form [scheme://][user:password@]host[:port], with special characters percent-encoded")

	// mistypedScheme matches "nats:/host", "nats//host" and "nats://nats://host",
	// all of which net/url reads as a host named "nats".
	mistypedScheme = regexp.MustCompile(`(?i)^(?:\w+://(?:nats|tls|wss?|https?):/.|(?:nats|tls|wss?)(?::/[^/]|//))`)
	secondURL      = regexp.MustCompile(`(?i)[\s,;|]` + schemePattern)
	serverInPath   = regexp.MustCompile(`:\d|://|[\s,;]`)
)

// Parse reads a server's address and fills in a missing scheme and port. Its
// errors quote no part of the address, which may hold a password.
func Parse(raw, defaultScheme string) (*url.URL, error) {
	switch {
	case strings.IndexAny(raw, `"'`) == 0 && !strings.Contains(raw, "@"), strings.HasPrefix(raw, `"`):
		return nil, errors.New("starts with a quote")
	case mistypedScheme.MatchString(raw):
		return nil, errors.New(`the scheme must be given once, and followed by "://"`)
	case secondURL.MatchString(raw):
		return nil, errors.New("holds more than one URL")
	case !strings.Contains(raw, "://"):
		raw = defaultScheme + "://" + raw
	}
	u, err := url.Parse(raw)
	switch {
	case err != nil && strings.ContainsAny(raw, " \t\r\n"):
		return nil, errors.New("has white space in it; servers need a comma between them, and credentials must be percent-encoded")
	case err != nil:
		return nil, errNotURL
	}
	port, known := defaultPorts[u.Scheme]
	rest := u.EscapedPath() + u.EscapedFragment()
	if !IsWebSocket(u) {
		rest += u.RawQuery
	}
	switch {
	case strings.Contains(rest, "@"): // a credential that an unescaped "/", "?" or "#" cut short
		return nil, errNotURL
	case !known:
		return nil, errors.New("the scheme is none of nats, tls, ws and wss")
	case u.Hostname() == "":
		return nil, errors.New("no host")
	case strings.ContainsAny(u.Host, `,;"'`):
		return nil, errors.New("the host has a comma, a semicolon or a quote in it")
	case !IsWebSocket(u) && serverInPath.MatchString(u.Path):
		return nil, errors.New("has what looks like another server in its path")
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
