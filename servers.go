package hawser

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/hawser/hawser/internal/creds"
	"github.com/hawser/hawser/internal/serverpool"
)

// ErrServerNotInPool goes to the ReconnectErrHandler when a
// [ReconnectToServerHandler] chooses a server that it was not offered.
var ErrServerNotInPool = errors.New("nats: selected server is not in the pool")

// Server is a server that a connection may use.
type Server struct {
	URL        *url.URL // without its credentials and query
	Reconnects int      // attempts that have failed since the connection last had a link
}

// ReconnectToServerHandler is given the usable servers and the last one's
// information. It returns one of them and the pause before trying it, or nil
// to leave this round to the client.
type ReconnectToServerHandler func([]Server, ServerInfo) (*Server, time.Duration)

// ReconnectToServer lets cb choose the server for each attempt to reconnect.
func ReconnectToServer(cb ReconnectToServerHandler) Option {
	return set(func(o *Options) { o.ReconnectToServerCB = cb })
}

// IgnoreDiscoveredServers uses only the configured servers, not those that a
// cluster advertises.
//
// By default, up to 1,024 discovered servers are in the pool and 4,096 are remembered, and further ones
// are ignored. One that is discovered by its IP address needs a certificate for the name of the server
// that advertised it. If they cannot be reached, the configured servers are tried again after each
// timeout.
func IgnoreDiscoveredServers() Option {
	return set(func(o *Options) { o.IgnoreDiscoveredServers = true })
}

// parseServers returns the configured servers, or else the default one.
func (o *Options) parseServers() ([]*serverpool.Server, error) {
	list := slices.Concat(serverpool.Split(o.Url), o.Servers)
	list = slices.DeleteFunc(list, func(raw string) bool { return strings.TrimSpace(raw) == "" }) // as strings.Split leaves them
	if len(list) == 0 {
		list = []string{DefaultURL}
	}
	return parseServers(list, nil)
}

// parseServers holds the list to the transport of model, or else of its first entry.
func parseServers(list []string, model *url.URL) ([]*serverpool.Server, error) {
	var servers []*serverpool.Server
	mayBeSecret := serverpool.MayBeSecret(list)
	for i, raw := range list {
		scheme := "nats"
		if model != nil && serverpool.IsWebSocket(model) {
			scheme = model.Scheme
		}
		place := fmt.Sprintf("server URL %d of %d", i+1, len(list))
		u, err := serverpool.Parse(strings.TrimSpace(raw), scheme)
		switch {
		case err != nil && mayBeSecret[i]:
			return nil, fmt.Errorf("%w: %s: %w; %s", ErrInvalidArg, place, err, encodingAdvice)
		case err != nil:
			return nil, fmt.Errorf("%w: %s: %w", ErrInvalidArg, place, err)
		case creds.HoldsSecret(u.Host):
			return nil, fmt.Errorf("%w: %s: has a seed or a JWT in place of a host", ErrInvalidArg, place)
		case model == nil:
			model = u
		case serverpool.IsWebSocket(u) != serverpool.IsWebSocket(model):
			return nil, ErrMixingWebsocketSchemes
		}
		server := serverpool.NewServer(u)
		if mayBeSecret[i] && !serverpool.IsIP(u.Hostname()) {
			server.Alias = place
		}
		servers = append(servers, server)
	}
	return servers, nil
}

// SetServerPool replaces the known servers. The present link stays, unless
// [Conn.ForceReconnect] follows. A tls:// or wss:// URL makes the connection
// demand TLS of every server from now on. A known server that is given as
// [Conn.ServerPool] shows it keeps its credentials.
func (nc *Conn) SetServerPool(servers []string) error {
	if err := nc.usable(); err != nil {
		return err
	}
	if len(servers) == 0 {
		return ErrNoServers
	}
	nc.mu.Lock()
	defer nc.mu.Unlock()
	parsed, err := parseServers(servers, nc.pool.Servers()[0].URL)
	if err != nil {
		return err
	}
	known := nc.pool.Servers()
	for _, s := range parsed {
		if same := serverpool.Find(known, s.URL); same != nil {
			s.URL = same.URL
		}
	}
	if serverpool.AnySecure(parsed) {
		nc.wantsTLS.Store(true)
	}
	nc.pool.Replace(parsed)
	return nil
}

// ServerPool returns a copy of the known servers, in the order they would be tried. Their URLs have
// neither credentials nor a query, like those of [Conn.Servers].
func (nc *Conn) ServerPool() []Server {
	nc.mu.Lock()
	defer nc.mu.Unlock()
	return describeServersLocked(nc.pool.Servers())
}

func describeServersLocked(servers []*serverpool.Server) []Server {
	described := make([]Server, len(servers))
	for i, s := range servers {
		described[i] = Server{URL: s.PublicURL(), Reconnects: s.Failures}
	}
	return described
}

// Servers returns the URLs of all known servers, without credentials.
func (nc *Conn) Servers() []string { return nc.serverNames(false) }

// DiscoveredServers is [Conn.Servers] for only those that a cluster advertised.
func (nc *Conn) DiscoveredServers() []string { return nc.serverNames(true) }

func (nc *Conn) serverNames(onlyDiscovered bool) []string {
	nc.mu.Lock()
	defer nc.mu.Unlock()
	names := []string{}
	for _, s := range nc.pool.Servers() {
		if s.Discovered || !onlyDiscovered {
			names = append(names, s.String())
		}
	}
	return names
}

// applyInfoLocked acts on what the server of l says about its cluster and itself.
func (nc *Conn) applyInfoLocked(l *link, info *ServerInfo, announce bool) {
	nc.info.Store(info)
	if !nc.opts.IgnoreDiscoveredServers && nc.pool.Discover(l.server, info.ConnectURLs) && announce {
		nc.events.post(event{kind: eventDiscovered})
	}
	if info.LameDuckMode && !l.lame {
		l.lame = true
		nc.events.post(event{kind: eventLameDuck})
		if nc.opts.AllowReconnect && !nc.opts.NoLameDuckMigration {
			go nc.leaveLameDuck(l)
		}
	}
}

func (nc *Conn) usableServers() []*serverpool.Server {
	nc.mu.Lock()
	defer nc.mu.Unlock()
	return nc.pool.Round(nc.opts.MaxReconnect)
}

// chosenServer asks the ReconnectToServerHandler. It returns nil if the choice is ours.
func (nc *Conn) chosenServer() (*serverpool.Server, time.Duration) {
	if nc.opts.ReconnectToServerCB == nil {
		return nil, 0
	}
	nc.mu.Lock()
	servers := nc.pool.Round(nc.opts.MaxReconnect)
	offered := describeServersLocked(servers)
	nc.mu.Unlock()

	type choice struct {
		server *Server
		delay  time.Duration
	}
	chosen, _ := consult(nc, "ReconnectToServer", func() (c choice) {
		c.server, c.delay = nc.opts.ReconnectToServerCB(offered, *nc.info.Load())
		return c
	})
	if chosen.server == nil {
		return nil, 0
	}
	if s := serverpool.Find(servers, cmp.Or(chosen.server.URL, new(url.URL))); s != nil {
		return s, chosen.delay
	}
	nc.events.post(event{kind: eventAttemptFailed, err: ErrServerNotInPool})
	return nil, 0
}
