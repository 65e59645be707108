// Package encoders holds the named encoders of module natsgo. Programs use that
// module's RegisterEncoder and EncoderForType, and have no need to import this.
//
// The packages of natsgo take the import paths of nats.go under a replace line, so
// they can import neither each other nor an internal package. They share this one.
package encoders

import "sync"

// Encoder has the methods of natsgo's Encoder.
type Encoder interface {
	Encode(subject string, v any) ([]byte, error)
	Decode(subject string, data []byte, vPtr any) error
}

var (
	mu     sync.Mutex
	byName = map[string]Encoder{}
)

// Register gives enc a name, in place of any encoder that had it.
func Register(name string, enc Encoder) {
	mu.Lock()
	defer mu.Unlock()
	byName[name] = enc
}

// Lookup returns the encoder of that name, or nil.
func Lookup(name string) Encoder {
	mu.Lock()
	defer mu.Unlock()
	return byName[name]
}
