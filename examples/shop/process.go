package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
)

// A process is a service that the demonstration or a test has started.
type process struct {
	*exec.Cmd
	url string
}

// startProcess runs this program with args, until ctx ends. It returns once the service listens.
func startProcess(ctx context.Context, log io.Writer, args ...string) (*process, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	p := &process{Cmd: exec.CommandContext(ctx, self, args...)}
	p.Stderr = log
	out, err := p.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := p.Start(); err != nil {
		return nil, err
	}
	line, err := bufio.NewReader(out).ReadString('\n')
	if err != nil {
		return nil, fmt.Errorf("shop %s has ended at its start: %w", strings.Join(args, " "), errors.Join(err, p.Wait()))
	}
	p.url = strings.TrimSpace(line)
	return p, nil
}

// kill is kill -9.
func (p *process) kill() {
	_ = p.Process.Kill() // it may have ended already
	_ = p.Wait()         // which says that it was killed
}
