package bridge

import "time"

// Tap lets a package follow a subscription that it makes with Conn.Handle, from
// before its first message. It goes in Settings. Its functions may be called
// under the connection's locks, so they must not block or run user code.
type Tap[M any] struct {
	// MsgLimit and BytesLimit replace the default pending limits, unless 0.
	MsgLimit, BytesLimit int
	// Bare leaves out the connection's middleware.
	Bare bool

	// Handled, if set, hears how long each message took, middleware included.
	Handled func(took time.Duration)
	// Failed, if set, hears of each run of drops, of the server's refusal, and
	// of each handler error that is not Answered. text is fit for callers to see.
	Failed func(text string)
	// Reported hears each error that the ErrorHandler is sent for the subscription.
	Reported func(err error)
	// Ended is called when the subscription has ended and its handlers have returned.
	Ended func()

	// Fail is set by the connection. It treats err as if the handler had
	// returned it for m. It may block, and be called at any time.
	Fail func(m M, err error)
	// Unsent is set likewise. It treats err as that of a reply to m.
	Unsent func(m M, err error)
}
