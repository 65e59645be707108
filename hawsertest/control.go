package hawsertest

import (
	"errors"
	"fmt"
	"os"
	"strings"
)

var (
	errClosed     = errors.New("server is closed")
	errNotRunning = errors.New("server is not running")
	errFrozen     = errors.New("server is frozen")
)

// Kill ends the server with SIGKILL, as a crash would, and waits until it is
// gone. It does nothing if the server is not running.
func (s *Server) Kill() error {
	return s.act("kill", func() error { return s.proc.kill() })
}

// Stop shuts the server down gracefully, thawing it if need be, and waits until
// it is gone. It does nothing if the server is not running.
func (s *Server) Stop() error {
	return s.act("stop", func() error {
		if !s.proc.running() {
			return nil
		}
		err := s.proc.signalStop()
		if err == nil {
			err = s.proc.thaw()
		}
		if err != nil && !errors.Is(err, os.ErrProcessDone) {
			return err
		}
		return s.proc.awaitExit()
	})
}

// Restart kills the server if it is running, and starts it again on the same
// port and store. It returns once the server is ready for clients and has
// recovered its streams.
//
// Any [Config] options replace all the earlier Config text; Config("") clears
// it. What opts do not mention stays as it was, and so does everything if the
// server fails to start.
func (s *Server) Restart(opts ...Option) error {
	return s.act("restart", func() error { return s.launch(opts) })
}

// Freeze suspends the server with SIGSTOP, and returns once it has stopped. The
// kernel still accepts connections and bytes for it, but nothing is answered.
func (s *Server) Freeze() error {
	return s.actOnRunning("freeze", (*process).freeze)
}

// Thaw lets a frozen server run again.
func (s *Server) Thaw() error {
	return s.actOnRunning("thaw", (*process).thaw)
}

// LameDuck starts the server's lame duck mode, and returns once it takes no new
// clients. The server then notifies its clients, waits for lame_duck_grace_period,
// closes them up to a second apart, and exits; with no clients it exits at
// once. The grace period is 10 s unless changed, as with
//
//	Config(`lame_duck_grace_period: "100ms"`)
func (s *Server) LameDuck() error {
	return s.actOnRunning("lame duck", func(p *process) error {
		if p.lameDuck {
			return nil
		}
		_, err := s.ask(p.signalLameDuck, "[INF] Entering lame duck mode")
		p.lameDuck = err == nil
		return err
	})
}

// Reload makes the running server read its configuration again, changed by opts
// as for [Server.Restart], and returns once it is applied. If the server
// refuses it, the error gives the reason and the earlier configuration stands.
func (s *Server) Reload(opts ...Option) error {
	const applied, refused = "[INF] Reloaded server configuration", "[ERR] Failed to reload server configuration: "
	return s.actOnRunning("reload", func(p *process) error {
		set := s.settings.with(opts)
		if set.version != s.settings.version {
			return errors.New("option Version needs Restart")
		}
		addrs, err := s.addressesFor(set)
		if err != nil {
			return err
		}
		if addrs != *s.addrs.Load() {
			return errors.New("a new address or scheme needs Restart")
		}
		config, err := s.renderConfig(set, addrs)
		if err != nil {
			return err
		}
		if err := s.writeConfig(config); err != nil {
			return err
		}
		line, err := s.ask(p.signalReload, applied, refused)
		if err != nil {
			return err
		}
		if _, reason, ok := strings.Cut(line, refused); ok {
			return fmt.Errorf("server refused the configuration: %s", reason)
		}
		s.settings = set
		return nil
	})
}

// ask signals the server and returns the log line that has one of the answers.
func (s *Server) ask(signal func() error, answers ...string) (string, error) {
	if s.proc.frozen {
		return "", errFrozen
	}
	answer := s.log.expect(answers...)
	if err := signal(); err != nil {
		return "", err
	}
	return s.proc.awaitLine(answer)
}

// act runs one action at a time on a server that is not closed.
func (s *Server) act(action string, do func() error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return s.explain(action, errClosed)
	}
	return s.explain(action, do())
}

func (s *Server) actOnRunning(action string, do func(*process) error) error {
	return s.act(action, func() error {
		if !s.proc.running() {
			return errNotRunning
		}
		return do(s.proc)
	})
}
