package compat_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	theirs "github.com/nats-io/nats.go/micro"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
	ours "github.com/hawser/hawser/micro"
)

// microRequest is what the Requests of both libraries have in common.
type microRequest[Opt any] interface {
	Respond([]byte, ...Opt) error
	RespondJSON(any, ...Opt) error
	Error(code, description string, data []byte, opts ...Opt) error
	Data() []byte
	Subject() string
	Reply() string
}

var microCases = []string{"echo", "json", "headers", "error", "error-headers", "no-code", "no-description", "unencodable", "too-big", "error-too-big"}

// serveMicroCase answers as the payload says. A reply that fails is followed
// by one with the text of its error.
func serveMicroCase[Opt any](req microRequest[Opt], headers Opt) {
	var err error
	switch string(req.Data()) {
	case "echo":
		err = req.Respond(fmt.Append(nil, req.Subject(), req.Reply() != ""))
	case "json":
		err = req.RespondJSON(map[string]string{"text": "<é>"})
	case "headers":
		err = req.Respond(nil, headers)
	case "error":
		err = req.Error("409", "two\r\nlines", []byte("detail"))
	case "error-headers":
		err = req.Error("TEAPOT", "short", nil, headers)
	case "no-code":
		err = req.Error("", "description", nil)
	case "no-description":
		err = req.Error("400", "", nil)
	case "unencodable":
		err = req.RespondJSON(make(chan int))
	case "too-big":
		err = req.Respond(make([]byte, 2<<20))
	case "error-too-big":
		err = req.Error("400", "big", make([]byte, 2<<20))
	}
	if err != nil {
		_ = req.Respond([]byte(err.Error())) // the caller notices
	}
}

func startTheirShop(t *testing.T, url string) {
	nc, err := nats.Connect(url)
	require.NoError(t, err)
	t.Cleanup(nc.Close)
	h := theirs.HandlerFunc(func(req theirs.Request) {
		serveMicroCase(req, theirs.WithHeaders(theirs.Headers{"First": {req.Headers().Get("Tag")}, "All": req.Headers().Values("Tag")}))
	})
	svc, err := theirs.AddService(nc, theirs.Config{
		Name: "shop", Version: "1.2.3-rc.1+7", Description: "sells rope", Metadata: map[string]string{"zone": "a"},
		Endpoint:     &theirs.EndpointConfig{Subject: "shop", Handler: h},
		StatsHandler: func(e *theirs.Endpoint) any { return []string{e.Name, e.Subject, e.QueueGroup} },
	})
	require.NoError(t, err)
	g := svc.AddGroup("v1", theirs.WithGroupQueueGroup("g"))
	require.NoError(t, errors.Join(
		g.AddEndpoint("cases", h, theirs.WithEndpointSubject("case.*"), theirs.WithEndpointMetadataKey("k", "v")),
		g.AddEndpoint("own", h, theirs.WithEndpointQueueGroup("own"), theirs.WithEndpointMetadata(map[string]string{})),
		g.AddEndpoint("all", h, theirs.WithEndpointQueueGroupDisabled(), theirs.WithEndpointPendingLimits(5, -1)),
		g.AddGroup("deep", theirs.WithGroupQueueGroupDisabled()).AddEndpoint("down", h),
	))
	_, err = theirs.AddService(nc, theirs.Config{Name: "bare", Version: "0.0.0"})
	require.NoError(t, errors.Join(err, nc.Flush()))
}

func startOurShop(t *testing.T, url string) {
	nc := testkit.Connect(t, url).Conn
	h := ours.HandlerFunc(func(req ours.Request) {
		serveMicroCase(req, ours.WithHeaders(ours.Headers{"First": {req.Headers().Get("Tag")}, "All": req.Headers().Values("Tag")}))
	})
	svc, err := ours.AddService(nc, ours.Config{
		Name: "shop", Version: "1.2.3-rc.1+7", Description: "sells rope", Metadata: map[string]string{"zone": "a"},
		Endpoint:     &ours.EndpointConfig{Subject: "shop", Handler: h},
		StatsHandler: func(e *ours.Endpoint) any { return []string{e.Name, e.Subject, e.QueueGroup} },
	})
	require.NoError(t, err)
	g := svc.AddGroup("v1", ours.WithGroupQueueGroup("g"))
	require.NoError(t, errors.Join(
		g.AddEndpoint("cases", h, ours.WithEndpointSubject("case.*"), ours.WithEndpointMetadataKey("k", "v")),
		g.AddEndpoint("own", h, ours.WithEndpointQueueGroup("own"), ours.WithEndpointMetadata(map[string]string{})),
		g.AddEndpoint("all", h, ours.WithEndpointQueueGroupDisabled(), ours.WithEndpointPendingLimits(5, -1)),
		g.AddGroup("deep", ours.WithGroupQueueGroupDisabled()).AddEndpoint("down", h),
	))
	_, err = ours.AddService(nc, ours.Config{Name: "bare", Version: "0.0.0"})
	require.NoError(t, errors.Join(err, nc.Flush()))
}

// microVarying matches the fields that differ between two runs of one library.
var microVarying = regexp.MustCompile(`("id":)"\w{22}"|("started":)"[-\d]+T[\d:.]+Z"|(processing_time":)\d+`)

