package jetstream_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
)

// One client loses its link with the leader, and the other only its answers.
func TestObjectTransfersMeetTheLeadersDeath(t *testing.T) {
	t.Parallel()
	cluster, ctx := hawsertest.NewCluster(t, 3, hawsertest.JetStream()), testkit.Context(t)
	js := must(jetstream.New(testkit.Connect(t, cluster.URL()).Conn))
	must(js.CreateObjectStore(ctx, jetstream.ObjectStoreConfig{Bucket: "files", Replicas: 3}))
	stream := must(js.Stream(ctx, "OBJ_files"))
	leader := cluster.Server(stream.CachedInfo().Cluster.Leader)
	follower := cluster.Server(stream.CachedInfo().Cluster.Replicas[0].Name)

	type client struct {
		store           jetstream.ObjectStore
		reading         jetstream.ObjectResult
		read            []byte
		readErr, putErr error
	}
	old, fresh := noise(1, 6<<20), noise(2, 6<<20) // more than either window
	clients := map[string]*client{leader.Name(): {}, follower.Name(): {}}
	for name, c := range clients {
		c.store = must(must(jetstream.New(testkit.Connect(t, cluster.Server(name).URL()).Conn)).ObjectStore(ctx, "files"))
		must(c.store.PutBytes(ctx, name, old))
	}
	must(clients[leader.Name()].store.PutBytes(ctx, "read", old))

	var midway, transfers sync.WaitGroup
	killed := make(chan struct{})
	for name, c := range clients {
		c.reading = must(c.store.Get(ctx, "read"))
		midway.Add(1)
		arrive := sync.OnceFunc(midway.Done)
		transfers.Go(func() {
			defer arrive()
			_, c.putErr = c.store.PutBytes(jetstream.WithObjectProgress(ctx, func(_, _ uint64) {
				arrive()
				<-killed
			}), name, fresh)
		})
		transfers.Go(func() {
			<-killed
			c.read, c.readErr = io.ReadAll(c.reading)
		})
	}
	midway.Wait()
	err := leader.Kill()
	close(killed)
	transfers.Wait()
	require.NoError(t, err)
	require.NoError(t, ctx.Err(), "a transfer hung")

	for name, c := range clients {
		t.Logf("on %s: put: %v; read: %v", name, c.putErr, c.readErr)
		if c.readErr == nil {
			require.True(t, bytes.Equal(old, c.read))
		} else {
			require.ErrorIs(t, c.readErr, hawser.ErrTimeout)
			require.True(t, bytes.HasPrefix(old, c.read))
		}
		require.True(t, c.putErr == nil || hawser.Retryable(c.putErr), "%v", c.putErr)

		var stored []byte
		testkit.Eventually(t, "the bucket can be read again", func() bool {
			stored, err = c.store.GetBytes(context.Background(), name)
			require.True(t, err == nil || hawser.Retryable(err), "%v", err)
			return err == nil
		})
		switch {
		case c.putErr == nil:
			require.True(t, bytes.Equal(fresh, stored))
		case errors.Is(c.putErr, jetstream.ErrObjectOutcomeUnknown):
			require.True(t, bytes.Equal(fresh, stored) || bytes.Equal(old, stored))
		default:
			require.True(t, bytes.Equal(old, stored))
		}
	}

	ctx = testkit.Context(t)
	// Chunks that no info names are left only where an error has said so.
	held := must(stream.Info(ctx, jetstream.WithSubjectFilter("$O.files.C.>"))).State.Subjects
	for _, name := range []string{"read", leader.Name(), follower.Name()} {
		delete(held, "$O.files.C."+must(clients[follower.Name()].store.GetInfo(ctx, name)).NUID)
	}
	if failures := errors.Join(clients[leader.Name()].putErr, clients[follower.Name()].putErr); !errors.Is(failures, jetstream.ErrObjectOutcomeUnknown) {
		for subject := range held {
			require.ErrorContains(t, failures, subject)
		}
	}
}

func TestObjectPutOutlastsAClusterThatHasYetToLearnOfTheBucket(t *testing.T) {
	t.Parallel()
	ctx, server := testkit.Context(t), hawsertest.NewCluster(t, 3, hawsertest.JetStream()).Servers()[0]
	proxy := hawsertest.NewProxy(t, server.URL())
	store := must(must(jetstream.New(testkit.Connect(t, proxy.URL()).Conn)).CreateObjectStore(ctx, jetstream.ObjectStoreConfig{Bucket: "o"}))
	asked := proxy.DropNext(hawsertest.ToServer, func(f hawsertest.Frame) bool { return f.Subject == "$JS.API.STREAM.MSG.GET.OBJ_o" })
	stored := make(chan error)
	go func() { stored <- failure(store.PutString(ctx, "name", "data")) }()
	const early = `{"error":{"code":404,"err_code":10059,"description":"stream not found"}}`
	require.NoError(t, testkit.Connect(t, server.URL()).Publish(testkit.Receive(t, asked).Reply, []byte(early)))
	require.NoError(t, testkit.Receive(t, stored))
}
