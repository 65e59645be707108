package hawsertest

import (
	"bytes"
	"slices"
	"strings"
	"sync"
)

const (
	maxLog     = 1 << 20 // bytes of log kept
	maxLogLine = 4 << 10 // bytes of a line kept
	tailLines  = 40      // lines of log shown with a failure
)

// A serverLog keeps the end of a server's output and lets one caller at a time
// wait for a line. The log is the one account of a server's state that needs no
// credentials and adds no client.
type serverLog struct {
	mu      sync.Mutex
	text    []byte // whole lines
	partial []byte // the line being written
	name    string // from the latest start-up banner
	version string // likewise
	phrases []string
	found   chan string // gets the next line with one of phrases
}

func (l *serverLog) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for piece := range bytes.Lines(p) {
		piece, complete := bytes.CutSuffix(piece, []byte("\n"))
		l.partial = append(l.partial, piece[:min(len(piece), maxLogLine-len(l.partial))]...)
		if complete {
			l.addLine(string(l.partial))
			l.partial = l.partial[:0]
		}
	}
	return len(p), nil
}

func (l *serverLog) addLine(line string) {
	l.text = append(append(l.text, line...), '\n')
	if excess := len(l.text) - maxLog; excess > 0 {
		_, l.text, _ = bytes.Cut(l.text[excess-1:], []byte("\n"))
	}
	if _, name, ok := strings.Cut(line, "[INF]   Name:"); ok {
		l.name = strings.TrimSpace(name)
	}
	if _, version, ok := strings.Cut(line, "[INF]   Version:"); ok {
		l.version = strings.TrimSpace(version)
	}
	if slices.ContainsFunc(l.phrases, func(p string) bool { return strings.Contains(line, p) }) {
		l.found <- line
		l.phrases = nil
	}
}

// expect returns a channel for the next line that has one of the phrases. It
// cancels any earlier call.
func (l *serverLog) expect(phrases ...string) <-chan string {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.phrases, l.found = phrases, make(chan string, 1)
	return l.found
}

// identity returns what the server said of itself when it last started.
func (l *serverLog) identity() (name, version string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.name, l.version
}

func (l *serverLog) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return string(l.text)
}

func lastLines(text string, n int) string {
	lines := strings.Split(strings.TrimRight(text, "\n"), "\n")
	return strings.Join(lines[max(0, len(lines)-n):], "\n")
}
