package wire

import (
	"bytes"
	"strconv"
)

// Frames without arguments.
const (
	Ping = "PING\r\n"
	Pong = "PONG\r\n"
)

const pubVerb = "PUB "

// Pub is a message on its way to the server.
type Pub struct {
	Subject string
	Reply   string
	Token   []byte // ends Reply, which spares a request the building of a string
	Header  []byte // an encoded block, or empty
	Data    []byte
}

// PayloadLen is the size that a server holds against max_payload.
func (p *Pub) PayloadLen() int { return len(p.Header) + len(p.Data) }

// ArgsLen is the size that a server holds against max_control_line.
func (p *Pub) ArgsLen() int {
	n := len(p.Subject) + 1 + digits(uint64(p.PayloadLen()))
	if p.Reply != "" {
		n += len(p.Reply) + len(p.Token) + 1
	}
	if len(p.Header) > 0 {
		n += digits(uint64(len(p.Header))) + 1
	}
	return n
}

// FrameLen is the length of the frame, given the result of ArgsLen.
func (p *Pub) FrameLen(argsLen int) int {
	n := len(pubVerb) + argsLen + len(crlf) + p.PayloadLen() + len(crlf)
	if len(p.Header) > 0 {
		n += len("H")
	}
	return n
}

// Append appends the PUB or HPUB frame to b.
func (p *Pub) Append(b []byte) []byte {
	if len(p.Header) > 0 {
		b = append(b, 'H')
	}
	b = append(b, pubVerb...)
	b = append(append(b, p.Subject...), ' ')
	if p.Reply != "" {
		b = append(append(append(b, p.Reply...), p.Token...), ' ')
	}
	if len(p.Header) > 0 {
		b = append(appendSize(b, len(p.Header)), ' ')
	}
	b = append(appendSize(b, p.PayloadLen()), crlf...)
	if len(p.Header) > 0 {
		b = append(b, p.Header...)
	}
	return append(append(b, p.Data...), crlf...)
}

// appendSize is strconv.AppendInt with a short cut for the usual sizes.
func appendSize(b []byte, n int) []byte {
	if n >= 100 && n < 1000 {
		return append(b, byte('0'+n/100), byte('0'+n/10%10), byte('0'+n%10))
	}
	return strconv.AppendInt(b, int64(n), 10)
}

func digits(n uint64) int {
	count := 1
	for limit := uint64(10); n >= limit && count < 19; limit *= 10 {
		count++
	}
	return count
}

// SubArgsLen is the size of a SUB that a server holds against max_control_line.
func SubArgsLen(subject, queue string, sid uint64) int {
	n := len(subject) + 1 + digits(sid)
	if queue != "" {
		n += len(queue) + 1
	}
	return n
}

// AppendSub appends a SUB frame to b.
func AppendSub(b []byte, subject, queue string, sid uint64) []byte {
	b = append(append(append(b, "SUB "...), subject...), ' ')
	if queue != "" {
		b = append(append(b, queue...), ' ')
	}
	return append(strconv.AppendUint(b, sid, 10), crlf...)
}

// AppendUnsub appends an UNSUB frame to b. A positive total ends the
// subscription only once the server has sent that many messages since its SUB.
func AppendUnsub(b []byte, sid uint64, total int64) []byte {
	b = strconv.AppendUint(append(b, "UNSUB "...), sid, 10)
	if total > 0 {
		b = strconv.AppendInt(append(b, ' '), total, 10)
	}
	return append(b, crlf...)
}

// Frame is a client frame decoded again. Its slices point into Raw.
type Frame struct {
	Raw     []byte
	ArgsLen int
	IsPub   bool // the fields below are set only for PUB and HPUB
	Subject []byte
	Reply   []byte
	Header  []byte
	Data    []byte
}

// PayloadLen is the size that a server holds against max_payload.
func (f *Frame) PayloadLen() int { return len(f.Header) + len(f.Data) }

// FirstFrame decodes the frame at the start of b, which must be the output of
// this package's encoders.
func FirstFrame(b []byte) Frame {
	bodyStart := bytes.IndexByte(b, '\n') + 1
	verb, args := cutField(b[:bodyStart-len(crlf)])
	f := Frame{Raw: b[:bodyStart], ArgsLen: len(args)}
	hasHeader := string(verb) == "HPUB"
	if !hasHeader && string(verb) != "PUB" {
		return f
	}
	size, args, _ := cutLastNumber(args)
	var headerLen uint64
	if hasHeader {
		headerLen, args, _ = cutLastNumber(args)
	}
	body := b[bodyStart:][:size]
	f.Raw, f.IsPub = b[:bodyStart+len(body)+len(crlf)], true
	f.Subject, f.Reply = cutField(args)
	f.Header, f.Data = body[:headerLen], body[headerLen:]
	return f
}
