// Package protobuf has an encoder of protocol buffers for an EncodedConn. Importing
// it registers the encoder as [PROTOBUF_ENCODER].
//
// Deprecated: Encode values yourself, or use hawser.Typed and hawser.Call.
package protobuf

import (
	"errors"

	"google.golang.org/protobuf/proto"

	"github.com/hawser/hawser/encoders"
)

// PROTOBUF_ENCODER is the name of the encoder, for NewEncodedConn.
const PROTOBUF_ENCODER = "protobuf"

func init() { encoders.Register(PROTOBUF_ENCODER, new(ProtobufEncoder)) }

// Errors for a value that is not a proto.Message.
var (
	ErrInvalidProtoMsgEncode = errors.New("nats: Invalid protobuf proto.Message object passed to encode")
	ErrInvalidProtoMsgDecode = errors.New("nats: Invalid protobuf proto.Message object passed to decode")
)

// ProtobufEncoder uses the binary format of google.golang.org/protobuf.
type ProtobufEncoder struct{}

// Encode takes a proto.Message, and gives nothing for nil.
func (*ProtobufEncoder) Encode(_ string, v any) ([]byte, error) {
	switch v := v.(type) {
	case nil:
		return nil, nil
	case proto.Message:
		data, err := proto.Marshal(v)
		if err != nil {
			return nil, err
		}
		return data, nil
	}
	return nil, ErrInvalidProtoMsgEncode
}

// Decode fills a proto.Message. The data does not name its type, so an empty
// interface is left as it is: that serves a handler that does not read its value.
func (*ProtobufEncoder) Decode(_ string, data []byte, vPtr any) error {
	switch to := vPtr.(type) {
	case *any:
		return nil
	case proto.Message:
		return proto.Unmarshal(data, to)
	}
	return ErrInvalidProtoMsgDecode
}
