package jetstream

import (
	"bytes"
	"errors"

	"github.com/hawser/hawser"
)

// PubAck is a stream's receipt for a message. It does not mean that the
// message has been synced to disk.
type PubAck struct {
	Stream    string `json:"stream"`
	Sequence  uint64 `json:"seq"`
	Duplicate bool   `json:"duplicate,omitempty"` // the id was known; Sequence is that of the first copy
	Domain    string `json:"domain,omitempty"`
	Value     string `json:"val,omitempty"` // of a counter, after this message
}

const maxAckSlab = 32

// ackReader reads the replies to publishes. Over a run of ordinary ones it
// hardly allocates: names are shared, and PubAcks are cut from slabs that
// double in size and are never reused. The zero value is ready for use.
type ackReader struct {
	stream, domain string // of the latest ack
	slab           []PubAck
	slabSize       int
}

func (r *ackReader) read(reply *hawser.Msg) (*PubAck, error) {
	plain, ok := r.scan(reply.Data)
	if !ok {
		return decodePubAck(reply)
	}
	if len(r.slab) == 0 {
		r.slabSize = min(max(2*r.slabSize, 1), maxAckSlab)
		r.slab = make([]PubAck, r.slabSize)
	}
	ack := &r.slab[0]
	*ack, r.slab = plain, r.slab[1:]
	return ack, nil
}

func decodePubAck(reply *hawser.Msg) (*PubAck, error) {
	ack, err := decode[PubAck](reply)
	if errors.Is(err, ErrInvalidJetStreamResponse) || err == nil && ack.Stream == "" {
		return nil, ErrInvalidJSAck
	}
	// A 2.10 cluster answers so while the first copy is not stored, which it may never be.
	if err == nil && ack.Duplicate && ack.Sequence == 0 {
		return nil, &APIError{Code: 409, ErrorCode: 10158, Description: "duplicate message id is in process"}
	}
	return ack, err
}

// scan reads an ack as servers spell it, and leaves all else to encoding/json:
//
//	{"stream":"S","domain":"D","seq":1,"duplicate":true}
//
// The domain and the duplicate are optional.
func (r *ackReader) scan(data []byte) (ack PubAck, ok bool) {
	s := ackScanner(data)
	if !s.skip(`{"stream":`) || !s.name(&r.stream) {
		return ack, false
	}
	ack.Stream = r.stream
	if s.key(`"domain":`) {
		if !s.name(&r.domain) {
			return ack, false
		}
		ack.Domain = r.domain
	}
	if !s.key(`"seq":`) || !s.number(&ack.Sequence) {
		return ack, false
	}
	if ack.Duplicate = s.key(`"duplicate":`); ack.Duplicate && !s.skip("true") {
		return ack, false
	}
	return ack, string(s) == "}"
}

// ackScanner is the unread part of an ack. Each method reads what its name
// says, and reports whether that came next.
type ackScanner []byte

// skip also passes a space behind text, which some versions put there.
func (s *ackScanner) skip(text string) bool {
	rest, ok := bytes.CutPrefix(*s, []byte(text))
	if ok {
		*s = bytes.TrimPrefix(rest, []byte(" "))
	}
	return ok
}

// key reads a comma and the given key, or else nothing.
func (s *ackScanner) key(key string) bool {
	rest := *s
	ok := rest.skip(",") && rest.skip(key)
	if ok {
		*s = rest
	}
	return ok
}

// name reads a string of printable ASCII that is not empty and has no escapes.
// It allocates only if that differs from *to.
func (s *ackScanner) name(to *string) bool {
	quoted, opened := bytes.CutPrefix(*s, []byte(`"`))
	name, rest, closed := bytes.Cut(quoted, []byte(`"`))
	if !opened || !closed || len(name) == 0 {
		return false
	}
	if string(name) != *to {
		if bytes.ContainsFunc(name, func(c rune) bool { return c < ' ' || c > '~' || c == '\\' }) {
			return false
		}
		*to = string(name)
	}
	*s = rest
	return true
}

// number reads a positive integer of up to 19 digits, which cannot overflow.
func (s *ackScanner) number(to *uint64) bool {
	text, digits := *s, 0
	for ; digits < min(len(text), 19) && text[digits] >= '0' && text[digits] <= '9'; digits++ {
		*to = *to*10 + uint64(text[digits]-'0')
	}
	*s = text[digits:]
	return digits > 0 && text[0] != '0'
}
