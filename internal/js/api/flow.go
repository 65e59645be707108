package api

import "github.com/hawser/hawser/internal/wire"

// Flow is the answer that a push consumer waits for before it sends more. It is
// due only when the application has reached the request, which is how a slow
// reader slows the server. The zero value owes nothing.
type Flow struct {
	reply string
	after int64
}

// Note takes a status message of code 100 that came behind so many deliveries.
// A heartbeat repeats a request that is unanswered, since it may have been lost.
func (f *Flow) Note(reply string, header map[string][]string, position int64) {
	if beat, ok := ParseHeartbeat(header); ok {
		reply = beat.Stalled
	}
	if reply != f.reply && wire.IsSubject(reply) {
		f.reply, f.after = reply, position
	}
}

// Due returns the subject to answer on, once, when enough have been handed over.
func (f *Flow) Due(handed int64) (string, bool) {
	reply := f.reply
	if reply == "" || handed < f.after {
		return "", false
	}
	f.reply = ""
	return reply, true
}
