package main

import (
	"context"
	"crypto/tls"
	"net/http"
	"strings"
	"time"

	nats "github.com/hawser/hawser"
)

func options(url string) {
	sign := func([]byte) ([]byte, error) { return nil, nil }
	jwt := func() (string, error) { return "a.b.c", nil }
	const key = "UDXU4RCSJNZOIQHZNWXHXORDPRTGNJAHAHFRGZNEEJCPQTT2M7NLCNF4"
	for name, opts := range map[string][]nats.Option{
		"nil":              {nil},
		"negative timeout": {nats.Timeout(-1)},
		"inbox prefix":     {nats.CustomInboxPrefix("a.>")},
		"two tokens":       {nats.Token("a"), nats.TokenHandler(func() string { return "b" })},
		"two users":        {nats.UserInfo("a", "b"), nats.UserInfoHandler(func() (string, string) { return "", "" })},
		"nkey and JWT":     {nats.Nkey(key, sign), nats.UserJWT(jwt, sign)},
		"nkey unsigned":    {nats.Nkey(key, nil)},
		"JWT unsigned":     {nats.UserJWT(jwt, nil)},
		"no JWT":           {nats.UserJWT(nil, sign)},
		"missing creds":    {nats.UserCredentials("missing.creds")},
		"missing roots":    {nats.RootCAs("missing.pem")},
		"two TLS configs":  {nats.Secure(new(tls.Config), new(tls.Config))},
		"no TLS callbacks": {nats.ClientTLSConfig(nil, nil)},
		"TLS unavailable":  {nats.Secure()},
		"two header sets": {
			nats.WebSocketConnectionHeaders(http.Header{"A": {"1"}}),
			nats.WebSocketConnectionHeadersHandler(func() (http.Header, error) { return nil, nil }),
		},
	} {
		try("option: "+name, func() []any {
			nc, err := nats.Connect(url, opts...)
			nc.Close()
			return results(err)
		})
	}
	try("mixed schemes", func() []any { return results(errOf(nats.Connect(url + "," + strings.Replace(url, "nats", "ws", 1)))) })
	for name, change := range map[string]func(*nats.Options){
		"blank server":           func(o *nats.Options) { o.Servers = []string{url, ""} },
		"http scheme":            func(o *nats.Options) { o.Url = strings.Replace(url, "nats", "http", 1) },
		"route scheme":           func(o *nats.Options) { o.Url = strings.Replace(url, "nats", "nats-route", 1) },
		"negative drain timeout": func(o *nats.Options) { o.DrainTimeout = -1 },
		"negative queue length":  func(o *nats.Options) { o.SubChanLen = -1 },
	} {
		try("odd option: "+name, func() []any {
			o := nats.Options{Url: url, Timeout: patience}
			change(&o)
			nc := must(o.Connect())
			defer nc.Close()
			return results(nc.Flush())
		})
	}
	try("space without validation", func() []any {
		nc := connect(url, nats.SkipSubjectValidation())
		defer nc.Close()
		return results(nc.Publish("unchecked space", nil))
	})
	try("version", func() []any { return results(nats.Version) })
	try("zero options", func() []any {
		nc := must(nats.Options{Url: url}.Connect())
		defer nc.Close()
		return results(nc.Status(), nc.Opts.Timeout, nc.Opts.SubChanLen, nc.Opts.AllowReconnect, nc.ConnectedUrl(), nc.Servers(), len(nc.DiscoveredServers()))
	})
}

