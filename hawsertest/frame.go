package hawsertest

import (
	"bytes"
	"slices"
	"strconv"
	"strings"
)

const (
	maxFrameLine = 1 << 20
	maxFrameBody = 64 << 20 // a server's default max_pending, which bounds any delivery
)

// A Frame is one operation of the NATS client protocol. It is a copy: it may be
// kept, and changing it does not change the traffic.
type Frame struct {
	Op      string // in upper case: "PUB", "HMSG", "SUB", "PING", "-ERR" and so on
	Subject string // of a message or a SUB
	Reply   string // of a message that has one
	Header  []byte // of an HPUB or HMSG, from "NATS/1.0" to the blank line
	Data    []byte // of a message
	Line    string // the control line as sent, without its CRLF
}

var ops = []string{"PUB", "HPUB", "MSG", "HMSG", "SUB", "UNSUB", "PING", "PONG", "INFO", "CONNECT", "+OK", "-ERR"}

// messageSyntax has the ops with a body. Their arguments are the subject, for
// deliveries a sid, an optional reply subject, and the sizes.
var messageSyntax = map[string]struct{ beforeReply, sizes int }{
	"PUB": {1, 1}, "HPUB": {1, 2}, "MSG": {2, 1}, "HMSG": {2, 2},
}

// A controlLine is a Frame without its body.
type controlLine struct {
	Frame
	hasBody               bool
	headerSize, totalSize int
}

func isSpace(r rune) bool {
	return r == ' ' || r == '\t' || r == '\r' || r == '\n'
}

// parseControlLine reports false if line is not the NATS protocol.
func parseControlLine(line []byte) (c controlLine, ok bool) {
	c.Line = strings.TrimSuffix(strings.TrimSuffix(string(line), "\n"), "\r")
	fields := strings.FieldsFunc(c.Line, isSpace)
	if len(fields) == 0 {
		return c, false
	}
	c.Op = strings.ToUpper(fields[0])
	args := fields[1:]

	syntax, isMessage := messageSyntax[c.Op]
	if !isMessage {
		if c.Op == "SUB" && len(args) > 0 {
			c.Subject = args[0]
		}
		return c, slices.Contains(ops, c.Op)
	}
	switch len(args) - syntax.beforeReply - syntax.sizes {
	case 0:
	case 1:
		c.Reply = args[syntax.beforeReply]
	default:
		return c, false
	}
	c.Subject, c.hasBody = args[0], true
	c.totalSize, ok = parseSize(args[len(args)-1], maxFrameBody)
	if ok && syntax.sizes == 2 {
		c.headerSize, ok = parseSize(args[len(args)-2], c.totalSize)
	}
	return c, ok
}

func parseSize(text string, limit int) (int, bool) {
	n, err := strconv.Atoi(text)
	return n, err == nil && n >= 0 && n <= limit
}

// decodeFrame copies a frame that a frameScanner has found to be whole.
func decodeFrame(raw []byte) Frame {
	line, body, _ := bytes.Cut(raw, []byte("\n"))
	c, _ := parseControlLine(line)
	if c.headerSize > 0 {
		c.Header = bytes.Clone(body[:c.headerSize])
	}
	if c.hasBody {
		c.Data = bytes.Clone(body[c.headerSize:c.totalSize])
	}
	return c.Frame
}

// A frameScanner finds where frames end, in a stream that comes in any pieces.
type frameScanner struct {
	line     []byte // the control line so far
	bodyLeft int    // bytes of body and closing CRLF to come
	lost     bool   // the stream is not the NATS protocol; this is final
}

func (s *frameScanner) betweenFrames() bool {
	return !s.lost && len(s.line) == 0 && s.bodyLeft == 0
}

// scan consumes some of data, never passing the end of a frame, and returns how much.
func (s *frameScanner) scan(data []byte) int {
	if s.lost {
		return len(data)
	}
	if s.bodyLeft > 0 {
		n := min(s.bodyLeft, len(data))
		s.bodyLeft -= n
		return n
	}

	end := bytes.IndexByte(data, '\n') + 1
	if end == 0 {
		s.line = append(s.line, data...)
		// A TLS handshake may never bring a newline, so judge what there is.
		s.lost = len(s.line) > maxFrameLine || !mayStartFrame(s.line)
		return len(data)
	}
	s.line = append(s.line, data[:end]...)
	c, ok := parseControlLine(s.line)
	s.lost = !ok || len(s.line) > maxFrameLine || !mayStartFrame(s.line)
	s.line = s.line[:0]
	if c.hasBody {
		s.bodyLeft = c.totalSize + len("\r\n")
	}
	return end
}

// skip consumes all of data.
func (s *frameScanner) skip(data []byte) {
	for len(data) > 0 {
		data = data[s.scan(data):]
	}
}

// mayStartFrame reports whether line begins with an op, or with the start of one.
func mayStartFrame(line []byte) bool {
	return slices.ContainsFunc(ops, func(op string) bool {
		n := min(len(op), len(line))
		return strings.EqualFold(op[:n], string(line[:n])) && (n == len(line) || isSpace(rune(line[n])))
	})
}
