package creds

import (
	"errors"
	"fmt"
)

var errStrangerSeed = errors.New("the NKey seed is not that of the JWT's user")

// A User is a JWT and its seed. Both are read, and checked against each other,
// on every use.
type User struct {
	jwt  Source
	seed *Source // nil if it is beside the JWT
}

// NewUser returns the user with the JWT in jwt. The seed is there too, unless
// there are seed sources, of which the first counts.
func NewUser(jwt Source, seed ...Source) User {
	if len(seed) == 0 {
		return User{jwt: jwt}
	}
	return User{jwt, &seed[0]}
}

// JWT returns the user's JWT.
func (u User) JWT() (string, error) {
	return u.use(func(key) error { return nil })
}

// Sign signs nonce. For a bearer JWT with no seed, the signature is empty.
func (u User) Sign(nonce []byte) (signature []byte, err error) {
	_, err = u.use(func(k key) (err error) {
		signature, err = k.Sign(nonce)
		return err
	})
	return signature, err
}

// use returns the JWT and lends f its key. It reads a file that has both only
// once, so that they match even while the file is being replaced.
func (u User) use(f func(key) error) (string, error) {
	var t token
	matched := func(k key) error {
		if t.user != "" && t.user != k.public {
			return errStrangerSeed
		}
		return f(k)
	}
	err := u.jwt.Use(func(text []byte) (err error) {
		t, err = findToken(text)
		if err != nil || u.seed != nil || t.user == "" && !seedKind.occursIn(text) {
			return err
		}
		return lendKey(text, matched)
	})
	if err == nil && u.seed != nil {
		if err = u.seed.useKey(matched); errors.Is(err, errStrangerSeed) {
			err = fmt.Errorf("%w in %s", err, u.jwt.name())
		}
	}
	if err != nil {
		return "", err
	}
	return t.text, nil
}
