package hawser

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/handler"
	"github.com/hawser/hawser/internal/outbound"
	"github.com/hawser/hawser/internal/serverpool"
	"github.com/hawser/hawser/internal/transport"
	"github.com/hawser/hawser/internal/wait"
	"github.com/hawser/hawser/internal/workers"
)

// Conn is a connection to a NATS system. It outlives the sockets, called links,
// that carry it. All methods are safe for concurrent use, also from callbacks.
type Conn struct {
	// Statistics is there for programs written for nats.go. Reading it races with
	// traffic, which [Conn.Stats] does not.
	Statistics `json:"-"` // first, which aligns it for atomic operations

	// Opts shows the options in use. Changing it reconfigures nothing.
	Opts Options

	// Locks are taken in the order mu, Subscription.mu, routes.mu, that of out,
	// replies.mu. None is held over I/O or user code.

	coreHolder
	handlerHost
	opts      *Options        // never changes
	outgoing  HandlerFunc     // the Outgoing middleware put together; nil without any
	ctx       context.Context // ends as closing begins
	cancelCtx context.CancelFunc
	closed    chan struct{} // closed as closing ends
	retryNow  chan struct{} // cuts a pause between attempts short

	out     outbound.Writer
	routes  routeTable
	replies replyTable
	events  eventQueue
	workers workers.Pool // runs message handlers
	timers  wait.Timers
	shared  sync.Map // of core.SharedBy

	status   atomic.Int32               // written under mu
	info     atomic.Pointer[ServerInfo] // from the latest link; never nil
	wantsTLS atomic.Bool                // never turns false again
	lost     atomic.Uint64
	expired  atomic.Uint64
	rejected atomic.Uint64
	dropped  atomic.Uint64

	// These change only under mu.
	link     atomic.Pointer[link] // nil in an outage
	lastLink atomic.Pointer[link] // nil until the first is up

	mu        sync.Mutex
	pool      *serverpool.Pool
	drain     *drain // nil unless draining
	listeners map[chan Status][]Status
}

// Connect connects to one of the servers in url, a list separated by commas or spaces. A server is
// given as [scheme://][user:password@|token@]host[:port]. The scheme is nats, tls, ws or wss. The
// schemes tcp, http, nats-route and nats-leaf mean nats, and https means tls. Percent-encode special
// characters in credentials.
func Connect(url string, options ...Option) (*Conn, error) {
	return ConnectContext(context.Background(), url, options...)
}

// ConnectContext is [Connect] with a context, which bounds only this call.
func ConnectContext(ctx context.Context, url string, opts ...Option) (*Conn, error) {
	if ctx == nil {
		return nil, ErrInvalidContext
	}
	// Some options call the user's handlers, or read files.
	o, err := transport.Await(ctx, func() (Options, error) { return gatherOptions(ctx, url, opts) }, nil)
	if err != nil {
		return nil, err
	}
	return o.connect(ctx)
}

// Connect connects with the options in o.
func (o Options) Connect() (*Conn, error) { return o.connect(context.Background()) }

func (o Options) connect(ctx context.Context) (*Conn, error) {
	if err := o.complete(); err != nil {
		return nil, err
	}
	servers, err := o.parseServers()
	if err != nil {
		return nil, err
	}
	outgoing, err := chainOutgoing(o.outgoing)
	if err != nil {
		return nil, err
	}
	nc := newConn(&o, serverpool.New(servers, !o.NoRandomize))
	nc.outgoing = outgoing
	nc.wantsTLS.Store(o.wantsTLS() || serverpool.AnySecure(servers))

	failure := new(ConnectError)
	for _, server := range nc.pool.Servers() {
		l, err := nc.openLink(ctx, server)
		if err == nil {
			nc.reportSkippedCerts()
			nc.install(l)
			return nc, nil
		}
		if ctx.Err() != nil {
			nc.cancelCtx()
			return nil, ctx.Err()
		}
		failure.Reasons = append(failure.Reasons, err)
	}
	if !o.RetryOnFailedConnect {
		nc.cancelCtx()
		return nil, failure.plain()
	}

	nc.status.Store(int32(RECONNECTING))
	nc.events.post(event{kind: eventAttemptFailed, err: failure.plain()})
	nc.reportAdvisory(failure)
	go nc.reconnect(&outage{cause: failure, rounds: 1})
	return nc, nil
}

func newConn(o *Options, pool *serverpool.Pool) *Conn {
	nc := &Conn{Opts: *o, opts: o, pool: pool, closed: make(chan struct{}), retryNow: make(chan struct{}, 1)}
	nc.ctx, nc.cancelCtx = context.WithCancel(context.Background())
	nc.status.Store(int32(CONNECTING))
	nc.info.Store(new(ServerInfo))
	nc.out.Init(outbound.Config{
		MaxControlLine: o.MaxControlLine, ReconnectBufSize: o.ReconnectBufSize, MaxPingsOut: o.MaxPingsOut,
		FlusherTimeout: o.FlusherTimeout, PingInterval: o.PingInterval, LinkTimeout: o.LinkTimeout,
		ResendUnconfirmed: o.ResendUnconfirmed, Go: nc.workers.Go, FindRequest: nc.replies.findRequest,
		Msgs: &nc.OutMsgs, Bytes: &nc.OutBytes,
	})
	nc.routes.init(nc)
	nc.replies.init(nc)
	nc.events.init(nc)
	nc.coreHolder = core.Hold(coreConn{nc})
	nc.handlerHost = handler.NewHost(func(h handler.Func[*Msg], s handleSettings) (handler.Handler[*Msg], error) {
		if s.Follows {
			return nc.readyHandler(OpFollow, h, s)
		}
		return nc.readyHandler(OpWork, h, s)
	})
	return nc
}

// install puts a link that has finished its handshake to work.
func (nc *Conn) install(l *link) {
	nc.mu.Lock()
	if nc.IsClosed() {
		nc.mu.Unlock()
		l.fail(nil)
		return
	}
	if nc.Status() != CONNECTING {
		atomic.AddUint64(&nc.Reconnects, 1)
	}
	kind := eventReconnected
	if nc.lastLink.Load() == nil {
		kind = eventConnected
	}
	nc.link.Store(l)
	nc.lastLink.Store(l)
	nc.pool.ResetFailures()
	nc.events.setLastError(nil)
	if l.secure != nil {
		nc.wantsTLS.Store(true) // what a server demanded is not to be undone by an impostor
	}
	select {
	case <-nc.retryNow:
	default:
	}
	nc.applyInfoLocked(l, l.info, kind == eventReconnected)
	left := nc.routes.attach(l)
	nc.reportLosses(left.losses)
	nc.setLinkStatusLocked(CONNECTED)
	nc.events.post(event{kind: kind})
	nc.mu.Unlock()

	left.notify()
	go nc.flusher(l)
	go nc.readLoop(l)
}

func (nc *Conn) currentLink() *link {
	if nc == nil {
		return nil
	}
	return nc.link.Load()
}
