package nats

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"time"

	"github.com/hawser/hawser/encoders"
)

// Encoder turns values into the data of messages, and back.
//
// Deprecated: Encode values yourself, or use hawser.Typed and hawser.Call.
type Encoder interface {
	Encode(subject string, v any) ([]byte, error)
	Decode(subject string, data []byte, vPtr any) error
}

// The names of the encoders in package builtin.
const (
	JSON_ENCODER    = "json"
	GOB_ENCODER     = "gob"
	DEFAULT_ENCODER = "default"
)

func init() {
	RegisterEncoder(JSON_ENCODER, new(jsonEncoder))
	RegisterEncoder(GOB_ENCODER, new(gobEncoder))
	RegisterEncoder(DEFAULT_ENCODER, new(defaultEncoder))
}

// RegisterEncoder gives enc a name for [NewEncodedConn].
func RegisterEncoder(encType string, enc Encoder) { encoders.Register(encType, enc) }

// EncoderForType returns the encoder of that name, or nil.
func EncoderForType(encType string) Encoder { return encoders.Lookup(encType) }

// EncodedConn sends and receives Go values.
//
// Deprecated: Encode values yourself, or use hawser.Typed and hawser.Call.
type EncodedConn struct {
	Conn *Conn
	Enc  Encoder
}

// NewEncodedConn joins a connection and the encoder of that name.
func NewEncodedConn(c *Conn, encType string) (*EncodedConn, error) {
	enc := EncoderForType(encType)
	switch {
	case c == nil:
		return nil, errors.New("nats: Nil Connection")
	case c.IsClosed():
		return nil, ErrConnectionClosed
	case enc == nil:
		return nil, fmt.Errorf("no encoder registered for '%s'", encType)
	}
	return &EncodedConn{c, enc}, nil
}

// Publish encodes v and publishes it.
func (c *EncodedConn) Publish(subject string, v any) error { return c.PublishRequest(subject, "", v) }

// PublishRequest is Publish with a subject for replies.
func (c *EncodedConn) PublishRequest(subject, reply string, v any) error {
	data, err := c.Enc.Encode(subject, v)
	if err != nil {
		return err
	}
	return c.Conn.PublishRequest(subject, reply, data)
}

// Request sends v, and decodes the reply into vPtr. A *[Msg] gets the reply as it is.
func (c *EncodedConn) Request(subject string, v, vPtr any, timeout time.Duration) error {
	return c.request(subject, v, vPtr, func(data []byte) (*Msg, error) { return c.Conn.Request(subject, data, timeout) })
}

// RequestWithContext is Request that waits until ctx ends.
func (c *EncodedConn) RequestWithContext(ctx context.Context, subject string, v, vPtr any) error {
	return c.request(subject, v, vPtr, func(data []byte) (*Msg, error) { return c.Conn.RequestWithContext(ctx, subject, data) })
}

func (c *EncodedConn) request(subject string, v, vPtr any, send func([]byte) (*Msg, error)) error {
	data, err := c.Enc.Encode(subject, v)
	if err != nil {
		return err
	}
	reply, err := send(data)
	if err != nil {
		return err
	}
	if raw, ok := vPtr.(*Msg); ok {
		*raw = *reply
		return nil
	}
	return c.Enc.Decode(reply.Subject, reply.Data, vPtr)
}

// Handler is a function of one of these forms, where T is any type that the encoder
// can decode, or a pointer to one:
//
//	func(m *Msg)
//	func(v T)
//	func(subject string, v T)
//	func(subject, reply string, v T)
type Handler any

// Subscribe calls cb with each message. One that cannot be decoded goes to the ErrorHandler.
func (c *EncodedConn) Subscribe(subject string, cb Handler) (*Subscription, error) {
	return c.QueueSubscribe(subject, "", cb)
}

// QueueSubscribe is Subscribe in a queue group.
func (c *EncodedConn) QueueSubscribe(subject, queue string, cb Handler) (*Subscription, error) {
	f := reflect.ValueOf(cb)
	switch {
	case f.Kind() != reflect.Func || f.IsNil():
		return nil, errors.New("nats: Handler required for EncodedConn Subscription")
	case f.Type().NumIn() == 0:
		return nil, errors.New("nats: Handler requires at least one argument")
	}
	texts := f.Type().NumIn() - 1
	for i := range texts {
		if i > 1 || !reflect.TypeFor[string]().AssignableTo(f.Type().In(i)) {
			return nil, fmt.Errorf("%w: a Handler may take only the subject and the reply before its value, and this is a %T", ErrInvalidArg, cb)
		}
	}
	return c.subscribe(subject, queue, f.Type().In(texts), func(m *Msg, v reflect.Value) {
		f.Call(append([]reflect.Value{reflect.ValueOf(m.Subject), reflect.ValueOf(m.Reply)}[:texts], v))
	})
}

// subscribe calls deliver with each message as a value of type t.
func (c *EncodedConn) subscribe(subject, queue string, t reflect.Type, deliver func(*Msg, reflect.Value)) (*Subscription, error) {
	return c.Conn.QueueSubscribe(subject, queue, func(m *Msg) {
		if v, err := c.decode(m, t); err != nil {
			c.Conn.ReportError(m.Sub, fmt.Errorf("nats: Got an error trying to unmarshal: %w", err))
		} else {
			deliver(m, v)
		}
	})
}

func (c *EncodedConn) decode(m *Msg, t reflect.Type) (reflect.Value, error) {
	switch {
	case t == reflect.TypeFor[*Msg]():
		return reflect.ValueOf(m), nil
	case t.Kind() == reflect.Pointer:
		v := reflect.New(t.Elem())
		return v, c.Enc.Decode(m.Subject, m.Data, v.Interface())
	}
	v := reflect.New(t)
	return v.Elem(), c.Enc.Decode(m.Subject, m.Data, v.Interface())
}

// Flush is that of the connection.
func (c *EncodedConn) Flush() error { return c.Conn.Flush() }

// FlushTimeout is that of the connection.
func (c *EncodedConn) FlushTimeout(timeout time.Duration) error { return c.Conn.FlushTimeout(timeout) }

// Drain is that of the connection.
func (c *EncodedConn) Drain() error { return c.Conn.Drain() }

// Close closes the connection.
func (c *EncodedConn) Close() { c.Conn.Close() }

// LastError is that of the connection.
func (c *EncodedConn) LastError() error { return c.Conn.LastError() }
