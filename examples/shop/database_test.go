//go:build unix

package main

import (
	"context"
	"database/sql"
	"errors"
	"flag"
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

var postgresBin = flag.String("postgres", "", "the folder of PostgreSQL's initdb and postgres, to test with a server of those in place of SQLite")

// A database is the test's own. A DATABASE_URL in the environment is never used.
type database interface {
	// interrupt begins an outage, and returns what ends it.
	interrupt() (restore func())
}

func startDatabase(t *testing.T) database {
	t.Setenv("DATABASE_URL", "")
	t.Setenv("SQLITE_FILE", filepath.Join(t.TempDir(), "shop.db"))
	if *postgresBin == "" {
		return sqlite{t}
	}
	return startPostgres(t)
}

type sqlite struct{ t *testing.T }

// interrupt holds the lock for writing, so that every transaction fails.
func (d sqlite) interrupt() (restore func()) {
	db, err := openDatabase()
	require.NoError(d.t, err)
	ctx, cancel := context.WithTimeout(d.t.Context(), patience)
	var tx *sql.Tx
	require.NoError(d.t, retry(ctx, func() (err error) {
		tx, err = db.BeginTx(ctx, nil)
		return err
	}))
	return func() {
		defer cancel()
		require.NoError(d.t, errors.Join(tx.Rollback(), db.Close()))
	}
}

type postgres struct {
	t         *testing.T
	dir, port string
	owner     *syscall.Credential // nil for this process's user
	server    *exec.Cmd
}

func startPostgres(t *testing.T) *postgres {
	dir, err := os.MkdirTemp("", "shop-postgres-") // another user cannot enter t.TempDir
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, os.RemoveAll(dir)) })
	p := &postgres{t: t, dir: dir, port: freePort(t)}
	if os.Geteuid() == 0 { // PostgreSQL refuses to run as root
		p.owner = nobody(t)
		require.NoError(t, os.Chown(dir, int(p.owner.Uid), int(p.owner.Gid)))
	}
	out, err := p.command("initdb", "-D", "data", "-U", "shop", "-A", "trust", "--no-sync", "--no-locale").CombinedOutput()
	require.NoError(t, err, "%s", out)
	t.Setenv("DATABASE_URL", fmt.Sprintf("postgres://shop@127.0.0.1:%s/postgres?sslmode=disable", p.port))
	p.start()
	t.Cleanup(p.crash)
	return p
}

func (p *postgres) command(name string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(*postgresBin, name), args...)
	cmd.Dir, cmd.SysProcAttr = p.dir, &syscall.SysProcAttr{Credential: p.owner}
	return cmd
}

func (p *postgres) start() {
	p.server = p.command("postgres", "-D", "data", "-h", "127.0.0.1", "-p", p.port, "-k", "")
	require.NoError(p.t, p.server.Start())
	db, err := openDatabase()
	require.NoError(p.t, err)
	defer db.Close()
	ctx, cancel := context.WithTimeout(p.t.Context(), patience)
	defer cancel()
	require.NoError(p.t, retry(ctx, func() error { return db.PingContext(ctx) }))
}

// crash ends the server and its sessions at once. It recovers from its log at the next start.
func (p *postgres) crash() {
	_ = p.server.Process.Signal(syscall.SIGQUIT) // it is down already if a test has failed in an outage
	_ = p.server.Wait()
}

func (p *postgres) interrupt() (restore func()) {
	p.crash()
	return p.start
}

// freePort is below the ports of outbound connections, one of which could take it during an outage.
func freePort(t *testing.T) string {
	for port := 15432; port < 16000; port++ {
		if listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port)); err == nil {
			require.NoError(t, listener.Close())
			return strconv.Itoa(port)
		}
	}
	t.Fatal("no port is free")
	return ""
}

func nobody(t *testing.T) *syscall.Credential {
	account, err := user.Lookup("nobody")
	require.NoError(t, err)
	var c syscall.Credential
	_, err = fmt.Sscan(account.Uid+" "+account.Gid, &c.Uid, &c.Gid)
	require.NoError(t, err)
	return &c
}
