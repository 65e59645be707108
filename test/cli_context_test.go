package test

import (
	"encoding/base64"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
)

// A cliHome is the home folder of a user of the nats tool.
type cliHome struct {
	t    *testing.T
	path string
}

func newCLIHome(t *testing.T) cliHome {
	h := cliHome{t, t.TempDir()}
	// The server's binary stays where it is.
	for name, value := range map[string]string{"HOME": h.path, "USERPROFILE": h.path, "XDG_CONFIG_HOME": "", "NATS_CONTEXT": "", "XDG_CACHE_HOME": must(os.UserCacheDir())} {
		t.Setenv(name, value)
	}
	require.NoError(t, os.MkdirAll(filepath.Join(h.path, ".config/nats/context"), 0o700))
	return h
}

func (h cliHome) write(name, text string) string {
	path := filepath.Join(h.path, name)
	require.NoError(h.t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// save takes pairs of fields and values, and adds empty ones as the tool does.
func (h cliHome) save(name string, pairs ...string) string {
	fields := map[string]string{"description": "", "token": "", "user": "", "creds": "", "nsc": "", "socks_proxy": "", "color_scheme": ""}
	for i := 0; i < len(pairs); i += 2 {
		fields[pairs[i]] = pairs[i+1]
	}
	text := string(must(json.MarshalIndent(fields, "", "  ")))
	h.write(".config/nats/context/"+name+".json", text)
	return text
}

func optionsFrom(opts ...hawser.Option) (o hawser.Options, _ error) {
	for _, opt := range opts {
		if err := opt(&o); err != nil {
			return o, err
		}
	}
	return o, nil
}

func TestTheContextIsNamedOrInTheEnvironmentOrSelected(t *testing.T) {
	h := newCLIHome(t)
	for _, name := range []string{"named", "variable", "selected"} {
		h.save(name, "token", name, "inbox_prefix", name)
	}
	require.ErrorContains(t, errOf(optionsFrom(hawser.FromCLIContext(""))), "none is selected")
	h.write(".config/nats/context.txt", "\ufeffselected\r\n")
	require.Equal(t, "selected", must(optionsFrom(hawser.FromCLIContext(""))).Token)
	require.Empty(t, must(optionsFrom(hawser.FromEnv())).Token)
	t.Setenv("NATS_CONTEXT", "variable")
	require.Equal(t, "variable", must(optionsFrom(hawser.FromCLIContext(""))).Token)
	require.Equal(t, "named", must(optionsFrom(hawser.FromCLIContext("named"))).Token)

	t.Setenv("NATS_USER", "u")
	t.Setenv("NATS_PASSWORD", "p")
	o := must(optionsFrom(hawser.FromEnv()))
	require.Equal(t, []string{"variable", "u", ""}, []string{o.InboxPrefix, o.User, o.Token})

	t.Setenv("XDG_CONFIG_HOME", t.TempDir())
	require.ErrorIs(t, errOf(optionsFrom(hawser.FromCLIContext("named"))), os.ErrNotExist)
	require.ErrorContains(t, errOf(optionsFrom(hawser.FromCLIContext("a\nb"))), "the name of a context")
}

func TestAContextMayBeGivenAsItsFile(t *testing.T) {
	h := newCLIHome(t)
	t.Chdir(h.path)
	for _, name := range []string{h.write("shop.json", `{"token": "t"}`), h.write("mounted", `{"token": "t"}`), "~/shop.json", "./mounted", "shop.json"} {
		require.Equal(t, "t", must(optionsFrom(hawser.FromCLIContext(name))).Token, name)
	}
	require.ErrorContains(t, errOf(optionsFrom(hawser.FromCLIContext("conf/none.json"))), `file "conf/none.json"`)
	requireNoSecret(t, errOf(optionsFrom(hawser.FromCLIContext(`{"url": "nats://h", "token": "s3cret"}`))).Error(), "s3cret")

	t.Setenv("HOME", "") // as in a container
	t.Setenv("NATS_CONTEXT", filepath.Join(h.path, "shop.json"))
	require.Equal(t, "t", must(optionsFrom(hawser.FromEnv())).Token)
}

func TestAContextsSecretsArriveWhole(t *testing.T) {
	h := newCLIHome(t)
	t.Setenv("SECRET", " p ")
	for given, want := range map[string]string{
		"ab://cd": "ab://cd", "https://x": "https://x", "p  ": "p  ", "env://SECRET": " p ", "data:;base64,cCAK": "p ",
		"file://" + h.write("unix", " p \n"): " p ", "file://" + h.write("windows", "\ufeffp\t\r\n"): "p\t",
	} {
		h.save("c", "user", "u", "password", given, "token", given)
		o := must(optionsFrom(hawser.FromCLIContext("c")))
		require.Equal(t, []string{want, want}, []string{o.Password, o.Token}, given)
	}
}

func TestAContextConnectsWithEachKindOfCredentials(t *testing.T) {
	h, operator, key, ca := newCLIHome(t), hawsertest.NewOperator(t), hawsertest.NewNKey(t), hawsertest.NewAuthority(t)
	user, pair := operator.Issue(), ca.Issue()
	creds := string(must(os.ReadFile(user.CredsFile)))
	h.write("u.creds", creds)
	t.Setenv("SECRET", "p")
	byPassword := hawsertest.NewServer(t, hawsertest.UserInfo("u", "p")).URL()
	byJWT := hawsertest.NewServer(t, hawsertest.TrustOperator(operator)).URL()
	for _, fields := range [][]string{
		{"url", byPassword, "user", "u", "password", "p", "creds", "unused"},
		{"url", byPassword, "user", "u", "password", "env://SECRET"},
		{"url", byPassword, "user", "u", "password", "file://" + h.write("p.txt", "p\n")},
		{"url", hawsertest.NewServer(t, hawsertest.Token("t")).URL(), "token", "data:;base64,dA=="},
		{"url", byJWT, "creds", "~/u.creds"},
		{"url", byJWT, "creds", "file://$HOME/u.creds"},
		{"url", byJWT, "creds", "data:;base64," + base64.StdEncoding.EncodeToString([]byte(creds))},
		{"url", byJWT, "user_jwt", user.JWT, "user_seed", user.Seed},
		{"url", hawsertest.NewServer(t, hawsertest.NKeys(key)).URL(), "nkey", h.write("u.nk", key.Seed)},
		{"url", hawsertest.NewServer(t, hawsertest.TLS(pair), hawsertest.VerifyClients(ca)).URL(), "ca", ca.CAFile(), "cert", pair.CertFile, "key", pair.KeyFile},
	} {
		h.save("c", fields...)
		require.NoError(t, connect(t, "", hawser.Token("replaced"), hawser.FromCLIContext("c")).Flush())
	}
	h.write(".config/nats/context/c.json", `{"tls_first": true}`)
	require.True(t, must(optionsFrom(hawser.FromCLIContext("c"))).TLSHandshakeFirst)
}

func TestAContextIsReadAsPeopleSaveIt(t *testing.T) {
	h := newCLIHome(t)
	clean := h.save("c", "token", "pässword", "url", " nats://127.0.0.1:1, nats://127.0.0.1:2 ")
	for _, text := range []string{
		"\ufeff" + clean, strings.ReplaceAll(clean, "\n", "\r\n"), must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)),
	} {
		h.write(".config/nats/context/c.json", text)
		o := must(optionsFrom(hawser.FromCLIContext("c")))
		require.Equal(t, "pässword", o.Token)
		require.Len(t, o.Servers, 2)
	}
}

