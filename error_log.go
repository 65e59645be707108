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

func (l *errorLog) write(nc *Conn, e event) {
	line := logLine{text: e.err.Error()}
	if e.sub != nil {
		line.subject = e.sub.route.subject
	}
	if time.Since(l.since) >= logWindow {
		l.since, l.seen = time.Now(), make(map[logLine]bool)
	}
	// Each loss is news, and the pace of reconnects bounds them.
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
