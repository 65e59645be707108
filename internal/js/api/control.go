package api

import (
	"cmp"
	"context"
	"time"

	"github.com/hawser/hawser/internal/core"
)

// control makes a call on a consumer that is newer than server 2.10, and that may get no
// answer. So explain runs beside it, and its error ends the call.
func control[Reply, Request any](ctx context.Context, c *Client, endpoint, stream, name string, request Request, explain func(context.Context) error) (*Reply, error) {
	endpoint, err := c.consumerEndpoint(endpoint, stream, name)
	switch {
	case err != nil:
		return nil, err
	case ctx == nil:
		return nil, core.ErrInvalidContext
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	explanation := Beside(func() (struct{}, error) {
		err := explain(ctx)
		if err != nil {
			cancel()
		}
		return struct{}{}, err
	})
	defer explanation.Abandon()
	reply, err := Call[Reply](ctx, c, endpoint, request)
	if err == nil {
		return reply, nil
	}
	_, cause := explanation.Wait()
	return nil, cmp.Or(cause, err)
}

// PauseConsumer holds deliveries back until a time, or with the zero time resumes them.
func PauseConsumer[Reply any](ctx context.Context, c *Client, method, stream, name string, until time.Time) (*Reply, error) {
	request := struct {
		Until time.Time `json:"pause_until,omitzero"`
	}{until}
	reply, err := control[Reply](ctx, c, consumerPause, stream, name, request, func(ctx context.Context) error {
		return c.checkSupported(ctx, Requirement{method, Release2_11})
	})
	return reply, Bare(err, c.Err.ConsumerNotFound)
}

// UnpinConsumer takes a priority group's pin from the client that holds it.
func (c *Client) UnpinConsumer(ctx context.Context, stream, name, group string) error {
	_, err := control[struct{}](ctx, c, consumerUnpin, stream, name, map[string]string{"group": group}, func(ctx context.Context) error {
		return c.checkSupported(ctx, Requirement{"UnpinConsumer", Release2_11})
	})
	return Bare(err, c.Err.ConsumerNotFound)
}

// ResetConsumer starts delivery again at a sequence, or with 0 at the ack floor.
func ResetConsumer[Reply any](ctx context.Context, c *Client, stream, name string, sequence uint64) (*Reply, error) {
	request := struct {
		Sequence uint64 `json:"seq,omitempty"`
	}{sequence}
	info, err := control[ConsumerInfo](ctx, c, consumerReset, stream, name, request, func(ctx context.Context) error {
		if err := c.checkSupported(ctx, Requirement{"ResetConsumer", Release2_14}); err != nil {
			return err
		}
		// The consumer itself answers a reset, so a missing one would mean a timeout.
		ctx, cancel := c.BoundToHalf(ctx)
		defer cancel()
		if _, err := c.Unreported().ConsumerInfo(ctx, stream, name); c.Err.IsConsumerGone(err) {
			return err
		}
		return nil
	})
	switch {
	case err != nil:
		return nil, Bare(err, c.Err.ConsumerInvalidReset)
	case info.Name == "":
		return nil, c.Err.ConsumerResetResponseEmpty
	}
	return Decode[Reply](c.Err, info.JSON)
}
