// Encoded uses and misuses the deprecated parts that only natsgo has, and prints what
// happens. The test beside this folder runs it as it is, and again on nats.go.
//
//nolint:staticcheck // the deprecated parts are its subject
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"reflect"
	"time"

	nats "github.com/hawser/hawser/natsgo"
	"github.com/hawser/hawser/natsgo/encoders/builtin"
)

const patience = 30 * time.Second

type order struct {
	Item  string
	Count int
}

// A run is a new connection for one scenario.
type run struct {
	*nats.EncodedConn
	got     chan string
	reports chan error
}

func (r *run) note(values ...any) { r.got <- fmt.Sprintf("%+v", values) }

func try(name, encoding string, scenario func(*run) []any) {
	defer time.AfterFunc(2*patience, func() { panic("stuck in scenario " + name) }).Stop()
	r := &run{got: make(chan string, 9), reports: make(chan error, 9)}
	nc := must(nats.Connect(os.Args[1], nats.ErrorHandler(func(_ *nats.Conn, sub *nats.Subscription, err error) {
		r.reports <- fmt.Errorf("%w, of a subscription: %v", err, sub != nil)
	})))
	defer nc.Close()
	r.EncodedConn = must(nats.NewEncodedConn(nc, encoding))
	fmt.Printf("%s: %s\t%q\n", encoding, name, fmt.Sprintf("%+v", scenario(r)))
}

func results(values ...any) []any { return values }

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func errOf[T any](_ T, err error) error { return err }

func main() {
	for _, encoding := range []string{nats.JSON_ENCODER, nats.GOB_ENCODER} {
		handlers(encoding)
		channels(encoding)
	}
	misuse()
	protobufValues()
	protobufRequest()
	for name, encoder := range map[string]nats.Encoder{
		"default": &builtin.DefaultEncoder{}, "json": &builtin.JsonEncoder{}, "gob": &builtin.GobEncoder{},
		"registered default": nats.EncoderForType(nats.DEFAULT_ENCODER), "registered json": nats.EncoderForType(nats.JSON_ENCODER),
	} {
		values(name, encoder)
	}
}

func values(name string, encoder nats.Encoder) {
	type label string
	for i, v := range []any{"a\"b", []byte("ab"), true, false, -3, uint8(4), 1.5, nil, order{"tea", 2}, &order{}, []string{"a"}, label("x"), errors.New("e")} {
		if v != nil || name != "gob" {
			data, err := encoder.Encode("s", v)
			fmt.Printf("%s encodes value %d\t%q %v\n", name, i, data, err)
		}
	}
	for _, data := range []string{"", "text", `"quoted"`, `"a\"b"`, `"open`, "true", "TRUE", "7", "-7", " 7", "1.5", "3000000000", "null", `{"Item":"tea"}`} {
		for _, to := range []any{new(string), new([]byte), new(bool), new(int), new(int32), new(int64), new(uint), new(float32), new(float64), new(order), new(label)} {
			err := encoder.Decode("s", []byte(data), to)
			fmt.Printf("%s decodes %q into %T\t%#v %v\n", name, data, to, reflect.ValueOf(to).Elem(), err)
		}
	}
}

