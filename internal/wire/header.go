package wire

import (
	"strings"

	"github.com/hawser/hawser/internal/slab"
)

const headerVersion = "NATS/1.0"

// The keys under which DecodeHeader lists the parts of a status line.
const (
	StatusKey      = "Status"
	DescriptionKey = "Description"
)

// Status codes that mean something to a client.
const (
	StatusControl      = 100 // heartbeat or flow control
	StatusNoResponders = 503
)

// A block's lines are counted before they are checked, so the count may size
// only a small allocation.
const maxPresizedFields = 64

const maxSlabValues = 32

// AppendHeader appends the block for h to b, or returns false if a key is not
// printable ASCII without a colon. In values, CR and LF become spaces and outer
// blanks are trimmed. An empty h appends nothing. The fields that a server acts
// on come first; see serverFields.
func AppendHeader(b []byte, h map[string][]string) ([]byte, bool) {
	if len(h) == 0 {
		return b, true
	}
	b = append(b, headerVersion+crlf...)
	start := len(b)
	for key, values := range h {
		switch {
		case isServerKey(key):
			return appendInServerOrder(b[:start], h) // starting over spares all other messages a second pass
		case !isHeaderKey(key):
			return nil, false
		}
		b = field{key, values}.appendTo(b)
	}
	return append(b, crlf...), true
}

type field struct {
	key    string
	values []string
}

func (f field) appendTo(b []byte) []byte {
	for _, value := range f.values {
		b = append(append(b, f.key...), ": "...)
		b = append(appendHeaderValue(b, value), crlf...)
	}
	return b
}

func isHeaderKey(key string) bool {
	rest := key
	for ; len(rest) >= 8; rest = rest[8:] {
		x := eightBytes(rest)
		if x&(0x80*eachByte)|bytesBelow(x, '!')|bytesBelow(x^':'*eachByte, 1)|bytesBelow(x^0x7f*eachByte, 1) != 0 {
			return false
		}
	}
	for i := range len(rest) {
		if c := rest[i]; c <= ' ' || c > '~' || c == ':' {
			return false
		}
	}
	return key != ""
}

func appendHeaderValue(b []byte, value string) []byte {
	for value != "" && breaksLine[value[0]] {
		value = value[1:]
	}
	for value != "" && breaksLine[value[len(value)-1]] {
		value = value[:len(value)-1]
	}
	b = append(b, value...)
	written := b[len(b)-len(value):]
	for len(written) >= 8 && bytesBelow(eightBytes(written), ' ') == 0 {
		written = written[8:]
	}
	for i, c := range written {
		if c == '\r' || c == '\n' {
			written[i] = ' '
		}
	}
	return b
}

// DecodeHeader parses a header block, or returns false if it is malformed. Keys
// and values are substrings of block. The status is 0 without a status line; a
// mere field named Status does not set it.
func DecodeHeader(block string) (h map[string][]string, status int, ok bool) {
	return DecodeHeaderIn(nil, block)
}

// DecodeHeaderIn is DecodeHeader that cuts the lists of values from a slab, if one is given.
func DecodeHeaderIn(from *slab.Slab[string], block string) (h map[string][]string, status int, ok bool) {
	first, block, ok := cutLine(block)
	statusLine, versioned := strings.CutPrefix(first, headerVersion)
	if !ok || !versioned {
		return nil, 0, false
	}
	fields := min(strings.Count(block, "\n"), maxPresizedFields)
	h = make(map[string][]string, fields)
	// One array backs the first value of every key.
	values := from.Take(max(fields-1, 0), maxSlabValues)
	var lengths uint64 // a bit for that of each key, which spares most a look-up
	add := func(key, value string) {
		length := uint64(1) << (len(key) % 64)
		if lengths&length != 0 && h[key] != nil {
			h[key] = append(h[key], value)
			return
		}
		lengths |= length
		values = append(values, value)
		h[key] = values[len(values)-1 : len(values) : len(values)]
	}

	for {
		var line string
		if line, block, ok = cutLine(block); !ok {
			return nil, 0, false
		}
		if line == "" {
			break
		}
		colon := strings.IndexByte(line, ':')
		if colon < 0 {
			return nil, 0, false
		}
		if colon > 0 {
			add(line[:colon], trimBlanksLeft(line[colon+1:]))
		}
	}

	if statusLine != "" {
		code, description, _ := strings.Cut(trimBlanksLeft(statusLine), " ")
		number, numeric := parseUint([]byte(code))
		if !numeric || len(code) != 3 {
			return nil, 0, false
		}
		status = int(number)
		add(StatusKey, code)
		description = strings.TrimSpace(description)
		if description != "" {
			add(DescriptionKey, description)
		}
	}
	return h, status, true
}

func cutLine(s string) (line, rest string, ok bool) {
	eol := strings.IndexByte(s, '\n')
	if eol < 0 {
		return "", "", false
	}
	return strings.TrimSuffix(s[:eol], "\r"), s[eol+1:], true
}

func trimBlanksLeft[T string | []byte](s T) T {
	for len(s) > 0 && isBlank(s[0]) {
		s = s[1:]
	}
	return s
}
