// Package wire encodes and decodes the NATS client protocol. It does no I/O
// and knows nothing of connections.
//
// The read buffer grows from 4 KiB to 256 KiB. The connection shrinks it after 5 s of light traffic.
package wire

import (
	"bytes"
	"math"
)

// Limits on what a peer may send. Both lie above anything a real server does.
const (
	// MaxLine bounds one inbound control line, INFO included.
	MaxLine = 1 << 20
	// DefaultMaxBody bounds one inbound message unless the server announces a
	// max_payload of more than half of it.
	DefaultMaxBody = 128 << 20
)

const (
	minBuffer = 4 << 10
	maxBuffer = 256 << 10 // exceeded only to hold one longer line

	// A body above largeBody is read straight into memory of its own.
	largeBody = 32 << 10
	// A declared size alone commits no more than this; the rest must arrive first.
	firstBodyAlloc = 2 << 20
)

// Kind says which operation a server sent.
type Kind uint8

// The operations of a server.
const (
	KindMsg Kind = iota + 1 // MSG or HMSG
	KindPing
	KindPong
	KindInfo
	KindOK
	KindErr
)

// Op is one operation from the server. Its slices are valid until the next
// call on the Parser, except that an Owned Body is the caller's to keep.
type Op struct {
	Kind      Kind
	Owned     bool
	SID       uint64
	HeaderLen int // the header block is Body[:HeaderLen]
	Subject   []byte
	Reply     []byte
	Body      []byte // a message, the JSON of INFO or the text of -ERR
}

// SyntaxError says why a byte stream is not the NATS protocol. It never quotes
// the stream, which could hold a payload.
type SyntaxError string

func (e SyntaxError) Error() string { return string(e) }

// The ways in which a stream can be broken.
const (
	ErrLineTooLong  SyntaxError = "control line exceeds 1 MiB"
	ErrBodyTooLarge SyntaxError = "declared message size exceeds the limit"
	ErrUnknownOp    SyntaxError = "unknown operation"
	ErrBadMsgLine   SyntaxError = "malformed MSG line"
	ErrBadBodyEnd   SyntaxError = "message does not end where its size says"
)

// Parser splits a server's byte stream into operations, in place. Read into
// Space, report the count to Filled, then call Next until it has nothing more.
// The zero value is ready for use. After an error it must be discarded.
type Parser struct {
	buf        []byte
	start, end int  // buf[start:end] is unparsed
	scanned    int  // so many unparsed bytes are known to hold no line end
	need       int  // the frame at start is known to be this long
	grow       bool // the last read filled the buffer
	maxBody    int

	large     Op  // a large message in mid-read, its CRLF to be included
	largeSize int // the length that large.Body will reach; 0 if there is none
}

// AllowPayload raises the limit on message size to suit a server's max_payload.
// Deliveries can be larger than that, since API replies wrap stored messages.
func (p *Parser) AllowPayload(maxPayload int64) {
	p.maxBody = int(min(max(maxPayload, 0), math.MaxInt32/2-MaxLine) * 2)
}

// Space returns the memory that the next read should fill. It is never empty.
func (p *Parser) Space() []byte {
	if p.largeSize > 0 {
		body := p.large.Body
		if len(body) == cap(body) {
			body = append(make([]byte, 0, min(2*len(body), p.largeSize)), body...)
			p.large.Body = body
		}
		return body[len(body):cap(body)]
	}
	size, unparsed := len(p.buf), p.end-p.start
	if unparsed == size || p.grow && size < maxBuffer {
		size = max(2*size, minBuffer)
	}
	p.rebuffer(size)
	return p.buf[p.end:]
}

// rebuffer moves the unparsed bytes to the front of a buffer of the given size.
func (p *Parser) rebuffer(size int) {
	unparsed := p.buf[p.start:p.end]
	if size != len(p.buf) {
		p.buf = make([]byte, size)
	} else if p.start == 0 {
		return
	}
	p.start, p.end = 0, copy(p.buf, unparsed)
	p.grow = false
}

// Filled records that n bytes were read into Space.
func (p *Parser) Filled(n int) {
	if p.largeSize > 0 {
		p.large.Body = p.large.Body[:len(p.large.Body)+n]
		return
	}
	p.end += n
	p.grow = p.end == len(p.buf)
}

// Buffered returns the number of bytes that have been read but not parsed.
func (p *Parser) Buffered() int { return p.end - p.start }

// Shrink gives up the memory that a burst made the buffer take.
func (p *Parser) Shrink() {
	if len(p.buf) > minBuffer && p.end-p.start < minBuffer {
		p.rebuffer(minBuffer)
	}
}

// Next parses one operation into op. It returns false when it needs more bytes.
func (p *Parser) Next(op *Op) (bool, error) {
	if p.largeSize > 0 {
		return p.finishLarge(op)
	}
	data := p.buf[p.start:p.end]
	if len(data) < p.need {
		return false, nil
	}
	if p.scanned == 0 {
		if n := parseUsual(data, op); n > 0 {
			p.start, p.need = p.start+n, 0
			return true, nil
		}
	}
	eol := bytes.IndexByte(data[p.scanned:], '\n')
	if eol < 0 {
		p.scanned = len(data)
		if len(data) > MaxLine {
			return false, ErrLineTooLong
		}
		return false, nil
	}
	eol += p.scanned
	if eol > MaxLine {
		return false, ErrLineTooLong
	}
	p.scanned, p.need = 0, 0

	size, err := parseLine(data[:eol], op)
	if err != nil {
		return false, err
	}
	if op.Kind != KindMsg {
		p.start += eol + 1
		return true, nil
	}
	if size > max(p.maxBody, DefaultMaxBody) {
		return false, ErrBodyTooLarge
	}
	rest := data[eol+1:]
	if len(rest) < size+len(crlf) {
		if size > largeBody {
			p.beginLarge(op, rest, size+len(crlf))
		} else {
			p.need = eol + 1 + size + len(crlf)
		}
		return false, nil
	}
	if rest[size] != '\r' || rest[size+1] != '\n' {
		return false, ErrBadBodyEnd
	}
	op.Body, op.Owned = rest[:size], false
	p.start += eol + 1 + size + len(crlf)
	return true, nil
}

// beginLarge leaves the subject and reply in the buffer, which nothing
// overwrites before the message is complete.
func (p *Parser) beginLarge(op *Op, head []byte, size int) {
	p.large, p.largeSize = *op, size
	p.large.Body = append(make([]byte, 0, min(size, len(head)+firstBodyAlloc)), head...)
	p.start = p.end
}

func (p *Parser) finishLarge(op *Op) (bool, error) {
	if len(p.large.Body) < p.largeSize {
		return false, nil
	}
	body, ok := bytes.CutSuffix(p.large.Body, []byte(crlf))
	if !ok {
		return false, ErrBadBodyEnd
	}
	*op = p.large
	op.Body, op.Owned = body[:len(body):len(body)], true
	p.large, p.largeSize = Op{}, 0
	return true, nil
}
