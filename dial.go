package hawser

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"

	"github.com/hawser/hawser/internal/serverpool"
	"github.com/hawser/hawser/internal/transport"
	"github.com/hawser/hawser/internal/workers"
)

// An attempt is what it takes to connect to one server. It is gathered before
// the dial, since callbacks may be slow and a server allows only two seconds.
type attempt struct {
	opts      *Options
	server    *serverpool.Server
	creds     credentials
	tls       *tls.Config
	wantsTLS  bool
	dialerTLS bool               // the custom dialer or the browser sees to TLS
	dialsName bool               // the host is not looked up first
	hadLink   bool               // the addresses have worked, so silence means an outage
	webSocket *transport.Upgrade // nil for other transports
}

// openLink returns when ctx ends, even if a handler that fetches credentials
// does not. Until then, its errors name the server.
func (nc *Conn) openLink(ctx context.Context, server *serverpool.Server) (*link, error) {
	l, err := transport.Await(ctx, func() (*link, error) { return nc.tryAddresses(ctx, server) }, func(l *link) { l.fail(nil) })
	if err == workers.ErrGoexit {
		err = &TransportError{Server: server.String(), Op: "prepare", Err: err}
	}
	return l, withholdHost(server, err)
}

func (nc *Conn) tryAddresses(ctx context.Context, server *serverpool.Server) (*link, error) {
	a, err := nc.prepare(server)
	if err != nil {
		return nil, &TransportError{Server: server.String(), Op: "prepare", Err: err}
	}
	var failure error
	for _, address := range a.addresses(ctx) {
		l, err := a.open(ctx, address)
		if err == nil {
			return l, nil
		}
		// An address that answered says more than one that did not.
		if failure == nil || isRefused(failure) || isDialError(failure) && !isDialError(err) {
			failure = err
		}
		if ctx.Err() != nil {
			break
		}
	}
	return nil, failure
}

func (nc *Conn) prepare(server *serverpool.Server) (a *attempt, err error) {
	o := nc.opts
	a = &attempt{opts: o, server: server, wantsTLS: nc.wantsTLS.Load(), dialerTLS: o.dialerSkipsTLS()}
	a.dialsName = o.SkipHostLookup || o.InProcessServer != nil
	nc.mu.Lock()
	a.hadLink = nc.lastLink.Load() != nil
	nc.mu.Unlock()
	if a.creds, err = o.credentialsFor(server.URL); err != nil {
		return nil, err
	}
	if a.tls, err = o.tlsConfig(server.TLSName); err != nil {
		return nil, err
	}
	if serverpool.IsWebSocket(server.URL) {
		err = a.prepareWebSocket()
	}
	return a, err
}

// startsWithTLS reports whether the client's first bytes are a TLS handshake.
func (a *attempt) startsWithTLS() bool {
	return !a.dialerTLS && (a.opts.TLSHandshakeFirst || a.wantsTLS && a.webSocket != nil)
}

func (a *attempt) addresses(ctx context.Context) []string {
	o := a.opts
	if a.dialsName {
		return []string{a.server.URL.Host}
	}
	ctx, cancel := context.WithTimeout(ctx, o.Timeout)
	defer cancel()
	return transport.Resolve(ctx, o.netDialer().Resolver, a.server.URL.Host, !o.NoRandomize)
}

func (o *Options) netDialer() *net.Dialer {
	dialer := *o.Dialer
	if o.AllowMultipathTCP != nil {
		dialer.SetMultipathTCP(*o.AllowMultipathTCP)
	}
	return &dialer
}

func (a *attempt) dial(ctx context.Context, address string) (net.Conn, error) {
	o := a.opts
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(o.netDialer().Timeout, o.Timeout))
	defer cancel()
	switch {
	case o.InProcessServer != nil:
		return transport.AwaitDial(ctx, o.InProcessServer.InProcessConn)
	case o.CustomDialer != nil:
		return transport.AwaitDial(ctx, func() (net.Conn, error) { return o.CustomDialer.Dial("tcp", address) })
	}
	return a.dialNetwork(ctx, address)
}

func (a *attempt) open(ctx context.Context, address string) (*link, error) {
	raw, err := a.dial(ctx, address)
	if err != nil {
		return nil, &TransportError{Server: a.server.String(), Op: "dial", Err: err}
	}
	l := newLink(a.server, raw)

	// A frozen server still completes the dial, so the handshake has a limit too.
	ctx, cancel := context.WithTimeout(ctx, a.opts.Timeout)
	defer cancel()
	keep := context.AfterFunc(ctx, func() { _ = raw.Close() })
	err = l.handshake(a)
	if !keep() {
		err = l.transportError("handshake", fmt.Errorf("no answer in time%s: %w", a.silenceHint(l), ctx.Err()))
	}
	if err == nil {
		err = l.awaitLimits()
	}
	if err != nil {
		l.fail(err)
		return nil, a.explain(err)
	}
	return l, nil
}

// Errors about WebSocket options.
var (
	ErrMixingWebsocketSchemes     = errors.New("nats: mixing of websocket and non websocket URLs is not allowed")
	ErrWebSocketHeadersAlreadySet = errors.New("nats: websocket connection headers already set")
)

// WebSocketHeadersHandler returns the HTTP headers for one attempt to connect.
type WebSocketHeadersHandler func() (http.Header, error)

// Compression asks ws:// and wss:// servers to compress. No other transport can.
func Compression(enabled bool) Option { return set(func(o *Options) { o.Compression = enabled }) }

// ProxyPath sets the HTTP path for all ws:// and wss:// servers, discovered ones included, in place of
// the path in their URLs. It is written as in a URL, and may have a query. Special characters must be
// percent-encoded.
func ProxyPath(path string) Option { return set(func(o *Options) { o.ProxyPath = path }) }

// WebSocketConnectionHeaders adds HTTP headers to the request for a WebSocket.
func WebSocketConnectionHeaders(headers http.Header) Option {
	return func(o *Options) error {
		o.WebSocketConnectionHeaders = headers.Clone()
		return o.checkWebSocket()
	}
}

// WebSocketConnectionHeadersHandler is [WebSocketConnectionHeaders] with headers
// that are fetched afresh for each attempt to connect.
func WebSocketConnectionHeadersHandler(cb WebSocketHeadersHandler) Option {
	return func(o *Options) error {
		o.WebSocketConnectionHeadersHandler = cb
		return o.checkWebSocket()
	}
}

func (o *Options) checkWebSocket() error {
	if len(o.WebSocketConnectionHeaders) > 0 && o.WebSocketConnectionHeadersHandler != nil {
		return ErrWebSocketHeadersAlreadySet
	}
	return nil
}

func (o *Options) webSocketUpgrade(target url.URL) (up *transport.Upgrade, err error) {
	if o.ProxyPath != "" {
		ref, err := url.ParseRequestURI("/" + strings.TrimPrefix(o.ProxyPath, "/"))
		if err != nil { // which quotes the path, and a gateway may take a token there
			return nil, fmt.Errorf("%w: ProxyPath has a control character or a broken percent-encoding", ErrInvalidArg)
		}
		target.Path, target.RawPath = ref.Path, ref.RawPath
		target.RawQuery = strings.Trim(ref.RawQuery+"&"+target.RawQuery, "&")
	}
	up = &transport.Upgrade{Target: target, Header: o.WebSocketConnectionHeaders, Compress: o.Compression}
	if o.WebSocketConnectionHeadersHandler != nil {
		up.Header, err = o.WebSocketConnectionHeadersHandler()
	}
	return up, err
}
