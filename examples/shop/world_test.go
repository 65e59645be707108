//go:build unix

package main

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// patience bounds each wait. Only a test that fails lasts that long.
const patience = 2 * time.Minute

// TestMain lets the test binary stand in for the program, in the processes that a test starts.
func TestMain(m *testing.M) {
	if os.Getenv("RUN_SHOP") != "" {
		main()
		return
	}
	if err := os.Setenv("RUN_SHOP", "1"); err != nil {
		panic(err)
	}
	m.Run()
}

// A world is a shop that is set up on servers of the test's own.
type world struct {
	*shop
	t        *testing.T
	ctx      context.Context
	database database
	log      *os.File // of all its processes
}

func newWorld(t *testing.T, natsURL, replicas string) *world {
	w := &world{t: t, ctx: t.Context(), database: startDatabase(t)}
	require.NoError(t, useOnly(natsURL))
	var err error
	w.log, err = os.Create(filepath.Join(t.TempDir(), "log"))
	require.NoError(t, err)
	t.Cleanup(w.checkLog)
	w.run("-replicas", replicas, "-lease", "4s", "setup")
	w.shop, err = open(w.ctx, "test")
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, w.close()) })
	return w
}

func (w *world) checkLog() {
	require.NoError(w.t, w.log.Close())
	log, err := os.ReadFile(w.log.Name())
	require.NoError(w.t, err)
	require.NotContains(w.t, string(log), "DATA RACE")
	if w.t.Failed() {
		w.t.Logf("the log of the services ends:\n%s", log[max(len(log)-8000, 0):])
	}
}

// run returns the output of a command that must succeed.
func (w *world) run(args ...string) string {
	w.t.Helper()
	out, err := w.try(args...)
	require.NoError(w.t, err, out)
	return out
}

func (w *world) try(args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(w.ctx, patience)
	defer cancel()
	out, err := exec.CommandContext(ctx, os.Args[0], args...).CombinedOutput()
	return string(out), err
}

// start returns a service once its probe says that it is ready.
func (w *world) start(command string) *process {
	p, err := startProcess(w.ctx, w.log, "-lease", "4s", command)
	require.NoError(w.t, err)
	w.t.Cleanup(p.kill)
	w.await("the service is ready", func() error { return w.hasStatus(p.url+"/ready", http.StatusOK) })
	return p
}

// stop requires a clean exit, and so fails for a service that has ended by itself too.
func (w *world) stop(p *process) {
	require.NoError(w.t, p.Process.Signal(syscall.SIGTERM))
	require.NoError(w.t, p.Wait())
}

func (w *world) await(what string, f func() error) {
	w.t.Helper()
	ctx, cancel := context.WithTimeout(w.ctx, patience)
	defer cancel()
	require.NoError(w.t, retry(ctx, f), "waiting until %s", what)
}

func (w *world) awaitAudit() (summary string) {
	w.t.Helper()
	w.await("the audit is right", func() (err error) {
		ctx, cancel := context.WithTimeout(w.ctx, 20*time.Second)
		defer cancel()
		summary, err = w.audit(ctx)
		return err
	})
	return summary
}

func (w *world) hasStatus(url string, want int) error {
	response, err := http.Get(url)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != want {
		return fmt.Errorf("%s answers %s", url, response.Status)
	}
	return nil
}

func (w *world) set(f setting, value int) {
	w.await("the flag is set", func() error { return w.setFlag(w.ctx, f, value) })
}

// count returns how many orders have a status.
func (w *world) count(status Status) (n int) {
	w.await("the database answers", func() error {
		return w.db.QueryRowContext(w.ctx, `SELECT COUNT(*) FROM orders WHERE status = $1`, status).Scan(&n)
	})
	return n
}
