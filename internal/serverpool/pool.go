// Package serverpool keeps the servers that a connection may use, and the
// order in which to try them. It does no I/O and no locking.
package serverpool

import (
	"math/rand/v2"
	"net/url"
	"slices"
)

// Server is one entry of a Pool. Only Failures changes after it is made.
type Server struct {
	URL      *url.URL
	Failures int // attempts that failed since the last success
}

// String names the server without its credentials.
func (s *Server) String() string { return s.URL.Scheme + "://" + s.URL.Host }

// Pool is a list of servers, the next to try first.
type Pool struct {
	servers []*Server
}

// New returns a pool of the given servers, in their order or a random one.
func New(urls []*url.URL, shuffle bool) *Pool {
	p := new(Pool)
	for _, u := range urls {
		p.servers = append(p.servers, &Server{URL: u})
	}
	if shuffle {
		rand.Shuffle(len(p.servers), func(i, j int) { p.servers[i], p.servers[j] = p.servers[j], p.servers[i] })
	}
	return p
}

// Servers returns all servers in order.
func (p *Pool) Servers() []*Server { return slices.Clone(p.servers) }

// Round returns the servers to try next. It leaves out those that have failed
// maxFailures times, unless that is negative.
func (p *Pool) Round(maxFailures int) []*Server {
	return slices.DeleteFunc(p.Servers(), func(s *Server) bool { return maxFailures >= 0 && s.Failures >= maxFailures })
}

// TryLast moves s to the end of the order.
func (p *Pool) TryLast(s *Server) {
	if i := slices.Index(p.servers, s); i >= 0 {
		p.servers = append(slices.Delete(p.servers, i, i+1), s)
	}
}
