package publish

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/wire"
)

// farConn has a healthy stream, which may be further away than the end of its link.
type farConn struct {
	muteConn
	link, stream time.Duration // round trips
	fast         bool
	to           core.Receiver
	frames       int
}

func (c *farConn) Link() core.Link { return core.Link{Up: true, RTT: c.link} }

func (c *farConn) RoundTrip(context.Context) error {
	time.Sleep(c.link)
	return nil
}

func (c *farConn) Subscribe(_, _ string, _ bool, to core.Receiver) (core.Inbox, error) {
	c.to = to
	return nil, nil
}

func (c *farConn) Request(context.Context, core.Msg, core.CallOptions) (core.Msg, error) {
	time.Sleep(c.stream)
	return core.Msg{Data: fmt.Appendf(nil, `{"config":{"name":"S","subjects":["s"],"allow_batched":%t}}`, c.fast)}, nil
}

func (c *farConn) Send(p wire.Pub) error {
	c.frames++
	number, op, _ := strings.Cut(string(p.Token), ".")
	sequence, _ := strconv.Atoi(number)
	var body string
	switch {
	case !c.fast:
		body = `{"stream":"S","seq":1}`
	case op[0] == opCommit:
		body = fmt.Sprintf(`{"stream":"S","batch":"b","count":%d}`, sequence)
	case op[0] == opStart || sequence%maxFlow == 0:
		body = fmt.Sprintf(`{"type":"ack","seq":%d,"msgs":%d}`, sequence/maxFlow*maxFlow, maxFlow)
	default:
		return nil
	}
	reply := core.Msg{Subject: p.Reply + string(p.Token), Data: []byte(body)}
	time.AfterFunc(c.stream, func() { c.to.Receive([]core.Msg{reply}) })
	return nil
}

func TestBulkTakesTwoRoundTripsAtAnyDistance(t *testing.T) {
	for _, rtt := range []time.Duration{time.Millisecond, 240 * time.Millisecond, 600 * time.Millisecond, 3 * time.Second} {
		for _, conn := range []*farConn{
			{link: rtt, stream: rtt, fast: true}, {link: rtt, stream: rtt}, {stream: rtt, fast: true}, {stream: rtt},
		} {
			synctest.Test(t, func(t *testing.T) {
				b, err := NewBulk(t.Context(), api.New(conn, "", errs), "S", DefaultBulkBytes)
				require.NoError(t, err)
				began := time.Now()
				for range 2000 {
					require.NoError(t, b.Publish(t.Context(), "s", nil, nil))
				}
				require.NoError(t, b.Flush(t.Context()))
				require.Equal(t, 2*rtt, time.Since(began), "%+v", conn)
				time.Sleep(time.Minute) // until watch has ended
				b.cancel()
				require.Equal(t, 2000, conn.frames)
			})
		}
	}
}
