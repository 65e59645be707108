package hawser

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"time"
)

// What is printed is picked field by field, so that a new field stays out of
// logs until it is added here. Package fmt goes around a Format method only for
// unexported fields, and for a misplaced %p or %w, which go vet reports.

// LogValue describes o for log/slog. It says which kinds of credentials are
// set, and shows none of them.
func (o Options) LogValue() slog.Value {
	return slog.GroupValue(
		slog.String("name", o.Name),
		slog.String("servers", o.publicServers()),
		slog.String("auth", strings.Join(o.authKinds(), ",")),
		slog.Bool("tls", o.wantsTLS()),
		slog.Duration("timeout", o.Timeout),
		slog.Duration("link_timeout", o.LinkTimeout),
		slog.Bool("reconnect", o.AllowReconnect),
		slog.Int("max_reconnects", o.MaxReconnect),
		slog.Duration("reconnect_wait", o.ReconnectWait),
	)
}

// Format prints what [Options.LogValue] gives, whatever the verb. Package fmt does not call it for %p
// or %w, or for an unexported field, and credentials can show there.
func (o Options) Format(f fmt.State, _ rune) { printValue(f, "Options", o.LogValue()) }

// LogValue describes the connection for log/slog: its name, its status and the
// server in use, without credentials.
func (nc *Conn) LogValue() slog.Value {
	if nc == nil || nc.opts == nil {
		return slog.GroupValue()
	}
	return slog.GroupValue(
		slog.String("name", nc.opts.Name),
		slog.String("status", nc.Status().String()),
		slog.String("server", nc.ofLink(func(l *link) string { return l.server.String() })),
	)
}

// Format prints what [Conn.LogValue] gives, whatever the verb.
func (nc *Conn) Format(f fmt.State, _ rune) { printValue(f, "Conn", nc.LogValue()) }

// LogValue describes the subscription for log/slog: its subject and queue group.
func (s *Subscription) LogValue() slog.Value {
	if s == nil {
		return slog.GroupValue()
	}
	return slog.GroupValue(slog.String("subject", s.Subject), slog.String("queue", s.Queue))
}

// Format prints what [Subscription.LogValue] gives, whatever the verb. Printing
// a [Msg] therefore reaches no further than its subscription.
func (s *Subscription) Format(f fmt.State, _ rune) { printValue(f, "Subscription", s.LogValue()) }

// printValue leaves out empty strings, as in Conn{status=CLOSED}.
func printValue(w io.Writer, typeName string, group slog.Value) {
	var fields []string
	for _, attr := range group.Group() {
		if attr.Value.String() != "" {
			fields = append(fields, attr.String())
		}
	}
	fmt.Fprintf(w, "%s{%s}", typeName, strings.Join(fields, " "))
}

// publicServers keeps only the scheme and host of each URL.
func (o *Options) publicServers() string {
	servers, err := o.parseServers()
	if err != nil {
		return "(invalid)"
	}
	names := make([]string, len(servers))
	for i, s := range servers {
		names[i] = cmp.Or(s.Alias, s.String())
	}
	return strings.Join(names, ",")
}

func (o *Options) authKinds() (kinds []string) {
	if o.User != "" || o.Password != "" || o.UserInfo != nil {
		kinds = append(kinds, "password")
	}
	if o.Token != "" || o.TokenHandler != nil {
		kinds = append(kinds, "token")
	}
	if o.Nkey != "" {
		kinds = append(kinds, "nkey")
	}
	if o.UserJWT != nil {
		kinds = append(kinds, "jwt")
	}
	return kinds
}

// Within one window, a line is logged once, and only so many different ones.
const (
	logWindow      = 10 * time.Second
	maxLoggedLines = 20
)

// errorLog stands in for a missing ErrorHandler.
type errorLog struct {
	since      time.Time
	seen       map[logLine]bool
	suppressed atomic.Int64 // Close logs those that no later line has counted
}

type logLine struct{ text, subject string }

func (l *errorLog) write(nc *Conn, e event) {
	line := logLine{text: e.err.Error()}
	if e.sub != nil {
		line.subject = e.sub.route.subject
	}
	if time.Since(l.since) >= logWindow {
		l.since, l.seen = time.Now(), make(map[logLine]bool)
	}
	// Each loss is news, and the rate of reconnects bounds them.
	if _, isLoss := errors.AsType[*LossError](e.err); !isLoss {
		if l.seen[line] || len(l.seen) == maxLoggedLines {
			l.suppressed.Add(1)
			return
		}
		l.seen[line] = true
	}

	attrs := []slog.Attr{slog.String("error", line.text)}
	if line.subject != "" {
		attrs = append(attrs, slog.String("subscription", line.subject))
	}
	if n := l.suppressed.Swap(0); n > 0 {
		attrs = append(attrs, slog.Int64("suppressed", n))
	}
	switch {
	case e.harmless:
		nc.log(slog.LevelWarn, "hawser: reconnecting", attrs...)
	case e.recovering:
		nc.log(slog.LevelWarn, "hawser: recovering", attrs...)
	default:
		nc.log(slog.LevelError, "hawser: background error", attrs...)
	}
}

func (nc *Conn) log(level slog.Level, message string, attrs ...slog.Attr) {
	if name := nc.opts.Name; name != "" {
		attrs = slices.Insert(attrs, 1, slog.String("connection", name))
	}
	slog.LogAttrs(nc.ctx, level, message, attrs...)
}