func publishing(url string) {
	nc := connect(url)
	defer nc.Close()
	sub := must(nc.SubscribeSync("a"))
	cancelled, expired := ended()
	for name, m := range map[string]*nats.Msg{
		"plain":            {Subject: "a", Data: []byte("x")},
		"reply":            {Subject: "a", Reply: "r"},
		"headers":          {Subject: "a", Header: nats.Header{"K": {" 1\r\n2 ", ""}, "k": {"é"}}},
		"empty header":     nats.NewMsg("a"),
		"nil":              nil,
		"no subject":       {},
		"space in subject": {Subject: "a b"},
		"space in reply":   {Subject: "a", Reply: "r r"},
		"empty token":      {Subject: "a..b"},
		"odd reply":        {Subject: "a", Reply: "r..r"},
		"space in key":     {Subject: "a", Header: nats.Header{"a b": {"1"}}},
		"bracket in key":   {Subject: "a", Header: nats.Header{"a(b": {"1"}}},
		"status header":    {Subject: "a", Header: nats.Header{"Status": {"503"}}},
		"too large":        {Subject: "a", Data: make([]byte, 1<<20+1)},
	} {
		try("publish: "+name, func() []any {
			err := nc.PublishMsg(m)
			check(nc.Flush())
			got, nextErr := sub.NextMsg(0)
			return results(err, got, nextErr)
		})
	}
	try("flush", func() []any {
		return results(nc.FlushTimeout(0), nc.FlushTimeout(-1), nc.FlushWithContext(noContext), nc.FlushWithContext(context.Background()))
	})
	try("flush with an ended context", func() []any {
		// nats.go returns nil if the PONG is there before it looks at the context.
		flush := func(ctx context.Context) (err error) {
			for tries := 0; err == nil && tries < 20; tries++ {
				err = nc.FlushWithContext(ctx)
			}
			return err
		}
		return results(flush(cancelled), flush(expired))
	})
	try("statistics", func() []any {
		fresh := connect(url)
		defer fresh.Close()
		must(fresh.SubscribeSync("b"))
		check(fresh.PublishMsg(&nats.Msg{Subject: "b", Reply: "r", Header: nats.Header{"K": {"v"}}, Data: []byte("data")}))
		check(fresh.Flush())
		return results(fresh.Stats(), fresh.MaxPayload(), fresh.NumSubscriptions(), errOf(fresh.TLSConnectionState()), fresh.LastError())
	})
	try("messages", func() []any {
		m := &nats.Msg{Subject: "a", Header: nats.Header{"K": {"v"}}, Data: []byte("x")}
		return results(m.Size(), m.Equal(new(*m)), m.Equal(nil), m.Respond(nil), (&nats.Msg{Sub: sub}).Respond(nil), errOf(m.Metadata()))
	})
	try("header blocks", func() []any {
		h, err := nats.DecodeHeadersMsg([]byte("NATS/1.0 100 Idle Heartbeat\r\nA: b\r\n\r\n"))
		return results(h, err, errOf(nats.DecodeHeadersMsg([]byte("NATS/1.0 5\r\n\r\n"))), errOf(nats.DecodeHeadersMsg(nil)))
	})
}

// probe calls everything on a subscription that leaves it as it is.
func probe(sub *nats.Subscription) []any {
	all := results(sub.Type(), sub.IsValid(), sub.IsDraining(), errOf(sub.NextMsg(time.Millisecond)), sub.SetPendingLimits(0, 0), sub.ClearMaxPending())
	for _, more := range [][]any{
		results(sub.Pending()), results(sub.MaxPending()), results(sub.PendingLimits()), results(sub.Delivered()), results(sub.Dropped()), results(sub.QueuedMsgs()),
	} {
		all = append(all, more...)
	}
	return all
}

func subscribing(url string) {
	nc := connect(url)
	defer nc.Close()
	cancelled, expired := ended()
	for name, subscribe := range map[string]func() (*nats.Subscription, error){
		"handler": func() (*nats.Subscription, error) { return nc.Subscribe("a", func(*nats.Msg) {}) },
		"sync":    func() (*nats.Subscription, error) { return nc.QueueSubscribeSync("a", "q") },
		"channel": func() (*nats.Subscription, error) { return nc.ChanSubscribe("a", make(chan *nats.Msg)) },
	} {
		sub := must(subscribe())
		try("open "+name+" subscription", func() []any { return probe(sub) })
		try("ended context on a "+name+" subscription", func() []any {
			return results(errOf(sub.NextMsgWithContext(cancelled)), errOf(sub.NextMsgWithContext(expired)), errOf(sub.NextMsgWithContext(noContext)))
		})
		check(sub.Unsubscribe())
		try("closed "+name+" subscription", func() []any { return append(probe(sub), sub.Unsubscribe(), sub.Drain(), sub.AutoUnsubscribe(1)) })
	}
	try("bad subscriptions", func() []any {
		return results(errOf(nc.Subscribe("a", nil)), errOf(nc.ChanSubscribe("a", nil)), errOf(nc.SubscribeSync("")),
			errOf(nc.SubscribeSync("a..b")), errOf(nc.SubscribeSync("a b")), errOf(nc.QueueSubscribeSync("a", "q q")))
	})
	read := func(subject string, prepare func(*nats.Subscription)) (all []any) {
		sub := must(nc.SubscribeSync(subject))
		prepare(sub)
		for _, data := range []string{"1", "2", "3", "4"} {
			check(nc.Publish(subject, []byte(data)))
		}
		check(nc.Flush())
		for range 4 {
			all = append(append(all, results(sub.NextMsg(time.Millisecond))...), sub.IsValid())
		}
		return all
	}
	try("auto-unsubscribe", func() []any { return read("auto", func(sub *nats.Subscription) { check(sub.AutoUnsubscribe(2)) }) })
	try("slow consumer", func() []any {
		return append(read("slow", func(sub *nats.Subscription) { check(sub.SetPendingLimits(2, -1)) }), nc.LastError(), nc.Flush())
	})
	try("subscription drain", func() (all []any) {
		sub := must(nc.Subscribe("drained", func(m *nats.Msg) { all = append(all, m) }))
		statuses, closed := sub.StatusChanged(), make(chan string)
		sub.SetClosedHandler(func(subject string) { closed <- subject })
		check(nc.Publish("drained", []byte("last")))
		check(sub.Drain())
		subject := <-closed
		for status := range statuses {
			all = append(all, status)
		}
		return append(all, subject)
	})
}

