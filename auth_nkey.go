package hawser

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"

	"github.com/hawser/hawser/internal/creds"
)

// Errors about authentication by NKey or JWT.
var (
	ErrNkeyAndUser       = errors.New("nats: user callback and nkey defined")
	ErrNkeyButNoSigCB    = errors.New("nats: nkey defined without a signature handler")
	ErrNkeysNotSupported = errors.New("nats: nkeys not supported by the server")
	ErrNoUserCB          = errors.New("nats: user callback not defined")
	ErrUserButNoSigCB    = errors.New("nats: user callback defined without a signature handler")
)

// UserJWTHandler returns the user's JWT for one attempt to connect.
type UserJWTHandler func() (string, error)

// SignatureHandler signs a server's nonce with the user's private key.
type SignatureHandler func([]byte) ([]byte, error)

// UserJWT authenticates with a JWT that userCB fetches for each attempt to
// connect, and with the signature that sigCB then makes. If that is not by the
// JWT's user, the JWT is fetched once more, in case both have just been replaced.
//
// The option itself calls userCB too, and fails if that does. It cannot be
// combined with [Nkey].
func UserJWT(userCB UserJWTHandler, sigCB SignatureHandler) Option {
	return func(o *Options) error {
		switch {
		case userCB == nil:
			return ErrNoUserCB
		case sigCB == nil:
			return ErrUserButNoSigCB
		}
		if _, err := userCB(); err != nil {
			return err
		}
		o.UserJWT, o.SignatureCB = userCB, sigCB
		return nil
	}
}

// Nkey authenticates with a user's public key, and with the signature that sigCB
// makes for each attempt to connect. A server that knows no NKeys gives
// [ErrNkeysNotSupported].
func Nkey(pubKey string, sigCB SignatureHandler) Option {
	return func(o *Options) error {
		if pubKey != "" && sigCB == nil {
			return ErrNkeyButNoSigCB
		}
		o.Nkey, o.SignatureCB, o.nkeyFile = pubKey, sigCB, nil
		return nil
	}
}

func (o *Options) checkKeys() error {
	switch {
	case o.UserJWT != nil && o.Nkey != "":
		return ErrNkeyAndUser
	case o.UserJWT != nil && o.SignatureCB == nil:
		return ErrUserButNoSigCB
	case o.Nkey != "" && o.SignatureCB == nil:
		return ErrNkeyButNoSigCB
	case o.Nkey != "" && !creds.IsPublicKey(o.Nkey): // it may be the seed, which must not be sent
		return fmt.Errorf("%w: Nkey is not a user's public key, which has 56 characters and starts with U", ErrInvalidArg)
	}
	return nil
}

// An identity is the part of CONNECT that a signature proves. At most one field
// is set.
type identity struct {
	JWT  string `json:"jwt,omitempty"`
	Nkey string `json:"nkey,omitempty"`
}

func (o *Options) fetchIdentity() (id identity, err error) {
	switch {
	case o.UserJWT != nil:
		if id.JWT, err = o.UserJWT(); err == nil && creds.HoldsSeed(id.JWT) {
			return identity{}, fmt.Errorf("%w: the UserJWT handler returned a seed, which must not be sent", ErrInvalidArg)
		}
	case o.nkeyFile != nil && o.nkeyFile.firstKey == o.Nkey:
		id.Nkey, err = o.nkeyFile.PublicKey()
	default:
		id.Nkey = o.Nkey
	}
	return id, err
}

// sign completes c once the server has greeted, before CONNECT is sent.
func (c *credentials) sign(o *Options, info *ServerInfo) error {
	switch {
	case c.Nkey != "" && info.Nonce == "":
		return ErrNkeysNotSupported
	case c.identity == identity{}, info.Nonce == "":
		return nil
	}
	signature, err := o.SignatureCB([]byte(info.Nonce))
	if err != nil {
		return fmt.Errorf("sign the nonce: %w", err)
	}
	c.Signature = base64.RawURLEncoding.EncodeToString(signature)

	// The identity dates from before the dial. If the key has been replaced
	// since, the signature belongs to the new identity.
	if signer := cmp.Or(c.Nkey, creds.Signer(c.JWT)); signer != "" && !creds.Verify(signer, []byte(info.Nonce), signature) {
		c.identity, err = o.fetchIdentity()
	}
	return err
}
