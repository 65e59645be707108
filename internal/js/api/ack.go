package api

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// AckPrefix starts the reply subject of a delivery.
const AckPrefix = "$JS.ACK."

// The bodies that acknowledge a delivery. Nothing may change them.
var (
	AckBody      = []byte("+ACK")
	NakBody      = []byte("-NAK")
	ProgressBody = []byte("+WPI")
	TermBody     = []byte("+TERM")
)

// DelayedNakBody asks for a delivery to be repeated after delay.
func DelayedNakBody(delay time.Duration) []byte {
	return fmt.Appendf(nil, `%s {"delay":%d}`, NakBody, delay)
}

// DelayOfNak reports whether body is that of a nak, and returns its delay.
func DelayOfNak(body []byte) (time.Duration, bool) {
	rest, isNak := bytes.CutPrefix(body, NakBody)
	var nak struct{ Delay time.Duration }
	_ = json.Unmarshal(rest, &nak) // a plain nak has none
	return nak.Delay, isNak
}

// Subject returns the reply subject of a delivery that a describes, without its domain.
func (a Ack) Subject() string {
	return fmt.Sprintf("%s%s.%s.%d.%d.%d.%d.%d", AckPrefix, a.Stream, a.Consumer, a.Deliveries, a.StreamSeq, a.ConsumerSeq, a.UnixNano, a.Pending)
}

// Ack is what the reply subject of a delivery says about it.
type Ack struct {
	Domain, Stream, Consumer string

	Deliveries  uint64
	StreamSeq   uint64
	ConsumerSeq uint64
	UnixNano    uint64
	Pending     uint64
}

// ParseAck reads either layout of an ack subject:
//
//	$JS.ACK.stream.consumer.deliveries.sseq.cseq.time.pending
//	$JS.ACK.domain.account.stream.consumer.deliveries.sseq.cseq.time.pending[.more]
func ParseAck(reply string) (a Ack, ok bool) {
	rest, ok := strings.CutPrefix(reply, AckPrefix)
	switch tokens := strings.Count(rest, ".") + 1; {
	case !ok || tokens < 7 || tokens == 8:
		return Ack{}, false
	case tokens > 8:
		a.Domain, rest, _ = strings.Cut(rest, ".")
		if a.Domain == "_" {
			a.Domain = ""
		}
		_, rest, _ = strings.Cut(rest, ".")
	}
	a.Stream, rest, _ = strings.Cut(rest, ".")
	a.Consumer, rest, _ = strings.Cut(rest, ".")
	for _, field := range [...]*uint64{&a.Deliveries, &a.StreamSeq, &a.ConsumerSeq, &a.UnixNano, &a.Pending} {
		if *field, rest, ok = cutNumber(rest); !ok {
			return Ack{}, false
		}
	}
	return a, true
}

// Prefix returns the part of reply, which a was parsed from, that comes before the numbers.
func (a *Ack) Prefix(reply string) string {
	names := "." + a.Stream + "." + a.Consumer + "."
	before, _, _ := strings.Cut(reply, names+strconv.FormatUint(a.Deliveries, 10)+".")
	return before + names
}

// cutNumber parses the first token of s. It runs five times per message, and
// is several times as fast as strconv.
func cutNumber(s string) (n uint64, rest string, ok bool) {
	const safeDigits = 19 // so many cannot overflow
	i := 0
	for ; i < len(s) && s[i]-'0' <= 9; i++ {
		n = n*10 + uint64(s[i]-'0')
	}
	if i == 0 || i < len(s) && s[i] != '.' {
		return 0, "", false
	}
	rest = s[min(i+1, len(s)):]
	if i > safeDigits {
		n, err := strconv.ParseUint(s[:i], 10, 64)
		return n, rest, err == nil
	}
	return n, rest, true
}
