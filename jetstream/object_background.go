package jetstream

import (
	"context"
	"fmt"
	"time"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/internal/bridge"
)

// How long a call still waits for its work once its context has ended.
const (
	cancelGrace   = time.Second           // a program that is interrupted exits next
	deadlineGrace = 20 * time.Millisecond // for work that ends with the context
)

// outlive runs work that must not stop halfway, and waits for it until ctx ends.
// After that it goes on, a drain waits for it, and its error goes to the ErrorHandler.
func (js *client) outlive(ctx context.Context, work func() error) (finished bool, _ error) {
	member := new(backgroundWork)
	_ = js.port.Join(member, bridge.Reads) // if the connection is ending already, the work's requests say so
	result, abandoned := make(chan error), make(chan struct{})
	js.port.Go(func() {
		defer js.port.Leave(member)
		err := error(ErrObjectOutcomeUnknown) // if a ClientTrace ends the goroutine
		defer func() {
			select {
			case result <- err:
			case <-abandoned:
				if err != nil && err != ctx.Err() {
					js.port.Report(err)
				}
			}
		}()
		err = work()
	})

	select {
	case err := <-result:
		return true, err
	case <-ctx.Done():
	}
	grace := cancelGrace
	if deadline, ok := ctx.Deadline(); ok {
		grace = max(min(grace, time.Until(deadline)), deadlineGrace)
	}
	select {
	case err := <-result:
		return true, err
	case <-time.After(grace):
		close(abandoned)
		return false, nil
	}
}

// write is outlive for work whose result is that of the call.
func (s *objectStore) write(ctx context.Context, work func() error) error {
	switch {
	case ctx == nil:
		return hawser.ErrInvalidContext
	case ctx.Err() != nil:
		return ctx.Err()
	}
	if finished, err := s.js.outlive(ctx, work); finished {
		return err
	}
	return outcomeUnknown(ctx.Err())
}

func outcomeUnknown(cause error) error { return fmt.Errorf("%w: %w", ErrObjectOutcomeUnknown, cause) }

// backgroundWork is a member of the connection that needs no telling: its
// requests fail once that has closed. It has a size, so that each is distinct.
type backgroundWork struct{ _ byte }

func (*backgroundWork) ConnDraining() {}
func (*backgroundWork) ConnClosed()   {}
