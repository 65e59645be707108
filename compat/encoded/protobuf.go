//nolint:staticcheck // the deprecated parts are its subject
package main

import (
	"fmt"

	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	nats "github.com/hawser/hawser/natsgo"
	"github.com/hawser/hawser/natsgo/encoders/protobuf"
)

func protobufValues() {
	encoder := nats.EncoderForType(protobuf.PROTOBUF_ENCODER)
	fmt.Printf("protobuf registers\t%T\n", encoder)
	fmt.Printf("protobuf errors\t%v, %v\n", protobuf.ErrInvalidProtoMsgEncode, protobuf.ErrInvalidProtoMsgDecode)
	for name, v := range map[string]any{
		"a message": wrapperspb.String("tea"), "an empty message": new(durationpb.Duration), "a nil message": (*durationpb.Duration)(nil),
		"bad text": wrapperspb.String("\xff"), "an incomplete message": new(descriptorpb.UninterpretedOption_NamePart),
		"nil": nil, "a string": "tea", "bytes": []byte("tea"), "a struct": &order{},
	} {
		data, err := encoder.Encode("s", v)
		fmt.Printf("protobuf encodes %s\t%q %v %v %v\n", name, data, data == nil, err != nil, err == protobuf.ErrInvalidProtoMsgEncode)
	}
	for _, data := range []string{"", "\x08\x07", "\x08", "\x18\x01"} {
		filled := &durationpb.Duration{Nanos: 5}
		err := encoder.Decode("s", []byte(data), filled)
		fmt.Printf("protobuf decodes %q into a message\t%v %v\n", data, filled.AsDuration(), err != nil)
		var anything any
		for _, to := range []any{&anything, new(string), new([]byte), new(order), nil} {
			err := encoder.Decode("s", []byte(data), to)
			fmt.Printf("protobuf decodes %q into %T\t%v %v %v\n", data, to, anything, err, err == protobuf.ErrInvalidProtoMsgDecode)
		}
	}
}

func protobufRequest() {
	try("request", protobuf.PROTOBUF_ENCODER, func(r *run) []any {
		must(r.Subscribe("a", func(_, reply string, item *wrapperspb.StringValue) {
			r.note(r.Publish(reply, wrapperspb.String(item.GetValue()+" with milk")))
		}))
		var answer wrapperspb.StringValue
		err := r.Request("a", wrapperspb.String("tea"), &answer, patience)
		return results(err, <-r.got, answer.GetValue(), r.Publish("a", order{}))
	})
}
