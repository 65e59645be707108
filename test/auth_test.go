package test

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nkeys"
	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
)

func signAs(key hawsertest.NKey) hawser.SignatureHandler {
	return must(nkeys.FromSeed([]byte(key.Seed))).Sign
}

func jwtOf(user hawsertest.User) hawser.UserJWTHandler {
	return func() (string, error) { return user.JWT, nil }
}

func secretFile(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "secret")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// tryConnect returns the outcome of a connection that is closed at once.
func tryConnect(url string, opts ...hawser.Option) error {
	nc, err := hawser.Connect(url, append([]hawser.Option{hawser.Timeout(patience)}, opts...)...)
	if err == nil {
		nc.Close()
	}
	return err
}

func TestEveryKindOfAuth(t *testing.T) {
	// A login returns the URL prefix or the option that presents a user's secrets.
	type login func(hawsertest.User) (string, hawser.Option)
	operator := hawsertest.NewOperator(t)
	user, stranger := operator.Issue(), hawsertest.NewOperator(t).Issue()
	for _, kind := range []struct {
		server hawsertest.Option
		logins map[string]login
	}{
		{hawsertest.UserInfo("joe", user.Seed), map[string]login{
			"password in URL": func(u hawsertest.User) (string, hawser.Option) { return "joe:" + u.Seed + "@", nil },
			"UserInfo":        func(u hawsertest.User) (string, hawser.Option) { return "", hawser.UserInfo("joe", u.Seed) },
			"UserInfoHandler": func(u hawsertest.User) (string, hawser.Option) {
				return "", hawser.UserInfoHandler(func() (string, string) { return "joe", u.Seed })
			},
		}},
		{hawsertest.Token(user.Seed), map[string]login{
			"token in URL": func(u hawsertest.User) (string, hawser.Option) { return u.Seed + "@", nil },
			"Token":        func(u hawsertest.User) (string, hawser.Option) { return "", hawser.Token(u.Seed) },
			"TokenHandler": func(u hawsertest.User) (string, hawser.Option) {
				return "", hawser.TokenHandler(func() string { return u.Seed })
			},
		}},
		{hawsertest.NKeys(user.NKey), map[string]login{
			"Nkey": func(u hawsertest.User) (string, hawser.Option) { return "", hawser.Nkey(u.Public, signAs(u.NKey)) },
			"NkeyOptionFromSeed": func(u hawsertest.User) (string, hawser.Option) {
				return "", must(hawser.NkeyOptionFromSeed(u.SeedFile))
			},
		}},
		{hawsertest.TrustOperator(operator), map[string]login{
			"UserJWT":         func(u hawsertest.User) (string, hawser.Option) { return "", hawser.UserJWT(jwtOf(u), signAs(u.NKey)) },
			"UserJWTAndSeed":  func(u hawsertest.User) (string, hawser.Option) { return "", hawser.UserJWTAndSeed(u.JWT, u.Seed) },
			"UserCredentials": func(u hawsertest.User) (string, hawser.Option) { return "", hawser.UserCredentials(u.CredsFile) },
			"UserCredentials in two files from Windows": func(u hawsertest.User) (string, hawser.Option) {
				return "", hawser.UserCredentials(secretFile(t, "\ufeff"+u.JWT+"\r\n"), secretFile(t, "\ufeffSeed:\r\n\r\n"+u.Seed+"\r\n"))
			},
			"UserCredentialBytes": func(u hawsertest.User) (string, hawser.Option) {
				content := must(os.ReadFile(u.CredsFile))
				defer clear(content)
				return "", hawser.UserCredentialBytes(content)
			},
			"UserCredentialBytes in two parts": func(u hawsertest.User) (string, hawser.Option) {
				return "", hawser.UserCredentialBytes([]byte(u.JWT), []byte(u.Seed))
			},
		}},
	} {
		server := hawsertest.NewServer(t, kind.server)
		for name, login := range kind.logins {
			t.Run(name, func(t *testing.T) {
				prefix, option := login(user)
				nc := connect(t, prefix+server.Addr(), option)
				require.NoError(t, nc.ForceReconnect())
				nc.Reconnects.Await(t, 1)
				require.NoError(t, nc.Flush())
				require.Empty(t, nc.Attempts.All())

				prefix, option = login(stranger)
				err := tryConnect(prefix+server.Addr(), option)
				require.ErrorIs(t, err, hawser.ErrAuthorization)
				requireNoSecret(t, err.Error(), stranger.Seed, stranger.JWT)
			})
		}
	}
}

