// Package serverpool keeps the servers that a connection may use, and the
// order in which to try them. It does no I/O and no locking.
package serverpool

import (
	"math/rand/v2"
	"net/netip"
	"net/url"
	"slices"
)

// maxServers bounds what discovery can grow a pool to.
const maxServers = 1024

// Server is one entry of a Pool. Only Failures changes after it is made.
type Server struct {
	URL        *url.URL
	TLSName    string // what its certificate must be valid for
	Alias      string // if set, the host may be a piece of a secret, and errors say this instead
	Discovered bool
	Failures   int // attempts that failed since the last link to any server
}

// NewServer returns the server at u.
func NewServer(u *url.URL) *Server { return &Server{URL: u, TLSName: u.Hostname()} }

// AnySecure reports whether the URL of any of the servers asks for TLS.
func AnySecure(servers []*Server) bool {
	return slices.ContainsFunc(servers, func(s *Server) bool { return s.URL.Scheme == "tls" || s.URL.Scheme == "wss" })
}

// String names the server without its credentials.
func (s *Server) String() string { return s.URL.Scheme + "://" + s.URL.Host }

// Pool is a list of servers, the next to try first.
type Pool struct {
	servers []*Server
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
	at := len(p.servers)
	if p.shuffle {
		at = rand.IntN(at + 1)
	}
	p.servers = slices.Insert(p.servers, at, s)
}

// Discover takes the addresses that a server advertises: it adds the new ones,
// reports whether there were any, and drops discovered ones that are no longer
// named. They inherit the scheme and credentials of the advertiser and, if they
// are IP addresses, the name on its certificate.
func (p *Pool) Discover(advertiser *Server, addresses []string) (added bool) {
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
		p.add(s)
		added = true
	}
	return added
}

// IsIP reports whether host is an IP address and not a name.
func IsIP(host string) bool {
	_, err := netip.ParseAddr(host)
	return err == nil
}

// Servers returns all servers in order.
func (p *Pool) Servers() []*Server { return slices.Clone(p.servers) }

// Round returns the servers to try next. It leaves out those that have failed
// maxFailures times, unless that is negative.
func (p *Pool) Round(maxFailures int) []*Server {
	return slices.DeleteFunc(p.Servers(), func(s *Server) bool { return maxFailures >= 0 && s.Failures >= maxFailures })
}

// ResetFailures gives every server all its attempts again, for the next outage.
func (p *Pool) ResetFailures() {
	for _, s := range p.servers {
		s.Failures = 0
	}
}

// TryLast moves s to the end of the order.
func (p *Pool) TryLast(s *Server) {
	if i := slices.Index(p.servers, s); i >= 0 {
		p.servers = append(slices.Delete(p.servers, i, i+1), s)
	}
}
