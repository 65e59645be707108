package hawser

import (
	"errors"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"
)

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

func (l *errorLog) write(nc *Conn, sub *Subscription, err error) {
	line := logLine{text: err.Error()}
	if sub != nil {
		line.subject = sub.route.subject
	}
	if time.Since(l.since) >= logWindow {
		l.since, l.seen = time.Now(), make(map[logLine]bool)
	}
	// Each loss is news, and the pace of reconnects bounds them.
	if _, isLoss := errors.AsType[*LossError](err); !isLoss {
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
	logError(nc, "hawser: background error", attrs...)
}

func logError(nc *Conn, message string, attrs ...slog.Attr) {
	if name := nc.opts.Name; name != "" {
		attrs = slices.Insert(attrs, 1, slog.String("connection", name))
	}
	slog.LogAttrs(nc.life, slog.LevelError, message, attrs...)
}
