package hawser

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"net/url"

	"github.com/hawser/hawser/internal/creds"
)

// AuthTokenHandler returns the token for one attempt to connect.
type AuthTokenHandler func() string

// UserInfoCB returns the user and password for one attempt to connect.
type UserInfoCB func() (string, string)

// UserInfo authenticates with a user and password. Credentials in a server's URL take precedence.
// Quotes or spaces around a password or a token are sent as given; if the server refuses, the error
// points them out.
func UserInfo(user, password string) Option {
	return set(func(o *Options) { o.User, o.Password = user, password })
}

// UserInfoHandler fetches the user and password afresh for each attempt to connect. If this or any
// other callback for credentials blocks, a reconnect waits for it, whatever [Timeout] is.
// [ConnectContext] abandons it.
func UserInfoHandler(cb UserInfoCB) Option { return set(func(o *Options) { o.UserInfo = cb }) }

// Token authenticates with a token. Credentials in a server's URL take precedence.
func Token(token string) Option { return set(func(o *Options) { o.Token = token }) }

// TokenHandler fetches the token afresh for each attempt to connect.
func TokenHandler(cb AuthTokenHandler) Option { return set(func(o *Options) { o.TokenHandler = cb }) }

func (o *Options) checkAuth() error {
	switch {
	case o.Token != "" && o.TokenHandler != nil:
		return ErrTokenAlreadySet
	case (o.User != "" || o.Password != "") && o.UserInfo != nil:
		return ErrUserInfoAlreadySet
	}
	return o.checkKeys()
}

// credentials is the part of CONNECT that says who the client is.
type credentials struct {
	User     string `json:"user,omitempty"`
	Password string `json:"pass,omitempty"`
	Token    string `json:"auth_token,omitempty"`
	identity
	Signature string `json:"sig,omitempty"`
}

// credentialsFor runs before the dial, since a server allows only two seconds
// for the handshake and a handler may be slow.
func (o *Options) credentialsFor(server *url.URL) (credentials, error) {
	c := credentials{User: o.User, Password: o.Password, Token: o.Token}
	if password, ok := server.User.Password(); ok {
		c = credentials{User: server.User.Username(), Password: password}
	} else if server.User != nil {
		c = credentials{Token: server.User.Username()}
	} else if o.UserInfo != nil {
		c.User, c.Password = o.UserInfo()
	}
	if o.TokenHandler != nil {
		if c.Token != "" {
			return credentials{}, ErrTokenAlreadySet
		}
		c.Token = o.TokenHandler()
	}
	var err error
	c.identity, err = o.fetchIdentity()
	return c, err
}

// UserCredentials authenticates with a creds file, which holds a user's JWT and
// seed, or with a JWT file and a seed file. Further seed files are not used. A
// bearer JWT needs no seed.
//
// The files are read for each attempt to connect, so replacing them renews credentials that expire, and
// the seed is wiped after each use, though Go's crypto code may keep copies. The option fails if the
// first file cannot be read; any other fault fails the attempt.
//
// A path may begin with ~/, and hold variables such as $HOME. Like a PEM or context file, each must be
// a regular file of at most 1 MiB. It may be UTF-8 or UTF-16, with any line endings. Other text around
// the JWT and the seed is ignored, as are lines that start with "#".
func UserCredentials(userOrChainedFile string, seedFiles ...string) Option {
	return userInFiles(creds.File(userOrChainedFile), files(seedFiles)...)
}

func files(paths []string) (sources []creds.Source) {
	for _, path := range paths {
		sources = append(sources, creds.File(path))
	}
	return sources
}

func userInFiles(jwt creds.Source, seeds ...creds.Source) Option {
	return func(o *Options) error {
		if err := jwt.Check(); err != nil {
			return credentialsError(err)
		}
		o.setUser(creds.NewUser(jwt, seeds...))
		return nil
	}
}

// UserCredentialBytes is [UserCredentials] with the contents of the files. It
// keeps a copy, so the caller may wipe its own. Any fault fails the option,
// except that wholly empty contents mean no credentials.
func UserCredentialBytes(userOrChainedFileBytes []byte, seedFiles ...[]byte) Option {
	var seed []byte
	if len(seedFiles) > 0 {
		seed = seedFiles[0]
	}
	return userInMemory("the credentials argument", userOrChainedFileBytes, "the seed argument", seed)
}

// UserJWTAndSeed authenticates with a user's JWT and seed. Any fault in them
// fails the option, except that two empty strings mean no credentials.
func UserJWTAndSeed(jwt string, seed string) Option {
	return userInMemory("the jwt argument", []byte(jwt), "the seed argument", []byte(seed))
}

// userInMemory checks everything at once, since no later attempt could fare better.
func userInMemory(jwtName string, jwt []byte, seedName string, seed []byte) Option {
	if len(jwt)+len(seed) == 0 {
		return set(func(o *Options) { o.UserJWT = nil })
	}
	var seeds []creds.Source
	if len(seed) > 0 {
		seeds = append(seeds, creds.Value(seedName, seed))
	}
	user := creds.NewUser(creds.Value(jwtName, jwt), seeds...)
	return func(o *Options) error {
		if _, err := user.JWT(); err != nil {
			return fmt.Errorf("%w: %w", ErrInvalidArg, err)
		}
		o.setUser(user)
		return nil
	}
}

func (o *Options) setUser(user creds.User) { o.UserJWT, o.SignatureCB = user.JWT, user.Sign }

// An nkeyFile supplies a public key that may change. It applies for as long as
// Options.Nkey has the key that it began with.
type nkeyFile struct {
	creds.Source
	firstKey string
}

// NkeyOptionFromSeed returns the option to authenticate with the user's NKey in
// a seed file or a creds file. The file is read now, and then as for
// [UserCredentials], so a new key in it is used from the next attempt on.
func NkeyOptionFromSeed(seedFile string) (Option, error) { return nkeyInFile(creds.File(seedFile)) }

func nkeyInFile(source creds.Source) (Option, error) {
	public, err := source.PublicKey()
	if err != nil {
		return nil, credentialsError(err)
	}
	return set(func(o *Options) {
		o.Nkey, o.SignatureCB = public, source.Sign
		o.nkeyFile = &nkeyFile{source, public}
	}), nil
}

func credentialsError(err error) error { return fmt.Errorf("nats: credentials: %w", err) }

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
		o.Nkey, o.SignatureCB = pubKey, sigCB
		o.nkeyFile = nil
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