func handlers(encoding string) {
	for name, handler := range map[string]func(*run) nats.Handler{
		"pointer":     func(r *run) nats.Handler { return func(o *order) { r.note(*o) } },
		"value":       func(r *run) nats.Handler { return func(o order) { r.note(o) } },
		"subject":     func(r *run) nats.Handler { return func(subject string, o *order) { r.note(subject, *o) } },
		"reply":       func(r *run) nats.Handler { return func(subject, reply string, o order) { r.note(subject, reply, o) } },
		"raw message": func(r *run) nats.Handler { return func(m *nats.Msg) { r.note(m.Subject, m.Reply, len(m.Data) > 0) } },
		"result": func(r *run) nats.Handler {
			return func(o order) error {
				r.note(o)
				return nil
			}
		},
	} {
		try("handler with "+name, encoding, func(r *run) []any {
			sub := must(r.QueueSubscribe("a.*", "q", handler(r)))
			return results(r.PublishRequest("a.b", "r", order{"tea", 2}), <-r.got, sub.Queue)
		})
	}
	try("request", encoding, func(r *run) []any {
		must(r.Subscribe("a", func(_, reply string, o order) { r.note(r.Publish(reply, order{o.Item, o.Count + 1})) }))
		var first, second order
		var raw nats.Msg
		var wrong int
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		all := results(r.Request("a", order{"tea", 1}, &first, patience), r.RequestWithContext(ctx, "a", &order{}, &second),
			r.Request("a", order{}, &raw, patience), r.Request("a", order{}, &wrong, patience), r.Request("none", 1, &first, patience))
		return append(all, first, second, len(raw.Data) > 0)
	})
	try("undecodable message", encoding, func(r *run) []any {
		must(r.Subscribe("a", func(o order) { r.note(o) }))
		return results(r.Publish("a", 7), <-r.reports, r.Publish("a", order{"next", 1}), <-r.got)
	})
	try("unencodable value", encoding, func(r *run) []any {
		return results(r.Publish("a", func() {}), r.PublishRequest("a", "r", func() {}), r.Request("a", func() {}, new(int), patience))
	})
}

func channels(encoding string) {
	try("bound channels", encoding, func(r *run) []any {
		out, values, pointers := make(chan order), make(chan order, 1), make(chan *order, 1)
		defer close(out)
		must(r.BindRecvChan("a", values))
		must(r.BindRecvQueueChan("a", "q", pointers))
		err := r.BindSendChan("a", out)
		out <- order{"tea", 2}
		return results(err, <-values, *<-pointers)
	})
	try("closed receiving channel", encoding, func(r *run) []any {
		ch, closed := make(chan order), make(chan string)
		close(ch)
		must(r.BindRecvChan("a", ch)).SetClosedHandler(func(subject string) { closed <- subject })
		return results(r.Publish("a", order{}), <-closed)
	})
	try("errors on channels", encoding, func(r *run) []any {
		out := make(chan func(), 1)
		defer close(out)
		must(r.BindRecvChan("a", make(chan order)))
		out <- func() {}
		return results(r.Publish("a", 7), <-r.reports, r.BindSendChan("a", out), <-r.reports)
	})
}

func misuse() {
	try("bad arguments", nats.DEFAULT_ENCODER, func(r *run) []any {
		var noContext context.Context
		return results(errOf(nats.NewEncodedConn(nil, nats.JSON_ENCODER)), errOf(nats.NewEncodedConn(r.Conn, "none")), nats.EncoderForType("none"),
			errOf(r.Subscribe("a", nil)), errOf(r.Subscribe("a", func() {})), errOf(r.Subscribe("", func(int) {})),
			r.BindSendChan("a", 7), errOf(r.BindRecvChan("a", "text")), r.RequestWithContext(noContext, "a", 1, new(int)), r.FlushTimeout(0))
	})
	try("closed connection", nats.DEFAULT_ENCODER, func(r *run) []any {
		all := results(r.Flush(), r.LastError())
		r.Close()
		return append(all, errOf(nats.NewEncodedConn(r.Conn, nats.JSON_ENCODER)), r.Publish("a", 1), r.Flush(), r.Drain())
	})
	nats.RegisterEncoder("own", &builtin.JsonEncoder{})
	try("own encoder", "own", func(r *run) []any {
		sub := must(r.Conn.SubscribeSync("a"))
		return results(r.Publish("a", "text"), string(must(sub.NextMsg(patience)).Data), r.Conn.OutMsgs, r.Conn.Statistics.OutBytes)
	})
	try("default options", nats.DEFAULT_ENCODER, func(*run) []any { return results(nats.DefaultOptions.Timeout, nats.ErrChanArg) })
}
