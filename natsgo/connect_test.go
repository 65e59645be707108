package nats

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
)

// reportsOfAnOutage cuts a link that has swallowed a publish, and returns the
// subscription of each call of the handler.
func reportsOfAnOutage(t *testing.T, connect func(url string, cb ErrHandler) (*Conn, error)) (subs []*Subscription) {
	proxy := hawsertest.NewProxy(t, hawsertest.NewServer(t).URL())
	nc, err := connect(proxy.URL(), func(_ *Conn, sub *Subscription, _ error) { subs = append(subs, sub) })
	require.NoError(t, err)
	defer nc.Close()
	back := make(chan struct{})
	nc.SetReconnectHandler(func(*Conn) { close(back) })
	swallowed := proxy.DropNext(hawsertest.ToServer, func(f hawsertest.Frame) bool { return f.Op == "PING" })
	require.NoError(t, nc.Publish("a", nil))
	<-swallowed
	proxy.Cut()
	<-back
	return subs
}

func TestEveryWayToSetAHandlerGivesCompatibleErrors(t *testing.T) {
	withOptions := func(o Options) func(string, ErrHandler) (*Conn, error) {
		return func(url string, cb ErrHandler) (*Conn, error) {
			o.Url, o.AsyncErrorCB = url, cb
			return o.Connect()
		}
	}
	for name, connect := range map[string]func(string, ErrHandler) (*Conn, error){
		"option":            func(url string, cb ErrHandler) (*Conn, error) { return Connect(url, ErrorHandler(cb)) },
		"option for Hawser": func(url string, cb ErrHandler) (*Conn, error) { return hawser.Connect(url, ErrorHandler(cb)) },
		"GetDefaultOptions": withOptions(GetDefaultOptions()),
		"DefaultOptions":    withOptions(DefaultOptions),
		"literal":           withOptions(Options{AllowReconnect: true, MaxReconnect: -1}),
		"setter": func(url string, cb ErrHandler) (*Conn, error) {
			nc, err := Connect(url)
			nc.SetErrorHandler(cb)
			return nc, err
		},
	} {
		t.Run(name, func(t *testing.T) {
			subs := reportsOfAnOutage(t, connect)
			require.Len(t, subs, 1, "the loss, and not the link")
			require.NotNil(t, subs[0])
		})
	}
}

func TestHawsersOwnConnectionsKeepTheirErrors(t *testing.T) {
	for _, connect := range []func(string, ErrHandler) (*Conn, error){
		func(url string, cb ErrHandler) (*Conn, error) { return hawser.Connect(url, hawser.ErrorHandler(cb)) },
		func(url string, cb ErrHandler) (*Conn, error) {
			return Connect(url, ErrorHandler(cb), hawser.CompatibleErrors(false))
		},
	} {
		require.Equal(t, []*Subscription{nil, nil}, reportsOfAnOutage(t, connect))
	}
}