func TestBearerJWTNeedsNoSeed(t *testing.T) {
	operator := hawsertest.NewOperator(t)
	server := hawsertest.NewServer(t, hawsertest.TrustOperator(operator))
	bearer, unsigned := operator.Issue(hawsertest.Bearer()), func([]byte) ([]byte, error) { return nil, nil }
	for name, option := range map[string]hawser.Option{
		"UserJWTAndSeed":      hawser.UserJWTAndSeed(bearer.JWT, ""),
		"UserCredentialBytes": hawser.UserCredentialBytes([]byte(bearer.JWT)),
		"UserCredentials":     hawser.UserCredentials(secretFile(t, bearer.JWT+"\n")),
		"UserJWT":             hawser.UserJWT(jwtOf(bearer), unsigned),
		"with its seed":       hawser.UserCredentials(bearer.CredsFile),
		"with another seed":   hawser.UserJWTAndSeed(bearer.JWT, hawsertest.NewNKey(t).Seed),
	} {
		t.Run(name, func(t *testing.T) {
			nc := connect(t, server.URL(), option)
			require.NoError(t, nc.ForceReconnect())
			nc.Reconnects.Await(t, 1)
			require.NoError(t, nc.Flush())
			require.Empty(t, nc.Attempts.All())
		})
	}

	ordinary, forged := operator.Issue(), hawsertest.NewOperator(t).Issue(hawsertest.Bearer())
	require.ErrorIs(t, tryConnect(server.URL(), hawser.UserJWT(jwtOf(ordinary), unsigned)), hawser.ErrAuthorization)
	require.ErrorContains(t, tryConnect(server.URL(), hawser.UserJWTAndSeed(ordinary.JWT, "")), "has no NKey seed")
	err := tryConnect(server.URL(), hawser.UserJWTAndSeed(forged.JWT, ""))
	require.ErrorIs(t, err, hawser.ErrAuthorization)
	requireNoSecret(t, err.Error(), forged.JWT)
}

func TestKeyOptionsGiveBareSentinels(t *testing.T) {
	user, url := hawsertest.NewOperator(t).Issue(), hawsertest.NewServer(t).URL()
	jwt, sign, broken := jwtOf(user), signAs(user.NKey), errors.New("vault is sealed")
	for i, c := range []struct {
		want error
		opts []hawser.Option
	}{
		{hawser.ErrNoUserCB, []hawser.Option{hawser.UserJWT(nil, nil)}},
		{hawser.ErrUserButNoSigCB, []hawser.Option{hawser.UserJWT(jwt, nil)}},
		{hawser.ErrUserButNoSigCB, []hawser.Option{func(o *hawser.Options) error {
			o.UserJWT = jwt
			return nil
		}}},
		{hawser.ErrNkeyButNoSigCB, []hawser.Option{hawser.Nkey(user.Public, nil)}},
		{hawser.ErrNkeyButNoSigCB, []hawser.Option{func(o *hawser.Options) error {
			o.Nkey = user.Public
			return nil
		}}},
		{hawser.ErrNkeyAndUser, []hawser.Option{hawser.Nkey(user.Public, sign), hawser.UserCredentials(user.CredsFile)}},
		{hawser.ErrNkeysNotSupported, []hawser.Option{hawser.Nkey(user.Public, sign)}},
		{broken, []hawser.Option{hawser.UserJWT(func() (string, error) { return "", broken }, sign)}},

		// One program can serve both a secured system and an open one.
		{nil, []hawser.Option{hawser.UserCredentials(user.CredsFile)}},
		{nil, []hawser.Option{hawser.UserJWTAndSeed("", ""), hawser.UserCredentialBytes(nil), hawser.Nkey("", nil)}},
	} {
		err := tryConnect(url, c.opts...)
		require.True(t, err == c.want, "case %d gave %v", i, err)
	}
}

