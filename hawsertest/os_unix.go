//go:build unix

package hawsertest

import (
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"os/exec"
	"syscall"
)

const binaryName = "nats-server"

// A guard ends the processes that it started, and removes their folder, if we die first.
//
// It is a shell that leads their process group and reads a pipe that only we
// hold open. Unlike Linux's parent-death signal, that works on every Unix and
// does not depend on the life of the thread that forked.
type guard struct {
	shell *exec.Cmd
}

// The trap is for a frozen server: the kernel hangs up on an orphaned process
// group that has a stopped member.
const guardScript = `trap '' HUP; echo; read -r _; rm -rf -- "$1"; kill -s KILL 0`

func newGuard(dir string) (*guard, error) {
	shell := exec.Command("/bin/sh", "-c", guardScript, "hawsertest-guard", dir)
	shell.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if _, err := shell.StdinPipe(); err != nil { // shell holds it open until Wait
		return nil, err
	}
	armed, err := shell.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := shell.Start(); err != nil {
		return nil, err
	}
	g := &guard{shell}
	if _, err := armed.Read(make([]byte, 1)); err != nil {
		g.close()
		return nil, fmt.Errorf("guard shell did not start: %w", err)
	}
	return g, nil
}

// start starts cmd under the guard.
func (g *guard) start(cmd *exec.Cmd) error {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: g.shell.Process.Pid}
	return cmd.Start()
}

func (g *guard) close() {
	_ = g.shell.Process.Kill() // fails only if it is gone already
	_ = g.shell.Wait()         // reports the kill
}

// probeTCP fails if a server could not listen on addr.
//
// A child has a copy of every socket until it execs, and would keep the port
// busy, so no goroutine may fork meanwhile. Package net is no use under that
// lock, since on some systems it takes it too.
func probeTCP(addr netip.AddrPort) error {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	if err != nil {
		return os.NewSyscallError("socket", err)
	}
	defer syscall.Close(fd)
	if err := syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1); err != nil {
		return os.NewSyscallError("setsockopt", err)
	}
	return os.NewSyscallError("bind", syscall.Bind(fd, &syscall.SockaddrInet4{Addr: addr.Addr().As4(), Port: int(addr.Port())}))
}

// A server in lame duck mode ignores SIGTERM, but not SIGINT.
func (p *process) signalStop() error     { return p.cmd.Process.Signal(syscall.SIGINT) }
func (p *process) signalReload() error   { return p.cmd.Process.Signal(syscall.SIGHUP) }
func (p *process) signalLameDuck() error { return p.cmd.Process.Signal(syscall.SIGUSR2) }

// freeze returns once every thread has stopped, which is some time after the
// signal is sent.
func (p *process) freeze() error {
	if p.frozen {
		return nil
	}
	if err := p.cmd.Process.Signal(syscall.SIGSTOP); err != nil {
		return err
	}
	var status syscall.WaitStatus
	err := ignoringEINTR(func() error {
		_, err := syscall.Wait4(p.cmd.Process.Pid, &status, syscall.WUNTRACED, nil)
		return err
	})
	if errors.Is(err, syscall.ECHILD) || err == nil && (status.Exited() || status.Signaled()) {
		return errNotRunning
	}
	p.frozen = err == nil
	return err
}

func (p *process) thaw() error {
	p.frozen = false
	return p.cmd.Process.Signal(syscall.SIGCONT)
}

// lockFile waits until no other process has f locked. Closing f unlocks it.
func lockFile(f *os.File) error {
	whole := syscall.Flock_t{Type: syscall.F_WRLCK, Whence: io.SeekStart}
	return ignoringEINTR(func() error { return syscall.FcntlFlock(f.Fd(), syscall.F_SETLKW, &whole) })
}

func ignoringEINTR(call func() error) error {
	for {
		if err := call(); !errors.Is(err, syscall.EINTR) {
			return err
		}
	}
}