func requesting(url string) {
	for name, style := range map[string]nats.Option{"shared": nil, "old": nats.UseOldRequestStyle()} {
		nc := connect(url, style)
		cancelled, expired := ended()
		must(nc.Subscribe("echo", func(m *nats.Msg) { check(m.RespondMsg(&nats.Msg{Header: m.Header, Data: m.Data})) }))
		must(nc.SubscribeSync("silent"))
		try(name+" request", func() []any {
			return results(nc.RequestMsg(&nats.Msg{Subject: "echo", Header: nats.Header{"K": {"v"}}, Data: []byte("x")}, patience))
		})
		try(name+" requests that fail", func() []any {
			return results(errOf(nc.Request("nobody", nil, patience)), errOf(nc.Request("silent", nil, time.Millisecond)),
				errOf(nc.Request("silent", nil, 0)), errOf(nc.Request("", nil, patience)), errOf(nc.RequestMsg(nil, patience)),
				errOf(nc.RequestWithContext(cancelled, "echo", nil)), errOf(nc.RequestWithContext(expired, "echo", nil)),
				errOf(nc.RequestWithContext(noContext, "echo", nil)), errOf(nc.RequestMsgWithContext(context.Background(), nil)))
		})
		nc.Close()
	}
}

// use calls everything on a connection that may be unusable.
func use(nc *nats.Conn) []any {
	return results(nc.Publish("a", nil), nc.PublishMsg(nats.NewMsg("a")), errOf(nc.SubscribeSync("a")), errOf(nc.Request("a", nil, patience)),
		errOf(nc.RequestWithContext(context.Background(), "a", nil)), nc.Flush(), nc.LastError(), nc.ConnectedUrl(), nc.ConnectedServerId(), nc.ConnectedAddr())
}

func closing(url string) {
	var events []any
	closed := make(chan struct{})
	nc := connect(url,
		nats.DisconnectErrHandler(func(_ *nats.Conn, err error) { events = append(events, "disconnected", err) }),
		nats.ClosedHandler(func(*nats.Conn) { close(closed) }))
	entered, release := make(chan struct{}), make(chan struct{})
	must(nc.Subscribe("busy", func(*nats.Msg) {
		close(entered)
		<-release
	}))
	check(nc.Publish("busy", nil))
	<-entered
	statuses := nc.StatusChanged(nats.DRAINING_SUBS, nats.DRAINING_PUBS, nats.CLOSED)
	check(nc.Drain())
	try("draining connection", func() []any {
		return results(<-statuses, nc.IsDraining(), nc.IsConnected(), nc.Drain(), nc.Publish("a", nil), errOf(nc.SubscribeSync("a")))
	})
	close(release)
	<-closed
	try("drained connection", func() []any { return append(events, <-statuses, <-statuses) })

	nc = connect(url)
	sub := must(nc.SubscribeSync("a"))
	nc.Close()
	nc.Close()
	try("closed connection", func() []any {
		return append(use(nc), nc.Status(), nc.IsConnected(), nc.IsReconnecting(), nc.Drain(), nc.Barrier(func() {}), nc.ForceReconnect(),
			errOf(nc.RTT()), errOf(nc.Buffered()), errOf(nc.GetClientID()), errOf(nc.GetClientIP()), nc.SetServerPool([]string{url}), nc.NumSubscriptions())
	})
	try("subscription of a closed connection", func() []any { return append(probe(sub), sub.Unsubscribe(), sub.Drain(), sub.AutoUnsubscribe(1)) })
}

func nothing(string) {
	try("nil connection", func() []any { return use(nil) })
	try("nil subscription", func() []any {
		var sub *nats.Subscription
		return append(probe(sub), sub.Unsubscribe(), sub.Drain(), sub.AutoUnsubscribe(1))
	})
	try("nil message", func() []any {
		var m *nats.Msg
		return results(m.Respond(nil), m.RespondMsg(nil), m.Equal(nil))
	})
}
