package hawser

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/hawser/hawser/internal/creds"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/option"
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
//
// NATS_CREDS and NATS_NKEY may be file:// URLs, and the three PEM files demand TLS. NATS_TIMEOUT is not
// read, nor is the context that the tool has selected, and no variable stands for [TLSHandshakeFirst].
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
		o.Url, o.Servers = "", serverpool.Split(list)
		if len(o.Servers) == 0 {
			return fmt.Errorf("%w: the list of servers is empty (from %s)", ErrInvalidArg, from)
		}
		if _, err := o.parseServers(); err != nil {
			return fmt.Errorf("%w (from %s)", err, from)
		}
		return nil
	}
}

func (o *Options) clearCredentials() {
	o.User, o.Password = "", ""
	o.UserInfo = nil
	o.Token, o.TokenHandler = "", nil
	o.UserJWT, o.SignatureCB = nil, nil
	o.Nkey, o.nkeyFile = "", nil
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

// FromCLIContext configures the connection from a context of the nats command-line tool. If name is
// empty, it takes NATS_CONTEXT, or else the context that is selected. A context is the file
// nats/context/<name>.json in $XDG_CONFIG_HOME, or else in ~/.config. A name with a slash in it, or
// that of a .json file in the working directory, is the path of a context.
//
// The context's servers replace the url given to Connect, and its credentials replace those of earlier
// options. Its TLS files, tls_first and inbox_prefix are applied. Its JetStream domain or API prefix
// becomes the default of jetstream.New, [Conn.JetStream] and [Conn.SubscribeOrdered].
//
// A secret may be a reference: file://path, env://NAME or data:;base64,text. What that gives loses only
// its trailing line break. The option fails with [ErrInvalidArg] on what only the tool supports: op://
// and nsc://, and the settings nsc, socks_proxy and the Windows certificate store. Any other password
// or token is sent as it is, even with :// in it.
func FromCLIContext(name string) Option {
	return func(o *Options) error {
		c, err := loadCLIContext(name)
		if err != nil {
			return fmt.Errorf("%w: %w", ErrInvalidArg, err)
		}
		opts, err := c.options()
		if err != nil {
			return fmt.Errorf("%w: %s: %w", ErrInvalidArg, c.label, err)
		}
		return option.Apply(o, opts)
	}
}

// A cliContext is the file of one context. The tool writes more fields.
type cliContext struct {
	URL         string
	InboxPrefix string `json:"inbox_prefix"`

	User, Password, Token, Creds, Nkey string
	JWT                                string `json:"user_jwt"`
	Seed                               string `json:"user_seed"`

	Cert, Key, CA string
	TLSFirst      bool `json:"tls_first"`

	Domain    string `json:"jetstream_domain"`
	APIPrefix string `json:"jetstream_api_prefix"`

	Nsc          string
	SocksProxy   string `json:"socks_proxy"`
	WindowsStore string `json:"windows_cert_store"`

	label string // for errors
}

func loadCLIContext(name string) (*cliContext, error) {
	name = strings.TrimSpace(cmp.Or(name, os.Getenv("NATS_CONTEXT")))
	if strings.ContainsAny(name, `/\`) || strings.HasSuffix(name, ".json") && creds.File(name).Check() == nil {
		return readCLIContext(name, name)
	}
	return findCLIContext(name)
}

// findCLIContext looks among the tool's own contexts.
func findCLIContext(name string) (*cliContext, error) {
	root := os.Getenv("XDG_CONFIG_HOME")
	if root == "" {
		home, err := os.UserHomeDir()
		if err != nil {
			return nil, fmt.Errorf("finding the contexts of the nats tool: %w", err)
		}
		root = filepath.Join(home, ".config")
	}
	root = filepath.Join(root, "nats")
	if name == "" {
		selected, err := readText(creds.File(filepath.Join(root, "context.txt")))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		name = strings.TrimSpace(selected)
	}
	switch {
	case name == "":
		return nil, fmt.Errorf("no context is named, and none is selected in %q", root)
	case strings.ContainsAny(name, "/\\\r\n"):
		return nil, errors.New("the name of a context cannot have a slash or a line break in it")
	}
	folder := filepath.Join(root, "context")
	c, err := readCLIContext(name, filepath.Join(folder, name+".json"))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("context %q is not in %q: %w", name, folder, fs.ErrNotExist)
	}
	return c, err
}

func readCLIContext(name, path string) (*cliContext, error) {
	file := creds.File(path)
	if err := file.Check(); err != nil {
		return nil, fmt.Errorf("context: %w", err) // without the name, which may be the file's content
	}
	c := &cliContext{label: fmt.Sprintf("context %q", name)}
	if err := file.Use(c.decode); err != nil {
		return nil, fmt.Errorf("%s: %w", c.label, err)
	}
	return c, nil
}

// readText leaves out the line break that ends a file. Spaces may belong to a secret.
func readText(source creds.Source) (text string, _ error) {
	err := source.Use(func(content []byte) error {
		text = strings.TrimRight(string(content), "\r\n")
		return nil
	})
	return text, err
}

// decode does not pass the errors of encoding/json on, which quote what may be a secret.
func (c *cliContext) decode(text []byte) error {
	err := json.Unmarshal(text, c)
	syntax, _ := errors.AsType[*json.SyntaxError](err)
	switch mistyped, _ := errors.AsType[*json.UnmarshalTypeError](err); {
	case len(bytes.TrimSpace(text)) == 0:
		return errors.New("is empty")
	case syntax != nil:
		return fmt.Errorf("is not JSON on line %d; look for a comment, a stray comma or a single backslash", 1+bytes.Count(text[:syntax.Offset-1], []byte("\n")))
	case mistyped != nil && mistyped.Field != "":
		return fmt.Errorf("%s must be a %s", strings.ToLower(mistyped.Field), mistyped.Type)
	case err != nil:
		return errors.New("is not a JSON object")
	}
	return nil
}

func (c *cliContext) options() (opts []Option, _ error) {
	if err := c.check(); err != nil {
		return nil, err
	}
	if strings.TrimSpace(c.URL) != "" {
		opts = append(opts, replaceServers(c.URL, c.label))
	}
	if c.InboxPrefix != "" {
		opts = append(opts, CustomInboxPrefix(c.InboxPrefix))
	}
	if c.TLSFirst {
		opts = append(opts, TLSHandshakeFirst())
	}
	if c.Domain+c.APIPrefix != "" {
		opts = append(opts, set(func(o *Options) { o.JetStreamDomain, o.JetStreamAPIPrefix = c.Domain, c.APIPrefix }))
	}
	r := &resolver{label: c.label}
	if c.Cert != "" {
		opts = append(opts, clientCert(r.file("cert", c.Cert), r.file("key", c.Key)))
	}
	if c.CA != "" {
		opts = append(opts, rootCAs(r.file("ca", c.CA)))
	}
	if c.User+c.Creds+c.Nkey+c.JWT+c.Token != "" {
		opts = append(opts, set((*Options).clearCredentials), c.identity(r), Token(r.value("token", c.Token)))
	}
	return opts, r.err
}

func (c *cliContext) check() error {
	for _, field := range [][2]string{{"nsc", c.Nsc}, {"socks_proxy", c.SocksProxy}, {"windows_cert_store", c.WindowsStore}} {
		if field[1] != "" {
			return fmt.Errorf("%s is set, but only the nats tool supports it", field[0])
		}
	}
	for _, pair := range [][4]string{
		{"password", c.Password, "user", c.User}, {"user_seed", c.Seed, "user_jwt", c.JWT}, {"cert", c.Cert, "key", c.Key}, {"key", c.Key, "cert", c.Cert},
	} {
		if pair[1] != "" && pair[3] == "" {
			return fmt.Errorf("%s is set without %s", pair[0], pair[2])
		}
	}
	_, err := api.Prefix(c.Domain, c.APIPrefix)
	return err
}

// identity goes by the first kind that is set, as the tool does. It may return nil.
func (c *cliContext) identity(r *resolver) Option {
	switch {
	case c.User != "":
		return UserInfo(r.value("user", c.User), r.value("password", c.Password))
	case c.Creds != "":
		return userInFiles(r.file("creds", c.Creds))
	case c.Nkey != "":
		return nkeyOption(r.file("nkey", c.Nkey))
	case c.JWT != "":
		return userInMemory("user_jwt of "+c.label, []byte(r.value("user_jwt", c.JWT)), "user_seed of "+c.label, []byte(r.value("user_seed", c.Seed)))
	}
	return nil
}

// A resolver looks up the references in a context. It keeps its first error.
type resolver struct {
	label string
	err   error
}

var referenceScheme = regexp.MustCompile(`^\s*(?i:[a-z][a-z0-9+-]+://|data:)`)

// file returns what a field stands for that holds a path, or a reference.
func (r *resolver) file(field, text string) creds.Source {
	name, prefix := field+" of "+r.label, referenceScheme.FindString(text)
	var content []byte
	switch rest := text[len(prefix):]; strings.ToLower(strings.TrimSpace(prefix)) {
	case "", "file://":
		return creds.File(rest).From(name)
	case "env://":
		content = []byte(os.Getenv(rest))
		if len(content) == 0 {
			r.err = cmp.Or(r.err, fmt.Errorf("%s names an environment variable that is not set", field))
		}
	case "data:":
		_, encoded, found := strings.Cut(rest, ";base64,")
		var err error
		if content, err = base64.StdEncoding.DecodeString(encoded); err != nil || !found {
			r.err = cmp.Or(r.err, fmt.Errorf("%s starts with data: but does not go on with ;base64, and valid base64", field))
		}
	default:
		r.err = cmp.Or(r.err, fmt.Errorf("%s is a reference that only the nats tool can look up", field))
	}
	return creds.Value(name, content)
}

// value returns what a field stands for that holds a secret, or a reference.
func (r *resolver) value(field, text string) string {
	if !secretReference.MatchString(strings.TrimSpace(text)) {
		return text
	}
	value, err := readText(r.file(field, text))
	if err == nil && strings.TrimSpace(value) == "" {
		err = fmt.Errorf("%s refers to something empty", field)
	}
	r.err = cmp.Or(r.err, err)
	return value
}
