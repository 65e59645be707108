package wire

// PubLine is the first line of a PUB without a reply subject. It is kept from one
// message to the next, which mostly has the same subject: that is then neither
// checked nor encoded again. The zero value holds no line.
type PubLine struct {
	text       []byte // "PUB subject size\r\n"
	subjectEnd int
	size       int
}

// Set makes l the line for a payload of that size. If [IsSubject] refuses the
// subject, it returns false and leaves l as it was.
func (l *PubLine) Set(subject string, size int) bool {
	switch {
	case l.text == nil || subject != string(l.text[len(pubVerb):l.subjectEnd]):
		if !IsSubject(subject) {
			return false
		}
		l.text = append(append(append(l.text[:0], pubVerb...), subject...), ' ')
		l.subjectEnd = len(l.text) - 1
	case size == l.size:
		return true
	}
	l.text, l.size = append(appendSize(l.text[:l.subjectEnd+1], size), crlf...), size
	return true
}

// ArgsLen is the size that a server holds against max_control_line.
func (l *PubLine) ArgsLen() int { return len(l.text) - len(pubVerb) - len(crlf) }

// FrameLen is the length of the whole frame.
func (l *PubLine) FrameLen() int { return len(l.text) + l.size + len(crlf) }

// Append appends the frame to b. The data must have the size that was set.
func (l *PubLine) Append(b, data []byte) []byte {
	return append(append(append(b, l.text...), data...), crlf...)
}
