package api

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"unicode/utf8"

	"github.com/hawser/hawser/internal/wire"
)

// DefaultPrefix starts API subjects that have no domain or prefix of their own.
const DefaultPrefix = "$JS.API."

// The endpoints of the API. Names follow those that end in a dot.
const (
	accountInfo = "INFO"

	streamCreate = "STREAM.CREATE."
	streamUpdate = "STREAM.UPDATE."
	streamDelete = "STREAM.DELETE."
	streamPurge  = "STREAM.PURGE."
	streamList   = "STREAM.LIST"
	streamNames  = "STREAM.NAMES"
	msgDelete    = "STREAM.MSG.DELETE."
	directGet    = "DIRECT.GET."

	consumerCreate = "CONSUMER.CREATE."
	durableCreate  = "CONSUMER.DURABLE.CREATE."
	consumerInfo   = "CONSUMER.INFO."
	consumerDelete = "CONSUMER.DELETE."
	consumerPause  = "CONSUMER.PAUSE."
	consumerUnpin  = "CONSUMER.UNPIN."
	consumerReset  = "CONSUMER.RESET."
	consumerList   = "CONSUMER.LIST."
	consumerNames  = "CONSUMER.NAMES."

	EndpointStreamInfo = "STREAM.INFO."
	EndpointMsgGet     = "STREAM.MSG.GET."
	EndpointMsgNext    = "CONSUMER.MSG.NEXT."
)

// The headers that the engine writes or reads.
const (
	HeaderExpectedStream  = "Nats-Expected-Stream"
	HeaderExpectedLast    = "Nats-Expected-Last-Sequence"
	HeaderExpectedSubject = "Nats-Expected-Last-Subject-Sequence"
	HeaderExpectedLastID  = "Nats-Expected-Last-Msg-Id"
	HeaderMsgID           = "Nats-Msg-Id"
	HeaderSchedule        = "Nats-Schedule"
	HeaderScheduleTarget  = "Nats-Schedule-Target"
	HeaderScheduleTTL     = "Nats-Schedule-TTL"
	HeaderScheduleNext    = "Nats-Schedule-Next"
	HeaderScheduler       = "Nats-Scheduler"
	HeaderBatchID         = "Nats-Batch-Id"
	HeaderBatchSequence   = "Nats-Batch-Sequence"
	HeaderBatchCommit     = "Nats-Batch-Commit"
	HeaderTTL             = "Nats-TTL"
	HeaderRollup          = "Nats-Rollup"
	HeaderStream          = "Nats-Stream"
	HeaderMarkerReason    = "Nats-Marker-Reason"
)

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

// Domain returns the JetStream domain that the client calls, as far as that is known. With a
// custom prefix, the API is taken to be another account's.
func (c *Client) Domain() (domain string, sameAccount bool) {
	if c.Prefix == DefaultPrefix {
		return c.Conn.Link().Domain, true
	}
	rest, hasStart := strings.CutPrefix(c.Prefix, "$JS.")
	domain, hasEnd := strings.CutSuffix(rest, ".API.")
	if !hasStart || !hasEnd {
		return "", false
	}
	return domain, true
}

// IsName reports whether s can name a stream or a consumer, and so stays one
// token of an API subject.
func IsName(s string) bool {
	return wire.IsWord(s) && len(s) <= 255 && !strings.ContainsAny(s, `.*>/\`) && utf8.ValidString(s)
}

// NewConsumerName returns a random name. It is short, since each delivery repeats
// it, and that counts against the bytes of a pull.
func NewConsumerName() string {
	const letters = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
	name := make([]byte, 8)
	for i := range name {
		name[i] = letters[rand.N(len(letters))]
	}
	return string(name)
}

// IsFilter reports whether s can be subscribed to, and stays itself in JSON.
func IsFilter(s string) bool { return wire.IsFilter(s) && utf8.ValidString(s) }

// CheckStreamName refuses what cannot name a stream.
func (e *Errors) CheckStreamName(name string) error {
	switch {
	case name == "":
		return e.StreamNameRequired
	case !IsName(name):
		return fmt.Errorf("%w: %q", e.InvalidStreamName, name)
	}
	return nil
}

// consumerEndpoint adds the names to an endpoint, if both are valid.
func (c *Client) consumerEndpoint(endpoint, stream, name string) (string, error) {
	switch err := c.Err.CheckStreamName(stream); {
	case err != nil:
		return "", err
	case name == "":
		return "", fmt.Errorf("%w: name is required", c.Err.InvalidConsumerName)
	case !IsName(name):
		return "", fmt.Errorf("%w: %q", c.Err.InvalidConsumerName, name)
	}
	return endpoint + stream + "." + name, nil
}

// CheckFilter refuses what is no subject, and what JSON would turn into another.
func (e *Errors) CheckFilter(subject string) error {
	if subject == "" {
		return fmt.Errorf("%w: subject cannot be empty", e.InvalidSubject)
	}
	return e.CheckOptionalFilter(subject)
}

// CheckOptionalFilter is CheckFilter where the empty string stands for all subjects.
func (e *Errors) CheckOptionalFilter(subject string) error {
	if subject != "" && !IsFilter(subject) {
		return fmt.Errorf("%w: %q", e.InvalidSubject, subject)
	}
	return nil
}

// CheckUTF8 refuses subjects that JSON would turn into others. The server judges
// the rest, and has an error code for each fault.
func (e *Errors) CheckUTF8(subjects ...string) error {
	for _, subject := range subjects {
		if !utf8.ValidString(subject) {
			return fmt.Errorf("%w: %q is not UTF-8", e.InvalidSubject, subject)
		}
	}
	return nil
}
