package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/jetstream"
)

const (
	stream          = "BENCH"
	maxStreamLength = 100_000
)

// streamLength suits the stream to measurements of length d: long enough that
// creating a consumer hardly counts, and short enough for a pass to fit.
func streamLength(d time.Duration) int {
	return min(max(int(d.Seconds()*maxStreamLength), publishWindow), maxStreamLength)
}

// createStream creates the stream in memory, with so many numbered messages.
func createStream(at endpoint, replicas, messages, size int) error {
	nc, err := hawser.Connect(at.Addr)
	if err != nil {
		return err
	}
	defer nc.Close()
	js, err := jetstream.New(nc)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	cfg := jetstream.StreamConfig{Name: stream, Subjects: []string{subject}, Storage: jetstream.MemoryStorage, MaxMsgs: maxStreamLength,
		Replicas: replicas, AllowBatchPublish: true}
	if _, err := js.CreateStream(ctx, cfg); err != nil {
		return err
	}
	c, err := hawserStreams(nc)
	if err != nil {
		return err
	}
	n := 0
	return c.publishAll(ctx, func() []byte {
		n++
		if n > messages {
			return nil
		}
		return numbered(n, size)
	})
}

// numbered returns a payload that starts with n. Reading that costs both
// clients the same, which their Metadata methods do not.
func numbered(n, size int) []byte {
	data := make([]byte, size)
	binary.BigEndian.PutUint64(data, uint64(n))
	return data
}

func (w workload) prepareReplay(r *rig) (work, error) {
	c, err := r.connectJetStream()
	if err != nil {
		return nil, err
	}
	length := streamLength(r.Duration)
	return func(d time.Duration) (int, error) {
		passes, err := repeat(1, d, func() error { return replay(w.reader(c), length, w.size) })
		return passes * length, err
	}, nil
}

// replay reads the whole stream with a new consumer.
func replay(read streamReader, length, size int) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	var count atomic.Uint64
	verdict := make(chan error, 1)
	decide := func(err error) {
		select {
		case verdict <- err:
		default: // the first one stands
		}
	}
	stop, err := read(ctx, func(data []byte) {
		switch n := count.Add(1); {
		case len(data) != size || binary.BigEndian.Uint64(data) != n:
			decide(fmt.Errorf("gap: message %d is missing or damaged", n))
		case n == uint64(length):
			decide(nil)
		}
	})
	if err != nil {
		return err
	}
	select {
	case err = <-verdict:
	case <-ctx.Done():
		err = fmt.Errorf("short count: only %d of %d messages arrived", count.Load(), length)
	}
	return errors.Join(err, stop())
}

// awaitAcks asks the server until it has processed every ack.
func awaitAcks(unacked func() (int, error)) error {
	for left := 0; ; {
		n, err := unacked()
		if err != nil {
			return fmt.Errorf("with %d messages last seen unacked: %w", left, err)
		}
		left = n
		if left == 0 {
			return nil
		}
	}
}
