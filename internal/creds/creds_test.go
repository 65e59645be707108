package creds

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/nats-io/nkeys"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var nonce = []byte("nonce")

type holder struct{ public, seed, jwt string }

// newHolder makes the same key for the same arguments.
func newHolder(tb testing.TB, kind nkeys.PrefixByte, n byte) holder {
	pair, err := nkeys.FromRawSeed(kind, bytes.Repeat([]byte{n}, 32))
	require.NoError(tb, err)
	public, err := pair.PublicKey()
	require.NoError(tb, err)
	seed, err := pair.Seed()
	require.NoError(tb, err)
	return holder{public, string(seed), encodeJWT(fmt.Sprintf(`{"sub":%q}`, public))}
}

func encodeJWT(claims string) string {
	encode := base64.RawURLEncoding.EncodeToString
	return encode([]byte(`{"typ":"JWT","alg":"ed25519-nkey"}`)) + "." + encode([]byte(claims)) + "." + encode(make([]byte, 64))
}

func (h holder) creds() string {
	return "-----BEGIN NATS USER JWT-----\n" + h.jwt + "\n------END NATS USER JWT------\n\n" +
		"*** IMPORTANT ***\nSUCH A SEED IS SECRET.\n\n" +
		"-----BEGIN USER NKEY SEED-----\n" + h.seed + "\n------END USER NKEY SEED------\n"
}

func toUTF16(order binary.AppendByteOrder, text string) string {
	var data []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		data = order.AppendUint16(data, unit)
	}
	return string(data)
}

