// Package codec turns users' values into bytes and back.
package codec

import (
	"encoding/json"
	"reflect"
)

// JSON is the default hawser.Codec.
type JSON struct{}

// Marshal is json.Marshal.
func (JSON) Marshal(v any) ([]byte, error) { return json.Marshal(v) }

// Unmarshal is json.Unmarshal.
func (JSON) Unmarshal(data []byte, v any) error { return json.Unmarshal(data, v) }

// An Unmarshaler is the half of a hawser.Codec that Decode needs.
type Unmarshaler interface {
	Unmarshal(data []byte, v any) error
}

// Decode gives the codec a pointer to a new value, whether or not T is a pointer itself.
func Decode[T any](codec Unmarshaler, data []byte) (v T, err error) {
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
