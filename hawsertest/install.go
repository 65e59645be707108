package hawsertest

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"sync"
)

const (
	serverModule   = "github.com/nats-io/nats-server/v2"
	defaultVersion = "v2.15.3"
)

// Names such as "latest" are left out: the cache would keep their first meaning.
var releaseSyntax = regexp.MustCompile(`^v2\.\d+\.\d+(-[0-9A-Za-z.-]+)?$`)

// installMu is to goroutines what the lock file is to processes.
var installMu sync.Mutex

// findBinary returns the path of the nats-server to run, installing it if need be.
func findBinary(version *string) (string, error) {
	if version != nil {
		return install(*version)
	}
	if name := os.Getenv("NATS_SERVER"); name != "" {
		path, err := exec.LookPath(name)
		if err != nil {
			return "", fmt.Errorf("NATS_SERVER: %w", err)
		}
		return filepath.Abs(path)
	}
	return install(cmp.Or(os.Getenv("NATS_SERVER_VERSION"), defaultVersion))
}

// install returns the path of a release in the user's cache, building it first
// if it is not there.
func install(version string) (string, error) {
	release := "v" + strings.TrimPrefix(version, "v")
	if !releaseSyntax.MatchString(release) {
		return "", fmt.Errorf("%q is not a nats-server release such as %s", version, defaultVersion)
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", fmt.Errorf("no folder to install nats-server in (NATS_SERVER can name a binary): %w", err)
	}
	binary := filepath.Join(cache, "hawsertest", release+"-"+runtime.GOOS+"-"+runtime.GOARCH, binaryName)
	if !exists(binary) {
		if err := buildOnce(release, binary); err != nil {
			return "", fmt.Errorf("install nats-server %s (NATS_SERVER can name a binary instead): %w", release, err)
		}
	}
	return binary, nil
}

// buildOnce builds binary, unless someone else does while it waits for its turn.
func buildOnce(release, binary string) error {
	installMu.Lock()
	defer installMu.Unlock()

	dir := filepath.Dir(binary)
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	lock, err := os.Create(filepath.Join(dir, "lock"))
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := lockFile(lock); err != nil {
		return fmt.Errorf("lock %s: %w", lock.Name(), err)
	}
	if exists(binary) {
		return nil
	}

	// Others look for the binary without the lock, so it must appear whole.
	staging, err := os.MkdirTemp(dir, "build-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(staging)

	fmt.Fprintf(os.Stderr, "hawsertest: installing nats-server %s in %s; this happens once and takes about a minute\n", release, dir)
	if err := build(release, staging); err != nil {
		return err
	}
	return os.Rename(filepath.Join(staging, binaryName), binary)
}

// build is guarded as a server is, since a test may well be interrupted, or time
// out, in the minute that it takes.
func build(release, dir string) error {
	g, err := newGuard(dir)
	if err != nil {
		return err
	}
	defer g.close()

	cmd := exec.Command("go", "install", serverModule+"@"+release)
	cmd.Dir = dir
	// Settings meant for the tests, such as -mod=vendor or -cover, do not suit this build.
	cmd.Env = append(cmd.Environ(), "GOBIN="+dir, "GOTMPDIR="+dir, "GOFLAGS=", "GOOS=", "GOARCH=")
	var output strings.Builder
	p, err := startProcess(g, cmd, &output)
	if err != nil {
		return fmt.Errorf("go install: %w", err)
	}
	<-p.exited
	if !cmd.ProcessState.Success() {
		return fmt.Errorf("go install: %v\n%s", cmd.ProcessState, lastLines(output.String(), tailLines))
	}
	return nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
