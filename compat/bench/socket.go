package main

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"
)

// A socket writes ready-made frames to the server, with no library between.
// It feeds the receivers, and shows how fast the server can take publishes.
type socket struct {
	net.Conn
	lines *bufio.Reader
}

func dialSocket(addr string) (*socket, error) {
	c, err := net.DialTimeout("tcp", addr, patience)
	if err != nil {
		return nil, err
	}
	s := &socket{c, bufio.NewReader(c)}
	if err := errors.Join(s.send([]byte(`CONNECT {"verbose":false,"headers":true}`+"\r\n")), s.flush()); err != nil {
		c.Close()
		return nil, err
	}
	return s, nil
}

func (s *socket) send(frames []byte) error {
	if err := s.SetDeadline(time.Now().Add(patience)); err != nil {
		return err
	}
	return errorOf(s.Write(frames))
}

// flush waits until the server has processed all that was sent.
func (s *socket) flush() error {
	if err := s.send([]byte("PING\r\n")); err != nil {
		return err
	}
	for {
		line, err := s.lines.ReadString('\n')
		switch {
		case err != nil:
			return err
		case strings.HasPrefix(line, "-ERR"):
			return fmt.Errorf("the server said %s", strings.TrimSpace(line))
		case line == "PONG\r\n":
			return nil
		}
	}
}

// frames returns n publishes of the workload's message, as they go on the wire.
func (w workload) frames(n int) []byte {
	if w.header == nil {
		return bytes.Repeat(fmt.Appendf(nil, "PUB %s %d\r\n%s\r\n", subject, w.size, w.payload()), n)
	}
	block := "NATS/1.0\r\n"
	for key, values := range w.header {
		for _, value := range values {
			block += key + ": " + value + "\r\n"
		}
	}
	block += "\r\n"
	return bytes.Repeat(fmt.Appendf(nil, "HPUB %s %d %d\r\n%s%s\r\n", subject, len(block), len(block)+w.size, block, w.payload()), n)
}
