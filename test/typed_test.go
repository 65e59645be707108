package test

import (
	"context"
	"encoding/xml"
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/internal/testkit"
)

type point struct{ X int }

func mirror(_ context.Context, p *point) (*point, error) { return &point{-p.X}, nil }

// xmlCodec insists on a plain pointer, as codecs for generated types do.
type xmlCodec struct{}

func (xmlCodec) Marshal(v any) ([]byte, error)      { return xml.Marshal(v) }
func (xmlCodec) Unmarshal(data []byte, v any) error { return xml.Unmarshal(data, v.(*point)) }

func TestTypedAndCallUseTheirCodec(t *testing.T) {
	t.Parallel()
	nc, ctx, asXML := direct(t), testkit.Context(t), hawser.WithCodec(xmlCodec{})
	must(nc.Handle("json", hawser.Typed(mirror)))
	must(nc.Handle("xml", hawser.Typed(mirror, asXML)))

	require.JSONEq(t, `{"X":-1}`, string(must(nc.Request("json", []byte(`{"X":1}`), patience)).Data))
	require.JSONEq(t, `{"X":0}`, string(must(nc.Request("json", []byte(`null`), patience)).Data))
	require.Equal(t, "<point><X>-1</X></point>", string(must(nc.Request("xml", []byte("<point><X>1</X></point>"), patience)).Data))
	require.Equal(t, point{-2}, must(hawser.Call[point](ctx, nc.Conn, "xml", point{2}, asXML)))
	require.Equal(t, &point{-2}, must(hawser.Call[*point](ctx, nc.Conn, "xml", &point{2}, asXML)))

	require.NoError(t, nc.Publish("json", []byte("{}")), "not a request")
	nc.Settle(t)
	require.Empty(t, nc.Finish(t))
}

func TestAPayloadThatDoesNotDecodeIsAnErrorReply(t *testing.T) {
	t.Parallel()
	nc := direct(t)
	must(nc.Handle("a", hawser.Typed(mirror)))
	for _, payload := range []string{"", "{", `{"X":"one"}`, "\x00\r\n", "{} {}"} {
		header := must(nc.Request("a", []byte(payload), patience)).Header
		require.Equal(t, "400", header.Get("Nats-Service-Error-Code"))
		require.Regexp(t, "^cannot decode the request: .", header.Get("Nats-Service-Error"))
	}
	must(nc.Handle("nothing", hawser.Typed(func(context.Context, struct{}) (int, error) { return 7, nil })))
	require.Equal(t, "7", string(must(nc.Request("nothing", nil, patience)).Data))
}

func TestCallSaysWhatFailed(t *testing.T) {
	t.Parallel()
	nc, ctx := direct(t), testkit.Context(t)
	nc.Echo(t, "echo")
	must(nc.Handle("nan", hawser.Typed(func(context.Context, int) (float64, error) { return math.NaN(), nil })))
	must(nc.Handle("codecless", hawser.Typed(mirror, hawser.WithCodec(nil))))

	require.ErrorContains(t, errOf(hawser.Call[int](ctx, nc.Conn, "echo", math.NaN())), `cannot encode the request to "echo"`)
	require.ErrorContains(t, errOf(hawser.Call[int](ctx, nc.Conn, "echo", "text")), `cannot decode the reply from "echo"`)
	require.EqualError(t, errOf(hawser.Call[int](ctx, nc.Conn, "nan", 1)), "nats: service error 500: internal error")
	require.ErrorContains(t, nc.Reports.Await(t, 1)[0].Err, "cannot encode the reply")
	require.Error(t, errOf(hawser.Call[point](ctx, nc.Conn, "codecless", point{})))
	nc.AwaitError(t, hawser.ErrInvalidArg)
	require.ErrorIs(t, errOf(hawser.Call[int](ctx, nc.Conn, "echo", 1, hawser.WithCodec(nil))), hawser.ErrInvalidArg)
	require.Equal(t, hawser.ErrNoResponders, errOf(hawser.Call[int](ctx, nc.Conn, "nobody", 1)))
	require.Equal(t, hawser.ErrInvalidConnection, errOf(hawser.Call[int](ctx, nil, "echo", 1)))
}

func TestCallKnowsAStreamFromAService(t *testing.T) {
	r := newStreamRig(t, `,"max_msg_size":10`)
	type receipt struct{ Number int }
	ctx := testkit.Context(t)
	for _, request := range []string{"", "too large for the stream"} {
		require.ErrorIs(t, errOf(hawser.Call[receipt](ctx, r.Conn, "s.a", request)), hawser.ErrAnsweredByStream)
		require.ErrorIs(t, errOf(hawser.Call[*receipt](ctx, r.Conn, "s.a", request)), hawser.ErrAnsweredByStream)
		require.ErrorIs(t, errOf(hawser.Call[struct{}](ctx, r.Conn, "s.a", request)), hawser.ErrAnsweredByStream)
		require.ErrorIs(t, errOf(hawser.Call[int](ctx, r.Conn, "s.a", request)), hawser.ErrAnsweredByStream)
		require.ErrorIs(t, errOf(hawser.Call[struct{ Seq int }](ctx, r.Conn, "s.a", request)), hawser.ErrAnsweredByStream)
		require.ErrorIs(t, errOf(hawser.Call[map[string]any](ctx, r.Conn, "s.a", request)), hawser.ErrAnsweredByStream)
		require.ErrorIs(t, errOf(hawser.Call[hawser.PubAck](ctx, r.Conn, "s.a", request)), hawser.ErrAnsweredByStream)
	}
	must(r.js().AddStream(&hawser.StreamConfig{Name: "T", Subjects: []string{"t"}}))
	for range 2 { // the second is a duplicate
		require.ErrorIs(t, errOf(hawser.Call[hawser.PubAck](ctx, r.Conn, "t", 1, hawser.WithHeader(hawser.Header{hawser.MsgIdHdr: {"a"}}))), hawser.ErrAnsweredByStream)
	}

	r.Echo(t, "echo")
	type payment struct {
		Stream string `json:"stream"`
		Seq    int    `json:"seq"`
		Paid   bool   `json:"paid"`
	}
	require.True(t, must(hawser.Call[payment](ctx, r.Conn, "echo", payment{"S", 1, true})).Paid)

	must(r.Handle("store", hawser.Typed(func(context.Context, int) (hawser.PubAck, error) { return hawser.PubAck{Stream: "S", Sequence: 1}, nil })))
	require.Equal(t, "S", must(hawser.Call[hawser.PubAck](ctx, r.Conn, "store", 1)).Stream)
}
