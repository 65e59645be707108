package hawsertest

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
)

// The server has no event for a cluster that has formed, so it is asked this often.
const pollInterval = 20 * time.Millisecond

// A Cluster is a group of servers with a route between every two. Its methods
// may be called from any goroutine.
type Cluster struct {
	nodes []*node
}

// NewCluster starts n servers, named n1, n2 and so on, each with the given
// options. It returns once the cluster is ready in the sense of
// [Cluster.WaitReady], or fails the test. The servers are closed when the test ends.
//
// A cluster block in [Config] adds to the one that forms the cluster. Clustered
// JetStream needs three servers to outlast the loss of one. Servers of release
// 2.10 run with GOMAXPROCS=1, without which some never join JetStream.
func NewCluster(tb testing.TB, n int, opts ...Option) *Cluster {
	tb.Helper()
	c, err := newCluster(tb, n, opts)
	if err != nil {
		tb.Fatal(err)
	}
	return c
}

func newCluster(tb testing.TB, n int, opts []Option) (*Cluster, error) {
	if n < 2 {
		return nil, fmt.Errorf("hawsertest: a cluster needs at least 2 servers, not %d", n)
	}
	c := &Cluster{}
	var routes []string
	for range n {
		route, err := reservePortFor(tb)
		if err != nil {
			return nil, fmt.Errorf("hawsertest: start cluster: %w", err)
		}
		monitor, err := reservePortFor(tb)
		if err != nil {
			return nil, fmt.Errorf("hawsertest: start cluster: %w", err)
		}
		c.nodes = append(c.nodes, &node{route: route, monitor: monitor})
		routes = append(routes, fmt.Sprintf(`"nats://%s"`, route))
	}

	for i, nd := range c.nodes {
		// The server ignores the case of a key, but only an exact repeat replaces
		// it. So the capitals let a block of the user's add to this one.
		config := fmt.Sprintf("server_name: n%d\nhttp: %q\nCLUSTER { name: hawsertest, listen: %q, routes: [%s] }\n",
			i+1, nd.monitor, nd.route, strings.Join(routes, ", "))
		var err error
		if nd.Server, err = startServer(config, opts); err != nil {
			return nil, err
		}
		nd.closeAfter(tb)
		if i > 0 && nd.Name() == c.nodes[0].Name() {
			return nil, fmt.Errorf("hawsertest: option Config gives two servers the server_name %q", nd.Name())
		}
	}
	return c, c.WaitReady()
}

// Servers returns every server, running or not, starting with n1.
func (c *Cluster) Servers() []*Server {
	servers := make([]*Server, len(c.nodes))
	for i, nd := range c.nodes {
		servers[i] = nd.Server
	}
	return servers
}

// Server returns the server with the given [Server.Name], or nil.
func (c *Cluster) Server(name string) *Server {
	for _, nd := range c.nodes {
		if nd.Name() == name {
			return nd.Server
		}
	}
	return nil
}

// URL returns the URLs of all the servers, separated by commas.
func (c *Cluster) URL() string {
	urls := make([]string, len(c.nodes))
	for i, nd := range c.nodes {
		urls[i] = nd.URL()
	}
	return strings.Join(urls, ",")
}

// WaitReady waits until the servers in service work as a cluster: all routes
// between them are up and, with JetStream, they have a meta leader, are caught up
// and can take replicas. It leaves out servers that are down, frozen or in lame
// duck mode. It fails at once if too few remain, and otherwise after a minute.
//
// Call it after stopping or restarting a server. [Server.Restart] does not wait
// for the cluster, which may need other servers to come back first.
func (c *Cluster) WaitReady() error {
	deadline := time.Now().Add(patience)
	for {
		err := checkReady(slices.DeleteFunc(slices.Clone(c.nodes), (*node).outOfService), len(c.nodes))
		if err == nil {
			return nil
		}
		if errors.Is(err, errTooFew) || time.Now().After(deadline) {
			return fmt.Errorf("hawsertest: cluster is not ready: %w", err)
		}
		time.Sleep(pollInterval)
	}
}
