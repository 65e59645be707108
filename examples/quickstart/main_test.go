package main

import (
	"log"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/jetstream"
)

func TestMain(m *testing.M) {
	goleak.VerifyTestMain(m)
}

func TestOrdersOutlastTheRestart(t *testing.T) {
	output := capture(t)
	require.NoError(t, run("", 5000))
	require.Contains(t, output.String(), "requests answered: 50, reconnects: 1\n")
	require.Contains(t, output.String(), "orders stored: 5000, received: 5000, missed: 0, repeated: 0, out of order: 0\n")
}

func TestUsersServerIsLeftAsItWas(t *testing.T) {
	output := capture(t)
	server := hawsertest.NewServer(t, hawsertest.JetStream())
	nc, err := hawser.Connect(server.URL(), hawser.Timeout(time.Minute))
	require.NoError(t, err)
	defer nc.Close()
	js, err := jetstream.New(nc)
	require.NoError(t, err)
	theirs := jetstream.StreamConfig{Name: "ORDERS", Subjects: []string{"orders", "orders.>"}}
	_, err = js.CreateStream(t.Context(), theirs)
	require.NoError(t, err)

	require.NoError(t, run(server.URL(), 500))
	require.NoError(t, run(server.URL(), 500))
	require.NotContains(t, output.String(), "left behind")

	require.Zero(t, nc.Stats().Reconnects)
	names, err := nc.RequestWithContext(t.Context(), "$JS.API.STREAM.NAMES", nil)
	require.NoError(t, err)
	require.Contains(t, string(names.Data), `"streams":["ORDERS"]`)
	stream, err := js.CreateStream(t.Context(), theirs)
	require.NoError(t, err)
	require.Zero(t, stream.CachedInfo().State.LastSeq)
}

func TestAuditFindsEachFault(t *testing.T) {
	a, b := entry{1, "a"}, entry{2, "b"}
	for _, test := range []struct {
		received []entry
		want     string
	}{
		{[]entry{a}, "missed: 1, repeated: 0, out of order: 0"},
		{[]entry{a, b, b}, "missed: 0, repeated: 1, out of order: 0"},
		{[]entry{b, a}, "missed: 0, repeated: 0, out of order: 1"},
		{[]entry{{1, "b"}, {2, "a"}}, "missed: 2, repeated: 0, out of order: 0"},
	} {
		output := capture(t)
		book := &ledger{stored: []entry{a, b}, received: test.received}
		require.Error(t, book.audit())
		require.Contains(t, output.String(), test.want)
	}
}

// A transcript collects the log, which callbacks write to as well.
type transcript struct {
	mu   sync.Mutex
	text strings.Builder
}

func capture(t *testing.T) *transcript {
	output := new(transcript)
	log.SetOutput(output)
	t.Cleanup(func() { log.SetOutput(os.Stderr) })
	return output
}

func (tr *transcript) Write(p []byte) (int, error) {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	return tr.text.Write(p)
}

func (tr *transcript) String() string {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	return tr.text.String()
}
