// Package creds reads user JWTs and NKey seeds, and signs with them.
//
// No error of this package quotes what it has read. A seed is parsed afresh for
// each use, and the buffers that held it are then wiped.
package creds

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"regexp"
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
)

// A Source is where a JWT or a seed is kept.
type Source struct {
	name string
	read func() ([]byte, error) // into a buffer that the caller must wipe
}

// File is the source that reads path each time that it is used.
func File(path string) Source {
	name := fmt.Sprintf("file %q", path)
	if isContent(path) {
		name = "file (name withheld)"
	}
	return Source{name, func() ([]byte, error) {
		text, err := readFile(path)
		if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
			if isContent(path) {
				return nil, errContentAsPath
			}
			err = pathErr.Err // the name has the path
		}
		return text, err
	}}
}

// Value is the source that holds a copy of text. Errors call it by name.
func Value(name string, text []byte) Source {
	text = bytes.Clone(text)
	return Source{name, func() ([]byte, error) {
		if len(text) > maxSize {
			return nil, errTooLarge
		}
		return bytes.Clone(text), nil
	}}
}

// isContent reports whether path looks more like a secret than like a path.
func isContent(path string) bool {
	return contentPattern.MatchString(path) || HoldsSeed(path)
}

// Check returns an error if the source cannot be read, whatever it holds.
func (s Source) Check() error {
	return s.Use(func([]byte) error { return nil })
}

// Use lends the source's text to f, and puts its name before any error.
func (s Source) Use(f func(text []byte) error) error {
	text, err := s.read()
	defer clear(text)
	if err == nil {
		err = f(normalize(text))
	}
	if err != nil {
		return fmt.Errorf("%s: %w", s.name, err)
	}
	return nil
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
