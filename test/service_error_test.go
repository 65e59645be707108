package test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/handler"
	"github.com/hawser/hawser/internal/testkit"
)

func errorHeader(code, description string) hawser.Header {
	return hawser.Header{"Nats-Service-Error-Code": {code}, "Nats-Service-Error": {description}}
}

func TestAnErrorIsReportedAndAnswered(t *testing.T) {
	t.Parallel()
	nc := direct(t)
	for i, c := range []struct {
		err                     error
		code, description, data string
	}{
		{errors.New("password=hunter2"), "500", "internal error", ""},
		{fmt.Errorf("db.internal: %w", hawser.ErrTimeout), "503", "service unavailable", ""},
		{fmt.Errorf("secret: %w", &hawser.ServiceError{Code: 409, Description: "taken", Data: []byte("by joe")}), "409", "taken", "by joe"},
		{&hawser.ServiceError{CodeText: "E\r\nA: b", Description: "one\r\nEvil: two\r\n\r\n"}, "E  A: b", "one  Evil: two", ""},
		{&hawser.ServiceError{Description: "\n"}, "500", "unspecified error", ""},
		{&hawser.ServiceError{Code: 400, Description: strings.Repeat("€", 1000)}, "400", strings.Repeat("€", 341), ""},
		{(*hawser.ServiceError)(nil), "500", "internal error", ""},
	} {
		subject := fmt.Sprint("s", i)
		sub := must(nc.Handle(subject, failWith(c.err)))
		reply := must(nc.Request(subject, nil, patience))
		require.Equal(t, errorHeader(c.code, c.description), reply.Header)
		require.Equal(t, c.data, string(reply.Data))
		require.Equal(t, testkit.Report{Sub: sub, Err: c.err}, nc.Reports.Await(t, i+1)[i])
	}
}

func TestAnErrorReplyThatIsTooLargeStillAnswers(t *testing.T) {
	t.Parallel()
	nc := direct(t)
	must(nc.Handle("a", failWith(&hawser.ServiceError{Code: 400, Data: make([]byte, nc.MaxPayload())})))
	require.Equal(t, errorHeader("500", "internal error"), must(nc.Request("a", nil, patience)).Header)
	nc.AwaitError(t, hawser.ErrMaxPayload)
}

func TestAPanicIsReportedAndAnswered(t *testing.T) {
	t.Parallel()
	explode := func(m *hawser.Msg) string {
		if len(m.Data) > 0 {
			panic("secret")
		}
		return ""
	}
	respond := func(_ context.Context, m *hawser.Msg) error { return m.Respond(nil) }
	handler := func(ctx context.Context, m *hawser.Msg) error {
		explode(m)
		return respond(ctx, m)
	}
	for name, c := range map[string]struct {
		handler hawser.HandlerFunc
		opt     hawser.HandleOption
	}{
		"handler":            {handler, nil},
		"concurrent handler": {handler, hawser.Concurrency(2)},
		"middleware":         {respond, hawser.Use(func(hawser.HandlerFunc) hawser.HandlerFunc { return handler })},
		"key":                {respond, hawser.OrderBy(explode)},
	} {
		t.Run(name, func(t *testing.T) {
			nc := direct(t)
			sub := must(nc.Handle("a", c.handler, c.opt))
			require.Equal(t, errorHeader("500", "internal error"), must(nc.Request("a", []byte("!"), patience)).Header)
			panicked := testkit.AwaitType[*hawser.PanicError](t, nc)
			require.Equal(t, "secret", panicked.Value)
			require.Contains(t, string(panicked.Stack), "TestAPanicIsReportedAndAnswered")
			require.Regexp(t, `^nats: handler panicked at .*service_error_test\.go:\d+: secret$`, panicked.Error())
			require.Equal(t, sub, nc.Reports.All()[0].Sub)

			require.Empty(t, must(nc.Request("a", nil, patience)).Header)
			require.NoError(t, nc.Shutdown(testkit.Context(t)))
		})
	}
}

func TestAnAnsweredRequestGetsNoSecondReply(t *testing.T) {
	t.Parallel()
	nc, loud := direct(t), errors.New("loud")
	replies := nc.Record(t, "reply")
	must(nc.Handle("quiet", failWith(&handler.Answered{Err: errors.New("quiet"), Quiet: true})))
	must(nc.Handle("loud", failWith(&handler.Answered{Err: loud})))
	require.NoError(t, nc.PublishRequest("quiet", "reply", nil))
	require.NoError(t, nc.PublishRequest("loud", "reply", nil))
	nc.Settle(t) // the handlers
	nc.Settle(t) // their replies
	require.Empty(t, replies.All())
	reports := nc.Finish(t)
	require.Len(t, reports, 1)
	require.ErrorIs(t, reports[0].Err, loud)
}

