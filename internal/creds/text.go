package creds

import (
	"bytes"
	"errors"
	"fmt"
	"iter"
	"regexp"
	"slices"
)

// JWTs and keys are recognised by their own shape, not by the markers around them. So
// the layout of a file does not matter, and prose cannot be taken for either.
var (
	wordPattern    = regexp.MustCompile(`eyJ[\w.-]{20,}|[A-Z2-7]{40,}`)
	markerPattern  = regexp.MustCompile(`-{3,} ?(?:BEGIN|END) [A-Z ]*(?:JWT|SEED) ?-{3,}`)
	commentPattern = regexp.MustCompile(`^[^!-~]*#`)
	pemPattern     = regexp.MustCompile(`-----BEGIN [A-Z ]*(?:CERTIFICATE|PRIVATE KEY)-----`)
)

// normalize works in place, so that one wipe reaches all of text.
func normalize(text []byte) []byte {
	text = slices.DeleteFunc(text, func(b byte) bool { return b == 0 }) // no format has NULs, and UTF-16 without a BOM is ASCII between them
	for i, b := range text {
		if b == '\r' && !bytes.HasPrefix(text[i+1:], []byte("\n")) {
			text[i] = '\n'
		}
	}
	// Where line breaks were lost, a marker's dashes would join the JWT.
	for _, span := range markerPattern.FindAllIndex(text, -1) {
		clear(text[span[0]:span[1]])
	}
	return text
}

// words yields all that is shaped like a JWT or a key, with its line number.
func words(text []byte) iter.Seq2[int, []byte] {
	return func(yield func(int, []byte) bool) {
		number := 0
		for line := range bytes.Lines(text) {
			number++
			if commentPattern.Match(line) {
				continue
			}
			for _, word := range wordPattern.FindAll(line, -1) {
				if !yield(number, bytes.TrimRight(word, ".")) {
					return
				}
			}
		}
	}
}

// A kind is what a word of the text can be.
type kind struct {
	name   string
	prefix string
}

var (
	jwtKind       = kind{"JWT", "eyJ"}
	seedKind      = kind{"NKey seed", "S"}
	publicKeyKind = kind{"public key", "U"}
)

func (k kind) matches(word []byte) bool { return bytes.HasPrefix(word, []byte(k.prefix)) }

func (k kind) occursIn(text []byte) bool {
	for _, word := range words(text) {
		if k.matches(word) {
			return true
		}
	}
	return false
}

// find returns the one word of kind k. It does not guess between several.
func (k kind) find(text []byte) (found []byte, line int, err error) {
	for number, word := range words(text) {
		switch {
		case !k.matches(word):
		case found == nil:
			found, line = word, number
		case !bytes.Equal(word, found):
			return nil, 0, fmt.Errorf("has one %s on line %d and another on line %d", k.name, line, number)
		}
	}
	if found == nil {
		return nil, 0, k.absent(text)
	}
	return found, line, nil
}

// absent says what text holds in place of a word of kind k.
func (k kind) absent(text []byte) error {
	if len(bytes.TrimSpace(text)) == 0 {
		return errors.New("is empty")
	}
	if pemPattern.Match(text) {
		return fmt.Errorf("has no %s, only a certificate or key for TLS", k.name)
	}
	for _, other := range []kind{jwtKind, seedKind, publicKeyKind} {
		if other.occursIn(text) {
			return fmt.Errorf("has no %s, only the %s", k.name, other.name)
		}
	}
	return fmt.Errorf("has no %s", k.name)
}

// HoldsSeed reports whether text has something shaped like a seed in it.
func HoldsSeed(text string) bool {
	return slices.ContainsFunc(wordPattern.FindAll([]byte(text), -1), seedKind.matches)
}

// HoldsSecret is HoldsSeed for a seed or a JWT.
func HoldsSecret(text string) bool {
	return slices.ContainsFunc(wordPattern.FindAll([]byte(text), -1), func(word []byte) bool {
		return seedKind.matches(word) || jwtKind.matches(word)
	})
}
