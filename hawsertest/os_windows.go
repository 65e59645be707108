package hawsertest

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"syscall"
	"unsafe"
)

const binaryName = "nats-server.exe"

var (
	kernel32                 = syscall.NewLazyDLL("kernel32.dll")
	createJobObject          = kernel32.NewProc("CreateJobObjectW")
	setInformationJobObject  = kernel32.NewProc("SetInformationJobObject")
	assignProcessToJobObject = kernel32.NewProc("AssignProcessToJobObject")
	lockFileEx               = kernel32.NewProc("LockFileEx")
)

// A guard ends the processes that it started if we die first. It is a job object, which
// kills its members when our handle to it closes.
type guard struct {
	job uintptr
}

// jobLimits is JOBOBJECT_EXTENDED_LIMIT_INFORMATION: 112 bytes on 32-bit
// systems and 144 on 64-bit ones.
type jobLimits struct {
	_     [16]byte
	flags uint32
	_     [60]byte
	_     [8]uintptr
}

func newGuard(string) (*guard, error) {
	const extendedLimitInformation, killOnJobClose = 9, 0x2000
	job, _, err := createJobObject.Call(0, 0)
	if job == 0 {
		return nil, os.NewSyscallError(createJobObject.Name, err)
	}
	g := &guard{job}
	limits := jobLimits{flags: killOnJobClose}
	ok, _, err := setInformationJobObject.Call(job, extendedLimitInformation, uintptr(unsafe.Pointer(&limits)), unsafe.Sizeof(limits))
	if ok == 0 {
		g.close()
		return nil, os.NewSyscallError(setInformationJobObject.Name, err)
	}
	return g, nil
}

// start starts cmd under the guard.
func (g *guard) start(cmd *exec.Cmd) error {
	if err := cmd.Start(); err != nil {
		return err
	}
	var assignErr error
	err := cmd.Process.WithHandle(func(handle uintptr) {
		if ok, _, err := assignProcessToJobObject.Call(g.job, handle); ok == 0 {
			assignErr = os.NewSyscallError(assignProcessToJobObject.Name, err)
		}
	})
	if err := errors.Join(err, assignErr); err != nil {
		return errors.Join(err, cmd.Process.Kill(), cmd.Wait())
	}
	return nil
}

func (g *guard) close() {
	_ = syscall.CloseHandle(syscall.Handle(g.job)) // fails only for an invalid handle
}

// probeTCP fails if a server could not listen on addr.
func probeTCP(addr netip.AddrPort) error {
	probe, err := net.ListenTCP("tcp4", net.TCPAddrFromAddrPort(addr))
	if err != nil {
		return err
	}
	return probe.Close()
}

var errNoSignals = fmt.Errorf("%w: Windows has no signals", errors.ErrUnsupported)

func (*process) signalStop() error     { return errNoSignals }
func (*process) signalReload() error   { return errNoSignals }
func (*process) signalLameDuck() error { return errNoSignals }
func (*process) freeze() error         { return errNoSignals }
func (*process) thaw() error           { return errNoSignals }

// lockFile waits until no other process has f locked. Closing f unlocks it.
func lockFile(f *os.File) error {
	const exclusive = 2
	var from syscall.Overlapped
	if ok, _, err := lockFileEx.Call(f.Fd(), exclusive, 0, 1, 0, uintptr(unsafe.Pointer(&from))); ok == 0 {
		return err
	}
	return nil
}
