package wire

import (
	"slices"
	"strings"
)

// serverKeys are the keys that servers before 2.11.7 look for in a client's
// message. Later servers search properly, so the list need not grow.
var serverKeys = [...]string{
	"Nats-Msg-Id", "Nats-Expected-Last-Subject-Sequence", "Nats-Expected-Last-Subject-Sequence-Subject",
	"Nats-Expected-Stream", "Nats-Expected-Last-Sequence", "Nats-Expected-Last-Msg-Id",
	"Nats-Rollup", "Nats-TTL", "Nats-Marker-Reason", "Nats-Stream-Source",
	"Nats-Request-Info", "Nats-Response-Type", "Nats-Trace-Dest", "Accept-Encoding",
}

func isServerKey(key string) bool {
	return key != "" && (key[0] == 'N' || key[0] == 'A') && slices.Contains(serverKeys[:], key)
}

// appendInServerOrder appends the fields of h and the blank line, as AppendHeader does.
func appendInServerOrder(b []byte, h map[string][]string) ([]byte, bool) {
	first := make(serverFields, 0, len(serverKeys))
	for key, values := range h {
		if isServerKey(key) {
			first = append(first, field{key, values})
		} else if !isHeaderKey(key) {
			return nil, false
		}
	}
	b = first.appendTo(b)
	if len(first) < len(h) {
		for key, values := range h {
			if !isServerKey(key) {
				b = field{key, values}.appendTo(b)
			}
		}
	}
	return append(b, crlf...), true
}

// serverFields are the fields of a header that have serverKeys. An old server
// looks only at the first place in the block where a key's text occurs, and takes
// the field for absent if that is inside another key or a value.
type serverFields []field

// appendTo writes each field ahead of all that mention its key. There is no such
// order only if fields mention each other's keys in a circle.
func (fields serverFields) appendTo(b []byte) []byte {
	for ; len(fields) > 0; fields = fields[1:] {
		for i := range fields {
			if !fields.hidesAnother(i) {
				fields[0], fields[i] = fields[i], fields[0]
				break
			}
		}
		b = fields[0].appendTo(b)
	}
	return b
}

// hidesAnother reports whether field i mentions the key of any other.
func (fields serverFields) hidesAnother(i int) bool {
	for j, other := range fields {
		mentions := func(text string) bool { return strings.Contains(text, other.key) }
		if j != i && (mentions(fields[i].key) || slices.ContainsFunc(fields[i].values, mentions)) {
			return true
		}
	}
	return false
}
