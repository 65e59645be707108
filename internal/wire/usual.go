package wire

import "math/bits"

// parseUsual is a short cut for a whole message at the start of b, spelled as
// servers spell it: "[H]MSG subject sid [reply] [header-size] size", with one
// space each. It returns the length of the frame, or 0 to leave it to parseLine.
func parseUsual(b []byte, op *Op) int {
	const shortest = len("MSG a 1 0\r\n\r\n")
	if len(b) < shortest {
		return 0
	}
	hasHeader, subject := b[0] == 'H', len("MSG ")
	if hasHeader {
		subject++
	}
	if string(b[subject-len("MSG "):subject]) != "MSG " {
		return 0
	}
	subjectEnd := wordEnd(b, subject)
	sid, sidEnd := nextNumber(b, subjectEnd)
	reply, replyEnd := sidEnd, sidEnd
	// A reply that starts with a digit takes the long way.
	if sidEnd+1 < len(b) && b[sidEnd] == ' ' && b[sidEnd+1] > ' ' && !isDigit(b[sidEnd+1]) {
		reply = sidEnd + 1
		replyEnd = wordEnd(b, reply)
	}
	headerLen, i := 0, replyEnd
	if hasHeader {
		headerLen, i = nextNumber(b, i)
	}
	size, i := nextNumber(b, i)
	end := i + len(crlf) + size
	if subjectEnd == subject || end+len(crlf) > len(b) || headerLen > size || i > MaxLine/2 ||
		string(b[i:i+len(crlf)]) != crlf || string(b[end:end+len(crlf)]) != crlf {
		return 0
	}
	op.Kind, op.SID = KindMsg, uint64(sid)
	op.Subject, op.Reply = b[subject:subjectEnd], b[reply:replyEnd]
	op.Body, op.Owned = b[end-size:end], false
	op.HeaderLen = headerLen
	return end + len(crlf)
}

func isDigit(c byte) bool { return c-'0' <= 9 }

// nextNumber reads a space at i and up to nine digits, and returns the index
// after them. That is len(b) if they are not there, so a failure carries on.
func nextNumber(b []byte, i int) (n, end int) {
	for end = i + 1; end < len(b) && isDigit(b[end]); end++ {
		n = n*10 + int(b[end]-'0')
	}
	if end == i+1 || end > i+10 || b[i] != ' ' {
		return 0, len(b)
	}
	return n, end
}

// wordEnd returns the index of the first space or control character from i on.
// It looks at eight bytes at a time, and returns len(b) once fewer are left.
func wordEnd(b []byte, i int) int {
	for ; i+8 <= len(b); i += 8 {
		if low := bytesBelow(eightBytes(b[i:]), '!'); low != 0 {
			return i + bits.TrailingZeros64(low)/8
		}
	}
	return len(b)
}
