// Package program knows nothing of Hawser but its test server. It hands a connection of
// "nats.go" to libraries that were built for that, and .ci/outside-module switches it.
package program

import (
	"reflect"
	"testing"
	"time"

	"github.com/nats-io/jsm.go"
	"github.com/nats-io/nats.go"
	_ "github.com/nats-io/nats.go/bench" // which must not bring protobuf with it
	"github.com/nats-io/nats.go/encoders/builtin"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nats.go/micro"
	"github.com/synadia-io/orbit.go/jetstreamext"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
)

func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func TestLibrariesRunOnTheSwitchedConnection(t *testing.T) {
	nc := must(nats.Connect(hawsertest.NewServer(t, hawsertest.JetStream()).URL(), nats.UseOldRequestStyle())) // as jsm demands
	var _ *hawser.Conn = nc

	manager := must(jsm.New(nc, jsm.WithTimeout(time.Minute)))
	stream := must(manager.NewStream("ORDERS", jsm.Subjects("orders.*"), jsm.MemoryStorage(), jsm.AllowDirect()))
	js := must(jetstream.New(nc))
	for _, item := range []string{"tea", "milk"} {
		must(js.Publish(t.Context(), "orders.new", []byte(item)))
	}
	m := must(must(stream.NewConsumer(jsm.DurableName("packing"))).NextMsg())
	check(m.AckSync())
	got := []string{string(m.Data)}
	for m, err := range must(jetstreamext.GetBatch(t.Context(), js, "ORDERS", 2)) {
		got = append(got, string(must(m, err).Data))
	}

	must(micro.AddService(nc, micro.Config{Name: "echo", Version: "1.0.0", Endpoint: &micro.EndpointConfig{
		Subject: "echo", Handler: micro.HandlerFunc(func(req micro.Request) { check(req.Respond(req.Data())) }),
	}}))
	var echoed string
	check((&nats.EncodedConn{Conn: nc, Enc: &builtin.JsonEncoder{}}).Request("echo", "sugar", &echoed, time.Minute))

	got = append(got, echoed)
	if !reflect.DeepEqual(got, []string{"tea", "tea", "milk", "sugar"}) {
		t.Error(got)
	}
	check(nc.Shutdown(t.Context()))
}
