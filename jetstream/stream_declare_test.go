package jetstream_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
)

func TestInstancesThatStartTogetherDeclareTheSameThings(t *testing.T) {
	t.Parallel()
	cluster := hawsertest.NewCluster(t, 3, hawsertest.JetStream())
	var instances []jetstream.JetStream
	for _, server := range cluster.Servers() {
		instances = append(instances, must(jetstream.New(connect(t, server.URL()))))
	}
	must(instances[0].CreateStream(testkit.Context(t), jetstream.StreamConfig{Name: "S", Replicas: 3}))
	for kind, declare := range map[string]func(ctx context.Context, js jetstream.JetStream, name string, instance int) error{
		"stream": func(ctx context.Context, js jetstream.JetStream, name string, _ int) error {
			return errorOf(js.CreateOrUpdateStream(ctx, jetstream.StreamConfig{Name: name, Replicas: 3}))
		},
		"differing": func(ctx context.Context, js jetstream.JetStream, name string, instance int) error {
			return errorOf(js.CreateOrUpdateStream(ctx, jetstream.StreamConfig{Name: name, Replicas: 3, Description: fmt.Sprint(instance)}))
		},
		"bucket": func(ctx context.Context, js jetstream.JetStream, name string, _ int) error {
			return errorOf(js.CreateOrUpdateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: name, Replicas: 3}))
		},
		"store": func(ctx context.Context, js jetstream.JetStream, name string, _ int) error {
			return errorOf(js.CreateOrUpdateObjectStore(ctx, jetstream.ObjectStoreConfig{Bucket: name, Replicas: 3}))
		},
		"consumer": func(ctx context.Context, js jetstream.JetStream, name string, _ int) error {
			return errorOf(js.CreateOrUpdateConsumer(ctx, "S", jetstream.ConsumerConfig{Durable: name}))
		},
	} {
		for round, apart := range []time.Duration{0, time.Millisecond, 5 * time.Millisecond} {
			name := fmt.Sprint(kind, round)
			var wg sync.WaitGroup
			for i, js := range instances {
				wg.Go(func() {
					time.Sleep(time.Duration(i) * apart)
					assert.NoError(t, declare(context.Background(), js, name, i), "%s on instance %d", name, i)
				})
			}
			wg.Wait()
		}
	}
}

func TestCreateOrUpdateStreamNeedsNoRightBeyondTheOneItUses(t *testing.T) {
	t.Parallel()
	server := hawsertest.NewServer(t, hawsertest.JetStream(), hawsertest.Config(`authorization { users: [
		{user: blind, password: p, permissions: {publish: {deny: "$JS.API.STREAM.INFO.>"}}},
		{user: updater, password: p, permissions: {publish: {allow: "$JS.API.STREAM.UPDATE.>"}}}] }`))
	declare := func(user, name, description string) error {
		js := must(jetstream.New(testkit.Connect(t, server.URL(), hawser.UserInfo(user, "p")).Conn))
		s, err := js.CreateOrUpdateStream(t.Context(), jetstream.StreamConfig{Name: name, Description: description})
		if err == nil {
			require.Equal(t, description, s.CachedInfo().Config.Description)
		}
		return err
	}
	require.NoError(t, declare("blind", "S", "created"))
	require.NoError(t, declare("blind", "S", "updated"))
	require.NoError(t, declare("updater", "S", "again"))
	require.ErrorIs(t, declare("updater", "NEW", ""), hawser.ErrPermissionViolation)
}
