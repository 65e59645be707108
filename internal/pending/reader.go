package pending

import (
	"context"
	"time"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/wait"
)

// A Reader is a queue that the engine reads itself, for a watcher, a follower or an object.
// A drain ends it with core.ErrConnectionDraining once the handlers have finished.
type Reader struct {
	QueueOf[core.Msg]
	BaseOwner
	conn    core.Conn
	subject string
	timers  wait.Timers
}

// NewReader returns a Reader that has yet to be opened.
func NewReader(conn core.Conn) *Reader {
	r := &Reader{conn: conn}
	r.Init(r, r)
	return r
}

// Next waits for a message until ctx ends.
func (r *Reader) Next(ctx context.Context) (*core.Msg, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	return r.QueueOf.Next(wait.Limit{Ctx: ctx})
}

// NextWithin waits for a message, or returns core.ErrTimeout.
func (r *Reader) NextWithin(timeout time.Duration) (*core.Msg, error) {
	return r.QueueOf.NextWithin(&r.timers, timeout)
}

// Register implements Owner.
func (r *Reader) Register(subject string) error {
	r.subject = subject
	return r.conn.Join(r, core.PhaseReads)
}

// Report implements Owner.
func (r *Reader) Report(err error) { r.conn.Report(core.ReadError{Subject: r.subject, Err: err}) }

// FinishedLocked implements Owner.
func (r *Reader) FinishedLocked() { r.conn.Leave(r) }

// Build implements Builder.
func (*Reader) Build(m, from *core.Msg) { *m = *from }

// Reply implements Builder.
func (*Reader) Reply(m *core.Msg) string { return m.Reply }

// ConnDraining implements core.Member.
func (r *Reader) ConnDraining() { r.Close(core.ErrConnectionDraining) }

// ConnClosed implements core.Member.
func (r *Reader) ConnClosed() { r.Close(core.ErrConnectionClosed) }
