package creds

import (
	"crypto/ed25519"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/nats-io/nkeys"
)

// A token is a JWT with the claims that concern a client. Whether it is genuine
// and still valid is for the server to say.
type token struct {
	text   string
	user   string           // the public key that must sign; empty if none must
	holder nkeys.PrefixByte // the type of key that it was issued to
}

func findToken(text []byte) (token, error) {
	word, line, err := jwtKind.find(text)
	if err != nil {
		return token{}, err
	}
	t, ok := parseToken(string(word))
	switch {
	case !ok:
		return token{}, fmt.Errorf("the JWT on line %d is damaged, cut short or broken across lines", line)
	case t.holder == nkeys.PrefixByteAccount, t.holder == nkeys.PrefixByteOperator:
		return token{}, fmt.Errorf("the JWT on line %d is of type %s, not user", line, t.holder)
	}
	return t, nil
}

func parseToken(text string) (t token, ok bool) {
	var header struct {
		Alg string `json:"alg"`
	}
	var claims struct {
		Subject string `json:"sub"`
		NATS    struct {
			Bearer bool `json:"bearer_token"`
		} `json:"nats"`
		BearerV1 bool `json:"bearer_token"`
	}
	parts := strings.SplitN(text, ".", 4)
	if len(parts) != 3 || !decodePart(parts[0], &header) || !decodePart(parts[1], &claims) {
		return token{}, false
	}
	if strings.HasPrefix(header.Alg, "ed25519") && len(parts[2]) != base64.RawURLEncoding.EncodedLen(ed25519.SignatureSize) {
		return token{}, false
	}
	t = token{text: text, holder: nkeys.Prefix(claims.Subject)}
	if t.holder == nkeys.PrefixByteUser && !claims.NATS.Bearer && !claims.BearerV1 {
		t.user = claims.Subject
	}
	return t, true
}

func decodePart[T any](part string, into *T) bool {
	data, err := base64.RawURLEncoding.DecodeString(part)
	return err == nil && json.Unmarshal(data, into) == nil
}

// Signer returns the public key whose signature must go with jwt, or "" if jwt
// does not ask for one.
func Signer(jwt string) string {
	t, _ := parseToken(jwt)
	return t.user
}
