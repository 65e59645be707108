package matrix_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
)

const (
	sharedAccount = "shared"
	systemAccount = "system"
	password      = "secret"

	// smallAccountBytes holds about one and a half batches.
	smallAccountBytes = batchSize * 3 / 2 * 128
)

// A site is a server or a cluster that cells share. A stream has a replica on each server.
type site struct {
	servers       []*hawsertest.Server
	smallAccounts chan string // those that no cell is using
	system        *hawser.Conn
}

func newSite(t *testing.T, size int) *site {
	s := &site{smallAccounts: make(chan string, parallel)}
	var accounts strings.Builder
	addAccount := func(name, limits string) {
		fmt.Fprintf(&accounts, "%s { jetstream: %s, users: [{user: %[1]s, password: %[3]s}] }\n", name, limits, password)
	}
	addAccount(sharedAccount, "enabled")
	for i := range parallel {
		name := fmt.Sprint("small", i)
		addAccount(name, fmt.Sprintf("{max_mem: %d}", size*smallAccountBytes))
		s.smallAccounts <- name
	}
	addAccount(systemAccount, "disabled")

	opts := []hawsertest.Option{hawsertest.JetStream(), hawsertest.Config("accounts {\n" + accounts.String() + "}\nsystem_account: " + systemAccount)}
	if size == 1 {
		s.servers = append(s.servers, hawsertest.NewServer(t, opts...))
	} else {
		opts = append(opts, hawsertest.Config("cluster { no_advertise: true }"))
		s.servers = hawsertest.NewCluster(t, size, opts...).Servers()
	}
	s.system = testkit.Connect(t, s.servers[0].URL(), hawser.UserInfo(systemAccount, password), hawser.Timeout(testkit.Patience)).Conn
	return s
}

func (s *site) name() string {
	return fmt.Sprint("R", len(s.servers))
}

// supports reports whether the servers have at least the version, which may be empty.
func (s *site) supports(version string) bool {
	return version == "" || s.servers[0].AtLeast(version)
}

// smallAccount returns an account with little storage, which t has to itself.
func (s *site) smallAccount(t *testing.T) string {
	name := <-s.smallAccounts
	t.Cleanup(func() { s.smallAccounts <- name })
	return name
}
