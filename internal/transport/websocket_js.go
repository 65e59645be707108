package transport

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"sync"
	"syscall/js"
	"time"
)

const (
	// A browser cannot be made to stop reading, and accepts any amount to send.
	maxUnread = 64 << 20
	maxUnsent = 256 << 10
	// It has no event for a send buffer that has emptied.
	unsentPoll = 4 * time.Millisecond

	stateOpen     = 1    // of readyState
	normalClosure = 1000 // the only standard code that a page may send
)

var (
	errNotOpened = errors.New("the browser could not open the WebSocket, and gives the reason only in its console")
	errUnread    = fmt.Errorf("more than %d MiB from the WebSocket is unread", maxUnread>>20)
)

// WebSocket is a byte stream over the browser's WebSocket.
//
// It does without coder/websocket, whose Close in a browser waits for the peer, and
// whose Read can drop the messages that came just before the end.
type WebSocket struct {
	messageLimit
	socket   js.Value
	remote   webSocketAddr
	secure   bool
	listener js.Func

	opened   chan struct{}
	received chan struct{} // holds a signal if unread has grown
	ended    chan struct{}

	mu     sync.Mutex
	unread bytes.Buffer
	err    error // why it has ended
}

var socketEvents = []string{"open", "message", "error", "close"}

// DialWebSocket has the browser connect to target, with TLS if secure is set.
func DialWebSocket(ctx context.Context, target url.URL, secure bool) (*WebSocket, error) {
	address := url.URL{Scheme: "ws", Host: target.Host, Path: target.Path, RawPath: target.RawPath, RawQuery: target.RawQuery}
	if secure {
		address.Scheme = "wss"
	}
	socket, err := newSocket(address.String())
	if err != nil {
		return nil, err
	}
	w := &WebSocket{
		socket: socket, remote: webSocketAddr(target.Host), secure: secure,
		opened: make(chan struct{}), received: make(chan struct{}, 1), ended: make(chan struct{}),
	}
	w.listener = js.FuncOf(func(_ js.Value, args []js.Value) any {
		w.handle(args[0])
		return nil
	})
	socket.Set("binaryType", "arraybuffer")
	for _, event := range socketEvents {
		socket.Call("addEventListener", event, w.listener)
	}
	select {
	case <-w.opened:
		return w, nil
	case <-w.ended:
		return nil, errNotOpened
	case <-ctx.Done():
		w.end(ctx.Err())
		return nil, ctx.Err()
	}
}

func newSocket(address string) (socket js.Value, err error) {
	constructor := js.Global().Get("WebSocket")
	if constructor.Type() != js.TypeFunction {
		return socket, errors.New("this JavaScript runtime has no WebSocket")
	}
	defer func() {
		switch thrown := recover().(type) {
		case nil:
		case js.Error: // whose message may quote the path and query, which may be secret
			err = fmt.Errorf("the browser refuses the URL with a %s; a page from https needs wss", thrown.Get("name").String())
		default:
			panic(thrown)
		}
	}()
	return constructor.New(address), nil
}

// handle runs in the browser's event loop, so it must not wait.
func (w *WebSocket) handle(event js.Value) {
	switch event.Get("type").String() {
	case "open":
		close(w.opened)
	case "message":
		if err := w.receive(event.Get("data")); err != nil {
			w.end(err)
		}
	case "error":
		w.end(io.ErrUnexpectedEOF)
	case "close":
		w.end(io.EOF)
	}
}

func (w *WebSocket) receive(data js.Value) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.unread.Len() > maxUnread {
		return errUnread
	}
	if data.Type() == js.TypeString {
		w.unread.WriteString(data.String())
	} else {
		array := js.Global().Get("Uint8Array").New(data)
		w.unread.Grow(array.Length())
		space := w.unread.AvailableBuffer()[:array.Length()]
		js.CopyBytesToGo(space, array)
		w.unread.Write(space)
	}
	select {
	case w.received <- struct{}{}:
	default:
	}
	return nil
}

// end keeps the first cause, and does not wait for the peer.
func (w *WebSocket) end(cause error) {
	w.mu.Lock()
	isFirst := w.err == nil
	if isFirst {
		w.err = cause
	}
	w.mu.Unlock()
	if !isFirst {
		return
	}
	for _, event := range socketEvents {
		w.socket.Call("removeEventListener", event, w.listener)
	}
	w.listener.Release()
	w.socket.Call("close", normalClosure)
	close(w.ended)
}

// Read returns all that has arrived before it returns an error.
func (w *WebSocket) Read(b []byte) (int, error) {
	for {
		w.mu.Lock()
		n, _ := w.unread.Read(b) // its only error says that it is empty
		err := w.err
		w.mu.Unlock()
		if n > 0 || len(b) == 0 {
			return n, nil
		}
		if err != nil {
			return 0, err
		}
		select {
		case <-w.received:
		case <-w.ended:
		}
	}
}

// Write counts as written what the browser has accepted.
func (w *WebSocket) Write(b []byte) (n int, err error) {
	for n < len(b) {
		if err := w.awaitRoom(); err != nil {
			return n, err
		}
		message := w.firstMessage(b[n:])
		array := js.Global().Get("Uint8Array").New(len(message))
		n += js.CopyBytesToJS(array, message)
		w.socket.Call("send", array)
	}
	return n, nil
}

func (w *WebSocket) awaitRoom() error {
	// A socket that is closing would discard a message without an error.
	for w.socket.Get("readyState").Int() == stateOpen {
		if w.socket.Get("bufferedAmount").Int() <= maxUnsent {
			return nil
		}
		select {
		case <-w.ended:
			return net.ErrClosed
		case <-time.After(unsentPoll):
		}
	}
	return net.ErrClosed
}

// Close wakes Read and Write. The browser still sends what it has accepted.
func (w *WebSocket) Close() error {
	w.end(net.ErrClosed)
	return nil
}

// IsSecure reports whether the browser runs the WebSocket over TLS.
func (w *WebSocket) IsSecure() bool { return w.secure }

// LocalAddr is empty, since a browser does not reveal it.
func (w *WebSocket) LocalAddr() net.Addr { return webSocketAddr("") }

// RemoteAddr is the host and port of the URL.
func (w *WebSocket) RemoteAddr() net.Addr { return w.remote }

// SetDeadline fails: Close is the way to interrupt a WebSocket.
func (w *WebSocket) SetDeadline(time.Time) error { return os.ErrNoDeadline }

// SetReadDeadline fails as SetDeadline does.
func (w *WebSocket) SetReadDeadline(time.Time) error { return os.ErrNoDeadline }

// SetWriteDeadline fails as SetDeadline does.
func (w *WebSocket) SetWriteDeadline(time.Time) error { return os.ErrNoDeadline }

type webSocketAddr string

func (webSocketAddr) Network() string  { return "websocket" }
func (a webSocketAddr) String() string { return string(a) }
