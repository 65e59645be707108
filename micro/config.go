package micro

import (
	"fmt"
	"regexp"
	"strings"
)

// DefaultQueueGroup is the queue group of an endpoint for which none is chosen.
const DefaultQueueGroup = "q"

// Config describes a service. Name and Version are required.
type Config struct {
	// Name is shared by all instances. It is made of A-Z, a-z, 0-9, "-" and "_".
	Name string `json:"name"`

	// Endpoint, if set, is added at once under the name "default".
	Endpoint *EndpointConfig `json:"endpoint"`

	// Version follows Semantic Versioning 2.0, as in "1.4.0", with no "v".
	Version string `json:"version"`

	// Description is shown by INFO.
	Description string `json:"description"`

	// Metadata is shown by PING, INFO and STATS.
	Metadata map[string]string `json:"metadata,omitempty"`

	// QueueGroup replaces DefaultQueueGroup. A group or an endpoint may choose another.
	QueueGroup string `json:"queue_group"`

	// QueueGroupDisabled sends each request to every instance. It overrides QueueGroup.
	QueueGroupDisabled bool `json:"queue_group_disabled"`

	// The callbacks are optional. Their types say when they are called.
	StatsHandler StatsHandler
	DoneHandler  DoneHandler
	ErrorHandler ErrHandler
}

// EndpointConfig describes an endpoint. Its fields for the queue group, if set,
// override those in [Config].
type EndpointConfig struct {
	Subject            string
	Handler            Handler
	Metadata           map[string]string `json:"metadata,omitempty"`
	QueueGroup         string            `json:"queue_group"`
	QueueGroupDisabled bool              `json:"queue_group_disabled"`
}

// StatsHandler returns what [EndpointStats] carries as Data, to be encoded as
// JSON. It is called for each endpoint whenever stats are asked for, so calls
// may overlap. A value that does not encode is left out; if that spoils an
// answer to STATS, that is reported to the [ErrHandler].
type StatsHandler func(*Endpoint) any

// DoneHandler is called once, when the service has stopped for whatever reason
// and all calls to its endpoints' handlers and its [ErrHandler] have returned.
type DoneHandler func(Service)

// ErrHandler receives the errors of the service's own subscriptions, one call at a time: dropped
// requests, a subscription that the server refused, and a handler's error or panic, but not a reply
// made with Request.Error. The connection's ErrorHandler receives them too. The service goes on, unless
// the handler stops it. While it blocks, up to 1,024 errors wait, and [hawser.ErrEventsDropped] counts
// the rest.
type ErrHandler func(Service, *NATSError)

// The parts of a version, after the grammar at semver.org.
const (
	versionNumber = `(0|[1-9]\d*)`
	versionLabel  = `(` + versionNumber + `|\d*[A-Za-z-][\dA-Za-z-]*)`
	versionBuild  = `[\dA-Za-z-]+`
)

var (
	validName    = regexp.MustCompile(`^[\w-]+$`)
	validVersion = regexp.MustCompile(`^` + versionNumber + `(\.` + versionNumber + `){2}` +
		`(-` + versionLabel + `(\.` + versionLabel + `)*)?` +
		`(\+` + versionBuild + `(\.` + versionBuild + `)*)?$`)
)

func (c *Config) validate() error {
	switch {
	case !validName.MatchString(c.Name):
		return invalid("service name: name should not be empty and should consist of alphanumerical characters, dashes and underscores")
	case !validVersion.MatchString(c.Version):
		return invalid("version: version should not be empty should match the SemVer format")
	case malformed(c.QueueGroup):
		return invalid("queue group: invalid queue group name")
	}
	return nil
}

// malformed finds the faults in a subject or a queue group that count as
// ErrConfigValidation. The connection refuses the rest with errors of its own.
func malformed(s string) bool {
	return strings.Contains(s, " ") || strings.Contains(strings.TrimSuffix(s, ">"), ">")
}

func invalid(reason string) error { return fmt.Errorf("%w: %s", ErrConfigValidation, reason) }
