package micro

import (
	"encoding/json"
	"fmt"
	"time"
)

// APIPrefix is the first token of the subjects on which services are discovered.
const APIPrefix = "$SRV"

// The headers that mark a reply as an error: its description and its code.
const (
	ErrorHeader     = "Nats-Service-Error"
	ErrorCodeHeader = "Nats-Service-Error-Code"
)

// The Type of an [Info], a [Ping] and a [Stats].
const (
	InfoResponseType  = "io.nats.micro.v1.info_response"
	PingResponseType  = "io.nats.micro.v1.ping_response"
	StatsResponseType = "io.nats.micro.v1.stats_response"
)

// Verb is a question that every service answers.
type Verb int64

// The verbs, whose answers are a [Ping], a [Stats] and an [Info].
const (
	PingVerb Verb = iota
	StatsVerb
	InfoVerb
)

// String returns the verb's token in a subject, or "" if there is no such verb.
func (s Verb) String() string {
	switch s {
	case PingVerb:
		return "PING"
	case StatsVerb:
		return "STATS"
	case InfoVerb:
		return "INFO"
	}
	return ""
}

// ControlSubject returns the subject that puts verb to one instance of a
// service. An empty id widens that to all its instances, and an empty name as
// well to all services. [hawser.Conn.RequestMany] collects their answers.
func ControlSubject(verb Verb, name, id string) (string, error) {
	switch {
	case verb.String() == "":
		return "", fmt.Errorf("%w: %q", ErrVerbNotSupported, verb)
	case name == "" && id != "":
		return "", ErrServiceNameRequired
	}
	return verb.subject(name, id), nil
}

func (s Verb) subject(name, id string) string {
	return joinTokens(joinTokens(APIPrefix+"."+s.String(), name), id)
}

// joinTokens joins two parts of a subject, either of which may be empty.
func joinTokens(front, back string) string {
	if front == "" || back == "" {
		return front + back
	}
	return front + "." + back
}

// ServiceIdentity says which instance has answered.
type ServiceIdentity struct {
	Name     string            `json:"name"`
	ID       string            `json:"id"`
	Version  string            `json:"version"`
	Metadata map[string]string `json:"metadata"`
}

// Ping is the answer to [PingVerb].
type Ping struct {
	ServiceIdentity
	Type string `json:"type"`
}

// Info is the answer to [InfoVerb].
type Info struct {
	ServiceIdentity
	Type        string         `json:"type"`
	Description string         `json:"description"`
	Endpoints   []EndpointInfo `json:"endpoints"`
}

// EndpointInfo says where an endpoint listens.
type EndpointInfo struct {
	Name       string            `json:"name"`
	Subject    string            `json:"subject"`
	QueueGroup string            `json:"queue_group"`
	Metadata   map[string]string `json:"metadata"`
}

// Stats is the answer to [StatsVerb].
type Stats struct {
	ServiceIdentity
	Type      string           `json:"type"`
	Started   time.Time        `json:"started"` // or last reset; in UTC
	Endpoints []*EndpointStats `json:"endpoints"`
}

// EndpointStats counts an endpoint's work. A request counts once its handler
// has returned, which may be just after the caller has the reply.
//
// NumErrors counts the requests that failed, expired or were rejected by [WithEndpointMaxQueue], and
// also each run of dropped requests and a refused subscription. For an error reply, LastError is
// "code:description" as the caller saw it. LastError is cut at 1 KiB. Data comes from the
// [StatsHandler].
type EndpointStats struct {
	Name                  string          `json:"name"`
	Subject               string          `json:"subject"`
	QueueGroup            string          `json:"queue_group"`
	NumRequests           int             `json:"num_requests"`
	NumErrors             int             `json:"num_errors"`
	LastError             string          `json:"last_error"`
	ProcessingTime        time.Duration   `json:"processing_time"`
	AverageProcessingTime time.Duration   `json:"average_processing_time"`
	Data                  json.RawMessage `json:"data,omitempty"`
}
