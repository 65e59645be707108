// Package program imports encoders/protobuf and bench of "nats.go", and
// .ci/outside-module switches it.
package program

import (
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/bench"
	"github.com/nats-io/nats.go/encoders/protobuf"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/hawser/hawser/hawsertest"
)

func TestImportRegistersTheEncoderAndBenchReadsTheConnection(t *testing.T) {
	start := time.Now()
	nc, err := nats.Connect(hawsertest.NewServer(t).URL())
	if err != nil {
		t.Fatal(err)
	}
	defer nc.Close()
	ec, err := nats.NewEncodedConn(nc, protobuf.PROTOBUF_ENCODER)
	if err != nil {
		t.Fatal(err)
	}
	ec.Subscribe("shout", func(_, reply string, text *wrapperspb.StringValue) {
		ec.Publish(reply, wrapperspb.String(strings.ToUpper(text.Value)))
	})
	var answer wrapperspb.StringValue
	if err := ec.Request("shout", wrapperspb.String("tea"), &answer, time.Minute); err != nil || answer.Value != "TEA" {
		t.Fatal(answer.Value, err)
	}
	if sample := bench.NewSample(1, 5, start, time.Now(), nc); sample.MsgCnt == 0 {
		t.Fatal("the sample has counted no message")
	}
}
