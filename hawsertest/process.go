package hawsertest

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"time"
)

// patience bounds every wait for a server. It only ends waits that have gone
// wrong, so it allows for a badly overloaded machine.
const patience = time.Minute

// A process is one run of a server.
type process struct {
	cmd    *exec.Cmd
	exited chan struct{} // closed once the process is gone and its output is read

	frozen, lameDuck bool // guarded by Server.mu
}

func startProcess(g *guard, cmd *exec.Cmd, output io.Writer) (*process, error) {
	cmd.Stdout, cmd.Stderr = output, output
	if err := g.start(cmd); err != nil {
		return nil, err
	}
	p := &process{cmd: cmd, exited: make(chan struct{})}
	go func() {
		defer close(p.exited)
		_ = cmd.Wait() // ProcessState has the outcome
	}()
	return p, nil
}

// running may be called on a nil process.
func (p *process) running() bool {
	if p == nil {
		return false
	}
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

// kill may be called on a process that is not running.
func (p *process) kill() error {
	if !p.running() {
		return nil
	}
	if err := p.cmd.Process.Kill(); err != nil && !errors.Is(err, os.ErrProcessDone) {
		return err
	}
	return p.awaitExit()
}

func (p *process) awaitExit() error {
	select {
	case <-p.exited:
		return nil
	case <-time.After(patience):
		return fmt.Errorf("server is still running after %v", patience)
	}
}

// awaitLine waits for a line that the log expects.
func (p *process) awaitLine(expected <-chan string) (string, error) {
	select {
	case line := <-expected:
		return line, nil
	case <-p.exited:
		if len(expected) > 0 { // its last words
			return <-expected, nil
		}
		return "", fmt.Errorf("server ended with %v", p.cmd.ProcessState)
	case <-time.After(patience):
		return "", fmt.Errorf("no word from the server in %v", patience)
	}
}
