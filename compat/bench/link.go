package main

import (
	"bytes"
	"errors"
	"net"
	"slices"
	"sync"
	"time"
)

const (
	// oneWay is the delay of a far link in each direction.
	oneWay = 2 * time.Millisecond
	// maxChunks bounds the reads that are on their way in one direction, of up to chunkSize each.
	maxChunks, chunkSize = 4096, 64 << 10
)

// A link relays connections to a server, and delays each byte by oneWay. It runs in the parent
// process, so its CPU time is no client's. A hawsertest.Proxy would add up to a millisecond
// each way, since that is how late Go's timers are in an idle process.
type link struct {
	net.Listener
	relays sync.WaitGroup
}

func startLink(target string) (*link, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	l := &link{Listener: listener}
	l.relays.Go(func() {
		for {
			client, err := l.Accept()
			if err != nil {
				return
			}
			server, err := net.DialTimeout("tcp", target, patience)
			if err != nil {
				client.Close() // which fails the measurement
				continue
			}
			l.relays.Go(func() { relay(server, client) })
			l.relays.Go(func() { relay(client, server) })
		}
	})
	return l, nil
}

// close waits for the connections, which end with the server.
func (l *link) close() {
	l.Close()
	l.relays.Wait()
}

// relay passes one direction on, and then closes both.
func relay(to, from net.Conn) {
	type chunk struct {
		data []byte
		due  time.Time
	}
	chunks := make(chan chunk, maxChunks)
	go func() {
		defer close(chunks)
		for buf := make([]byte, chunkSize); ; {
			n, err := from.Read(buf)
			if err != nil {
				return
			}
			due := time.Now().Add(oneWay)
			chunks <- chunk{bytes.Clone(buf[:n]), due}
		}
	}()
	defer func() {
		to.Close()
		from.Close()
		for range chunks { // until the reader has ended
		}
	}()
	timer, err := newPreciseTimer()
	if err != nil {
		return
	}
	defer timer.close()
	for c := range chunks {
		if timer.sleep(time.Until(c.due)) != nil || errorOf(to.Write(c.data)) != nil {
			return
		}
	}
}

// roundTrip returns the median time of a PING across the link.
func (l *link) roundTrip() (time.Duration, error) {
	s, err := dialSocket(l.Addr().String())
	if err != nil {
		return 0, err
	}
	defer s.Close()
	times := make([]time.Duration, 11)
	for i := range times {
		began := time.Now()
		err = errors.Join(err, s.flush())
		times[i] = time.Since(began)
	}
	slices.Sort(times)
	return times[len(times)/2], err
}
