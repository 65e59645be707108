package wire

import (
	"bytes"
	"math"
)

const crlf = "\r\n"

// parseLine parses a control line, given without its LF. For a message it
// returns the size of the body that follows.
func parseLine(line []byte, op *Op) (int, error) {
	if n := len(line); n > 0 && line[n-1] == '\r' {
		line = line[:n-1]
	}
	verb, args := cutField(line)
	switch {
	case isVerb(verb, "MSG"):
		return parseMsgLine(args, false, op)
	case isVerb(verb, "HMSG"):
		return parseMsgLine(args, true, op)
	case isVerb(verb, "PONG"):
		*op = Op{Kind: KindPong}
	case isVerb(verb, "PING"):
		*op = Op{Kind: KindPing}
	case isVerb(verb, "+OK"):
		*op = Op{Kind: KindOK}
	case isVerb(verb, "INFO"):
		*op = Op{Kind: KindInfo, Body: args}
	case isVerb(verb, "-ERR"):
		*op = Op{Kind: KindErr, Body: bytes.Trim(args, " \t'")}
	default:
		return 0, ErrUnknownOp
	}
	return 0, nil
}

// parseMsgLine parses "subject sid [reply] [header-size] size". It takes the
// numbers from the end, so that the reply is what is left.
func parseMsgLine(args []byte, hasHeader bool, op *Op) (int, error) {
	size, args, ok := cutLastNumber(args)
	var headerLen uint64
	if ok && hasHeader {
		headerLen, args, ok = cutLastNumber(args)
	}
	subject, args := cutField(args)
	sidText, reply := cutField(args)
	sid, sidOK := parseUint(sidText)
	if !ok || !sidOK || len(subject) == 0 || headerLen > size || hasBlank(reply) {
		return 0, ErrBadMsgLine
	}
	if size > math.MaxInt32 {
		return 0, ErrBodyTooLarge
	}
	op.Kind = KindMsg
	op.SID, op.HeaderLen = sid, int(headerLen)
	op.Subject, op.Reply = subject, reply
	return int(size), nil
}

func isBlank(c byte) bool { return c == ' ' || c == '\t' }

func hasBlank(b []byte) bool {
	return len(b) > 0 && (bytes.IndexByte(b, ' ') >= 0 || bytes.IndexByte(b, '\t') >= 0)
}

// isVerb compares b with an upper-case verb, ignoring case.
func isVerb(b []byte, verb string) bool {
	if len(b) != len(verb) {
		return false
	}
	for i, c := range b {
		if c != verb[i] && (c < 'a' || c-('a'-'A') != verb[i]) {
			return false
		}
	}
	return true
}

// cutField splits b at its first run of blanks.
func cutField(b []byte) (field, rest []byte) {
	i := 0
	for i < len(b) && !isBlank(b[i]) {
		i++
	}
	j := i
	for j < len(b) && isBlank(b[j]) {
		j++
	}
	return b[:i], b[j:]
}

// cutLastNumber parses the last field of b and returns what precedes it.
func cutLastNumber(b []byte) (n uint64, rest []byte, ok bool) {
	b = trimBlanksRight(b)
	i := len(b)
	for i > 0 && !isBlank(b[i-1]) {
		i--
	}
	n, ok = parseUint(b[i:])
	return n, trimBlanksRight(b[:i]), ok
}

func trimBlanksRight(b []byte) []byte {
	for len(b) > 0 && isBlank(b[len(b)-1]) {
		b = b[:len(b)-1]
	}
	return b
}

// parseUint accepts 1 to 19 digits, which cannot overflow.
func parseUint(b []byte) (n uint64, ok bool) {
	for _, c := range b {
		if c < '0' || c > '9' {
			return 0, false
		}
		n = n*10 + uint64(c-'0')
	}
	return n, len(b) > 0 && len(b) <= 19
}
