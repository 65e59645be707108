package api

import (
	"context"

	"github.com/hawser/hawser/internal/core"
)

// ConfirmAck sends body to an ack subject, and waits for the consumer's reply. Like a plain
// ack, it does not pass through the middleware.
func (c *Client) ConfirmAck(ctx context.Context, subject string, body []byte, origin core.Origin) error {
	result := make(chan error, 1)
	opts := core.CallOptions{Origin: origin, Borrows: true}
	call, err := c.Conn.Start(ctx, core.Msg{Subject: subject, Data: body}, opts, func(_ core.Msg, err error) { result <- err })
	if err != nil {
		return err
	}
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		call.Cancel()
		return ctx.Err()
	}
}
