package hawser

import (
	"bytes"
	"fmt"

	"github.com/hawser/hawser/internal/wire"
)

// LossError goes to the ErrorHandler when publishes may not have reached the
// server. The messages are in the order of publication and belong to the
// receiver, who can log them or pass them to [Conn.PublishMsg].
//
// Requests never appear here, since their callers get an error of their own.
type LossError struct {
	Unconfirmed []*Msg // written to a link that then died: may or may not have arrived
	Unsent      []*Msg // certainly did not arrive
	Err         error  // the cause

	size int // roughly the memory held
}

func (e *LossError) Error() string {
	return fmt.Sprintf("nats: publishes lost (%d unconfirmed, %d unsent): %v", len(e.Unconfirmed), len(e.Unsent), e.Err)
}

// Unwrap returns the cause.
func (e *LossError) Unwrap() error { return e.Err }

func (e *LossError) count() int { return len(e.Unconfirmed) + len(e.Unsent) }

func (e *LossError) add(f *wire.Frame, mayHaveArrived bool) {
	m := &Msg{Subject: string(f.Subject), Reply: string(f.Reply), Data: bytes.Clone(f.Data)}
	if len(f.Header) > 0 {
		m.Header, _, _ = wire.DecodeHeader(string(f.Header)) // our own encoding
	}
	e.size += len(f.Raw) + msgOverhead
	if mayHaveArrived {
		e.Unconfirmed = append(e.Unconfirmed, m)
	} else {
		e.Unsent = append(e.Unsent, m)
	}
}