// browseShop finds and calls a service with nats.go, and returns every reply.
func browseShop(t *testing.T, start func(*testing.T, string)) (transcript []string) {
	url := hawsertest.NewServer(t).URL()
	start(t, url)
	nc, err := nats.Connect(url)
	require.NoError(t, err)
	defer nc.Close()
	ask := func(subject, data string) *nats.Msg {
		reply, err := nc.RequestMsg(&nats.Msg{Subject: subject, Data: []byte(data), Header: nats.Header{"Tag": {"a", "b"}}}, time.Minute)
		require.NoError(t, err, subject)
		return reply
	}
	note := func(reply *nats.Msg) {
		transcript = append(transcript, fmt.Sprintf("%q %s", reply.Header, microVarying.ReplaceAll(reply.Data, []byte("$1$2$3"))))
	}

	var info theirs.Info
	require.NoError(t, json.Unmarshal(ask("$SRV.INFO.shop", "").Data, &info))
	require.Len(t, info.Endpoints, 5)
	for _, endpoint := range info.Endpoints {
		note(ask(endpoint.Subject, "echo"))
	}
	for _, name := range microCases {
		note(ask("v1.case."+name, name))
	}
	testkit.Eventually(t, "every request has been counted", func() bool {
		var stats theirs.Stats
		require.NoError(t, json.Unmarshal(ask("$SRV.STATS.shop", "").Data, &stats))
		counted := 0
		for _, endpoint := range stats.Endpoints {
			counted += endpoint.NumRequests
		}
		return counted == len(transcript)
	})
	for _, verb := range []theirs.Verb{theirs.PingVerb, theirs.InfoVerb, theirs.StatsVerb} {
		for _, target := range [][2]string{{"shop", ""}, {"shop", info.ID}, {"bare", ""}} {
			subject, err := theirs.ControlSubject(verb, target[0], target[1])
			require.NoError(t, err)
			note(ask(subject, ""))
		}
	}
	return transcript
}

func TestMicroRepliesAreTheSame(t *testing.T) {
	t.Cleanup(func() { goleak.VerifyNone(t) })
	require.Equal(t, browseShop(t, startTheirShop), browseShop(t, startOurShop))
}

func TestMicroErrorsAreTheSame(t *testing.T) {
	t.Cleanup(func() { goleak.VerifyNone(t) })
	url := hawsertest.NewServer(t).URL()
	theirConn, err := nats.Connect(url)
	require.NoError(t, err)
	defer theirConn.Close()
	ourConn := testkit.Connect(t, url).Conn
	same := func(input any, want, got error) {
		t.Helper()
		require.Equal(t, fmt.Sprint(want), fmt.Sprint(got), "for %#v", input)
		require.Equal(t, errors.Is(want, theirs.ErrConfigValidation), errors.Is(got, ours.ErrConfigValidation), "for %#v", input)
	}
	add := func(name, version, queue string) (theirs.Service, ours.Service) {
		a, want := theirs.AddService(theirConn, theirs.Config{Name: name, Version: version, QueueGroup: queue})
		b, got := ours.AddService(ourConn, ours.Config{Name: name, Version: version, QueueGroup: queue})
		same([]string{name, version, queue}, want, got)
		return a, b
	}

	for _, version := range []string{"", "1", "1.0", "v1.0.0", "01.0.0", "1.0.0.0", "1.0.0-", "1.0.0-01", "1.0.0-0a.-", "1.0.0-a..b", "1.0.0+01", "1.0.0+", "1.0.0\n"} {
		add("a", version, "")
	}
	a, b := add("a", "1.0.0", "")
	theirHandler, ourHandler := theirs.HandlerFunc(func(theirs.Request) {}), ours.HandlerFunc(func(ours.Request) {})
	for _, text := range []string{"", "a-_1", "a.b", "a b", "a\tb", "a\n", "é", "a..b", "a.*", "a.>", ">", ">a", "a.>.b"} {
		add(text, "1.0.0", "")
		add("a", "1.0.0", text)
		same(text, a.AddEndpoint(text, theirHandler), b.AddEndpoint(text, ourHandler))
		same(text, a.AddGroup(text).AddEndpoint("a", theirHandler), b.AddGroup(text).AddEndpoint("a", ourHandler))
		same(text, a.AddEndpoint("a", theirHandler, theirs.WithEndpointSubject(text)), b.AddEndpoint("a", ourHandler, ours.WithEndpointSubject(text)))
		same(text, a.AddEndpoint("a", theirHandler, theirs.WithEndpointQueueGroup(text)), b.AddEndpoint("a", ourHandler, ours.WithEndpointQueueGroup(text)))
	}
	for _, n := range [][2]int{{0, 0}, {0, 1}, {1, 0}, {-1, -1}, {-5, 3}} {
		same(n, a.AddEndpoint("a", theirHandler, theirs.WithEndpointPendingLimits(n[0], n[1])), b.AddEndpoint("a", ourHandler, ours.WithEndpointPendingLimits(n[0], n[1])))
	}
	for verb := -1; verb <= 3; verb++ {
		for _, target := range [][2]string{{"", ""}, {"a", ""}, {"a", "id"}, {"", "id"}} {
			wantSubject, want := theirs.ControlSubject(theirs.Verb(verb), target[0], target[1])
			gotSubject, got := ours.ControlSubject(ours.Verb(verb), target[0], target[1])
			same(target, want, got)
			require.Equal(t, wantSubject, gotSubject)
		}
	}
	same("NATSError", &theirs.NATSError{Subject: `a"b`, Description: "c"}, &ours.NATSError{Subject: `a"b`, Description: "c"})
}
