//go:build unix

package hawsertest

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const childEnv = "HAWSERTEST_CHILD"

// child returns a command that runs the calling test again in a process of its
// own, with childEnv set to role.
func child(t *testing.T, role string, env ...string) *exec.Cmd {
	name, _, _ := strings.Cut(t.Name(), "/")
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+name+"$")
	cmd.Env = append(append(cmd.Environ(), childEnv+"="+role), env...)
	return cmd
}

func TestServerEndsWithItsParent(t *testing.T) {
	if role := os.Getenv(childEnv); role != "" {
		s := NewServer(t, JetStream())
		if role == "frozen" {
			require.NoError(t, s.Freeze())
		}
		_, err := syscall.Write(3, []byte(s.dir+"\n"))
		require.NoError(t, err)
		_, _ = io.Copy(io.Discard, os.Stdin) // until killed
		return
	}
	for _, role := range []string{"running", "frozen"} {
		t.Run(role, func(t *testing.T) { requireEndsWithParent(t, child(t, role)) })
	}
}

// requireEndsWithParent kills parent once it has named a folder on descriptor 3.
// That folder and every descendant must then go.
func requireEndsWithParent(t *testing.T, parent *exec.Cmd, moreFiles ...*os.File) {
	// Every descendant inherits alive, so gone ends when the last one does.
	gone, alive, err := os.Pipe()
	require.NoError(t, err)
	defer gone.Close()
	parent.ExtraFiles = append([]*os.File{alive}, moreFiles...)
	_, err = parent.StdinPipe()
	require.NoError(t, err)
	require.NoError(t, parent.Start())
	alive.Close()

	dir, err := bufio.NewReader(gone).ReadString('\n')
	require.NoError(t, err)
	dir = strings.TrimSpace(dir)
	require.DirExists(t, dir)

	require.NoError(t, parent.Process.Kill())
	require.Error(t, parent.Wait())
	require.NoError(t, gone.SetReadDeadline(time.Now().Add(patience)))
	_, err = io.ReadAll(gone)
	require.NoError(t, err)
	assert.NoDirExists(t, dir)
}

func TestServerOutlivesTheThreadThatStartedIt(t *testing.T) {
	var s *Server
	var err error
	record(t, func(testing.TB) {
		runtime.LockOSThread() // never unlocked, so the thread ends with the goroutine
		s, err = StartServer()
	})
	require.NoError(t, err)
	defer s.Close()
	connect(t, s.Addr())
}

// fakeGo gives the test an empty cache, and a go command that runs script.
func fakeGo(t *testing.T, script string) {
	dir := t.TempDir()
	syscall.ForkLock.RLock() // a fork while the file is open would make it too busy to run
	err := os.WriteFile(filepath.Join(dir, "go"), []byte("#!/bin/sh\n"+script), 0o700)
	syscall.ForkLock.RUnlock()
	require.NoError(t, err)
	t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
	t.Setenv("HOME", dir)
	t.Setenv("XDG_CACHE_HOME", dir)
	t.Setenv("NATS_SERVER", "")
}

func TestOneOfManyProcessesInstalls(t *testing.T) {
	if os.Getenv(childEnv) != "" {
		connect(t, NewServer(t).Addr())
		return
	}
	binary, err := findBinary(nil)
	require.NoError(t, err)
	calls := filepath.Join(t.TempDir(), "calls")
	// The pause stands for the build, during which the others arrive.
	fakeGo(t, fmt.Sprintf(`echo "$@" >> %q; sleep 1; ln -s %q "$GOBIN/nats-server"`, calls, binary))

	children := make([]*exec.Cmd, 4)
	outputs := make([]bytes.Buffer, len(children))
	for i := range children {
		children[i] = child(t, "user", "NATS_SERVER_VERSION=v2.99.0")
		children[i].Stdout, children[i].Stderr = &outputs[i], &outputs[i]
		require.NoError(t, children[i].Start())
	}
	var output string
	for i, cmd := range children {
		assert.NoError(t, cmd.Wait(), &outputs[i])
		output += outputs[i].String()
	}
	assert.Equal(t, 1, strings.Count(output, "installing nats-server v2.99.0"))
	got, err := os.ReadFile(calls)
	require.NoError(t, err)
	assert.Equal(t, "install "+serverModule+"@v2.99.0\n", string(got))
}

func TestFailedInstallSaysWhyAndIsTriedAgain(t *testing.T) {
	fakeGo(t, `echo half > "$GOBIN/nats-server"; echo "unknown revision" >&2; exit 1`)
	for range 2 {
		_, err := StartServer(Version("2.99.0"))
		assert.ErrorContains(t, err, "install nats-server v2.99.0")
		assert.ErrorContains(t, err, "unknown revision")
	}
}

func TestChoiceOfBinary(t *testing.T) {
	const older = "v2.10.27"
	olderBinary, err := install(older)
	require.NoError(t, err)
	for _, tc := range []struct {
		binary, version string
		opts            []Option
		want            string
	}{
		{"", "", nil, defaultVersion},
		{"", older, nil, older},
		{olderBinary, defaultVersion, nil, older},
		{olderBinary, older, []Option{Version(defaultVersion)}, defaultVersion},
	} {
		t.Setenv("NATS_SERVER", tc.binary)
		t.Setenv("NATS_SERVER_VERSION", tc.version)
		assert.Equal(t, tc.want, "v"+NewServer(t, tc.opts...).Version())
	}
}

func TestInstallEndsWithItsParent(t *testing.T) {
	if os.Getenv(childEnv) != "" {
		NewServer(t, Version("v2.99.0"))
		return
	}
	// This build says where it works, and goes on for as long as the test does.
	fakeGo(t, `echo "$GOBIN" >&3; read -r _ <&4`)
	unending, end, err := os.Pipe()
	require.NoError(t, err)
	defer unending.Close()
	defer end.Close()
	requireEndsWithParent(t, child(t, "installer"), unending)
}

func TestReservedPortIsFreeWhileTheTestStartsProcesses(t *testing.T) {
	ctx, stop := context.WithCancel(t.Context())
	var forks sync.WaitGroup
	defer forks.Wait()
	defer stop()
	for range 2 {
		forks.Go(func() {
			for ctx.Err() == nil {
				assert.NoError(t, exec.Command("/bin/sh", "-c", ":").Run())
			}
		})
	}
	for range 1000 {
		p, err := reservePort()
		require.NoError(t, err)
		listener, err := net.Listen("tcp4", p.addr.String())
		require.NoError(t, err)
		listener.Close()
		p.release()
	}
}
