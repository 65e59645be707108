package hawser

import (
	"errors"
	"log/slog"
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
	suppressed int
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
			l.suppressed++
			return
		}
		l.seen[line] = true
	}

	attrs := []slog.Attr{slog.String("error", line.text)}
	if name := nc.opts.Name; name != "" {
		attrs = append(attrs, slog.String("connection", name))
	}
	if line.subject != "" {
		attrs = append(attrs, slog.String("subscription", line.subject))
	}
	if l.suppressed > 0 {
		attrs = append(attrs, slog.Int("suppressed", l.suppressed))
		l.suppressed = 0
	}
	slog.LogAttrs(nc.life, slog.LevelError, "hawser: background error", attrs...)
}
