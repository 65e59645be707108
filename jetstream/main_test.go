package jetstream_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/jetstream"
)

func TestMain(m *testing.M) {
	goleak.VerifyTestMain(m)
}

// must returns v, and panics on an error in a step that is not under test.
func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func connect(t *testing.T, url string) *hawser.Conn {
	t.Helper()
	nc, err := hawser.Connect(url)
	require.NoError(t, err)
	t.Cleanup(nc.Close)
	return nc
}

// start runs a server with JetStream, and connects to it.
func start(t *testing.T, opts ...hawsertest.Option) (jetstream.JetStream, *hawsertest.Server) {
	t.Helper()
	server := hawsertest.NewServer(t, append(opts, hawsertest.JetStream())...)
	return must(jetstream.New(connect(t, server.URL()))), server
}

func orders() jetstream.StreamConfig {
	return jetstream.StreamConfig{Name: "ORDERS", Subjects: []string{"orders.>"}}
}

func requireCode(t *testing.T, want jetstream.ErrorCode, err error) {
	t.Helper()
	var refusal *jetstream.APIError
	require.ErrorAs(t, err, &refusal)
	require.Equal(t, want, refusal.ErrorCode, refusal.Description)
}

// errorOf drops the result of a call that is meant to fail.
func errorOf[T any](_ T, err error) error { return err }

// filledOrders creates a stream with a message on "orders.<key>" for each key,
// which is also its data.
func filledOrders(t *testing.T, js jetstream.JetStream, cfg jetstream.StreamConfig, keys ...string) jetstream.Stream {
	t.Helper()
	s := must(js.CreateStream(t.Context(), cfg))
	for _, key := range keys {
		must(js.Publish(t.Context(), "orders."+key, []byte(key)))
	}
	return s
}

// allowRecreating makes it safe to create a stream right after deleting one.
// Server 2.10 removes an account's empty folder in the background, which can
// take the new stream's along, so this keeps the folder in use.
func allowRecreating(t *testing.T, js jetstream.JetStream) {
	t.Helper()
	must(js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "BYSTANDER"}))
}
