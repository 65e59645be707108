package test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
)

type env map[string]string

// apply makes e the only settings of the nats tool, until the test ends.
func (e env) apply(t *testing.T) {
	for _, name := range strings.Fields("URL USER PASSWORD TOKEN CREDS NKEY JWT SEED CERT KEY CA CONTEXT SOCKS_PROXY") {
		t.Setenv("NATS_"+name, e[name])
	}
}

func TestFromEnvReplacesEarlierCredentials(t *testing.T) {
	operator := hawsertest.NewOperator(t)
	user, stale := operator.Issue(), hawsertest.NewOperator(t).Issue()
	for name, c := range map[string]struct {
		server hawsertest.Option
		env    env
	}{
		"password":      {hawsertest.UserInfo("joe", "pw"), env{"USER": "joe", "PASSWORD": "pw"}},
		"token":         {hawsertest.Token("t"), env{"TOKEN": "t"}},
		"user as token": {hawsertest.Token("t"), env{"USER": "t"}},
		"nkey":          {hawsertest.NKeys(user.NKey), env{"NKEY": user.SeedFile}},
		"creds":         {hawsertest.TrustOperator(operator), env{"CREDS": user.CredsFile}},
		"creds by URL":  {hawsertest.TrustOperator(operator), env{"CREDS": "file://" + user.CredsFile}},
		"bearer jwt":    {hawsertest.TrustOperator(operator), env{"JWT": operator.Issue(hawsertest.Bearer()).JWT}},
		"jwt":           {hawsertest.TrustOperator(operator), env{"JWT": user.JWT, "SEED": user.Seed + "\n"}},
	} {
		t.Run(name, func(t *testing.T) {
			c.env.apply(t)
			require.NoError(t, tryConnect(hawsertest.NewServer(t, c.server).URL(),
				hawser.TokenHandler(func() string { return "stale" }),
				hawser.UserInfoHandler(func() (string, string) { return "joe", "stale" }),
				hawser.UserCredentials(stale.CredsFile), hawser.Nkey(stale.Public, signAs(stale.NKey)),
				hawser.FromEnv()))
		})
	}
}

func TestFromEnvPrecedence(t *testing.T) {
	first, second := hawsertest.NewServer(t, hawsertest.Token("t")), hawsertest.NewServer(t, hawsertest.Token("t"))
	env{}.apply(t)
	require.Equal(t, first.URL(), connect(t, first.URL(), hawser.Token("t"), hawser.FromEnv()).ConnectedUrl())

	env{"URL": second.URL(), "TOKEN": "stale"}.apply(t)
	require.Equal(t, []string{second.URL()}, connect(t, first.URL(), hawser.FromEnv(), hawser.Token("t")).Servers())
}

func TestFromEnvCombinesTokenAndCreds(t *testing.T) { // as an auth callout needs
	env{"TOKEN": "t", "CREDS": hawsertest.NewOperator(t).Issue().CredsFile}.apply(t)
	var o hawser.Options
	require.NoError(t, hawser.FromEnv()(&o))
	require.Contains(t, fmt.Sprint(o), "auth=token,jwt ")
}

func TestFromEnvWithMutualTLS(t *testing.T) {
	ca := hawsertest.NewAuthority(t)
	url, pair := hawsertest.NewServer(t, hawsertest.TLS(ca.Issue()), hawsertest.VerifyClients(ca)).URL(), ca.Issue()
	env{"CA": ca.CAFile(), "CERT": pair.CertFile, "KEY": pair.KeyFile}.apply(t)
	require.NoError(t, tryConnect(url, hawser.FromEnv()))
	env{"CA": ca.CAFile()}.apply(t)
	require.Error(t, tryConnect(url, hawser.FromEnv()))
}

func TestFromEnvRefusesWhatItCannotHonour(t *testing.T) {
	user, pair := hawsertest.NewOperator(t).Issue(), hawsertest.NewAuthority(t).Issue()
	key := string(must(os.ReadFile(pair.KeyFile)))
	for want, e := range map[string]env{
		`context "prod" is not in`:                     {"CONTEXT": "prod"},
		"NATS_SOCKS_PROXY is set":                      {"SOCKS_PROXY": "joe:secret@proxy"},
		"NATS_PASSWORD is set without NATS_USER":       {"PASSWORD": "secret"},
		"NATS_SEED is set without NATS_JWT":            {"SEED": user.Seed},
		"NATS_JWT: has no NKey seed":                   {"JWT": user.JWT},
		"NATS_SEED: has no NKey seed":                  {"JWT": user.JWT, "SEED": user.SeedFile},
		"NATS_CERT is set without NATS_KEY":            {"CERT": pair.CertFile},
		"NATS_KEY is set without NATS_CERT":            {"KEY": pair.KeyFile},
		"NATS_USER and NATS_TOKEN cannot both be set":  {"USER": "secret", "TOKEN": "secret"},
		"NATS_CREDS and NATS_NKEY cannot both be set":  {"CREDS": user.CredsFile, "NKEY": user.SeedFile},
		"NATS_CREDS starts like a reference":           {"CREDS": "nsc://operator/account/user"},
		"NATS_TOKEN starts like a reference":           {"TOKEN": "op://vault/secret"},
		"looks like its content (from NATS_NKEY)":      {"NKEY": user.Seed},
		"looks like its content (from NATS_CREDS)":     {"CREDS": string(must(os.ReadFile(user.CredsFile)))},
		"looks like its content (from NATS_KEY)":       {"CERT": pair.CertFile, "KEY": key},
		"(from NATS_CA)":                               {"CA": pair.KeyFile},
		"its scheme (from NATS_URL)":                   {"URL": "joe:secret/@host"},
		"the list of servers is empty (from NATS_URL)": {"URL": " , "},
	} {
		e.apply(t)
		err := hawser.FromEnv()(new(hawser.Options))
		require.ErrorContains(t, err, want)
		requireNoSecret(t, err.Error(), "secret", user.JWT, user.Seed, strings.Split(key, "\n")[1])
	}
}
