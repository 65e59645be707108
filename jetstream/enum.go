package jetstream

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
)

// An enum spells the values of E, which count up from zero.
type enum[E ~int | ~uint8] struct {
	unknown string   // what String gives for any other value
	names   []string // for String
	words   []string // in JSON

	zeroAlias string // another word for the zero value, read but never written
}

func (e *enum[E]) has(v E) bool { return v >= 0 && int(v) < len(e.words) }

func (e *enum[E]) name(v E) string {
	if !e.has(v) {
		return e.unknown
	}
	return e.names[v]
}

func (e *enum[E]) marshal(v E) ([]byte, error) {
	if !e.has(v) {
		return nil, fmt.Errorf("nats: %d is not a valid %T", v, v)
	}
	return json.Marshal(e.words[v])
}

func (e *enum[E]) unmarshal(data []byte, v *E) error {
	var word string
	err := json.Unmarshal(data, &word)
	i := slices.Index(e.words, strings.ToLower(word))
	if e.zeroAlias != "" && word == e.zeroAlias {
		i = 0
	}
	if err != nil || i < 0 {
		return fmt.Errorf("nats: %.64s is not a valid %T; want one of %q", data, *v, e.words)
	}
	*v = E(i)
	return nil
}
