package hawser

import (
	"cmp"
	"fmt"
	"io"
	"log/slog"
	"strings"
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

// Format prints what [Options.LogValue] gives, whatever the verb.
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
