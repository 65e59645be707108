package core

import "github.com/hawser/hawser/internal/wire"

// The default limits on what may wait for a handler.
const (
	PendingMsgsLimit  = 500_000
	PendingBytesLimit = 64 << 20
)

// Msg is a message as the engine sends and receives it.
type Msg struct {
	Subject, Reply string
	Header         Header
	Data           []byte

	// Set on a message that was received.
	BodyLen int32  // of header and data
	Memory  int32  // the heap that it takes, or a little more
	Status  uint16 // from the status line, which a header field cannot fake

	// A borrowed message is valid only during Receive, strings included. It has no
	// Header: Data begins with the raw block, of HeaderLen bytes.
	OwnsData  bool // Data is too large for the read buffer, and may be kept
	HeaderLen int32
}

// RawHeader returns the header block of a borrowed message.
func (m *Msg) RawHeader() []byte { return m.Data[:m.HeaderLen] }

// Size returns the bytes of a received message, as a server counts them.
func (m *Msg) Size() int { return len(m.Subject) + len(m.Reply) + int(m.BodyLen) }

// IsNoResponders reports whether m is the server's word that nobody listens. A
// stored message can carry any status, but always has a reply subject.
func (m *Msg) IsNoResponders() bool {
	return m.Status == wire.StatusNoResponders && len(m.Data) == 0 && m.Reply == ""
}

// Header converts to and from hawser.Header.
type Header map[string][]string

// Get returns the first value of key, or "".
func (h Header) Get(key string) string {
	if values := h[key]; len(values) > 0 {
		return values[0]
	}
	return ""
}

// TimeLeftHeader is hawser.TimeLeftHeader.
const TimeLeftHeader = "Hawser-Time-Left"
