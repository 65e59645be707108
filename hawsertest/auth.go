package hawsertest

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/nats-io/nkeys"
)

// authSettings is one way to authenticate. The zero value lets anyone in.
type authSettings struct {
	fields   string // of the authorization block
	operator *Operator
	missing  string // the argument that is empty, with which a server would let anyone in
}

// UserInfo makes the server admit only the given user and password. Like
// [Token], [NKeys] and [TrustOperator], it replaces whichever of the four came
// before, also at [Server.Restart] and [Server.Reload].
func UserInfo(user, password string) Option {
	if user == "" {
		return lacking("the user of option UserInfo")
	}
	return authorize(fmt.Sprintf("user: %s, password: %s", quote(user), quote(password)))
}

// Token makes the server admit only clients with the given token.
func Token(token string) Option {
	if token == "" {
		return lacking("the token of option Token")
	}
	return authorize("token: " + quote(token))
}

// NKeys makes the server admit only the holders of the given keys.
func NKeys(key NKey, more ...NKey) Option {
	users := "{nkey: " + key.Public + "}"
	for _, key := range more {
		users += ", {nkey: " + key.Public + "}"
	}
	return authorize("users: [" + users + "]")
}

func authorize(fields string) Option {
	return func(s *settings) { s.auth = authSettings{fields: fields} }
}

func lacking(argument string) Option {
	return func(s *settings) { s.auth = authSettings{missing: argument} }
}

func (a authSettings) config() (string, error) {
	if a.missing != "" {
		return "", errors.New(a.missing + " is empty")
	}
	// The usual timeout of 2 s is too short for a loaded machine.
	text := fmt.Sprintf("authorization {\n timeout: %.0f\n %s\n}\n", patience.Seconds(), a.fields)
	if a.operator != nil {
		text += a.operator.config()
	}
	return text, nil
}

// quote makes a string of the configuration format, which lacks most of Go's escapes.
func quote(text string) string {
	return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`, "\r", `\r`).Replace(text) + `"`
}

// An NKey is a user's key pair.
type NKey struct {
	Public   string // starts with U
	Seed     string // starts with SU
	SeedFile string // holds Seed until the test ends
}

// NewNKey makes a user's key pair.
func NewNKey(tb testing.TB) NKey {
	tb.Helper()
	key := newSigner(tb, nkeys.PrefixByteUser)
	seed, err := key.Seed()
	must(tb, "make key", err)
	return NKey{Public: key.public, Seed: string(seed), SeedFile: writeFile(tb, "user.nk", seed)}
}

// A signer is a key pair with its public key at hand.
type signer struct {
	nkeys.KeyPair
	public string
}

func newSigner(tb testing.TB, kind nkeys.PrefixByte) signer {
	tb.Helper()
	key, err := nkeys.CreatePair(kind)
	must(tb, "make key", err)
	public, err := key.PublicKey()
	must(tb, "make key", err)
	return signer{key, public}
}
