// Package serverpool keeps the servers that a connection may use, and the
// order in which to try them. It does no I/O and no locking.
package serverpool

import (
	"math/rand/v2"
	"net/netip"
	"net/url"
	"slices"
)

const (
	// maxServers bounds what discovery can grow a pool to.
	maxServers = 1024
	// maxSeen is how many hosts a pool remembers before it starts afresh.
	maxSeen = 4 * maxServers
)

// Server is one entry of a Pool. Only its counts change after it is made.
type Server struct {
	URL        *url.URL
	TLSName    string // what its certificate must be valid for
	Alias      string // if set, the host may be a piece of a secret, and errors say this instead
	Discovered bool
	Failures   int // attempts that failed since the last link to any server
	Spent      int // those of them that count toward a limit
}

// NewServer returns the server at u.
func NewServer(u *url.URL) *Server { return &Server{URL: u, TLSName: u.Hostname()} }

// AnySecure reports whether the URL of any of the servers asks for TLS.
func AnySecure(servers []*Server) bool {
	return slices.ContainsFunc(servers, func(s *Server) bool {
		return s.URL.Scheme == "tls" || s.URL.Scheme == "https" || s.URL.Scheme == "wss"
	})
}

// String names the server without its credentials.
func (s *Server) String() string { return s.URL.Scheme + "://" + s.URL.Host }

// PublicURL returns a copy of the URL without its credentials, and without its query,
// where gateways take tokens.
func (s *Server) PublicURL() *url.URL {
	return &url.URL{Scheme: s.URL.Scheme, Host: s.URL.Host, Path: s.URL.Path, RawPath: s.URL.RawPath}
}

// Find returns the server whose URL is u, or else one whose public URL is, or nil.
func Find(servers []*Server, u *url.URL) (found *Server) {
	wanted := u.String()
	for _, s := range servers {
		if s.URL.String() == wanted {
			return s
		}
		if found == nil && s.PublicURL().String() == wanted {
			found = s
		}
	}
	return found
}

// Pool is a list of servers, the next to try first.
type Pool struct {
	servers []*Server
	seen    map[string]bool // the hosts that it has ever held, up to maxSeen
	shuffle bool
}

// New returns a pool of the given servers, in their order or a random one.
func New(servers []*Server, shuffle bool) *Pool {
	p := &Pool{shuffle: shuffle}
	p.Replace(servers)
	return p
}

// Replace makes the given servers the only ones. Those that stay keep their record.
func (p *Pool) Replace(servers []*Server) {
	old := p.servers
	p.servers = nil
	for _, s := range servers {
		same := func(o *Server) bool { return !o.Discovered && o.URL.String() == s.URL.String() && o.Alias == s.Alias }
		if i := slices.IndexFunc(old, same); i >= 0 {
			s = old[i]
		}
		p.add(s)
	}
}

func (p *Pool) add(s *Server) {
	if p.seen == nil || len(p.seen) == maxSeen {
		p.seen = make(map[string]bool)
	}
	p.seen[s.URL.Host] = true
	at := len(p.servers)
	if p.shuffle {
		at = rand.IntN(at + 1)
	}
	p.servers = slices.Insert(p.servers, at, s)
}

// Discover takes the addresses that a server advertises: it adds the new ones,
// reports whether any was never seen before, and drops discovered ones that are no
// longer named. They inherit the scheme and credentials of the advertiser and, if they
// are IP addresses, the name on its certificate.
func (p *Pool) Discover(advertiser *Server, addresses []string) (unseen bool) {
	if len(addresses) == 0 {
		return false // the server does not advertise
	}
	named := make(map[string]bool)
	var found []*url.URL
	for _, address := range addresses[:min(len(addresses), maxServers)] {
		u, err := Parse(address, advertiser.URL.Scheme)
		if err == nil && !named[u.Host] {
			named[u.Host] = true
			found = append(found, &url.URL{Scheme: advertiser.URL.Scheme, User: advertiser.URL.User, Host: u.Host})
		}
	}
	p.servers = slices.DeleteFunc(p.servers, func(s *Server) bool { return s.Discovered && s != advertiser && !named[s.URL.Host] })
	for _, s := range p.servers {
		delete(named, s.URL.Host)
	}
	for _, u := range found {
		if !named[u.Host] || len(p.servers) >= maxServers {
			continue
		}
		s := &Server{URL: u, TLSName: u.Hostname(), Discovered: true}
		if IsIP(s.TLSName) && !IsIP(advertiser.TLSName) {
			s.TLSName = advertiser.TLSName
		}
		unseen = unseen || !p.seen[u.Host]
		p.add(s)
	}
	return unseen
}

// IsIP reports whether host is an IP address and not a name.
func IsIP(host string) bool {
	_, err := netip.ParseAddr(host)
	return err == nil
}

// Servers returns all servers in order.
func (p *Pool) Servers() []*Server { return slices.Clone(p.servers) }

// Round returns the servers to try next. It leaves out those that have spent so
// many attempts, unless that is negative.
func (p *Pool) Round(attempts int) []*Server {
	return slices.DeleteFunc(p.Servers(), func(s *Server) bool { return attempts >= 0 && s.Spent >= attempts })
}

// ResetFailures gives every server all its attempts again, for the next outage.
func (p *Pool) ResetFailures() {
	for _, s := range p.servers {
		s.Failures, s.Spent = 0, 0
	}
}

// TryLast moves s to the end of the order.
func (p *Pool) TryLast(s *Server) {
	if i := slices.Index(p.servers, s); i >= 0 {
		p.servers = append(slices.Delete(p.servers, i, i+1), s)
	}
}
