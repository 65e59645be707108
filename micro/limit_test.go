package micro_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/micro"
)

func TestEndpointBeyondMaxSubscriptionsIsReported(t *testing.T) {
	server := hawsertest.NewServer(t, hawsertest.Config("max_subscriptions: 10")) // discovery takes nine
	r := &rig{t, server, testkit.Connect(t, server.URL()), testkit.Connect(t, server.URL())}
	svc := r.start(micro.Config{})
	r.add(svc, "fits", echo)
	r.add(svc, "extra", echo)

	failure := svc.errors.Await(t, 1)[0]
	require.ErrorIs(t, failure, hawser.ErrMaxSubscriptionsExceeded)
	require.Equal(t, "extra", failure.Subject)
	require.Equal(t, "hi", string(r.call("fits", "hi").Data))
	stats := r.finish(svc)
	require.Equal(t, []int{0, 1}, []int{stats[0].NumErrors, stats[1].NumErrors})
}

func TestDiscoveryComesBackWhenThereIsRoom(t *testing.T) {
	server := hawsertest.NewServer(t, hawsertest.Config("max_subscriptions: 9"))
	r := &rig{t, server, testkit.Connect(t, server.URL()), testkit.Connect(t, server.URL())}
	other, err := r.host.SubscribeSync("other")
	require.NoError(t, err)
	svc := r.start(micro.Config{})
	refusal := svc.errors.Await(t, 1)[0]
	require.ErrorIs(t, refusal, hawser.ErrMaxSubscriptionsExceeded)

	require.NoError(t, other.Unsubscribe())
	require.Eventually(t, func() bool {
		_, err := r.caller.Request(refusal.Subject, nil, time.Second)
		return err == nil
	}, 10*time.Second, 50*time.Millisecond)
}
