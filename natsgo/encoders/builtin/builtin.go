// Package builtin has the encoders that an EncodedConn knows without registration.
//
// Deprecated: Encode values yourself, or use hawser.Typed and hawser.Call.
package builtin

import (
	"bytes"
	"encoding/gob"
	"encoding/json"
	"fmt"
	"reflect"
	"strconv"
	"strings"
)

// DefaultEncoder writes values as text.
type DefaultEncoder struct{}

// Encode takes bytes as they are, gives nothing for nil, and prints the rest with %+v.
func (*DefaultEncoder) Encode(_ string, v any) ([]byte, error) {
	switch v := v.(type) {
	case nil:
		return []byte{}, nil
	case []byte:
		return v, nil
	}
	return fmt.Appendf(nil, "%+v", v), nil
}

// Decode fills a string, []byte, bool, int, int32, int64, float32 or float64.
func (*DefaultEncoder) Decode(_ string, data []byte, vPtr any) error {
	switch to := vPtr.(type) {
	case *string:
		*to = string(data)
	case *[]byte:
		*to = data
	case *bool:
		b, err := strconv.ParseBool(string(data))
		if err != nil {
			return err
		}
		*to = b
	case *int:
		return decodeInt(to, data)
	case *int32:
		return decodeInt(to, data)
	case *int64:
		return decodeInt(to, data)
	case *float32:
		return decodeFloat(to, data)
	case *float64:
		return decodeFloat(to, data)
	default:
		return fmt.Errorf("nats: Default Encoder can't decode to type %s", strings.TrimPrefix(fmt.Sprintf("%T", vPtr), "*"))
	}
	return nil
}

func decodeInt[N int | int32 | int64](to *N, data []byte) error {
	n, err := strconv.ParseInt(string(data), 10, reflect.TypeFor[N]().Bits())
	if err == nil {
		*to = N(n)
	}
	return err
}

func decodeFloat[N float32 | float64](to *N, data []byte) error {
	n, err := strconv.ParseFloat(string(data), reflect.TypeFor[N]().Bits())
	if err == nil {
		*to = N(n)
	}
	return err
}

// JsonEncoder uses encoding/json.
type JsonEncoder struct{}

// Encode is json.Marshal.
func (*JsonEncoder) Encode(_ string, v any) ([]byte, error) { return json.Marshal(v) }

// Decode is json.Unmarshal, except that a []byte gets the data as it is. So does a
// string, unless the data is a JSON string.
func (*JsonEncoder) Decode(_ string, data []byte, vPtr any) error {
	switch to := vPtr.(type) {
	case *[]byte:
		*to = data
	case *string:
		if !bytes.HasPrefix(data, []byte(`"`)) || json.Unmarshal(data, to) != nil {
			*to = string(data)
		}
	default:
		return json.Unmarshal(data, vPtr)
	}
	return nil
}

// GobEncoder uses encoding/gob, with a new stream for each message.
type GobEncoder struct{}

// Encode writes v with its type.
func (*GobEncoder) Encode(_ string, v any) ([]byte, error) {
	var data bytes.Buffer
	if err := gob.NewEncoder(&data).Encode(v); err != nil {
		return nil, err
	}
	return data.Bytes(), nil
}

// Decode reads what Encode has written.
func (*GobEncoder) Decode(_ string, data []byte, vPtr any) error {
	return gob.NewDecoder(bytes.NewReader(data)).Decode(vPtr)
}
