package hawsertest

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
)

// A Server is a nats-server process. It keeps its address and its store from
// start to Close, through any number of restarts. Its methods may be called
// from any goroutine.
type Server struct {
	dir           string // holds the configuration file and the store
	port          port
	guard         *guard
	clusterConfig string // empty for a server on its own
	log           serverLog
	addrs         atomic.Pointer[addresses]

	mu            sync.Mutex // held for the whole of each action on the process
	settings      settings
	webSocketPort port // reserved on first use
	binary        string
	proc          *process
	closed        bool
}

// NewServer starts a server and returns once it is ready for clients, or fails
// the test. The server is closed when the test ends, and the end of its log is
// shown if the test failed.
func NewServer(tb testing.TB, opts ...Option) *Server {
	tb.Helper()
	s, err := StartServer(opts...)
	if err != nil {
		tb.Fatal(err)
	}
	s.closeAfter(tb)
	return s
}

// StartServer is [NewServer] for programs and examples. The caller must call
// [Server.Close].
func StartServer(opts ...Option) (*Server, error) {
	return startServer("", opts)
}

func startServer(clusterConfig string, opts []Option) (*Server, error) {
	s := &Server{clusterConfig: clusterConfig}
	err := s.acquire()
	if err == nil {
		err = s.launch(opts)
	}
	if err != nil {
		return nil, fmt.Errorf("hawsertest: start server: %w", errors.Join(err, s.release()))
	}
	return s, nil
}

func (s *Server) acquire() (err error) {
	if s.port, err = reservePort(); err != nil {
		return err
	}
	if s.dir, err = os.MkdirTemp("", "hawsertest-"); err != nil {
		return err
	}
	s.guard, err = newGuard(s.dir)
	return err
}

// release gives back as much as acquire got.
func (s *Server) release() error {
	err := errors.Join(s.proc.kill(), os.RemoveAll(s.dir))
	if s.guard != nil {
		s.guard.close()
	}
	s.port.release()
	s.webSocketPort.release()
	return err
}

// launch replaces the process, if there is one, and waits until the new one is
// ready. Options take hold only if it succeeds.
func (s *Server) launch(opts []Option) error {
	set := s.settings.with(opts)
	addrs, err := s.addressesFor(set)
	if err != nil {
		return err
	}
	config, err := s.renderConfig(set, addrs)
	if err != nil {
		return err
	}
	binary := s.binary
	if binary == "" || set.version != s.settings.version {
		if binary, err = findBinary(set.version); err != nil {
			return err
		}
	}
	if err := errors.Join(s.proc.kill(), s.writeConfig(config)); err != nil {
		return err
	}

	cmd := exec.Command(binary, "--config", s.configPath(), "--addr", addrs.client.Addr().String(), "--port", strconv.Itoa(int(addrs.client.Port())))
	if s.clusterConfig != "" {
		if err := avoidMuteRaft(s.guard, cmd); err != nil {
			return err
		}
	}

	// The server says so after it has recovered its store and opened its ports.
	ready := s.log.expect("[INF] Server is ready")
	if s.proc, err = startProcess(s.guard, cmd, &s.log); err != nil {
		return err
	}
	if _, err := s.proc.awaitLine(ready); err != nil {
		return errors.Join(fmt.Errorf("%w; its log ends:\n%s", err, s.logTail()), s.proc.kill())
	}
	s.settings, s.binary = set, binary
	s.addrs.Store(&addrs)
	return nil
}

func (s *Server) closeAfter(tb testing.TB) {
	tb.Cleanup(func() {
		if err := s.Close(); err != nil {
			tb.Error(err)
		}
		if tb.Failed() {
			tb.Logf("hawsertest: the log of %s at %s ends:\n%s", s.Name(), s.Addr(), s.logTail())
		}
	})
}

// Close kills the server, removes its files and frees its port. Further calls
// do nothing.
func (s *Server) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil
	}
	s.closed = true
	return s.explain("close", s.release())
}

// Name returns the server's server_name, by which JetStream reports leaders and
// replicas.
func (s *Server) Name() string {
	name, _ := s.log.identity()
	return name
}

// Log returns what the server has logged, across restarts: the last 1 MiB, with
// each line cut to 4 KiB. Config("trace: true") adds every protocol frame.
func (s *Server) Log() string {
	return s.log.String()
}

func (s *Server) logTail() string {
	return lastLines(s.Log(), tailLines)
}

// explain adds the action and the server to err, unless it is nil.
func (s *Server) explain(action string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("hawsertest: %s %s: %w", action, s.Addr(), err)
}
