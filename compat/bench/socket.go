package main

import (
	"bufio"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"
)

// A socket writes ready-made frames to the server, with no library between.
// It publishes to the receivers, and shows how fast the server can take publishes.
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
// They take its subjects in turn, and all have the same length.
func (w workload) frames(n int) []byte {
	verb, sizes, block := "PUB", strconv.Itoa(w.size), ""
	if w.header != nil {
		block = "NATS/1.0\r\n"
		for key, values := range w.header {
			for _, value := range values {
				block += key + ": " + value + "\r\n"
			}
		}
		block += "\r\n"
		verb, sizes = "HPUB", fmt.Sprint(len(block), len(block)+w.size)
	}
	var frames []byte
	subjects, payload := w.subjectNames(), w.payload()
	for i := range n {
		frames = fmt.Appendf(frames, "%s %s %s\r\n%s%s\r\n", verb, subjects[i%len(subjects)], sizes, block, payload)
	}
	return frames
}

// batches returns a function that yields batchMsgs frames, each time from the
// subject where it left off.
func (w workload) batches() func() []byte {
	subjects, size := max(w.subjects, 1), len(w.frames(1))
	frames, first := w.frames(subjects+batchMsgs), 0
	return func() []byte {
		batch := frames[first*size:][:batchMsgs*size]
		first = (first + batchMsgs) % subjects
		return batch
	}
}