func TestSignatureErrorReachesTheCaller(t *testing.T) {
	key, broken := hawsertest.NewNKey(t), errors.New("key is unplugged")
	err := tryConnect(hawsertest.NewServer(t, hawsertest.NKeys(key)).URL(),
		hawser.Nkey(key.Public, func([]byte) ([]byte, error) { return nil, broken }))
	require.ErrorIs(t, err, broken)
}

func TestWrongCredentialsAreNamedAndNeverSent(t *testing.T) {
	operator := hawsertest.NewOperator(t)
	user, other := operator.Issue(), operator.Issue()
	url := hawsertest.NewServer(t, hawsertest.TrustOperator(operator)).URL()
	content, missing := string(must(os.ReadFile(user.CredsFile))), filepath.Join(t.TempDir(), "missing")
	named := func(path, fault string) string { return fmt.Sprintf("file %q: %s", path, fault) }
	for _, c := range []struct {
		option hawser.Option
		want   string
	}{
		{hawser.UserCredentials(missing), named(missing, "")},
		{hawser.UserCredentials(user.CredsFile, missing), named(missing, "")},
		{hawser.UserCredentials(user.SeedFile), named(user.SeedFile, "has no JWT, only the NKey seed")},
		{hawser.UserCredentials(user.CredsFile, other.SeedFile), named(other.SeedFile, "the NKey seed is not that of the JWT's user")},
		{hawser.UserCredentials(content), "looks like its content"},
		{hawser.UserCredentials(user.CredsFile, user.Seed), "looks like its content"},
		{hawser.UserCredentialBytes([]byte(user.CredsFile)), "the credentials argument: has no JWT"},
		{hawser.UserJWTAndSeed(user.Seed, user.JWT), "the jwt argument: has no JWT, only the NKey seed"},
		{hawser.UserJWTAndSeed(user.JWT, user.Public), "the seed argument: has no NKey seed, only the public key"},
		{hawser.Nkey(user.Seed, signAs(user.NKey)), "not a user's public key"},
		{hawser.UserJWT(func() (string, error) { return content, nil }, signAs(user.NKey)), "returned a seed"},
	} {
		var wire tap
		err := tryConnect(url, c.option, wire.option())
		require.ErrorContains(t, err, c.want)
		requireNoSecret(t, err.Error(), user.Seed, user.JWT, other.Seed)
		require.Empty(t, wire.dials.All())
	}

	require.ErrorIs(t, tryConnect(url, hawser.UserCredentials(missing), hawser.RetryOnFailedConnect(true)), fs.ErrNotExist)
	require.ErrorIs(t, errOf(hawser.NkeyOptionFromSeed(missing)), fs.ErrNotExist)
	jwtFile := secretFile(t, user.JWT)
	require.ErrorContains(t, errOf(hawser.NkeyOptionFromSeed(jwtFile)), named(jwtFile, "has no NKey seed, only the JWT"))
	requireNoSecret(t, errOf(hawser.NkeyOptionFromSeed(user.Seed)).Error(), user.Seed)
}

// requireHeals waits for a refusal, renews the credentials, and checks that the
// connection comes back with its subscriptions.
func requireHeals(t *testing.T, nc *testkit.Client, received *testkit.Log[*hawser.Msg], renew func()) {
	t.Helper()
	nc.Attempts.Until(t, func(errs []error) bool { return errors.Is(errors.Join(errs...), hawser.ErrAuthorization) })
	renew()
	require.NoError(t, nc.Publish("a", nil))
	received.Await(t, 1)
}

func TestRotatedSecretsHeal(t *testing.T) {
	var secret atomic.Value
	current := func() string { return secret.Load().(string) }
	for name, c := range map[string]struct {
		server func(secret string) hawsertest.Option
		client hawser.Option
	}{
		"token": {hawsertest.Token, hawser.TokenHandler(current)},
		"password": {
			func(password string) hawsertest.Option { return hawsertest.UserInfo("joe", password) },
			hawser.UserInfoHandler(func() (string, string) { return "joe", current() }),
		},
	} {
		t.Run(name, func(t *testing.T) {
			secret.Store("old")
			server := hawsertest.NewServer(t, c.server("old"))
			nc := connect(t, server.URL(), c.client)
			received := nc.Record(t, "a")
			require.NoError(t, server.Reload(c.server("new")))
			requireHeals(t, nc, received, func() { secret.Store("new") })
		})
	}
}

