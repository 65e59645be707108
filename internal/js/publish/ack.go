package publish

import (
	"bytes"
	"errors"

	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/slab"
)

// Ack is a stream's receipt for a message. Each face's own has the same fields.
type Ack struct {
	Stream    string
	Sequence  uint64 `json:"seq"`
	Duplicate bool
	Domain    string
	Value     string `json:"val"`
}

const maxAckSlab = 32

// AckReader reads the replies to publishes. Over a run of ordinary ones it
// hardly allocates, and shares their names. The zero value is ready for use.
type AckReader struct {
	stream, domain string // of the latest ack
	slab           slab.Slab[Ack]
}

// Read returns the ack in a reply, or the stream's refusal.
func (r *AckReader) Read(errs *api.Errors, reply []byte) (*Ack, error) {
	plain, ok := r.scan(reply)
	if !ok {
		return decodeAck(errs, reply)
	}
	ack := r.slab.New(maxAckSlab)
	*ack = plain
	return ack, nil
}

func decodeAck(errs *api.Errors, reply []byte) (*Ack, error) {
	ack, err := api.Decode[Ack](errs, reply)
	switch {
	case errors.Is(err, errs.InvalidJetStreamResponse), err == nil && ack.Stream == "":
		return nil, errs.InvalidJSAck
	case err == nil && ack.Duplicate && ack.Sequence == 0:
		// A 2.10 cluster answers so while the first copy is not stored, which it may never be.
		return nil, errs.FromAPI(&api.Error{Code: 409, ErrCode: api.CodeDuplicateInProcess, Description: "duplicate message id is in process"})
	}
	return ack, err
}

// scan reads an ack as servers spell it, and leaves all else to encoding/json:
//
//	{"stream":"S","domain":"D","seq":1,"duplicate":true}
//
// The domain and the duplicate are optional.
func (r *AckReader) scan(data []byte) (ack Ack, ok bool) {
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
	ack.Duplicate = s.key(`"duplicate":`)
	if ack.Duplicate && !s.skip("true") {
		return ack, false
	}
	return ack, string(s) == "}"
}

// ackScanner is the unread part of an ack. Each method reads what its name
// says, and reports whether that came next.
type ackScanner []byte

// skip also passes a space after text, which some versions put there.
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
