package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	nats "github.com/hawser/hawser"
	"github.com/hawser/hawser/jetstream"
)

// text collects what several goroutines write.
type text struct {
	mu  sync.Mutex
	all bytes.Buffer
}

func (t *text) Write(b []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.all.Write(b)
}

func (t *text) written() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.all.String()
}

func (t *text) has(part string) bool { return strings.Contains(t.written(), part) }

// take returns the text, and forgets it.
func (t *text) take() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	defer t.all.Reset()
	return t.all.String()
}

// A gate is a dialer that lets a scenario watch and break the links.
type gate struct {
	text      // that the client has sent
	link      atomic.Pointer[gatedLink]
	dials     atomic.Int32
	refuses   atomic.Bool
	deaf      atomic.Bool // what the server sends is discarded
	failsOnce atomic.Bool // the next write fails
}

type gatedLink struct {
	net.Conn
	gate   *gate
	hungUp atomic.Bool // reads give EOF
}

func (g *gate) Dial(network, address string) (net.Conn, error) {
	g.dials.Add(1)
	if g.refuses.Load() {
		return nil, errors.New("the gate is shut")
	}
	conn, err := net.Dial(network, address)
	if err != nil {
		return nil, err
	}
	l := &gatedLink{Conn: conn, gate: g}
	g.link.Store(l)
	return l, nil
}

func (l *gatedLink) Read(b []byte) (int, error) {
	for {
		n, err := l.Conn.Read(b)
		if l.hungUp.Load() {
			return 0, io.EOF
		}
		if err != nil || !l.gate.deaf.Load() {
			return n, err
		}
	}
}

func (l *gatedLink) Write(b []byte) (int, error) {
	if l.gate.failsOnce.Swap(false) {
		return 0, errors.New("the write fails")
	}
	must(l.gate.Write(b))
	return l.Conn.Write(b)
}

// mute makes the server seem silent, and forgets what has been written.
func (g *gate) mute() {
	g.deaf.Store(true)
	g.take()
}

func (g *gate) await(part string) { comes(patience, func() bool { return g.has(part) }) }

// hangUp ends the link, and refuses others until reopen.
func (g *gate) hangUp() {
	g.refuses.Store(true)
	l := g.link.Load()
	l.hungUp.Store(true)
	_ = l.Close() // the client may have been first
}

// failHandshake lets one link through a shut gate, and ends it before its greeting.
func (g *gate) failHandshake() {
	old := g.link.Load()
	g.deaf.Store(true)
	g.refuses.Store(false)
	comes(patience, func() bool { return g.link.Load() != old })
	g.hangUp()
}

func (g *gate) reopen() {
	g.deaf.Store(false)
	g.refuses.Store(false)
}

// A peer is one link of a mock server, such as users have in their tests.
type peer struct {
	net.Conn
	lines *bufio.Reader
}

// mock runs script for each link until the program ends, and returns its URL.
func mock(script func(peer)) string {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	go func() {
		for {
			conn := must(listener.Accept())
			go func() {
				defer conn.Close()
				script(peer{conn, bufio.NewReader(conn)})
			}()
		}
	}()
	return "nats://" + listener.Addr().String()
}

func (p peer) send(line string) { _, _ = io.WriteString(p, line+"\r\n") } // the client may have hung up

// until reads up to a line with the given prefix, and reports whether one came.
func (p peer) until(prefix string) bool {
	for {
		if line, err := p.lines.ReadString('\n'); err != nil || strings.HasPrefix(line, prefix) {
			return err == nil
		}
	}
}

// accept greets with these fields and more, and answers one PING.
func (p peer) accept(fields string) {
	p.send(`INFO {"proto":1,"max_payload":1024` + fields + `}`)
	p.until("PING")
	p.send("PONG")
}

func (p peer) serve() {
	for p.until("PING") {
		p.send("PONG")
	}
}

// A site is a connection through a gate, with a stream of its own that holds three
// messages, and a second connection that nothing happens to.
type site struct {
	gate
	name    string // of the stream, and the first token of its subjects
	nc      *nats.Conn
	js      jetstream.JetStream
	admin   jetstream.JetStream
	reports chan error // of the ErrorHandler
}

var (
	sites      atomic.Int32
	background = context.Background()
)

// atSite runs a scenario beside the others.
func atSite(name, url string, scenario func(*site) []any) {
	beside(name, func() []any {
		s := newSite(url)
		defer s.close()
		return scenario(s)
	})
}

func newSite(url string, opts ...nats.Option) *site {
	s := &site{name: fmt.Sprint("site", sites.Add(1), "-", time.Now().UnixNano()), reports: make(chan error, 100)}
	s.nc = connect(url, append([]nats.Option{
		nats.SetCustomDialer(s), nats.ReconnectWait(20 * time.Millisecond), nats.ReconnectJitter(0, 0), nats.MaxReconnects(-1),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
			if len(s.reports) < cap(s.reports) {
				s.reports <- err
			}
		}),
	}, opts...)...)
	s.js = must(jetstream.New(s.nc, jetstream.WithDefaultTimeout(patience)))
	s.admin = must(jetstream.New(connect(url), jetstream.WithDefaultTimeout(patience)))
	must(s.admin.CreateStream(background, jetstream.StreamConfig{Name: s.name, Subjects: []string{s.name + ".*"}, Storage: jetstream.MemoryStorage}))
	awaitLookup(s.admin, s.name+".a", nil)
	for _, data := range []string{"1", "2", "3"} {
		s.store(data)
	}
	return s
}

func (s *site) close() {
	s.nc.Close()
	check(s.admin.DeleteStream(background, s.name))
	s.admin.Conn().Close()
}

func (s *site) store(data string) { must(s.admin.Publish(background, s.name+".a", []byte(data))) }

// consumer declares the durable C.
func (s *site) consumer(cfg jetstream.ConsumerConfig) jetstream.Consumer {
	cfg.Durable = "C"
	return must(s.js.CreateOrUpdateConsumer(background, s.name, cfg))
}

func (s *site) ordered(cfg jetstream.OrderedConsumerConfig) jetstream.Consumer {
	return must(s.js.OrderedConsumer(background, s.name, cfg))
}

func (s *site) bucket(cfg jetstream.KeyValueConfig) jetstream.KeyValue {
	cfg.Bucket, cfg.Storage = s.name, jetstream.MemoryStorage
	return must(s.js.CreateKeyValue(background, cfg))
}

func (s *site) objects() jetstream.ObjectStore {
	return must(s.js.CreateObjectStore(background, jetstream.ObjectStoreConfig{Bucket: s.name, Storage: jetstream.MemoryStorage}))
}

func (s *site) older() nats.JetStreamContext { return must(s.nc.JetStream(nats.MaxWait(patience))) }

// outage ends the link, runs meanwhile, and waits for the next link.
func (s *site) outage(meanwhile func()) {
	s.hangUp()
	comes(patience, s.nc.IsReconnecting)
	meanwhile()
	s.reopen()
	comes(patience, s.nc.IsConnected)
}

// receivesError returns whether the ErrorHandler receives an error that has part in its text.
func (s *site) receivesError(part string) bool {
	for {
		if err, ok := briefly(s.reports).(error); !ok || strings.Contains(err.Error(), part) {
			return ok
		}
	}
}
