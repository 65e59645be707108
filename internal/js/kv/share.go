package kv

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/nats-io/nuid"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/watch"
	"github.com/hawser/hawser/internal/workers"
)

// ShareConfig describes parts that several members share by leases.
type ShareConfig struct {
	Prefix string // of its keys
	Parts  int
	TTL    time.Duration
	// Run works on a part until ctx ends. An error ends the member.
	Run func(ctx context.Context, part int, term *Term) error
	// Describe completes a report.
	Describe func(error) error
}

// A Member holds a lease that shows its presence, and those of its parts. It watches all their keys,
// so every member works out the same assignment, and asks only for the leases that it is due.
type Member struct {
	bucket  *Bucket
	cfg     ShareConfig
	id      string
	ctx     context.Context
	end     context.CancelCauseFunc
	done    chan struct{}
	err     error // set before done is closed
	watcher *watch.Watcher[*Entry]

	absenceReported bool // owned by the one goroutine in stayPresent

	// Owned by run.
	view    shareView
	present bool                       // a goroutine keeps its presence
	parts   map[int]context.CancelFunc // those that a goroutine claims, holds or is giving up
	ended   chan leaseEnd
}

// presence stands for the member's own lease, in place of a part.
const presence = -1

type leaseEnd struct {
	part int
	err  error
}

// Share starts a member. ctx bounds only that.
func (b *Bucket) Share(ctx context.Context, cfg ShareConfig) (_ *Member, err error) {
	m := &Member{bucket: b, cfg: cfg, id: nuid.Next(), done: make(chan struct{}), parts: make(map[int]context.CancelFunc), ended: make(chan leaseEnd)}
	m.view = newShareView(cfg.Prefix, cfg.Parts)
	m.ctx, m.end = context.WithCancelCause(context.Background())
	opened := context.AfterFunc(ctx, func() { m.end(ctx.Err()) })
	m.watcher, err = Watch(m.ctx, b, []string{cfg.Prefix + ".>"}, watch.Options{}, func(e *Entry) *Entry { return e })
	if !opened() {
		err = ctx.Err()
	}
	if err == nil {
		err = b.js.Conn.Join(m, core.PhaseSubscriptions)
	}
	if err != nil {
		m.end(err)
		return nil, err
	}
	b.js.Conn.Workers().GoLoop(m.run)
	return m, nil
}

// End has the member give up its leases, each once its Run has returned. The first reason counts.
func (m *Member) End(reason error) { m.end(reason) }

// Done returns a channel that is closed when that is over.
func (m *Member) Done() <-chan struct{} { return m.done }

// Err is nil until then.
func (m *Member) Err() error {
	select {
	case <-m.done:
		return m.err
	default:
		return nil
	}
}

// ConnDraining implements core.Member.
func (m *Member) ConnDraining() { m.end(core.ErrConnectionDraining) }

// ConnClosed implements core.Member.
func (m *Member) ConnClosed() { m.end(core.ErrConnectionClosed) }

func (m *Member) run() {
	defer m.bucket.js.Conn.Leave(m)
	defer close(m.done)
	for complete := false; m.ctx.Err() == nil; {
		changed := true
		select {
		case e, open := <-m.watcher.Updates():
			switch {
			case !open:
				m.fail(m.watcher.Err())
			case e == nil:
				complete = true
			default:
				changed = m.view.apply(e, time.Now())
			}
		case end := <-m.ended:
			m.noteEnd(end)
		case <-m.ctx.Done():
		}
		if complete && changed && m.ctx.Err() == nil {
			m.adjust()
		}
	}
	for m.present || len(m.parts) > 0 {
		m.noteEnd(<-m.ended)
	}
	m.err = context.Cause(m.ctx)
}

func (m *Member) noteEnd(end leaseEnd) {
	if end.part == presence {
		m.present = false
	} else {
		m.parts[end.part]()
		delete(m.parts, end.part)
	}
	if end.err != nil {
		m.fail(end.err)
	}
}

func (m *Member) fail(err error) {
	if m.ctx.Err() == nil && !errors.Is(err, core.ErrConnectionClosed) && !errors.Is(err, core.ErrConnectionDraining) {
		m.bucket.js.Conn.Report(m.cfg.Describe(fmt.Errorf("this member has ended: %w", err)))
	}
	m.end(err)
}

// adjust claims the parts that the member is due, and gives up the others.
func (m *Member) adjust() {
	if !m.present {
		m.present = true
		slots := m.view.freeSlots()
		slot := slots[rand.N(len(slots))]
		l, over := m.newLease("members", slot), m.view.members[slot].revision
		m.start(presence, func() error { return m.stayPresent(l, over) })
	}
	members := m.view.liveMembers()
	for part, owner := range assign(m.view.owners(), members) {
		switch stop, running := m.parts[part]; {
		case owner == m.id && !running:
			m.claim(part)
		case owner != m.id && running:
			stop()
		}
	}
}

func (m *Member) newLease(kind string, number int) *lease {
	return m.bucket.newLease(m.cfg.Prefix+"."+kind+"."+strconv.Itoa(number), m.cfg.TTL, m.id)
}

func (m *Member) start(part int, f func() error) {
	m.bucket.js.Conn.Workers().GoLoop(func() {
		end := leaseEnd{part, workers.ErrGoexit}
		defer func() { m.ended <- end }()
		end.err = f()
	})
}

// stayPresent returns when the lease is lost, or was not to be had. It guards nothing, so it is taken without a wait.
func (m *Member) stayPresent(l *lease, over uint64) error {
	defer l.release()
	l.failing = m.absenceReported
	defer func() { m.absenceReported = l.failing }()
	expires, err := l.take(m.ctx, over)
	if l.js.Err.IsConflict(err) {
		// The watcher does not show that a marker has expired.
		if s, lookErr := l.look(m.ctx); lookErr == nil && s.revision == 0 {
			expires, err = l.take(m.ctx, 0)
		}
	}
	switch {
	case l.isHopeless(err):
		return err
	case expires.IsZero():
		l.reportFirst(m.ctx, err)
		_ = l.js.Sleep(m.ctx, l.pollInterval()) // run notices the end
	default:
		l.keep(m.ctx, expires, func() {})
	}
	return nil
}

func (m *Member) claim(part int) {
	ctx, stop := context.WithCancel(m.ctx)
	m.parts[part] = stop
	l := m.newLease("partitions", part)
	l.watched = m.view.parts[part].observation
	m.start(part, func() error {
		defer l.release()
		_, err := l.term(ctx, m.bucket.js.Conn.Workers().GoLoop, func(ctx context.Context, term *Term) error { return m.cfg.Run(ctx, part, term) })
		if !isFailure(ctx, err) {
			return nil
		}
		return err
	})
}
