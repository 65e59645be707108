package jetstream

import (
	"fmt"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/internal/codec"
	"github.com/hawser/hawser/internal/option"
)

// ValueOpt configures a function that gives a bucket's values a type: [Modify] or [NewCache].
type ValueOpt func(*valueOpts)

type valueOpts struct{ codec hawser.Codec }

// WithCodec replaces the default form of a value, which is JSON as package encoding/json has it.
func WithCodec(c hawser.Codec) ValueOpt { return func(o *valueOpts) { o.codec = c } }

func valueOptions(opts []ValueOpt) (valueOpts, error) {
	o := valueOpts{codec: codec.JSON{}}
	option.Each(&o, opts)
	if o.codec == nil {
		return o, fmt.Errorf("%w: WithCodec needs a codec", ErrInvalidOption)
	}
	return o, nil
}