func TestRotatedSeedFileHeals(t *testing.T) {
	old, next := hawsertest.NewNKey(t), hawsertest.NewNKey(t)
	server := hawsertest.NewServer(t, hawsertest.NKeys(old))
	nc := connect(t, server.URL(), must(hawser.NkeyOptionFromSeed(old.SeedFile)))
	received := nc.Record(t, "a")
	require.NoError(t, server.Reload(hawsertest.NKeys(next)))
	requireHeals(t, nc, received, func() { require.NoError(t, os.Rename(next.SeedFile, old.SeedFile)) })
}

func TestRevokedCredsFileHeals(t *testing.T) {
	operator := hawsertest.NewOperator(t)
	server, user := hawsertest.NewServer(t, hawsertest.TrustOperator(operator)), operator.Issue()
	nc := connect(t, server.URL(), hawser.UserCredentials(user.CredsFile))
	received := nc.Record(t, "a")
	operator.Revoke(user)
	require.NoError(t, server.Reload())
	requireHeals(t, nc, received, func() {
		// A file that is caught in mid-write costs attempts, not the connection.
		require.NoError(t, os.Truncate(user.CredsFile, 0))
		nc.Attempts.Until(t, func(errs []error) bool { return strings.HasSuffix(errs[len(errs)-1].Error(), "is empty") })
		require.NoError(t, os.Rename(operator.Issue().CredsFile, user.CredsFile))
	})
}

func TestExpiredCredsFileHeals(t *testing.T) {
	operator := hawsertest.NewOperator(t)
	server, path := hawsertest.NewServer(t, hawsertest.TrustOperator(operator)), operator.Issue().CredsFile
	nc := connect(t, server.URL(), hawser.UserCredentials(path))
	received := nc.Record(t, "a")

	// On a busy machine a short JWT can expire before it is used, so try longer ones.
	for life := 2 * time.Second; len(testkit.Matching(nc.Reports.All(), hawser.ErrAuthExpired)) == 0; life *= 2 {
		require.Less(t, life, patience)
		expiry := time.Now().Add(life)
		require.NoError(t, os.Rename(operator.Issue(hawsertest.ExpiresAt(expiry)).CredsFile, path))
		require.NoError(t, nc.ForceReconnect())
		testkit.Eventually(t, "the JWT is out of date", func() bool { return time.Now().After(expiry) })
		nc.Attempts.Await(t, len(nc.Attempts.All())+1)
	}
	requireHeals(t, nc, received, func() { require.NoError(t, os.Rename(operator.Issue().CredsFile, path)) })
}

func TestKeyReplacedDuringTheDialCostsNoAttempt(t *testing.T) {
	operator := hawsertest.NewOperator(t)
	user, nextUser, key, nextKey := operator.Issue(), operator.Issue(), hawsertest.NewNKey(t), hawsertest.NewNKey(t)
	for _, c := range []struct {
		server         hawsertest.Option
		client         hawser.Option
		path, nextPath string
	}{
		{hawsertest.TrustOperator(operator), hawser.UserCredentials(user.CredsFile), user.CredsFile, nextUser.CredsFile},
		{hawsertest.NKeys(key, nextKey), must(hawser.NkeyOptionFromSeed(key.SeedFile)), key.SeedFile, nextKey.SeedFile},
	} {
		replace := hawser.SetCustomDialer(dialFunc(func(network, address string) (net.Conn, error) {
			if err := os.Rename(c.nextPath, c.path); err != nil {
				return nil, err
			}
			return net.Dial(network, address)
		}))
		require.NoError(t, tryConnect(hawsertest.NewServer(t, c.server).URL(), c.client, replace))
	}
}

func TestLaterNkeyReplacesSeedFile(t *testing.T) {
	unused, key := hawsertest.NewNKey(t), hawsertest.NewNKey(t)
	url := hawsertest.NewServer(t, hawsertest.NKeys(key)).URL()
	require.NoError(t, tryConnect(url, must(hawser.NkeyOptionFromSeed(unused.SeedFile)), func(o *hawser.Options) error {
		o.Nkey, o.SignatureCB = key.Public, signAs(key)
		return nil
	}))
}
