package hawser

import "github.com/hawser/hawser/internal/wire"

// Header holds the headers of a message. Keys are case-sensitive, and must be
// printable ASCII without spaces or colons. In values, CR and LF are sent as
// spaces, and outer whitespace is dropped.
type Header map[string][]string

// Add appends value to those of key.
func (h Header) Add(key, value string) { h[key] = append(h[key], value) }

// Set makes value the only one of key.
func (h Header) Set(key, value string) { h[key] = []string{value} }

// Get returns the first value of key, or "".
func (h Header) Get(key string) string {
	if values := h[key]; len(values) > 0 {
		return values[0]
	}
	return ""
}

// Values returns all values of key.
func (h Header) Values(key string) []string { return h[key] }

// Del removes key.
func (h Header) Del(key string) { delete(h, key) }

// DecodeHeadersMsg parses a header block as it appears on the wire. The parts
// of a status line appear under the keys "Status" and "Description".
func DecodeHeadersMsg(data []byte) (Header, error) {
	h, _, ok := wire.DecodeHeader(string(data))
	if !ok {
		return nil, ErrBadHeaderMsg
	}
	return h, nil
}
