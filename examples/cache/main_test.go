package main

import (
	"log"
	"os"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestEachRunResumesOrRebuilds(t *testing.T) {
	output, err := os.Create(filepath.Join(t.TempDir(), "output"))
	require.NoError(t, err)
	defer output.Close()
	log.SetOutput(output)
	defer log.SetOutput(os.Stderr)

	require.NoError(t, run(""))
	text, err := os.ReadFile(output.Name())
	require.NoError(t, err)
	require.Equal(t, []string{
		"rebuilding", "map[rope:5 sail:80]",
		"resuming at sequence 3", "map[rope:6 sail:80]",
		"resuming at sequence 4", "rebuilding", "map[flag:3 oar:21]",
		"rebuilding", "map[mast:400]",
	}, regexp.MustCompile(`rebuilding|resuming.*|map\[.*`).FindAllString(string(text), -1))
}

func TestStreamReplacedUnderARunningCache(t *testing.T) {
	ctx, server := testkit.Context(t), hawsertest.NewServer(t, hawsertest.JetStream())
	nc := testkit.Connect(t, server.URL())
	js, err := jetstream.New(nc.Conn)
	require.NoError(t, err)
	d := demo{js, "S", filepath.Join(t.TempDir(), "cache.json")}
	stream, err := d.store(ctx, "a=1 b=2")
	require.NoError(t, err)
	c, err := load(d.path)
	require.NoError(t, err)
	_, err = c.follow(ctx, nc.Conn, stream)
	require.NoError(t, err)
	require.NoError(t, c.await(ctx, "S.b", "2"))

	d.deleteStream(ctx)
	replaced, err := d.store(ctx, "c=3")
	require.NoError(t, err)
	require.NoError(t, server.Restart()) // sooner than two missed heartbeats
	require.NoError(t, c.await(ctx, "S.c", "3"))
	require.Equal(t, state{Next: 2, Stored: replaced.State.LastTime.Local(), Values: map[string]string{"S.c": "3"}}, c.state)
}

func TestSavedStateKnowsItsStreamByTheMessages(t *testing.T) {
	at := func(second int64) time.Time { return time.Unix(second, 0) }
	saved := state{Next: 6, Stored: at(105)}
	stream := func(created, firstTime int64, last uint64) *jetstream.StreamInfo {
		return &jetstream.StreamInfo{Created: at(created), State: jetstream.StreamState{Msgs: last, FirstSeq: 1, FirstTime: at(firstTime), LastSeq: last}}
	}
	require.True(t, saved.continuesIn(stream(500, 101, 9)), "a restart has changed the creation time")
	require.False(t, saved.continuesIn(stream(100, 501, 9)), "it has started over with the same one")
	require.False(t, saved.continuesIn(stream(100, 101, 3)), "it has lost its tail")
}
