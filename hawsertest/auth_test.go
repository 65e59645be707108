package hawsertest

import (
	"encoding/base64"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/nats-io/nkeys"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const refusal = "-ERR 'Authorization Violation'"

// login sends CONNECT with the given fields, signed by key if there is one, and
// returns the server's answer.
func login(t *testing.T, s *Server, fields string, key *NKey) (*client, string) {
	t.Helper()
	c := greeted(t, s)
	if key != nil {
		pair, err := nkeys.FromSeed([]byte(key.Seed))
		require.NoError(t, err)
		signature, err := pair.Sign([]byte(c.info.Nonce))
		require.NoError(t, err)
		fields += fmt.Sprintf(`,"sig":%q`, base64.RawURLEncoding.EncodeToString(signature))
	}
	c.send(`CONNECT {"verbose":false,` + fields + "}\r\nSUB reply 99\r\nPING\r\n")
	return c, c.line()
}

func loginAs(t *testing.T, s *Server, user User) (*client, string) {
	t.Helper()
	return login(t, s, fmt.Sprintf(`"jwt":%q`, user.JWT), &user.NKey)
}

func answer(_ *client, line string) string { return line }

func TestEachAuthOptionReplacesTheLast(t *testing.T) {
	const awkward = "$p\\\"ä #}\n"
	password, token := fmt.Sprintf(`"user":"u","pass":%q`, awkward), fmt.Sprintf(`"auth_token":%q`, awkward)
	s := NewServer(t, UserInfo("u", awkward))
	assert.Equal(t, "PONG", answer(login(t, s, password, nil)))
	assert.Equal(t, refusal, answer(login(t, s, token, nil)))

	require.NoError(t, s.Reload(Token(awkward)))
	assert.Equal(t, "PONG", answer(login(t, s, token, nil)))
	assert.Equal(t, refusal, answer(login(t, s, password, nil)))

	first, second, stranger := NewNKey(t), NewNKey(t), NewNKey(t)
	require.NoError(t, s.Restart(NKeys(first, second)))
	for key, want := range map[NKey]string{first: "PONG", second: "PONG", stranger: refusal} {
		assert.Equal(t, want, answer(login(t, s, fmt.Sprintf(`"nkey":%q`, key.Public), &key)))
	}
	assert.Equal(t, refusal, answer(login(t, s, token, nil)))

	assert.ErrorContains(t, s.Reload(Config("authorization { timeout: 1 }")), `must not set "authorization"`)
}

func TestEmptyCredentialsDoNotOpenTheServer(t *testing.T) {
	for _, opt := range []Option{Token(""), UserInfo("", "p")} {
		s, err := StartServer(nil, opt)
		if err == nil {
			t.Error("the server started, and answers a stranger with", answer(login(t, s, `"name":"stranger"`, nil)))
			require.NoError(t, s.Close())
		}
		assert.ErrorContains(t, err, "is empty")
	}
}

func TestOperatorAdmitsItsLiveUsers(t *testing.T) {
	operator := NewOperator(t)
	s := NewServer(t, TrustOperator(operator))
	user := operator.Issue()
	c, line := loginAs(t, s, user)
	require.Equal(t, "PONG", line)
	assert.Equal(t, refusal, answer(loginAs(t, s, NewOperator(t).Issue())))
	assert.Equal(t, refusal, answer(loginAs(t, s, operator.Issue(ExpiresAt(time.Now().Add(-time.Minute))))))

	operator.Revoke(user)
	require.NoError(t, s.Reload())
	assert.Regexp(t, "Revoked|Authorization Violation", c.line())
	assert.Equal(t, refusal, answer(loginAs(t, s, user)))
	assert.Equal(t, "PONG", answer(loginAs(t, s, operator.Issue(ExpiresAt(time.Now().Add(time.Hour))))))
}

func TestOperatorClusterHasJetStream(t *testing.T) {
	operator := NewOperator(t)
	cluster := NewCluster(t, 3, TrustOperator(operator), JetStream())
	c, line := loginAs(t, cluster.Server("n1"), operator.Issue())
	require.Equal(t, "PONG", line)
	c.createStream("S", 3)
}

func TestUserFilesAreInTheStandardForm(t *testing.T) {
	user := NewOperator(t).Issue()
	for _, path := range []string{user.SeedFile, user.CredsFile} {
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		key, err := nkeys.ParseDecoratedUserNKey(text)
		require.NoError(t, err)
		public, err := key.PublicKey()
		require.NoError(t, err)
		assert.Equal(t, user.Public, public)
	}
}
