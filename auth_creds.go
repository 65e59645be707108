package hawser

import (
	"fmt"

	"github.com/hawser/hawser/internal/creds"
)

// UserCredentials authenticates with a creds file, which holds a user's JWT and
// seed, or with a JWT file and a seed file. Further seed files are not used. A
// bearer JWT needs no seed.
//
// The files are read for each attempt to connect, so replacing them renews
// credentials that expire, and the seed is wiped after each use. The option
// fails if the first file cannot be read; any other fault fails the attempt.
//
// A file has at most 1 MiB, in UTF-8 or UTF-16 with any line endings. Other text
// around the JWT and the seed is ignored, as are lines that start with "#".
func UserCredentials(userOrChainedFile string, seedFiles ...string) Option {
	return userInFiles(creds.File(userOrChainedFile), files(seedFiles)...)
}

func files(paths []string) (sources []creds.Source) {
	for _, path := range paths {
		sources = append(sources, creds.File(path))
	}
	return sources
}

func userInFiles(jwt creds.Source, seeds ...creds.Source) Option {
	return func(o *Options) error {
		if err := jwt.Check(); err != nil {
			return credentialsError(err)
		}
		o.setUser(creds.NewUser(jwt, seeds...))
		return nil
	}
}

// UserCredentialBytes is [UserCredentials] with the contents of the files. It
// keeps a copy, so the caller may wipe its own. Any fault fails the option,
// except that wholly empty contents mean no credentials.
func UserCredentialBytes(userOrChainedFileBytes []byte, seedFiles ...[]byte) Option {
	var seed []byte
	if len(seedFiles) > 0 {
		seed = seedFiles[0]
	}
	return userInMemory("the credentials argument", userOrChainedFileBytes, "the seed argument", seed)
}

// UserJWTAndSeed authenticates with a user's JWT and seed. Any fault in them
// fails the option, except that two empty strings mean no credentials.
func UserJWTAndSeed(jwt string, seed string) Option {
	return userInMemory("the jwt argument", []byte(jwt), "the seed argument", []byte(seed))
}

// userInMemory checks everything at once, since no later attempt could fare better.
func userInMemory(jwtName string, jwt []byte, seedName string, seed []byte) Option {
	if len(jwt)+len(seed) == 0 {
		return set(func(o *Options) { o.UserJWT = nil })
	}
	var seeds []creds.Source
	if len(seed) > 0 {
		seeds = append(seeds, creds.Value(seedName, seed))
	}
	user := creds.NewUser(creds.Value(jwtName, jwt), seeds...)
	return func(o *Options) error {
		if _, err := user.JWT(); err != nil {
			return fmt.Errorf("%w: %w", ErrInvalidArg, err)
		}
		o.setUser(user)
		return nil
	}
}

func (o *Options) setUser(user creds.User) { o.UserJWT, o.SignatureCB = user.JWT, user.Sign }

// An nkeyFile supplies a public key that may change. It applies for as long as
// Options.Nkey has the key that it began with.
type nkeyFile struct {
	creds.Source
	firstKey string
}

// NkeyOptionFromSeed returns the option to authenticate with the user's NKey in
// a seed file or a creds file. The file is read now, and then as for
// [UserCredentials], so a new key in it is used from the next attempt on.
func NkeyOptionFromSeed(seedFile string) (Option, error) { return nkeyInFile(creds.File(seedFile)) }

func nkeyInFile(source creds.Source) (Option, error) {
	public, err := source.PublicKey()
	if err != nil {
		return nil, credentialsError(err)
	}
	return set(func(o *Options) {
		o.Nkey, o.SignatureCB, o.nkeyFile = public, source.Sign, &nkeyFile{source, public}
	}), nil
}

func credentialsError(err error) error { return fmt.Errorf("nats: credentials: %w", err) }
