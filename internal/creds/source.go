// Package creds reads user JWTs, NKey seeds and PEM files, and signs with the seeds.
//
// No error of this package quotes what it has read. A seed is parsed afresh for
// each use, and the buffers that held it are then wiped.
package creds

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxSize is the most bytes that a file or a value may have.
const maxSize = 1 << 20

var (
	errTooLarge   = errors.New("is larger than 1 MiB")
	errNotRegular = errors.New("is not a regular file")

	// errContentAsPath stands in for a path that must not be printed.
	errContentAsPath = errors.New("the path of a file is needed, but this looks like its content")

	// contentPattern matches a line break, a PEM marker, a JWT or base64 text.
	contentPattern = regexp.MustCompile(`[\x00\r\n]\S|---.?BEGIN|eyJ[\w-]{20}|[A-Za-z0-9+]{70}`)

	fileNamePattern = regexp.MustCompile(`(?i)^[\w ./\\:~$-]+\.(?:creds|nk|jwt|seed|pem|crt|cer|key|json)$`)
	variablePattern = regexp.MustCompile(`\$(?:\w+|\{\w+\})`)
	paddedPattern   = regexp.MustCompile(`(?s)^\s|\s$|^".*"$|^'.*'$`)
)

// A Source is where a JWT, a seed, a certificate or a key is kept.
type Source struct {
	name     func() string
	read     func() ([]byte, error) // into a buffer that the caller must wipe
	variable string                 // of the environment, if one led here
}

// File is the source that reads path each time that it is used.
func File(path string) Source {
	return Source{name: func() string { return fileName(path) }, read: func() ([]byte, error) {
		text, err := readFile(expand(path))
		if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
			err = pathErr.Err // without the path
			switch {
			case isContent(path):
				err = errContentAsPath
			case IsPadded(path):
				err = fmt.Errorf("%w (the path has quotes or spaces around it)", err)
			}
		}
		return text, err
	}}
}

// expand does what a shell would for a leading "~/" and for the variables that are set.
func expand(path string) string {
	if home, err := os.UserHomeDir(); err == nil && len(path) > 1 && path[0] == '~' && os.IsPathSeparator(path[1]) {
		path = home + path[1:]
	}
	return variablePattern.ReplaceAllStringFunc(path, func(name string) string { return cmp.Or(os.ExpandEnv(name), name) })
}

// Value is the source that holds a copy of text. Errors call it by name.
func Value(name string, text []byte) Source {
	text = bytes.Clone(text)
	return Source{name: func() string { return name }, read: func() ([]byte, error) {
		if len(text) > maxSize {
			return nil, errTooLarge
		}
		return bytes.Clone(text), nil
	}}
}

// From returns s with errors that name the environment variable that led to it.
func (s Source) From(variable string) Source {
	s.variable = variable
	return s
}

// fileName quotes path only on evidence that it is one, since any other text
// could be a secret that was put in its place.
func fileName(path string) string {
	exists := func(path string) bool {
		_, err := os.Stat(path)
		return err == nil
	}
	dir := filepath.Dir(path)
	inKnownDir := dir != filepath.Dir(dir) && exists(dir) // "." and "/" prove nothing
	if exists(path) || !isContent(path) && (inKnownDir || fileNamePattern.MatchString(path)) {
		return fmt.Sprintf("file %q", path)
	}
	return "file (name withheld)"
}

// isContent reports whether path looks more like a secret than like a path.
func isContent(path string) bool {
	return contentPattern.MatchString(path) || HoldsSeed(path)
}

// IsPadded reports whether value has quotes or white space around it, as a line
// of an env file or the output of echo may leave there.
func IsPadded(value string) bool { return paddedPattern.MatchString(value) }

// Check returns an error if the source cannot be read, whatever it holds.
func (s Source) Check() error {
	return s.Use(func([]byte) error { return nil })
}

// Use lends the source's text to f, and puts its name before any error.
func (s Source) Use(f func(text []byte) error) error {
	return s.blame(s.lend(f))
}

// lend is Use without the name.
func (s Source) lend(f func(text []byte) error) error {
	data, err := s.read()
	defer clear(data)
	if err != nil {
		return err
	}
	// The buffer is ours, so that no copy escapes the wipe. UTF-16 grows by half at most.
	text := make([]byte, 2*len(data))
	defer clear(text)
	n, _, err := unicode.BOMOverride(transform.Nop).Transform(text, data, true)
	if err != nil {
		return err
	}
	return f(normalize(text[:n]))
}

// blame puts the source's name to err, unless that is nil.
func (s Source) blame(err error) error {
	switch {
	case err == nil:
		return nil
	case s.variable != "":
		return fmt.Errorf("%s: %w (from %s)", s.name(), err, s.variable)
	}
	return fmt.Errorf("%s: %w", s.name(), err)
}

// readFile is os.ReadFile with a bound, and with no stray copy of the content.
func readFile(path string) ([]byte, error) {
	// Opening a pipe could block for ever.
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, errNotRegular
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	if info.Size() > maxSize {
		return nil, errTooLarge
	}
	text := make([]byte, info.Size())
	_, err = io.ReadFull(file, text)
	return text, err
}
