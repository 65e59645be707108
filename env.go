package hawser

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"

	"github.com/hawser/hawser/internal/creds"
	"github.com/hawser/hawser/internal/serverpool"
)

// FromEnv configures the servers, credentials and TLS from the environment
// variables of the nats command-line tool. An empty variable counts as unset.
//
//	NATS_CONTEXT              as for [FromCLIContext]; the other variables override it
//	NATS_URL                  servers, in place of the url given to Connect
//	NATS_USER, NATS_PASSWORD  as for [UserInfo]; a user alone is a token
//	NATS_TOKEN                as for [Token]
//	NATS_CREDS                path of a creds file, as for [UserCredentials]
//	NATS_NKEY                 path of a seed file, as for [NkeyOptionFromSeed]
//	NATS_JWT, NATS_SEED       the values themselves, as for [UserJWTAndSeed]
//	NATS_CERT, NATS_KEY       paths, as for [ClientCert]
//	NATS_CA                   path, as for [RootCAs]
//
// What comes before FromEnv among the options is a default: any of the variables
// for credentials replaces all earlier credentials, of whatever kind. An option
// that follows it replaces only the same setting. Credentials in a server's URL
// still take precedence over a password or token.
//
// The option fails with [ErrInvalidArg] on half a pair, on variables that
// contradict each other, and on what only the tool can do:
// NATS_SOCKS_PROXY, and references to secrets such as op:// or env://.
func FromEnv() Option {
	return func(o *Options) error {
		if err := checkEnv(); err != nil {
			return fmt.Errorf("%w: %w", ErrInvalidArg, err)
		}
		cleared := false
		for _, v := range envVariables {
			value := os.Getenv(v.name)
			if value == "" {
				continue
			}
			if v.credential && !cleared {
				o.clearCredentials()
				cleared = true
			}
			if err := v.option(value)(o); err != nil {
				return err
			}
		}
		return nil
	}
}

// envVariables has the variables that lead to an option. The second of a pair is
// read with the first. Each option's errors name the variable that is at fault.
var envVariables = []struct {
	name       string
	credential bool
	option     func(value string) Option
}{
	{"NATS_CONTEXT", false, FromCLIContext},
	{"NATS_URL", false, func(list string) Option { return replaceServers(list, "NATS_URL") }},
	{"NATS_USER", true, func(user string) Option {
		if password := os.Getenv("NATS_PASSWORD"); password != "" {
			return UserInfo(user, password)
		}
		return Token(user)
	}},
	{"NATS_TOKEN", true, Token},
	{"NATS_CREDS", true, func(path string) Option { return userInFiles(creds.File(trimFileScheme(path)).From("NATS_CREDS")) }},
	{"NATS_NKEY", true, func(path string) Option { return nkeyOption(creds.File(trimFileScheme(path)).From("NATS_NKEY")) }},
	{"NATS_JWT", true, func(jwt string) Option {
		return userInMemory("NATS_JWT", []byte(jwt), "NATS_SEED", []byte(os.Getenv("NATS_SEED")))
	}},
	{"NATS_CERT", false, func(path string) Option {
		return clientCert(creds.File(path).From("NATS_CERT"), creds.File(os.Getenv("NATS_KEY")).From("NATS_KEY"))
	}},
	{"NATS_CA", false, func(path string) Option { return rootCAs(creds.File(path).From("NATS_CA")) }},
}

func nkeyOption(seed creds.Source) Option {
	return func(o *Options) error {
		option, err := nkeyInFile(seed)
		if err != nil {
			return err
		}
		return option(o)
	}
}

func replaceServers(list, from string) Option {
	return func(o *Options) error {
		if o.Url, o.Servers = "", serverpool.Split(list); len(o.Servers) == 0 {
			return fmt.Errorf("%w: the list of servers is empty (from %s)", ErrInvalidArg, from)
		}
		if _, err := o.parseServers(); err != nil {
			return fmt.Errorf("%w (from %s)", err, from)
		}
		return nil
	}
}

func (o *Options) clearCredentials() {
	o.User, o.Password, o.UserInfo = "", "", nil
	o.Token, o.TokenHandler = "", nil
	o.UserJWT, o.Nkey, o.SignatureCB, o.nkeyFile = nil, "", nil, nil
}

func trimFileScheme(path string) string { return strings.TrimPrefix(path, "file://") }

// secretReference matches the values that the tool looks up elsewhere.
var secretReference = regexp.MustCompile(`^(?i:(?:op|nsc|env|file)://|data:)`)

// checkEnv names variables in its errors, and never their values.
func checkEnv() error {
	isSet := func(name string) bool { return os.Getenv(name) != "" }
	if isSet("NATS_SOCKS_PROXY") {
		return errors.New("NATS_SOCKS_PROXY is set, but only the nats tool supports it")
	}
	for _, pair := range [][2]string{
		{"NATS_PASSWORD", "NATS_USER"}, {"NATS_SEED", "NATS_JWT"}, {"NATS_CERT", "NATS_KEY"}, {"NATS_KEY", "NATS_CERT"},
	} {
		if isSet(pair[0]) && !isSet(pair[1]) {
			return fmt.Errorf("%s is set without %s", pair[0], pair[1])
		}
	}
	for _, pair := range [][2]string{
		{"NATS_USER", "NATS_TOKEN"}, {"NATS_CREDS", "NATS_NKEY"}, {"NATS_CREDS", "NATS_JWT"}, {"NATS_NKEY", "NATS_JWT"},
	} {
		if isSet(pair[0]) && isSet(pair[1]) {
			return fmt.Errorf("%s and %s cannot both be set", pair[0], pair[1])
		}
	}
	for _, name := range []string{"NATS_PASSWORD", "NATS_TOKEN", "NATS_JWT", "NATS_SEED"} {
		if err := checkNoReference(name, os.Getenv(name)); err != nil {
			return err
		}
	}
	for _, name := range []string{"NATS_CREDS", "NATS_NKEY"} {
		if err := checkNoReference(name, trimFileScheme(os.Getenv(name))); err != nil {
			return err
		}
	}
	return nil
}

func checkNoReference(name, value string) error {
	if secretReference.MatchString(value) {
		return fmt.Errorf("%s starts like a reference that only the nats tool can look up", name)
	}
	return nil
}
