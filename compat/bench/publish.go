package main

import (
	"errors"
	"time"
)

// socketWrite is about the number of bytes in one write of the bare socket.
const socketWrite = 256 << 10

func (w workload) preparePublish(r *rig) (work, error) {
	c, err := r.connect()
	if err != nil {
		return nil, err
	}
	data := w.payload()
	publish := func() error { return c.Publish(subject, data) }
	switch {
	case w.header != nil:
		publish = c.publisher(w.header, data)
	case w.subjects > 0: // from one goroutine
		subjects, next := w.subjectNames(), 0
		publish = func() error {
			next++
			if next == len(subjects) {
				next = 0
			}
			return c.Publish(subjects[next], data)
		}
	}
	return func(d time.Duration) (int, error) {
		n, err := repeat(w.goroutines, d, publish)
		return n, errors.Join(err, c.FlushTimeout(patience))
	}, nil
}

// prepareSocket sends the same frames as preparePublish, from one goroutine.
func (w workload) prepareSocket(r *rig) (work, error) {
	s, err := dialSocket(r.Server.Addr)
	if err != nil {
		return nil, err
	}
	r.closers = append(r.closers, s.Close)
	perWrite := max(socketWrite/len(w.frames(1)), w.subjects, 1)
	frames := w.frames(perWrite)
	return func(d time.Duration) (int, error) {
		writes, err := repeat(1, d, func() error { return s.send(frames) })
		return writes * perWrite, errors.Join(err, s.flush())
	}, nil
}
