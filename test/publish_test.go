package test

import (
	"bytes"
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nats-io/nkeys"
	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
)

func TestPublishInEveryForm(t *testing.T) {
	t.Parallel()
	nc := direct(t)
	sub := must(nc.SubscribeSync("a.*"))
	full := hawser.NewMsg("a.3")
	full.Reply, full.Data = "r", []byte("three")
	full.Header.Add("K", "1")
	full.Header.Add("K", "2")
	full.Header.Set("k", "x\r\ny")
	full.Header.Set("Gone", "")
	full.Header.Del("Gone")
	require.NoError(t, nc.Publish("a.1", nil))
	require.NoError(t, nc.PublishRequest("a.2", "r", []byte("two")))
	require.NoError(t, nc.PublishMsg(full))
	require.NoError(t, nc.FlushWithContext(testkit.Context(t)))

	for _, want := range []*hawser.Msg{
		{Subject: "a.1"},
		{Subject: "a.2", Reply: "r", Data: []byte("two")},
		{Subject: "a.3", Reply: "r", Data: []byte("three"), Header: hawser.Header{"K": {"1", "2"}, "k": {"x  y"}}},
	} {
		got := must(sub.NextMsg(0))
		require.True(t, want.Equal(got), "%+v", got)
		require.Equal(t, want.Size(), got.Size())
		require.Same(t, sub, got.Sub)
	}
	require.Equal(t, hawser.Statistics{InMsgs: 3, OutMsgs: 3, InBytes: 41, OutBytes: 41}, nc.Stats())
}

func TestMessagesOfEverySizeBelongToTheirReceiver(t *testing.T) {
	t.Parallel()
	nc := direct(t)
	got := nc.Record(t, "a")
	var want [][]byte
	for i, size := range []int{0, 1, 7, 7, 7, 7, 512, 513, 4096, 40_000, 70_000, 300_000, 1 << 20, 3} {
		data := bytes.Repeat([]byte{byte(i)}, size)
		want = append(want, bytes.Clone(data))
		require.NoError(t, nc.Publish("a", data))
		clear(data)
	}
	msgs := got.Await(t, len(want))
	for _, m := range msgs {
		_ = append(m.Data, "must not reach a neighbour"...)
	}
	for i, m := range msgs {
		require.True(t, bytes.Equal(want[i], m.Data), "message %d", i)
	}
}

func TestBadInputFailsAtTheCallAndWritesNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.Echo(t, "echo")
	must(r.Request("echo", nil, patience))
	written := r.watch("PUB", "HPUB", "SUB")

	for _, bad := range []string{"a b", "a\tb", "a\rb", "a\nb"} {
		require.Equal(t, hawser.ErrBadSubject, r.PublishRequest("a", bad, nil))
		require.Equal(t, hawser.ErrBadQueueName, errOf(r.QueueSubscribeSync("a", bad)))
		require.Equal(t, hawser.ErrBadHeaderMsg, r.PublishMsg(&hawser.Msg{Subject: "a", Header: hawser.Header{bad: {"v"}}}))
		require.Equal(t, hawser.ErrBadHeaderMsg, errOf(r.RequestMsg(&hawser.Msg{Subject: "a", Header: hawser.Header{bad: {"v"}}}, patience)))
	}
	for _, bad := range []string{"", "a b", "a\tb", "a\r\nPING", "a..b", "a.", ".a"} {
		require.Equal(t, hawser.ErrBadSubject, r.Publish(bad, nil))
		require.Equal(t, hawser.ErrBadSubject, errOf(r.SubscribeSync(bad)))
		require.Equal(t, hawser.ErrBadSubject, errOf(r.Request(bad, nil, patience)))
	}
	long := strings.Repeat("x", 4095)
	require.Equal(t, hawser.ErrMaxControlLine, r.Publish(long, nil))
	require.Equal(t, hawser.ErrMaxControlLine, errOf(r.SubscribeSync(long)))
	require.Equal(t, hawser.ErrMaxPayload, r.Publish("a", make([]byte, 1<<20+1)))
	require.Equal(t, hawser.ErrMaxPayload, r.PublishMsg(&hawser.Msg{Subject: "a", Data: make([]byte, 1<<20), Header: hawser.Header{"K": {"v"}}}))
	require.Equal(t, hawser.ErrInvalidMsg, r.PublishMsg(nil))
	require.Equal(t, hawser.ErrBadTimeout, r.FlushTimeout(0))
	require.Equal(t, hawser.ErrNoDeadlineContext, r.FlushWithContext(context.Background()))
	ended, cancel := context.WithCancel(testkit.Context(t))
	cancel()
	require.Equal(t, context.Canceled, r.FlushWithContext(ended))
	require.NoError(t, r.Flush())
	require.Empty(t, written.All())

	// The limits are the server's, to the byte.
	require.NoError(t, r.Publish(long[1:], nil))
	must(r.SubscribeSync(long[1:]))
	require.NoError(t, r.Flush())
	require.Empty(t, r.Finish(t))
}

func TestAccountsOwnMaxPayloadIsKnownFromTheStart(t *testing.T) {
	t.Parallel()
	for _, version := range []string{"v2.10.27", "v2.15.3"} {
		server := hawsertest.NewServer(t, hawsertest.Version(version), hawsertest.Config(`accounts { A { users: [{user: u, password: p}], limits: {max_payload: 100} } }`))
		for range 20 {
			require.Equal(t, hawser.ErrMaxPayload, connect(t, "u:p@"+server.Addr()).Publish("a", make([]byte, 101)), version)
		}
	}
}

func TestLimitsThatComeLateStillCount(t *testing.T) {
	id := must(must(nkeys.CreateServer()).PublicKey())
	for version, late := range map[string]string{"2.10.27": "PONG\r\n", "2.15.3": ""} {
		synctest.Test(t, func(t *testing.T) {
			nc := connect(t, scriptedURL, scripted(func(p *peer) {
				p.send(`INFO {"server_id":"` + id + `","version":"` + version + `"}` + "\r\n")
				p.until("PING")
				p.send("PONG\r\n")
				p.until("SUB")
				p.until("PING")
				p.send(late + `INFO {"max_payload":100}` + "\r\n")
				time.Sleep(time.Second)
				p.send("PONG\r\n")
				p.serve()
			}))
			must(nc.SubscribeSync("a"))
			start := time.Now()
			require.NoError(t, nc.Flush())
			require.Equal(t, time.Second, time.Since(start), "the handshake's PONG confirms nothing")
			require.EqualValues(t, 100, nc.MaxPayload())
		})
	}
}

func TestSubjectChecksCanBeWidened(t *testing.T) {
	t.Parallel()
	server := hawsertest.NewServer(t, hawsertest.Config("max_control_line: 9000"))
	nc := connect(t, server.URL(), hawser.SkipSubjectValidation(), hawser.MaxControlLine(9000))
	require.NoError(t, nc.Publish("a..b", nil))
	require.NoError(t, nc.Publish(strings.Repeat("x", 8000), nil))
	require.Equal(t, hawser.ErrBadSubject, nc.Publish("a\r\nPING", nil))
	require.NoError(t, nc.Flush())
}

func TestServerWithoutHeadersGetsNone(t *testing.T) {
	t.Parallel()
	nc := connect(t, scriptedURL, scripted(func(p *peer) {
		p.send("INFO {}\r\n")
		p.serve()
	}))
	require.Equal(t, hawser.ErrHeadersNotSupported, nc.PublishMsg(&hawser.Msg{Subject: "a", Header: hawser.Header{"K": {"v"}}}))
}