func TestWhatAContextCannotGiveIsRefusedByName(t *testing.T) {
	h := newCLIHome(t)
	for text, cause := range map[string]string{
		``:                                      "is empty",
		`[]`:                                    "not a JSON object",
		"{\n\"token\": \"s3cret\",\n}":          "not JSON on line 3",
		`{"tls_first": "s3cret"}`:               "tls_first must be a bool",
		`{"token": "op://s3cret"}`:              "token is a reference",
		`{"user":"u","password":"op://s3cret"}`: "password is a reference",
		`{"creds": "nsc://s3cret"}`:             "creds is a reference",
		`{"token": "env://s3cret"}`:             "token names an environment variable",
		`{"token": "data:s3cret"}`:              "token starts with data:",
		`{"nsc": "s3cret"}`:                     "nsc is set",
		`{"socks_proxy": "s3cret"}`:             "socks_proxy is set",
		`{"windows_cert_store": "user"}`:        "windows_cert_store is set",
		`{"password": "s3cret"}`:                "password is set without user",
		`{"cert": "c.pem"}`:                     "cert is set without key",
		`{"url": "nat://u:s3cret@a"}`:           "the scheme",
		`{"jetstream_domain": "a", "jetstream_api_prefix": "b"}`: "exclude each other",
	} {
		h.write(".config/nats/context/c.json", text)
		err := errOf(optionsFrom(hawser.FromCLIContext("c")))
		require.ErrorIs(t, err, hawser.ErrInvalidArg, text)
		require.ErrorContains(t, err, cause)
		require.ErrorContains(t, err, `context "c"`)
		require.NotContains(t, err.Error(), "s3cret")
	}
}

func TestAContextNamesTheJetStreamOfEveryAPI(t *testing.T) {
	h, ctx := newCLIHome(t), testkit.Context(t)
	h.save("c", "url", hawsertest.NewServer(t, hawsertest.JetStream(), hawsertest.Config("jetstream { domain: hub }")).URL(), "jetstream_domain", "hub")
	var wire tap
	nc := connect(t, "", hawser.FromCLIContext("c"), wire.option())
	must(must(jetstream.New(nc.Conn)).CreateStream(ctx, jetstream.StreamConfig{Name: "S"}))
	must(must(nc.JetStream()).StreamInfo("S"))
	must(nc.SubscribeOrderedSync(ctx, hawser.OrderedConfig{Stream: "S"}))
	require.NotContains(t, wire.bytes(), "$JS.API.")
}
