package api

import "strconv"

// Heartbeat is what an idle consumer says about itself.
type Heartbeat struct {
	LastConsumer uint64 // the last consumer sequence sent
	LastStream   uint64 // the consumer's cursor in the stream
	Stalled      string // the subject of an unanswered flow control request
}

// ParseHeartbeat reads the header of a status message, if it is a heartbeat's.
func ParseHeartbeat(h map[string][]string) (Heartbeat, bool) {
	get := func(key string) string {
		if values := h[key]; len(values) > 0 {
			return values[0]
		}
		return ""
	}
	lastConsumer, consumerErr := strconv.ParseUint(get("Nats-Last-Consumer"), 10, 64)
	lastStream, streamErr := strconv.ParseUint(get("Nats-Last-Stream"), 10, 64)
	return Heartbeat{lastConsumer, lastStream, get("Nats-Consumer-Stalled")}, consumerErr == nil && streamErr == nil
}
