package hawser

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"reflect"

	"github.com/hawser/hawser/internal/handler"
	"github.com/hawser/hawser/internal/option"
)

// Codec turns the values of [Typed] and [Call] into payloads and back. It must
// be safe for concurrent use.
type Codec interface {
	Marshal(v any) ([]byte, error)
	// Unmarshal is given a pointer to a new value: a *T for both T and *T.
	Unmarshal(data []byte, v any) error
}

// CodecOption configures [Typed] and [Call].
type CodecOption func(*codecSettings)

type codecSettings struct{ codec Codec }

// WithCodec replaces the default, which is JSON as package encoding/json has it.
func WithCodec(codec Codec) CodecOption { return func(s *codecSettings) { s.codec = codec } }

type jsonCodec struct{}

func (jsonCodec) Marshal(v any) ([]byte, error)      { return json.Marshal(v) }
func (jsonCodec) Unmarshal(data []byte, v any) error { return json.Unmarshal(data, v) }

func chooseCodec(opts []CodecOption) (Codec, error) {
	settings := codecSettings{jsonCodec{}}
	option.Each(&settings, opts)
	if settings.codec == nil {
		return nil, fmt.Errorf("%w: WithCodec needs a codec", ErrInvalidArg)
	}
	return settings.codec, nil
}

// Typed makes a handler that decodes each message for f, and answers a request
// with what f returns. The result for any other message is dropped.
//
// A payload that does not decode never reaches f. The error wraps a [ServiceError]
// of code 400, which quotes the codec's complaint, and a JetStream worker takes it
// as permanent. If Req is a pointer, it is never nil; if it is struct{}, the
// payload may be empty.
func Typed[Req, Resp any](f func(context.Context, Req) (Resp, error), opts ...CodecOption) HandlerFunc {
	if f == nil {
		return nil // for Handle to refuse
	}
	codec, err := chooseCodec(opts)
	if err != nil {
		return func(context.Context, *Msg) error { return err }
	}
	return func(ctx context.Context, msg *Msg) error {
		req, err := decode[Req](codec, msg.Data)
		if err != nil {
			return &handler.Undecodable{Err: &ServiceError{Code: http.StatusBadRequest, Description: "cannot decode the request: " + err.Error()}}
		}
		resp, err := f(ctx, req)
		if err != nil || !isRequest(msg.Reply) {
			return err
		}
		data, err := codec.Marshal(resp)
		if err != nil {
			return fmt.Errorf("nats: cannot encode the reply: %w", err)
		}
		return msg.Respond(data)
	}
}

// Call sends req to subject, and decodes the reply as [Typed] does a request. Only
// the type of the reply need be named: Call[Quote](ctx, nc, "quote", order).
//
// An error reply is returned as a [*ServiceError], which [Outgoing] middleware
// sees too. Otherwise it fails as [Conn.RequestWithContext] does.
func Call[Resp, Req any](ctx context.Context, nc *Conn, subject string, req Req, opts ...CodecOption) (Resp, error) {
	var none Resp
	codec, err := chooseCodec(opts)
	if err != nil {
		return none, err
	}
	request := &Msg{Subject: subject}
	if err := nc.checkSend(ctx, request); err != nil {
		return none, err
	}
	if request.Data, err = codec.Marshal(req); err != nil {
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
	resp, err := decode[Resp](codec, reply.Data)
	if err != nil {
		return none, fmt.Errorf("nats: cannot decode the reply from %q: %w", subject, err)
	}
	return resp, nil
}

func decode[T any](codec Codec, data []byte) (v T, err error) {
	switch t := reflect.TypeFor[T](); {
	case len(data) == 0 && t == reflect.TypeFor[struct{}]():
	case t.Kind() == reflect.Pointer:
		reflect.ValueOf(&v).Elem().Set(reflect.New(t.Elem()))
		err = codec.Unmarshal(data, v)
	default:
		err = codec.Unmarshal(data, &v)
	}
	return v, err
}
