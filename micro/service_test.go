package micro_test

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/micro"
)

func decode[T any](t *testing.T, m *hawser.Msg) (v T) {
	t.Helper()
	require.NoError(t, json.Unmarshal(m.Data, &v))
	return v
}

func TestEveryInstanceAnswersDiscovery(t *testing.T) {
	r := newRig(t)
	config := micro.Config{Description: "sells", Metadata: map[string]string{"zone": "a"}, Endpoint: &micro.EndpointConfig{Handler: echo}}
	svc := r.start(config)
	r.start(config)
	info := svc.Info()
	for _, verb := range []micro.Verb{micro.PingVerb, micro.InfoVerb, micro.StatsVerb} {
		for _, name := range []string{"", "shop"} {
			replies := r.send(must(micro.ControlSubject(verb, name, "")), 1).Await(t, 2)
			require.NotEqual(t, decode[micro.Ping](t, replies[0]).ID, decode[micro.Ping](t, replies[1]).ID)
		}
	}
	ask := func(verb micro.Verb) *hawser.Msg {
		return r.call(must(micro.ControlSubject(verb, "shop", info.ID)), "")
	}
	require.Equal(t, micro.Ping{ServiceIdentity: info.ServiceIdentity, Type: micro.PingResponseType}, decode[micro.Ping](t, ask(micro.PingVerb)))
	require.Equal(t, info, decode[micro.Info](t, ask(micro.InfoVerb)))
	require.Equal(t, svc.Stats(), decode[micro.Stats](t, ask(micro.StatsVerb)))
}

func TestQueueGroupsDecideHowManyInstancesAnswer(t *testing.T) {
	type opts = []micro.EndpointOpt
	own, none := micro.WithEndpointQueueGroup("own"), micro.WithEndpointQueueGroupDisabled()
	r := newRig(t)
	for name, c := range map[string]struct {
		config   micro.Config
		group    []micro.GroupOpt
		endpoint opts
		want     string
	}{
		"default":          {want: "q"},
		"service":          {config: micro.Config{QueueGroup: "s"}, want: "s"},
		"service-disabled": {config: micro.Config{QueueGroup: "s", QueueGroupDisabled: true}},
		"group":            {config: micro.Config{QueueGroupDisabled: true}, group: []micro.GroupOpt{micro.WithGroupQueueGroup("g")}, want: "g"},
		"group-disabled":   {group: []micro.GroupOpt{micro.WithGroupQueueGroupDisabled()}},
		"own":              {group: []micro.GroupOpt{micro.WithGroupQueueGroupDisabled()}, endpoint: opts{own}, want: "own"},
		"own-disabled":     {endpoint: opts{none, own}},
	} {
		instances := []*watched{r.start(c.config), r.start(c.config)}
		for _, svc := range instances {
			r.add(svc.AddGroup("outer", c.group...).AddGroup("").AddGroup("inner"), name, echo, c.endpoint...)
			require.Equal(t, c.want, svc.Info().Endpoints[0].QueueGroup, name)
		}
		r.send("outer.inner."+name, 1)
		handled := r.finish(instances[0])[0].NumRequests + r.finish(instances[1])[0].NumRequests
		require.Equal(t, map[bool]int{true: 2, false: 1}[c.want == ""], handled, name)
	}
}

func TestDefaultEndpointTakesItsWholeConfig(t *testing.T) {
	r, metadata := newRig(t), map[string]string{"k": "v"}
	svc := r.start(micro.Config{Endpoint: &micro.EndpointConfig{Subject: "x.y", Handler: echo, Metadata: metadata, QueueGroupDisabled: true}})
	require.Equal(t, []micro.EndpointInfo{{Name: "default", Subject: "x.y", Metadata: metadata}}, svc.Info().Endpoints)
	require.Equal(t, "hi", string(r.call("x.y", "hi").Data))
}

func TestMetadataIsCopiedInAndOut(t *testing.T) {
	r, given := newRig(t), map[string]string{"a": "1"}
	svc := r.start(micro.Config{Metadata: given})
	r.add(svc, "a", echo, micro.WithEndpointMetadataKey("gone", ""), micro.WithEndpointMetadata(given), micro.WithEndpointMetadataKey("b", "2"))
	clear(given)
	clear(svc.Info().Metadata)
	clear(svc.Info().Endpoints[0].Metadata)
	require.Equal(t, map[string]string{"a": "1"}, svc.Info().Metadata)
	require.Equal(t, map[string]string{"a": "1", "b": "2"}, svc.Info().Endpoints[0].Metadata)
}

func TestResetClearsTheCounts(t *testing.T) {
	r := newRig(t)
	svc := r.start(micro.Config{})
	r.add(svc, "a", micro.HandlerFunc(func(req micro.Request) { _ = req.Error("400", "no", nil) }))
	r.call("a", "")
	r.call("a", "")
	used, started := r.finish(svc)[0], svc.Stats().Started
	require.Equal(t, []int{2, 2}, []int{used.NumRequests, used.NumErrors})
	require.Equal(t, used.ProcessingTime/2, used.AverageProcessingTime)

	svc.Reset()
	require.Equal(t, &micro.EndpointStats{Name: "a", Subject: "a", QueueGroup: "q"}, svc.Stats().Endpoints[0])
	require.True(t, svc.Stats().Started.After(started))
}

func TestStatsDataThatDoesNotEncodeIsLeftOutAndReported(t *testing.T) {
	r := newRig(t)
	svc := r.start(micro.Config{StatsHandler: func(e *micro.Endpoint) any {
		if e.Name == "bad" {
			return make(chan int)
		}
		return e.Subject
	}})
	r.add(svc, "bad", echo)
	r.add(svc.AddGroup("g"), "good", echo)
	stats := decode[micro.Stats](t, r.call("$SRV.STATS", "")).Endpoints
	require.Nil(t, stats[0].Data)
	require.JSONEq(t, `"g.good"`, string(stats[1].Data))
	failure := svc.errors.Await(t, 1)[0]
	require.ErrorIs(t, failure, micro.ErrMarshalResponse)
	require.ErrorContains(t, failure, "endpoint bad")
}

func TestBadInputLeavesNothingBehind(t *testing.T) {
	r, done := newRig(t), new(testkit.Log[micro.Service])
	config := micro.Config{Name: "shop", Version: "1.0.0", DoneHandler: done.Add, Endpoint: &micro.EndpointConfig{Subject: "a..b", Handler: echo}}
	_, err := micro.AddService(nil, config)
	require.Equal(t, hawser.ErrInvalidConnection, err)
	_, err = micro.AddService(r.host.Conn, config)
	require.Equal(t, hawser.ErrBadSubject, err)
	require.Zero(t, r.host.NumSubscriptions())

	svc := r.start(micro.Config{})
	for _, h := range []micro.Handler{nil, micro.HandlerFunc(nil), micro.Func(nil)} {
		require.ErrorIs(t, svc.AddEndpoint("a", h), micro.ErrConfigValidation)
	}
	require.ErrorIs(t, svc.AddEndpoint("a", echo, micro.WithEndpointConcurrency(0)), micro.ErrConfigValidation)
	require.ErrorIs(t, svc.AddEndpoint("a", echo, micro.WithEndpointMiddleware(nil)), hawser.ErrInvalidArg)
	require.Empty(t, svc.Info().Endpoints)
	require.Equal(t, 9, r.host.NumSubscriptions())

	require.NoError(t, r.host.Shutdown(testkit.Context(t)))
	require.Empty(t, done.All())
}
