package core

// Phase is the part of a drain in which a Member has to end.
type Phase uint8

// The phases, in order. Each begins when those before it have no members left.
const (
	// PhaseSubscriptions is for what brings work to handlers.
	PhaseSubscriptions Phase = iota
	// PhaseFollowers is for projections, which those handlers may wait for.
	PhaseFollowers
	// PhaseReads is for what handlers may need in order to finish.
	PhaseReads
	// PhasePublishes is for what waits for acks. Publishing is refused by then.
	PhasePublishes
	PhaseCount
)

// Member is something that ends with the connection. Its methods are called
// under the connection's lock: they may use a Conn, but no method of hawser.Conn.
type Member interface {
	// ConnDraining asks it to take no new work, finish what it has, and leave.
	ConnDraining()
	// ConnClosed asks it to stop. A background call that it starts here is still sent.
	ConnClosed()
}

// Publisher is a Member that has publishes in flight.
type Publisher interface {
	// Resolved returns a channel that is closed once none awaits its outcome.
	Resolved() <-chan struct{}
}

// DenialReceiver is a Member that publishes with Conn.Send, for which a denial is the only answer.
type DenialReceiver interface {
	// Denied reports whether it has taken the denial for one of its messages. It is
	// called on the goroutine that reads the socket, and must not block.
	Denied(subject string, err error) bool
}

// TraceToken ends the subjects to which the engine has a server send the trace of a
// message. It does without if they are denied, so that is never reported.
const TraceToken = "$TRACE"
