package nats

import (
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/hawser/hawser/hawsertest"
)

// What these share with nats.go is tested in compat.

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func connect(t *testing.T, opts ...Option) *EncodedConn {
	nc, err := Connect(hawsertest.NewServer(t).URL(), opts...)
	require.NoError(t, err)
	t.Cleanup(nc.Close)
	c, err := NewEncodedConn(nc, JSON_ENCODER)
	require.NoError(t, err)
	return c
}

func TestHandlersAndChannelsThatCannotWorkAreRefused(t *testing.T) {
	c := connect(t)
	for _, handler := range []Handler{7, (func(int))(nil), func(int, int) {}, func(_, _, _ string, _ int) {}} {
		_, err := c.Subscribe("a", handler)
		require.ErrorContains(t, err, "Handler")
	}
	require.Equal(t, ErrChanArg, c.BindSendChan("a", make(chan<- int)))
	for _, channel := range []any{nil, (chan int)(nil), make(<-chan int)} {
		_, err := c.BindRecvChan("a", channel)
		require.Equal(t, ErrChanArg, err)
	}
}

func TestASendingChannelOutlastsABadValue(t *testing.T) {
	reports := make(chan error, 1)
	c := connect(t, ErrorHandler(func(_ *Conn, _ *Subscription, err error) { reports <- err }))
	in, out := make(chan int), make(chan any)
	defer close(out)
	_, err := c.BindRecvChan("a", in)
	require.NoError(t, err)
	require.NoError(t, c.BindSendChan("a", out))
	out <- func() {}
	out <- 7
	require.Equal(t, 7, <-in)
	require.ErrorContains(t, <-reports, "unsupported type")
}

func TestAFullReceivingChannelLetsGoWhenTheConnectionCloses(t *testing.T) {
	c, in, ended := connect(t), make(chan int), make(chan string)
	sub, err := c.BindRecvChan("a", in)
	require.NoError(t, err)
	sub.SetClosedHandler(func(subject string) { ended <- subject })
	for i := range 3 {
		require.NoError(t, c.Publish("a", i))
	}
	require.Equal(t, 0, <-in)
	require.NoError(t, c.Flush())
	c.Close()
	require.Equal(t, "a", <-ended)
}