func write(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func TestLayoutDoesNotMatter(t *testing.T) {
	user, old := newHolder(t, nkeys.PrefixByteUser, 1), newHolder(t, nkeys.PrefixByteUser, 2)
	breaks := func(with string) func(string) string {
		return func(s string) string { return strings.ReplaceAll(s, "\n", with) }
	}
	for name, change := range map[string]func(string) string{
		"as written":          breaks("\n"),
		"CRLF":                breaks("\r\n"),
		"CR":                  func(s string) string { return breaks("\r")("# comment\n" + s) },
		"blank lines":         breaks("\n\n \n"),
		"indented":            breaks(" \n\t"),
		"on one line":         breaks(""),
		"escaped breaks":      breaks(`\n`),
		"BOM":                 func(s string) string { return "\ufeff" + s },
		"UTF-16LE":            func(s string) string { return toUTF16(binary.LittleEndian, "\ufeff# "+old.seed+"\r\nJosé\r\n"+s) },
		"UTF-16BE":            func(s string) string { return toUTF16(binary.BigEndian, "\ufeff"+s) },
		"UTF-16 with no BOM":  func(s string) string { return toUTF16(binary.LittleEndian, s) },
		"prose":               func(s string) string { return "Sue, for " + user.public + " use \"" + s + "\". Thanks." },
		"old ones in comment": func(s string) string { return "# " + old.jwt + "\n  #" + old.seed + "\n" + s },
		"twice":               func(s string) string { return s + "\n" + s },
	} {
		t.Run(name, func(t *testing.T) {
			file := func(text string) Source { return File(write(t, change(text))) }
			for _, u := range []User{
				NewUser(file(user.creds())),
				NewUser(file(user.seed + " \n" + user.jwt + " \n")),
				NewUser(file(user.jwt+"\n"), file(user.seed+"\n")),
			} {
				jwt, err := u.JWT()
				require.NoError(t, err)
				assert.Equal(t, user.jwt, jwt)
				signature, err := u.Sign(nonce)
				require.NoError(t, err)
				assert.True(t, Verify(user.public, nonce, signature))
				assert.False(t, Verify(old.public, nonce, signature))
			}
			public, err := file(user.creds()).PublicKey()
			require.NoError(t, err)
			assert.Equal(t, user.public, public)
		})
	}
}

func TestWrongFileIsNamedWithItsFault(t *testing.T) {
	user, other := newHolder(t, nkeys.PrefixByteUser, 1), newHolder(t, nkeys.PrefixByteUser, 2)
	account := newHolder(t, nkeys.PrefixByteAccount, 3)
	const damagedJWT = "the JWT on line 1 is damaged, cut short or broken across lines"
	for _, c := range []struct{ text, fault string }{
		{"", "is empty"},
		{" \r\n", "is empty"},
		{"password=hunter2", "has no JWT"},
		{user.seed, "has no JWT, only the NKey seed"},
		{user.public, "has no JWT, only the public key"},
		{user.jwt, "has no NKey seed, only the JWT"},
		{"-----BEGIN EC PRIVATE KEY-----\nAAAA\n", "has no JWT, only a certificate or key for TLS"},
		{user.jwt[:len(user.jwt)-1] + "\n" + user.seed, damagedJWT},
		{user.jwt[:76] + "\n" + user.jwt[76:] + "\n" + user.seed, damagedJWT},
		{user.jwt + "\r\n" + user.seed[:57], "the NKey seed on line 2 is damaged or cut short"},
		{user.jwt + "\n" + user.seed[:20] + "7" + user.seed[21:], "the NKey seed on line 2 is damaged or cut short"},
		{account.creds(), "the JWT on line 2 is of type account, not user"},
		{user.jwt + "\n" + account.seed, "the NKey seed on line 2 is of type account, not user"},
		{user.jwt + "\n" + other.seed, "the NKey seed is not that of the JWT's user"},
		{user.creds() + other.creds(), "has one JWT on line 2 and another on line 12"},
		{user.creds() + other.seed, "has one NKey seed on line 9 and another on line 11"},
		{user.creds() + strings.Repeat(" ", maxSize), "is larger than 1 MiB"},
	} {
		path := write(t, c.text)
		_, err := NewUser(File(path)).JWT()
		assert.EqualError(t, err, fmt.Sprintf("file %q: %s", path, c.fault))
		_, err = NewUser(Value("argument", []byte(c.text))).Sign(nonce)
		assert.EqualError(t, err, "argument: "+c.fault)
	}

	jwtPath, seedPath := write(t, user.jwt), write(t, other.seed)
	_, err := NewUser(File(jwtPath), File(seedPath)).JWT()
	assert.EqualError(t, err, fmt.Sprintf("file %q: the NKey seed is not that of the JWT's user in file %q", seedPath, jwtPath))

	dir := t.TempDir()
	assert.EqualError(t, File(dir).Check(), fmt.Sprintf("file %q: is not a regular file", dir))
	missing := filepath.Join(dir, user.public+".nk") // as nsc names them
	assert.ErrorIs(t, File(missing).Check(), fs.ErrNotExist)
	assert.ErrorContains(t, File(missing).Check(), user.public)
	assert.ErrorContains(t, File(missing+"\n").Check(), `.nk\n"`)
}

func TestContentInPlaceOfPathIsWithheld(t *testing.T) {
	user := newHolder(t, nkeys.PrefixByteUser, 1)
	for _, text := range []string{
		user.creds(), user.jwt, user.seed, user.seed + "\n", base64.StdEncoding.EncodeToString([]byte(user.creds())),
	} {
		assert.EqualError(t, File(text).Check(), "file (name withheld): "+errContentAsPath.Error())
	}
}

func TestBearerJWTNeedsNoSeed(t *testing.T) {
	user := newHolder(t, nkeys.PrefixByteUser, 1)
	bearer := encodeJWT(fmt.Sprintf(`{"sub":%q,"nats":{"bearer_token":true}}`, user.public))
	u := NewUser(File(write(t, bearer)))
	jwt, err := u.JWT()
	require.NoError(t, err)
	assert.Equal(t, bearer, jwt)
	signature, err := u.Sign(nonce)
	require.NoError(t, err)
	assert.Empty(t, signature)
	assert.Empty(t, Signer(bearer))
	assert.Equal(t, user.public, Signer(user.jwt))
}

func TestSeedIsWipedAfterUse(t *testing.T) {
	user := newHolder(t, nkeys.PrefixByteUser, 1)
	for _, text := range []string{user.creds(), toUTF16(binary.LittleEndian, user.creds()), user.seed} {
		buffer := []byte(text)
		_, _ = NewUser(Source{name: func() string { return "buffer" }, read: func() ([]byte, error) { return buffer, nil }}).Sign(nonce) // the last one fails
		assert.Equal(t, make([]byte, len(text)), buffer)
	}

	var decoded []byte
	require.NoError(t, Value("seed", []byte(user.seed)).Use(func(text []byte) error {
		decoded = text
		return nil
	}))
	assert.Equal(t, make([]byte, len(user.seed)), decoded)

	var lent key
	require.NoError(t, lendKey([]byte(user.seed), func(k key) error {
		lent = k
		return nil
	}))
	_, err := lent.Sign(nonce)
	assert.Error(t, err)
}

func FuzzUser(f *testing.F) {
	user := newHolder(f, nkeys.PrefixByteUser, 1)
	for _, text := range []string{user.creds(), user.jwt, user.seed, toUTF16(binary.BigEndian, user.creds()), encodeJWT(`{"sub":"UA"}`)} {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		source := Value("input", text)
		Signer(string(text))
		u := NewUser(source)
		jwt, err := u.JWT()
		signature, signErr := u.Sign(nonce)
		require.Equal(t, err, signErr)
		if signer := Signer(jwt); signer != "" {
			require.True(t, Verify(signer, nonce, signature))
		}
		_, keyErr := source.PublicKey()
		require.NotRegexp(t, `[\w-]{16}`, fmt.Sprint(err, " ", keyErr), "an error quotes its input")
	})
}
