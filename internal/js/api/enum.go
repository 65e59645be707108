package api

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
)

// An Enum spells the values of E, which count up from zero.
type Enum[E ~int | ~uint8] struct {
	Unknown string   // what String gives for any other value
	Names   []string // for String
	Words   []string // in JSON

	ZeroAlias string // another word for the zero value, read but never written
}

func (e *Enum[E]) has(v E) bool { return v >= 0 && int(v) < len(e.Words) }

// Name is the String of v.
func (e *Enum[E]) Name(v E) string {
	if !e.has(v) {
		return e.Unknown
	}
	return e.Names[v]
}

// Marshal is the MarshalJSON of v.
func (e *Enum[E]) Marshal(v E) ([]byte, error) {
	if !e.has(v) {
		return nil, fmt.Errorf("nats: %d is not a valid %T", v, v)
	}
	return json.Marshal(e.Words[v])
}

// Unmarshal is the UnmarshalJSON of v.
func (e *Enum[E]) Unmarshal(data []byte, v *E) error {
	var word string
	err := json.Unmarshal(data, &word)
	i := slices.Index(e.Words, strings.ToLower(word))
	if e.ZeroAlias != "" && word == e.ZeroAlias {
		i = 0
	}
	if err != nil || i < 0 {
		return fmt.Errorf("nats: %.64s is not a valid %T; want one of %q", data, *v, e.Words)
	}
	*v = E(i)
	return nil
}
