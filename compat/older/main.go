// Older uses and misuses the JetStream API of nc.JetStream, and prints what happens
// and which subjects were used. The test beside this folder runs it as it is, and
// again with its imports changed to nats.go.
package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	nats "github.com/hawser/hawser"
)

const (
	patience = 30 * time.Second
	short    = 100 * time.Millisecond // for a wait that is meant to run out
)

var (
	url  string
	only = regexp.MustCompile(os.Getenv("ONLY")) // selects scenarios by name
	// admin prepares and inspects, so that its subjects are not recorded.
	admin nats.JetStreamContext
)

func main() {
	url = os.Args[1]
	log.SetOutput(io.Discard) // of errors after Close
	admin = must(must(nats.Connect(url)).JetStream(nats.MaxWait(patience)))
	for _, scenarios := range []func(){values, contexts, streams, consumers, publishing, subscribing, existing, endings, acking, fetching, keyValues, objects} {
		scenarios()
	}
}

// A run is the setting of one scenario: a new connection, and a stream S on "s.>"
// that holds 1 on s.a, 2 on s.b and 3 on s.a.
type run struct {
	nc      *nats.Conn
	js      nats.JetStreamContext
	reports chan error

	feignsGap atomic.Bool // heartbeats say that nine messages were sent, and not one

	helpers sync.WaitGroup // which must not reach into the next scenario
	ended   atomic.Bool

	mu     sync.Mutex
	sent   bytes.Buffer
	socket net.Conn
}

// try prints two lines: the results of a scenario, and its subjects.
func try(name string, scenario func(r *run) []any) {
	if !only.MatchString(name) {
		return
	}
	// Nothing else ends this program if its test times out.
	defer time.AfterFunc(2*patience, func() { panic("stuck in scenario " + name) }).Stop()
	r := &run{reports: make(chan error, 100)}
	r.nc = must(nats.Connect(url, nats.SetCustomDialer(r), nats.ReconnectWait(short), nats.ErrorHandler(func(_ *nats.Conn, sub *nats.Subscription, err error) {
		if sub != nil && len(r.reports) < cap(r.reports) {
			r.reports <- err
		}
	})))
	r.js = must(r.nc.JetStream())
	var shown string
	defer func() {
		if cause := recover(); cause != nil {
			shown = fmt.Sprint("panic: ", cause)
		}
		r.ended.Store(true)
		r.helpers.Wait()
		_ = r.nc.Flush() // it may be closed
		fmt.Printf("%s\t%s\n%[1]s: subjects\t%[3]s\n", name, strings.ReplaceAll(steady(shown), "\n", ""), steady(r.subjects()))
		r.nc.Close()
		deleteStreams()
	}()
	must(admin.AddStream(&nats.StreamConfig{Name: "S", Subjects: []string{"s.>"}, Storage: nats.MemoryStorage, AllowDirect: true}))
	until(func() bool { return len(gather(admin.StreamNames())) > 0 }) // the list of a cluster may lag
	for i, subject := range []string{"s.a", "s.b", "s.a"} {
		must(admin.Publish(subject, fmt.Append(nil, i+1)))
	}
	shown = showAll(scenario(r))
}

// deleteStreams goes on until none is listed, since the list of a cluster may lag.
// A stream that scenarios fill must be in memory: from files, the next can get its messages.
func deleteStreams() {
	for names := gather(admin.StreamNames()); len(names) > 0; names = gather(admin.StreamNames()) {
		for _, name := range names {
			if err := admin.DeleteStream(name); err != nats.ErrStreamNotFound {
				check(err)
			}
		}
	}
}

func (r *run) Dial(network, address string) (net.Conn, error) {
	socket, err := net.Dial(network, address)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.socket = socket
	return recorder{socket, r}, err
}

// cut ends the connection's link.
func (r *run) cut() {
	r.mu.Lock()
	defer r.mu.Unlock()
	check(r.socket.Close())
}

type recorder struct {
	net.Conn
	to *run
}

func (c recorder) Write(p []byte) (int, error) {
	c.to.mu.Lock()
	c.to.sent.Write(p)
	c.to.mu.Unlock()
	return c.Conn.Write(p)
}

func (c recorder) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if c.to.feignsGap.Load() {
		copy(p, bytes.ReplaceAll(p[:n], []byte("Nats-Last-Consumer: 1"), []byte("Nats-Last-Consumer: 9")))
	}
	return n, err
}

var apiCall = regexp.MustCompile(`(?m)^PUB (\S*API\.\S+) .*\r\n(.*)\r\n`)

// subjects lists the API subjects that were used, without repeats in a row.
func (r *run) subjects() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	var used []string
	for _, call := range apiCall.FindAllStringSubmatch(r.sent.String(), -1) {
		subject := strings.TrimPrefix(call[1], "$JS.API.")
		if os.Getenv("BODIES") != "" {
			subject += " " + call[2]
		}
		if len(used) == 0 || used[len(used)-1] != subject {
			used = append(used, subject)
		}
	}
	return strings.Join(used, " ")
}

// forget leaves the calls so far out of the subjects.
func (r *run) forget() {
	_ = r.nc.Flush() // it may be closed
	r.mu.Lock()
	defer r.mu.Unlock()
	r.sent.Reset()
}

// results gathers whatever a call returns.
func results(values ...any) []any { return values }

func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func errOf[T any](_ T, err error) error { return err }

func gather[T any](ch <-chan T) (all []T) {
	if ch == nil {
		return nil
	}
	for v := range ch {
		all = append(all, v)
	}
	return all
}

func take[T any](ch <-chan T, n int) (all []any) {
	for range n {
		select {
		case v := <-ch:
			all = append(all, v)
		case <-time.After(patience):
			return append(all, "no more")
		}
	}
	return all
}

// until polls for a state that no event announces.
func until(reached func() bool) bool {
	for deadline := time.Now().Add(patience / 6); !reached(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}

func within(d time.Duration) nats.ContextOpt {
	ctx, cancel := context.WithTimeout(context.Background(), d)
	time.AfterFunc(d+patience, cancel)
	return nats.Context(ctx)
}

func cancelled() nats.ContextOpt {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return nats.Context(ctx)
}

func ignore(*nats.Msg) {}
