//go:build !js

package transport

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"

	"github.com/coder/websocket"
)

const (
	maxUpgradeReply = 64 << 10
	// A read returns only when it is full or its frame ends, and a link that
	// brings nothing for long looks dead.
	maxRead = 32 << 10
)

// WebSocket is a byte stream over binary messages. To end it, close the
// connection under it.
type WebSocket struct {
	messageLimit
	ws      *websocket.Conn
	under   *upgraded
	message io.Reader // the one being read, or nil
	readErr error
}

// StartWebSocket upgrades conn. Closing conn is the way to interrupt it.
func StartWebSocket(conn net.Conn, up Upgrade) (*WebSocket, error) {
	for name := range up.Header {
		// net/http would leave such a header out without a word.
		if name == "" || strings.ContainsFunc(name, func(c rune) bool { return c <= ' ' || c > '~' || strings.ContainsRune(`"(),/:;<=>?@[\]{}`, c) }) {
			return nil, fmt.Errorf("a WebSocket header name of %d bytes is not a valid HTTP token", len(name))
		}
	}
	under := &upgraded{conn: conn, target: up.Target}
	opts := &websocket.DialOptions{
		HTTPHeader: up.Header, Host: up.Header.Get("Host"),
		HTTPClient: &http.Client{
			Transport:     under,
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
	}
	if up.Compress {
		opts.CompressionMode = websocket.CompressionNoContextTakeover // all that the server offers
	}
	// Errors quote this URL, so it leaves out the path and query, which may be secret.
	ws, _, err := websocket.Dial(context.Background(), "ws://"+strings.ReplaceAll(up.Target.Host, "%", "%25"), opts)
	if err != nil {
		return nil, err
	}
	ws.SetReadLimit(-1) // messages are streamed, and the parser has limits of its own
	return &WebSocket{ws: ws, under: under}, nil
}

func (w *WebSocket) Read(b []byte) (n int, err error) {
	for n == 0 && w.readErr == nil {
		if w.message == nil {
			_, w.message, w.readErr = w.ws.Reader(context.Background())
			continue
		}
		if n, err = w.message.Read(b[:min(len(b), maxRead)]); err == io.EOF {
			w.message = nil
		} else {
			w.readErr = err
		}
	}
	return n, w.readErr
}

// Write counts a message that failed as written if any of it may have left, so
// that the caller never takes for unsent what could have arrived.
func (w *WebSocket) Write(b []byte) (n int, err error) {
	for n < len(b) && err == nil {
		piece, before := w.firstMessage(b[n:]), w.under.written.Load()
		if err = w.ws.Write(context.Background(), websocket.MessageBinary, piece); err == nil || w.under.written.Load() > before {
			n += len(piece)
		}
	}
	return n, err
}

// upgraded makes one HTTP exchange on an open connection, and then is the body
// of its 101 response.
type upgraded struct {
	conn    net.Conn
	target  url.URL
	reader  *bufio.Reader // INFO can share a read with the response
	written atomic.Int64
}

func (u *upgraded) RoundTrip(req *http.Request) (*http.Response, error) {
	req = req.Clone(req.Context())
	req.URL.Path, req.URL.RawPath = u.target.Path, u.target.RawPath
	req.URL.RawQuery = u.target.RawQuery
	if err := req.Write(u.conn); err != nil {
		return nil, err
	}
	limited := &io.LimitedReader{R: u.conn, N: maxUpgradeReply}
	u.reader = bufio.NewReader(limited)
	resp, err := http.ReadResponse(u.reader, req)
	if err != nil {
		return nil, err
	}
	resp.Body = http.NoBody
	if resp.StatusCode == http.StatusSwitchingProtocols {
		limited.N, resp.Body = math.MaxInt64, u
	}
	return resp, nil
}

func (u *upgraded) Read(b []byte) (int, error) { return u.reader.Read(b) }

func (u *upgraded) Write(b []byte) (int, error) {
	n, err := u.conn.Write(b)
	u.written.Add(int64(n))
	return n, err
}

func (u *upgraded) Close() error { return u.conn.Close() }
