// Package api speaks the JetStream API: its subjects, replies and errors.
package api

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/hawser/hawser/internal/wire"
)

// DefaultPrefix starts API subjects that have no domain or prefix of their own.
const DefaultPrefix = "$JS.API."

// Prefix returns the start of API subjects, with its final dot, for a domain or
// a custom prefix. Both may be empty.
func Prefix(domain, custom string) (string, error) {
	custom = strings.TrimSuffix(custom, ".")
	switch {
	case domain != "" && custom != "":
		return "", errors.New("a JetStream domain and an API prefix exclude each other")
	case domain != "" && !wire.IsLiteral(domain):
		return "", fmt.Errorf("JetStream domain %q is not a literal subject", domain)
	case domain != "":
		return "$JS." + domain + ".API.", nil
	case custom != "" && !wire.IsLiteral(custom):
		return "", fmt.Errorf("API prefix %q is not a literal subject", custom)
	case custom != "":
		return custom + ".", nil
	}
	return DefaultPrefix, nil
}

// IsName reports whether s can name a stream or a consumer, and so stays one
// token of an API subject.
func IsName(s string) bool {
	return wire.IsWord(s) && len(s) <= 255 && !strings.ContainsAny(s, `.*>/\`) && utf8.ValidString(s)
}

// IsFilter reports whether s can be subscribed to, and stays itself in JSON.
func IsFilter(s string) bool { return wire.IsFilter(s) && utf8.ValidString(s) }

// Codes of the errors that the library acts on.
const (
	CodeConsumerNotFound    = 10014
	CodeStreamNotFound      = 10059
	CodeJetStreamNotEnabled = 10076
)

// transientCodes are the errors whose cause passes by itself: no leader, a
// stream or consumer offline, a write in flight, overload, no room just now.
var transientCodes = []uint16{10008, 10023, 10118, 10119, 10158, 10163, 10164, 10167}

// A stream that discards new messages is full until some are consumed, expire or
// are deleted. Only the description tells that from other failures to store.
const codeStoreFailed = 10077

var streamFull = []string{"maximum messages exceeded", "maximum bytes exceeded", "maximum messages per subject exceeded"}

// IsTransient reports whether a request that failed with the given err_code and
// description may succeed later, unchanged.
func IsTransient(errCode uint16, description string) bool {
	return slices.Contains(transientCodes, errCode) || errCode == codeStoreFailed && slices.Contains(streamFull, description)
}

// Error is the error in a reply of the API.
type Error struct {
	Code        int    `json:"code"`
	ErrCode     uint16 `json:"err_code"`
	Description string `json:"description"`
}

func (e *Error) Error() string {
	return fmt.Sprintf("nats: API error: code=%d err_code=%d description=%s", e.Code, e.ErrCode, e.Description)
}

// Is matches any target that stands for the same err_code, which lets the
// sentinels of package jetstream match errors of the root package.
func (e *Error) Is(target error) bool {
	coded, ok := target.(interface{ HasErrCode(uint16) bool })
	return ok && coded.HasErrCode(e.ErrCode)
}

// Retryable reports whether the error is transient.
func (e *Error) Retryable() bool { return IsTransient(e.ErrCode, e.Description) }

// Decode reads a reply. If that holds an error, it is returned as an [*Error].
func Decode[T any](reply []byte) (*T, error) {
	var envelope struct {
		Error *Error `json:"error"`
	}
	result := new(T)
	err := json.Unmarshal(reply, &envelope)
	if err == nil && envelope.Error != nil {
		return nil, envelope.Error
	}
	if err == nil {
		err = json.Unmarshal(reply, result)
	}
	if err != nil {
		return nil, fmt.Errorf("nats: unreadable reply from the JetStream API: %w", err)
	}
	return result, nil
}

// Call sends request as JSON, and decodes the reply.
func Call[Reply, Request any](ctx context.Context, send func(ctx context.Context, endpoint string, body []byte) ([]byte, error), endpoint string, request Request) (*Reply, error) {
	body, err := json.Marshal(request)
	if err == nil {
		body, err = send(ctx, endpoint, body)
	}
	if err != nil {
		return nil, err
	}
	return Decode[Reply](body)
}
