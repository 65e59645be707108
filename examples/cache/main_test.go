package main

import (
	"log"
	"os"
	"path/filepath"
	"regexp"
	"testing"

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
	_, err = d.store(ctx, "c=3")
	require.NoError(t, err)
	require.NoError(t, server.Restart()) // sooner than two missed heartbeats
	require.NoError(t, c.await(ctx, "S.c", "3"))
	require.Equal(t, state{Created: stream.Created, Next: 2, Values: map[string]string{"S.c": "3"}}, c.state)
}
