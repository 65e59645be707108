package api

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// checkEncoded is CheckUTF8 for a stream's or a consumer's configuration in JSON.
// Package json escapes U+FFFD only where that stands for an invalid byte.
func (e *Errors) checkEncoded(config []byte) error {
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(config, &fields); err != nil {
		return err
	}
	for _, key := range []string{"subjects", "subject_transform", "republish", "mirror", "sources", "filter_subject", "filter_subjects", "deliver_subject", "deliver_group"} {
		if strings.Contains(strings.ReplaceAll(string(fields[key]), `\\`, ""), `\ufffd`) {
			return fmt.Errorf("%w: %s %s is not UTF-8", e.InvalidSubject, key, fields[key])
		}
	}
	return nil
}

// SourcePrefix checks a stream's source, and returns the API prefix that its domain
// stands for, if it has one. The name of an external stream goes into API subjects unchecked.
func (e *Errors) SourcePrefix(name, domain string, isExternal bool) (string, error) {
	switch prefix, err := Prefix(domain, ""); {
	case name != "" && !IsName(name):
		return "", fmt.Errorf("%w: source %q", e.InvalidStreamName, name)
	case domain == "":
		return "", nil
	case isExternal:
		return "", errors.New("nats: domain and external are both set")
	case err != nil:
		return "", fmt.Errorf("%w: %w", e.InvalidOption, err)
	default:
		return strings.TrimSuffix(prefix, "."), nil
	}
}

// ResolveSources returns copies of a face's mirror and sources, as resolve makes them.
func ResolveSources[S any](errs *Errors, mirror *S, sources []*S, resolve func(S) (*S, error)) (_ *S, _ []*S, err error) {
	sources = slices.Clone(sources)
	for i, source := range sources {
		if source == nil {
			return nil, nil, errs.Option(fmt.Sprintf("source %d is nil", i))
		}
		if sources[i], err = resolve(*source); err != nil {
			return nil, nil, err
		}
	}
	if mirror != nil {
		mirror, err = resolve(*mirror)
	}
	return mirror, sources, err
}
