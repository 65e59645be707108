package publish

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/wire"
)

// muteConn has a healthy link to a stream that describes itself and acknowledges nothing.
type muteConn struct{ clockConn }

func (muteConn) NewInbox() string                { return "inbox" }
func (muteConn) MaxPayload() int64               { return 0 }
func (muteConn) Reconnects() uint64              { return 0 }
func (muteConn) Link() core.Link                 { return core.Link{Up: true} }
func (muteConn) Report(error)                    {}
func (muteConn) RoundTrip(context.Context) error { return nil }
func (muteConn) Send(wire.Pub) error             { return nil }

func (muteConn) Subscribe(string, string, bool, core.Receiver) (core.Inbox, error) { return nil, nil }

func (muteConn) Request(context.Context, core.Msg, core.CallOptions) (core.Msg, error) {
	return core.Msg{Data: []byte(`{"config":{"name":"S","subjects":["s"]}}`)}, nil
}

func (muteConn) LossError(unconfirmed, unsent []core.Msg, _ error) error {
	return handedBack{len(unconfirmed), len(unsent)}
}

type handedBack struct{ unconfirmed, unsent int }

func (handedBack) Error() string { return "handed back" }

func TestBulkGivesAllUpWhenSingleAcksStayAway(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		errs := *errs
		errs.NoStreamResponse = errors.New("no response")
		b, err := NewBulk(ctx, api.New(muteConn{}, "", &errs), "S", DefaultBulkBytes)
		require.NoError(t, err)
		defer b.cancel()
		began := time.Now()
		for range 100 {
			require.NoError(t, b.Publish(ctx, "s", nil, nil))
		}
		err = b.Flush(ctx)
		require.Equal(t, 15*time.Second, time.Since(began))
		require.Equal(t, handedBack{unconfirmed: 3, unsent: 97}, err)
	})
}
