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
