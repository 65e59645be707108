package hawser

import (
	"context"
	"maps"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/hawser/hawser/internal/core"
)

// TimeLeftHeader holds the whole milliseconds for which a caller will still wait. See
// [PropagateDeadlines].
const TimeLeftHeader = core.TimeLeftHeader

// PropagateDeadlines makes a caller's deadline that of the handler. Both connections
// need the option.
//
// Each request with a timeout or a deadline carries the time that is left, in [TimeLeftHeader], so no
// clocks need agree. The time that it waits for a link, or for room in the queue, is taken off.
// [Conn.Handle] and service endpoints remove the header, and the handler's context ends that long after
// the request's arrival, or when the handler returns. A request that expires in the queue is skipped
// without a reply, and counted in [Health]. Pass the context on, and nested calls inherit it.
//
// A [Conn.Subscribe] callback, or a connection without the option, sees an ordinary header. JetStream's
// publishes, and requests to subjects that begin with $, never carry it. Use such a publish, and not a
// plain request, for a subject that a stream captures: the stream would store the header.
func PropagateDeadlines() Option { return set(func(o *Options) { o.PropagateDeadlines = true }) }

// withTimeLeft returns m, or a copy that says how long its caller waits.
func (nc *Conn) withTimeLeft(m *Msg, left time.Duration) *Msg {
	// Subjects such as $JS and $KV are the server's own.
	if !nc.opts.PropagateDeadlines || m == nil || strings.HasPrefix(m.Subject, "$") || !nc.info.Load().Headers {
		return m
	}
	header := make(Header, len(m.Header)+1)
	maps.Copy(header, m.Header)
	header.Set(TimeLeftHeader, strconv.FormatInt(max(left.Milliseconds(), 1), 10))
	return &Msg{Subject: m.Subject, Header: header, Data: m.Data}
}

func (nc *Conn) withDeadlineOf(ctx context.Context, m *Msg) *Msg {
	if nc.opts.PropagateDeadlines {
		if deadline, ok := ctx.Deadline(); ok {
			return nc.withTimeLeft(m, time.Until(deadline))
		}
	}
	return m
}

// takeDeadline turns the header of a request that has just arrived into its deadline.
// It removes the header, which would be wrong wherever the message were passed on.
func (s *Subscription) takeDeadline(m *Msg) {
	deadline := deadlineIn(m.Header)
	delete(m.Header, TimeLeftHeader)
	if deadline.IsZero() {
		return
	}
	if asker := s.callerOf(m); asker != nil {
		asker.deadline = deadline
	}
}

// deadlineIn counts the time that a header has left from now. Without one it returns zero.
func deadlineIn(header Header) time.Time {
	value := header.Get(TimeLeftHeader)
	if value == "" {
		return time.Time{}
	}
	left, err := strconv.ParseInt(value, 10, 64)
	if err != nil || left < 0 || left >= math.MaxInt64/int64(time.Millisecond) {
		return time.Time{}
	}
	return time.Now().Add(time.Duration(left) * time.Millisecond)
}