func TestAStoredMessageIsNeverAnswered(t *testing.T) {
	t.Parallel()
	r := rigOn(t, hawsertest.NewServer(t, hawsertest.JetStream()))
	published := r.watch("PUB", "HPUB")
	var handled testkit.Log[int]
	must(r.Handle("deliver", hawser.Typed(func(_ context.Context, n int) (int, error) {
		handled.Add(n)
		return n, nil
	})))
	require.NoError(t, r.Flush())
	for _, step := range [][2]string{
		{"$JS.API.STREAM.CREATE.S", `{"name":"S","subjects":["s"],"storage":"memory"}`},
		{"s", "not a number"},
		{"s", "1"},
		{"$JS.API.CONSUMER.CREATE.S", `{"stream_name":"S","config":{"deliver_subject":"deliver","ack_policy":"explicit"}}`},
	} {
		require.NotContains(t, string(must(r.witness.Request(step[0], []byte(step[1]), patience)).Data), `"error"`)
	}
	handled.Await(t, 1)
	require.Equal(t, 400, testkit.AwaitType[*hawser.ServiceError](t, r.Client).Code)
	require.NoError(t, r.Shutdown(testkit.Context(t)))
	require.Empty(t, published.All())
}

func TestCallReturnsAnErrorReplyOfAnyService(t *testing.T) {
	t.Parallel()
	nc := direct(t)
	for i, c := range []struct {
		header    hawser.Header
		want      hawser.ServiceError
		retryable bool
	}{
		{errorHeader("503", "busy"), hawser.ServiceError{Code: 503, Description: "busy"}, true},
		{errorHeader("429", "slower"), hawser.ServiceError{Code: 429, Description: "slower"}, true},
		{errorHeader("500", "broken"), hawser.ServiceError{Code: 500, Description: "broken"}, false},
		{errorHeader("E_GONE", "gone"), hawser.ServiceError{CodeText: "E_GONE", Description: "gone"}, false},
		{errorHeader("0", "zero"), hawser.ServiceError{CodeText: "0", Description: "zero"}, false},
		{hawser.Header{"Nats-Service-Error": {"no code"}}, hawser.ServiceError{Description: "no code"}, false},
		{hawser.Header{"Nats-Service-Error-Code": {"404"}}, hawser.ServiceError{Code: 404}, false},
	} {
		subject := fmt.Sprint("s", i)
		c.want.Data = []byte("7")
		must(nc.Handle(subject, func(_ context.Context, m *hawser.Msg) error {
			return m.RespondMsg(&hawser.Msg{Header: c.header, Data: c.want.Data})
		}))
		n, err := hawser.Call[int](testkit.Context(t), nc.Conn, subject, 1)
		require.Zero(t, n)
		require.Equal(t, &c.want, err)
		require.Equal(t, c.retryable, hawser.Retryable(fmt.Errorf("wrapped: %w", err)))
	}
}

func TestAHandlerThatRespondsAndThenFailsAnswersOnce(t *testing.T) {
	t.Parallel()
	broken := errors.New("broken")
	copying := hawser.Use(func(next hawser.HandlerFunc) hawser.HandlerFunc {
		return func(ctx context.Context, m *hawser.Msg) error {
			own := *m
			return next(ctx, &own)
		}
	})
	respond := func(_ context.Context, m *hawser.Msg) error { return errors.Join(m.Respond([]byte("ok")), broken) }
	for name, c := range map[string]struct {
		handler hawser.HandlerFunc
		opt     hawser.HandleOption
	}{
		"error":      {respond, nil},
		"concurrent": {respond, hawser.Concurrency(2)},
		"copy":       {respond, copying},
		"panic":      {func(_ context.Context, m *hawser.Msg) error { panic(m.RespondMsg(&hawser.Msg{Data: []byte("ok")})) }, nil},
	} {
		t.Run(name, func(t *testing.T) {
			nc := direct(t)
			replies := nc.Record(t, "reply")
			must(nc.Handle("a", c.handler, c.opt))
			require.NoError(t, nc.PublishRequest("a", "reply", nil))
			nc.Settle(t) // the handler
			nc.Settle(t) // its replies
			require.Len(t, replies.All(), 1)
			require.Equal(t, "ok", string(replies.All()[0].Data))
			require.Len(t, nc.Finish(t), 1)
		})
	}
}

func TestAResponseThatWasNotSentLeavesRoomForTheErrorReply(t *testing.T) {
	t.Parallel()
	nc := direct(t)
	must(nc.Handle("a", func(_ context.Context, m *hawser.Msg) error { return m.Respond(make([]byte, nc.MaxPayload()+1)) }))
	require.Equal(t, errorHeader("500", "internal error"), must(nc.Request("a", nil, patience)).Header)
}

func TestANilPointerReturnedAsAnErrorIsAFailureAndNotACrash(t *testing.T) {
	t.Parallel()
	nc := direct(t)
	must(nc.Handle("a", failWith((*fs.PathError)(nil))))
	require.Equal(t, errorHeader("500", "internal error"), must(nc.Request("a", nil, patience)).Header)
	require.EqualError(t, nc.Reports.Await(t, 1)[0].Err, "nats: a nil *fs.PathError was returned as an error")
}
