package wire

import "strings"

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

// AppendHeader appends the block for h to b, or returns false if a key is not
// printable ASCII without a colon. In values, CR and LF become spaces and outer
// blanks are trimmed. An empty h appends nothing. The fields that a server acts
// on come first; see serverFields.
func AppendHeader(b []byte, h map[string][]string) ([]byte, bool) {
	if len(h) == 0 {
		return b, true
	}
	b = append(b, headerVersion+crlf...)
	start, first := len(b), make(serverFields, 0, len(serverKeys))
	for key, values := range h {
		switch {
		case isServerKey(key):
			first = append(first, field{key, values})
		case isHeaderKey(key):
			b = field{key, values}.appendTo(b)
		default:
			return nil, false
		}
	}
	if len(first) == 0 {
		return append(b, crlf...), true
	}

	// Starting over spares all other messages a second pass over the map.
	b = first.appendTo(b[:start])
	if len(first) < len(h) {
		for key, values := range h {
			if !isServerKey(key) {
				b = field{key, values}.appendTo(b)
			}
		}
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
	for i := range len(key) {
		if c := key[i]; c <= ' ' || c > '~' || c == ':' {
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
	first, block, ok := cutLine(block)
	statusLine, versioned := strings.CutPrefix(first, headerVersion)
	if !ok || !versioned {
		return nil, 0, false
	}
	fields := min(strings.Count(block, "\n"), maxPresizedFields)
	h = make(map[string][]string, fields)
	// One array backs the first value of every key.
	values := make([]string, 0, max(fields-1, 0))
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
		if description = strings.TrimSpace(description); description != "" {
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
