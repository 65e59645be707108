package creds

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"regexp"
	"strings"
)

// maxListed bounds the skipped blocks that an error describes.
const maxListed = 8

// A pemKind is what a PEM file is wanted for.
type pemKind struct {
	name  string
	begin *regexp.Regexp
}

var (
	certKind       = pemKind{"certificate", regexp.MustCompile(`-----BEGIN [A-Z0-9 ]*CERTIFICATE-----`)}
	privateKeyKind = pemKind{"private key", regexp.MustCompile(`-----BEGIN [A-Z0-9 ]*PRIVATE KEY-----`)}

	encryptedPattern = regexp.MustCompile(`BEGIN ENCRYPTED PRIVATE KEY|Proc-Type: *4,ENCRYPTED`)
	// DER starts with a sequence, and soon has the tag of an integer or an identifier.
	derPattern = regexp.MustCompile(`(?s)^\x30.{0,16}[\x02\x06]`)
)

// AddRoots adds the certificates in s to pool. A file that has some that can be
// used is no error, but skipped then describes the rest.
func (s Source) AddRoots(pool *x509.CertPool) (skipped, err error) {
	err = s.Use(func(text []byte) error {
		if !pool.AppendCertsFromPEM(text) {
			return certKind.unusable(text)
		}
		skipped = s.blame(certKind.skipped(text))
		return nil
	})
	return skipped, err
}

// KeyPair loads a certificate chain and its key. An error names the source that is
// at fault, and skipped describes the certificates that are missing from the chain.
func KeyPair(chain, key Source) (pair tls.Certificate, skipped, err error) {
	var keyErr error
	err = chain.Use(func(chainPEM []byte) error {
		if !x509.NewCertPool().AppendCertsFromPEM(chainPEM) {
			return certKind.unusable(chainPEM)
		}
		skipped = chain.blame(certKind.skipped(chainPEM))
		keyErr = key.Use(func(keyPEM []byte) (err error) {
			if pair, err = tls.X509KeyPair(chainPEM, keyPEM); err != nil {
				return keyFault(keyPEM, chain, err)
			}
			return nil
		})
		return nil
	})
	switch {
	case keyErr != nil && skipped != nil: // the key may be that of a skipped certificate
		err = fmt.Errorf("%w; %w", keyErr, skipped)
	case keyErr != nil:
		err = keyErr
	}
	return pair, skipped, err
}

// keyFault says why crypto/tls gave err for the key in text.
func keyFault(text []byte, chain Source, err error) error {
	switch {
	case encryptedPattern.Match(text):
		return errors.New("the private key is encrypted; decrypt it, as with openssl pkey")
	case !privateKeyKind.begin.Match(text) || privateKeyKind.skipped(text) != nil:
		return privateKeyKind.unusable(text)
	}
	return fmt.Errorf("cannot be used with the first certificate in %s: %w", chain.name(), err)
}

// unusable says why text gives no block of kind k.
func (k pemKind) unusable(text []byte) error {
	if skipped := k.skipped(text); skipped != nil {
		return skipped
	}
	if derPattern.Match(text) {
		return errors.New("is binary, as DER and PKCS #12 are; convert it to PEM")
	}
	for _, other := range []pemKind{certKind, privateKeyKind} {
		if other != k && other.begin.Match(text) {
			return fmt.Errorf("holds no %s, only a %s", k.name, other.name)
		}
	}
	return fmt.Errorf("holds no %s", k.name)
}

// skipped describes the blocks of kind k that package crypto passes over without
// a word. It is nil if there are none. A block after a "#" is meant to be.
func (k pemKind) skipped(text []byte) error {
	type begin struct{ line, lineStart, marker int }
	var begins []begin
	var number, offset int
	for line := range bytes.Lines(text) {
		number++
		if at := k.begin.FindIndex(line); at != nil && !commentPattern.Match(line) {
			begins = append(begins, begin{number, offset, offset + at[0]})
		}
		offset += len(line)
	}
	var faults []string
	for i, b := range begins {
		end := len(text)
		if i+1 < len(begins) {
			end = begins[i+1].lineStart
		}
		if fault := k.fault(text[b.lineStart:b.marker], text[b.marker:end]); fault != "" {
			faults = append(faults, fmt.Sprintf("the %s on line %d is skipped, since it %s", k.name, b.line, fault))
		}
	}
	if more := len(faults) - maxListed; more > 0 {
		faults = append(faults[:maxListed], fmt.Sprintf("and so are %d more", more))
	}
	if faults == nil {
		return nil
	}
	return errors.New(strings.Join(faults, "; "))
}

// fault says what is wrong with the block at the start of text, which follows
// prefix on its line, or returns "".
func (k pemKind) fault(prefix, text []byte) string {
	switch {
	case len(prefix) == 0:
	case len(bytes.TrimSpace(prefix)) == 0:
		return "is indented"
	case bytes.HasSuffix(prefix, []byte("\ufeff")):
		return "follows a BOM in the middle of the file"
	default:
		return "does not start its line"
	}
	const damaged = "is damaged, cut short or has lost its line breaks"
	block, _ := pem.Decode(text)
	if block == nil {
		return damaged
	}
	defer clear(block.Bytes)
	switch {
	case !bytes.HasPrefix(text, []byte("-----BEGIN "+block.Type)): // Decode went on to a later one
		return damaged
	case k != certKind:
		return ""
	case block.Type != "CERTIFICATE" || len(block.Headers) > 0:
		return "is not a plain CERTIFICATE block"
	}
	if _, err := x509.ParseCertificate(block.Bytes); err != nil {
		return "is not valid X.509"
	}
	return ""
}
