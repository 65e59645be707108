package hawsertest

import (
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nkeys"
)

// An Operator issues the JWTs of a server in operator mode. All its users share
// one account, which has no limits and may use JetStream. Its methods may be
// called from any goroutine.
type Operator struct {
	tb                   testing.TB
	key, account, system signer
	ownJWT, systemJWT    string

	mu         sync.Mutex
	accountJWT string
	revoked    map[string]int64 // by public key: JWTs issued up to that second are void
}

// A User is what an [Operator] issues.
type User struct {
	NKey
	JWT       string
	CredsFile string // holds JWT and Seed, as nsc writes them, until the test ends
}

// NewOperator makes an operator and its accounts, with new keys.
func NewOperator(tb testing.TB) *Operator {
	tb.Helper()
	o := &Operator{
		tb:      tb,
		key:     newSigner(tb, nkeys.PrefixByteOperator),
		account: newSigner(tb, nkeys.PrefixByteAccount),
		system:  newSigner(tb, nkeys.PrefixByteAccount),
		revoked: map[string]int64{},
	}
	o.ownJWT = o.encode(o.key, claims{Subject: o.key.public, NATS: natsClaims{Type: "operator"}})
	o.systemJWT = o.encodeAccount(o.system, natsClaims{Limits: noLimitOn("subs", "data", "payload", "conn")})
	o.renewAccount()
	return o
}

// TrustOperator puts the server in operator mode, where it admits only users of o.
func TrustOperator(o *Operator) Option {
	return func(s *settings) { s.auth = authSettings{operator: o} }
}

// A UserOption changes the JWT that [Operator.Issue] makes.
type UserOption func(*claims)

// ExpiresAt makes the JWT expire at the given time, rounded down to a second.
func ExpiresAt(expiry time.Time) UserOption {
	// To a server, zero means never.
	return func(c *claims) { c.Expires = max(expiry.Unix(), 1) }
}

// Bearer makes a JWT that admits whoever shows it, without a signature.
func Bearer() UserOption {
	return func(c *claims) { c.NATS.Bearer = true }
}

// Issue makes a user. By default its JWT never expires.
func (o *Operator) Issue(opts ...UserOption) User {
	o.tb.Helper()
	user := User{NKey: NewNKey(o.tb)}
	c := claims{Subject: user.Public, NATS: natsClaims{Type: "user", Subs: noLimit, Data: noLimit, Payload: noLimit}}
	apply(&c, opts)
	user.JWT = o.encode(o.account, c)
	user.CredsFile = writeFile(o.tb, "user.creds", fmt.Appendf(nil, credsFormat, user.JWT, user.Seed))
	return user
}

// Revoke voids a user's JWT. A server learns of it at its next [Server.Reload]
// or [Server.Restart], and then ends the user's connections.
func (o *Operator) Revoke(user User) {
	o.tb.Helper()
	o.mu.Lock()
	defer o.mu.Unlock()
	o.revoked[user.Public] = time.Now().Unix()
	o.renewAccount()
}

const credsFormat = `-----BEGIN NATS USER JWT-----
%s
------END NATS USER JWT------

Keep the seed below secret.

-----BEGIN USER NKEY SEED-----
%s
------END USER NKEY SEED------
`

func (o *Operator) renewAccount() {
	o.accountJWT = o.encodeAccount(o.account, natsClaims{
		Limits:      noLimitOn("subs", "data", "payload", "conn", "leaf", "mem_storage", "disk_storage", "streams", "consumer"),
		Revocations: o.revoked,
	})
}

func (o *Operator) config() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return fmt.Sprintf("operator: %q\nsystem_account: %q\nresolver: MEMORY\nresolver_preload { %s: %q, %s: %q }\n",
		o.ownJWT, o.system.public, o.system.public, o.systemJWT, o.account.public, o.accountJWT)
}

// claims is the body of a JWT.
type claims struct {
	ID       string     `json:"jti"`
	IssuedAt int64      `json:"iat"`
	Expires  int64      `json:"exp,omitempty"`
	Issuer   string     `json:"iss"`
	Subject  string     `json:"sub"`
	NATS     natsClaims `json:"nats"`
}

type natsClaims struct {
	Type    string `json:"type"`
	Version int    `json:"version"`

	// For an account.
	Limits      map[string]int   `json:"limits,omitempty"`
	Revocations map[string]int64 `json:"revocations,omitempty"`

	// For a user.
	Subs    int  `json:"subs,omitempty"`
	Data    int  `json:"data,omitempty"`
	Payload int  `json:"payload,omitempty"`
	Bearer  bool `json:"bearer_token,omitempty"`
}

// noLimit has to be spelled out: a limit that is absent is zero.
const noLimit = -1

func noLimitOn(names ...string) map[string]int {
	limits := map[string]int{}
	for _, name := range names {
		limits[name] = noLimit
	}
	return limits
}

func (o *Operator) encodeAccount(account signer, nats natsClaims) string {
	nats.Type = "account"
	return o.encode(o.key, claims{Subject: account.public, NATS: nats})
}

func (o *Operator) encode(issuer signer, c claims) string {
	c.ID = rand.Text()
	c.IssuedAt = time.Now().Unix()
	c.Issuer = issuer.public
	c.NATS.Version = 2
	body, err := json.Marshal(c)
	must(o.tb, "encode JWT", err)
	encode := base64.RawURLEncoding.EncodeToString
	signed := encode([]byte(`{"typ":"JWT","alg":"ed25519-nkey"}`)) + "." + encode(body)
	signature, err := issuer.Sign([]byte(signed))
	must(o.tb, "sign JWT", err)
	return signed + "." + encode(signature)
}
