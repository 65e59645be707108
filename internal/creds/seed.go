package creds

import (
	"fmt"

	"github.com/nats-io/nkeys"
)

const (
	seedLen      = 58
	publicKeyLen = 56
)

// A key is a user's key pair, which its receiver must wipe.
type key struct {
	nkeys.KeyPair
	public string
}

func findKey(text []byte) (key, error) {
	seed, line, err := seedKind.find(text)
	if err != nil {
		return key{}, err
	}
	holder, raw, err := nkeys.DecodeSeed(seed)
	defer clear(raw)
	switch {
	case err != nil || len(seed) != seedLen:
		return key{}, fmt.Errorf("the NKey seed on line %d is damaged or cut short", line)
	case holder != nkeys.PrefixByteUser:
		return key{}, fmt.Errorf("the NKey seed on line %d is of type %s, not user", line, holder)
	}
	pair, err := nkeys.FromRawSeed(holder, raw)
	if err != nil {
		return key{}, err
	}
	public, err := pair.PublicKey()
	return key{pair, public}, err
}

// useKey lends f the key of the seed in s.
func (s Source) useKey(f func(key) error) error {
	return s.Use(func(text []byte) error { return lendKey(text, f) })
}

func lendKey(text []byte, f func(key) error) error {
	k, err := findKey(text)
	if err != nil {
		return err
	}
	defer k.Wipe()
	return f(k)
}

// PublicKey returns the public key of the seed in s.
func (s Source) PublicKey() (public string, err error) {
	err = s.useKey(func(k key) error {
		public = k.public
		return nil
	})
	return public, err
}

// Sign signs nonce with the seed in s.
func (s Source) Sign(nonce []byte) (signature []byte, err error) {
	err = s.useKey(func(k key) (err error) {
		signature, err = k.Sign(nonce)
		return err
	})
	return signature, err
}

// IsPublicKey reports whether text is a user's public key.
func IsPublicKey(text string) bool {
	return len(text) == publicKeyLen && nkeys.IsValidPublicUserKey(text)
}

// Verify reports whether the holder of a user's public key has signed nonce.
func Verify(public string, nonce, signature []byte) bool {
	if !IsPublicKey(public) {
		return false
	}
	pair, err := nkeys.FromPublicKey(public)
	return err == nil && pair.Verify(nonce, signature) == nil
}
