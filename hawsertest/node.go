package hawsertest

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"os/exec"
	"strings"
	"time"
)

const maxReport = 64 << 20 // bytes read of a monitoring page

// monitorClient leaves no idle connection behind, and ignores HTTP_PROXY.
var monitorClient = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: 5 * time.Second}

// A node is a server in a cluster. It is examined through its monitoring port,
// which works whatever the accounts are, and leaves no trace that a test can see.
type node struct {
	*Server
	route, monitor netip.AddrPort
}

func (nd *node) outOfService() bool {
	nd.mu.Lock()
	defer nd.mu.Unlock()
	return !nd.proc.running() || nd.proc.frozen || nd.proc.lameDuck
}

// avoidMuteRaft works around a race in the start-up of 2.10 servers: the goroutine
// that sends Raft messages may look for the system account before it is set, and
// then drops them all for as long as the process lives. A busy machine often
// loses that race, unless the server runs one goroutine at a time.
func avoidMuteRaft(g *guard, server *exec.Cmd) error {
	var version strings.Builder
	p, err := startProcess(g, exec.Command(server.Path, "--version"), &version)
	if err != nil {
		return err
	}
	if err := p.awaitExit(); err != nil {
		return errors.Join(err, p.kill())
	}
	if strings.Contains(version.String(), "v2.10.") {
		server.Env = append(server.Environ(), "GOMAXPROCS=1")
	}
	return nil
}

// A report is what a node says of its place in the cluster.
type report struct {
	name string
	varz struct {
		ID      string `json:"server_id"`
		Cluster struct {
			PoolSize int `json:"pool_size"`
		}
	}
	routez struct {
		Routes []routeReport
	}
	jsz struct {
		Disabled bool
		Meta     struct {
			Leader   string
			Replicas []replicaReport // only the leader has them
		} `json:"meta_cluster"`
	}
}

type routeReport struct {
	RemoteID string `json:"remote_id"`
	Account  string // set if the route is for one account only
	Subs     []struct {
		Subject string
		Msgs    int
	} `json:"subscriptions_list_detail"`
}

type replicaReport struct {
	Name             string
	Current, Offline bool
}

func (nd *node) report() (*report, error) {
	r := &report{name: nd.Name()}
	return r, errors.Join(
		readPage(nd, "/varz", &r.varz),
		readPage(nd, "/routez?subs=detail", &r.routez),
		readPage(nd, "/jsz", &r.jsz),
	)
}

// checkHealth fails until the node's streams and consumers have caught up.
func (nd *node) checkHealth() error {
	return readPage(nd, "/healthz", &struct{}{})
}

func readPage[T any](nd *node, page string, into *T) error {
	resp, err := monitorClient.Get("http://" + nd.monitor.String() + page)
	if err != nil {
		return fmt.Errorf("%s: %w", nd.Name(), err)
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(io.LimitReader(resp.Body, maxReport))
	if err == nil && resp.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %.200s", resp.Status, body)
	}
	if err == nil {
		err = json.Unmarshal(body, into)
	}
	if err != nil {
		return fmt.Errorf("%s: %s: %w", nd.Name(), page, err)
	}
	return nil
}
