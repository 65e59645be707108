package consume

import (
	"slices"
	"time"
)

// An account knows what the requests of a pull can still bring. It does no I/O.
//
// A status does not end its request. A replicated consumer holds each delivery back
// until it has a quorum, but sends a status at once. The status says how much of the
// request was unused, and the request is complete when the rest has arrived.
//
// Deliveries do not say which request they answer, so only their sum is known. Requests
// that are open together must all have a limit in bytes: see deliver.
type account struct {
	asked     int       // requests so far, which numbers them
	delivered int       // deliveries so far
	expected  Amount    // the most that can still arrive
	requests  []request // that next has not returned, and that may yet get a status
}

// A request is one pull request.
type request struct {
	number int
	limit  Amount // Bytes is 0 for no bound
	sentAt time.Time
	before int // deliveries before it was made
	status status
}

// A status is what the server says when it has closed a request.
type status struct {
	reason  closeReason
	unused  Amount
	counted bool // unused is known
}

type closeReason uint8

const (
	stillOpen  closeReason = iota
	batchFull              // with bytes to spare
	tooLarge               // the next message does not fit into the bytes that are left
	expired                // its time is up
	noMessages             // it did not want to wait
	othersWait             // likewise, and there are requests ahead of it
	unpinned               // the consumer has pinned another client
)

// sent returns how many messages the server has given to a request with a counted status.
func (r *request) sent() int { return r.limit.Msgs - r.status.unused.Msgs }

// ask adds a request, whose number is then a.asked.
func (a *account) ask(limit Amount, now time.Time) {
	a.asked++
	a.expected = a.expected.Plus(limit)
	a.requests = append(a.requests, request{number: a.asked, limit: limit, sentAt: now, before: a.delivered})
}

// deliver takes a message, with its size as the server charges it.
func (a *account) deliver(size int) {
	a.delivered++
	a.subtract(Amount{Msgs: 1, Bytes: size})
}

// subtract settles the account when either part is used up. A request whose last byte is
// used gets no status, so its unused messages remain expected until then.
func (a *account) subtract(less Amount) {
	limitsBytes := a.expected.Bytes > 0
	a.expected = a.expected.Minus(less)
	if a.expected.Msgs <= 0 || limitsBytes && a.expected.Bytes <= 0 {
		a.settle()
	}
}

// close takes the status of a request. It ignores one for a request that is settled.
func (a *account) close(number int, s status) {
	i := slices.IndexFunc(a.requests, func(r request) bool { return r.number == number })
	if i < 0 || a.requests[i].status.reason != stillOpen {
		return
	}
	r := &a.requests[i]
	s.unused = Amount{Msgs: min(s.unused.Msgs, r.limit.Msgs), Bytes: min(s.unused.Bytes, r.limit.Bytes)}
	r.status = s
	if s.counted {
		a.subtract(s.unused)
	} else {
		a.settle() // it is a refusal, or the server has held it back until the last delivery
	}
}

// settle expects nothing more. The statuses that have come are still returned by next.
func (a *account) settle() {
	a.expected = Amount{}
	a.requests = slices.DeleteFunc(a.requests, func(r request) bool { return r.status.reason == stillOpen })
}

// reset forgets all requests.
func (a *account) reset() {
	a.expected = Amount{}
	a.requests = a.requests[:0]
}

// next removes and returns a request whose status and messages have all arrived.
func (a *account) next() (request, bool) {
	for i, r := range a.requests {
		if r.status.reason != stillOpen && (a.isSettled() || a.delivered-r.before >= r.sent()) {
			a.requests = slices.Delete(a.requests, i, i+1)
			return r, true
		}
	}
	return request{}, false
}

func (a *account) isSettled() bool { return a.expected.Msgs == 0 }

// isOwed reports whether the server has closed every request, and messages that it gave
// to them have yet to arrive.
func (a *account) isOwed() bool {
	return !a.isSettled() && !slices.ContainsFunc(a.requests, func(r request) bool { return r.status.reason == stillOpen })
}
