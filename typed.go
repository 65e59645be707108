package hawser

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"

	"github.com/hawser/hawser/internal/codec"
	"github.com/hawser/hawser/internal/handler"
	"github.com/hawser/hawser/internal/option"
)

// Codec turns the values of [Typed], [Call] and jetstream.Modify into payloads and back.
// It must be safe for concurrent use.
type Codec interface {
	Marshal(v any) ([]byte, error)
	// Unmarshal is given a pointer to a new value: a *T for both T and *T.
	Unmarshal(data []byte, v any) error
}

// CodecOption configures [Typed] and [Call].
type CodecOption func(*codecSettings)

type codecSettings struct {
	codec  Codec
	header Header
}

// WithCodec replaces the default, which is JSON as package encoding/json has it.
func WithCodec(c Codec) CodecOption { return func(s *codecSettings) { s.codec = c } }

// WithHeader adds headers to the request of [Call], or to each reply of [Typed].
func WithHeader(header Header) CodecOption {
	return func(s *codecSettings) {
		if s.header == nil {
			s.header = Header{}
		}
		for key, values := range header {
			s.header[key] = slices.Concat(s.header[key], values)
		}
	}
}

type msgKey struct{}

// MsgOf returns the message that a [Typed] function was called for, or nil.
func MsgOf(ctx context.Context) *Msg {
	m, _ := ctx.Value(msgKey{}).(*Msg)
	return m
}

// ErrAnsweredByStream says that a stream has answered a [Call], in place of a service.
var ErrAnsweredByStream = errors.New("nats: a stream captures the subject, and has answered in place of a service")

// streamAck matches a stream's reply to a publish, as servers spell it and with no other field.
var streamAck = regexp.MustCompile(`^\{(?:"error":\{"code":\d+,.*\},)?"stream":"[^"]+", ?(?:"domain":"[^"]+", ?)?"seq": ?\d+` +
	`(?:, ?"(?:duplicate|val|batch|count)": ?(?:true|\d+|"[^"]*"))*\}$`)

func looksLikeAck(reply *Msg) bool { return len(reply.Header) == 0 && streamAck.Match(reply.Data) }

// serviceReplyHeader marks a service's reply that looks like such an ack, which has no headers.
const serviceReplyHeader = "Hawser-Service-Reply"

func applyCodecOptions(opts []CodecOption) (codecSettings, error) {
	settings := codecSettings{codec: codec.JSON{}}
	option.Each(&settings, opts)
	if settings.codec == nil {
		return settings, fmt.Errorf("%w: WithCodec needs a codec", ErrInvalidArg)
	}
	return settings, nil
}

// Typed makes a handler that decodes each message for f, and answers a request
// with what f returns. The result for any other message is dropped.
//
// A payload that does not decode never reaches f. The error wraps a [ServiceError]
// of code 400, which quotes the codec's complaint, and a JetStream worker makes it
// a dead letter at once, or else keeps it. If Req is a pointer, it is never nil; if it is struct{}, the
// payload may be empty. [MsgOf] gives f the message itself.
func Typed[Req, Resp any](f func(context.Context, Req) (Resp, error), opts ...CodecOption) HandlerFunc {
	if f == nil {
		return nil // for Handle to refuse
	}
	settings, err := applyCodecOptions(opts)
	if err != nil {
		return func(context.Context, *Msg) error { return err }
	}
	return func(ctx context.Context, msg *Msg) error {
		req, err := codec.Decode[Req](settings.codec, msg.Data)
		if err != nil {
			return &handler.Undecodable{Err: &ServiceError{Code: http.StatusBadRequest, Description: "cannot decode the request: " + err.Error()}}
		}
		resp, err := f(context.WithValue(ctx, msgKey{}, msg), req)
		if err != nil || !isRequest(msg.Reply) {
			return err
		}
		data, err := settings.codec.Marshal(resp)
		if err != nil {
			return fmt.Errorf("nats: cannot encode the reply: %w", err)
		}
		reply := &Msg{Header: settings.header, Data: data}
		if looksLikeAck(reply) {
			reply.Header = Header{serviceReplyHeader: {"1"}}
		}
		return msg.RespondMsg(reply)
	}
}

// Call sends req to subject, and decodes the reply as [Typed] does a request. Only
// the type of the reply need be named: Call[Quote](ctx, nc, "quote", order).
//
// An error reply is returned as a [*ServiceError], which [Outgoing] middleware
// sees too. A stream's ack gives [ErrAnsweredByStream]; a service that passes one on
// must use [Typed] or add a header. Otherwise it fails as [Conn.RequestWithContext] does.
func Call[Resp, Req any](ctx context.Context, nc *Conn, subject string, req Req, opts ...CodecOption) (Resp, error) {
	var none Resp
	settings, err := applyCodecOptions(opts)
	if err != nil {
		return none, err
	}
	request := &Msg{Subject: subject, Header: settings.header}
	if err := nc.checkSend(ctx, request); err != nil {
		return none, err
	}
	if request.Data, err = settings.codec.Marshal(req); err != nil {
		return none, fmt.Errorf("nats: cannot encode the request to %q: %w", subject, err)
	}
	reply, err := nc.ask(ctx, request, func(ctx context.Context, m *Msg) (*Msg, error) {
		reply, err := nc.requestWithin(ctx, m)
		if err != nil {
			return nil, err
		}
		return reply, serviceErrorIn(reply)
	})
	if err == nil {
		err = serviceErrorIn(reply) // middleware may have dropped it
	}
	if err != nil {
		return none, err
	}
	if looksLikeAck(reply) {
		return none, fmt.Errorf("%w: %q got %s", ErrAnsweredByStream, subject, reply.Data)
	}
	resp, err := codec.Decode[Resp](settings.codec, reply.Data)
	if err != nil {
		return none, fmt.Errorf("nats: cannot decode the reply from %q: %w", subject, err)
	}
	return resp, nil
}
