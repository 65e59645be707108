package hawsertest

import (
	"errors"
	"fmt"
	"path/filepath"
)

type tlsSettings struct {
	pair            *KeyPair // nil for no TLS
	clientCA        *Authority
	first, optional bool
}

// TLS makes the server require TLS, with the given certificate, on the client
// port and on any [WebSocket] port. Given again to [Server.Restart] or
// [Server.Reload], it replaces the certificate.
func TLS(pair KeyPair) Option {
	return func(s *settings) { s.tls.pair = &pair }
}

// VerifyClients makes a server with [TLS] demand a certificate issued by ca.
func VerifyClients(ca *Authority) Option {
	return func(s *settings) { s.tls.clientCA = ca }
}

// TLSFirst makes a server with [TLS] expect the handshake before it sends INFO.
func TLSFirst() Option {
	return func(s *settings) { s.tls.first = true }
}

// TLSOptional makes a server with [TLS] accept plain connections too, on the
// client port only.
func TLSOptional() Option {
	return func(s *settings) { s.tls.optional = true }
}

// config returns the top-level keys for the client port.
func (t tlsSettings) config() (string, error) {
	switch {
	case t == tlsSettings{}:
		return "", nil
	case t.pair == nil:
		return "", errors.New("options VerifyClients, TLSFirst and TLSOptional need option TLS")
	case t.first && t.optional:
		return "", errors.New("option TLSFirst contradicts TLSOptional")
	}
	return fmt.Sprintf("tls { %s, handshake_first: %t }\nallow_non_tls: %t\n", t.fields(), t.first, t.optional), nil
}

// fields returns what the tls blocks of both ports have in common.
func (t tlsSettings) fields() string {
	text := fmt.Sprintf("cert_file: %q, key_file: %q, timeout: %.0f",
		filepath.ToSlash(t.pair.CertFile), filepath.ToSlash(t.pair.KeyFile), patience.Seconds())
	if t.clientCA != nil {
		text += fmt.Sprintf(", verify: true, ca_file: %q", filepath.ToSlash(t.clientCA.CAFile()))
	}
	return text
}
