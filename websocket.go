package hawser

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/hawser/hawser/internal/transport"
)

// Errors about WebSocket options.
var (
	ErrMixingWebsocketSchemes     = errors.New("nats: mixing of websocket and non websocket URLs is not allowed")
	ErrWebSocketHeadersAlreadySet = errors.New("nats: websocket connection headers already set")
)

// WebSocketHeadersHandler returns the HTTP headers for one attempt to connect.
type WebSocketHeadersHandler func() (http.Header, error)

// Compression asks ws:// and wss:// servers to compress. No other transport can.
func Compression(enabled bool) Option { return set(func(o *Options) { o.Compression = enabled }) }

// ProxyPath sets the HTTP path for all ws:// and wss:// servers, discovered
// ones included, in place of the path in their URLs. It is written as in a URL,
// and may have a query.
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
