package matrix_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/jetstream"
)

// rawCodec stores a []byte as it is.
type rawCodec struct{}

func (rawCodec) Marshal(v any) ([]byte, error) { return v.([]byte), nil }

func (rawCodec) Unmarshal(data []byte, v any) error {
	*v.(*[]byte) = slices.Clone(data)
	return nil
}

// modifyEach takes every error but one as a claim that nothing is stored.
func modifyEach(ctx context.Context, p *program) (publishFunc, error) {
	kv, err := p.js.KeyValue(ctx, p.bucket())
	if err != nil {
		return nil, err
	}
	return oneByOne(func(ctx context.Context, m *hawser.Msg) result {
		key := strings.TrimPrefix(m.Subject, p.t.prefix)
		_, err := jetstream.Modify(ctx, kv, key, func(_ []byte, exists bool) ([]byte, error) {
			if exists {
				p.observe(wrongAck, fmt.Sprintf("Modify of %s has taken its own write for another's", key))
			}
			return m.Data, nil
		}, jetstream.WithCodec(rawCodec{}))
		switch {
		case err == nil:
			return success(0)
		case errors.Is(err, jetstream.ErrModifyOutcomeUnknown):
			return result{outcome: unknown, err: err}
		}
		return result{outcome: notStored, err: err}
	}), nil
}
