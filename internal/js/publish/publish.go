// Package publish stores messages in streams, and waits for their acks or hands
// them to futures.
//
// # Resends
//
// [Sync], a [Window] and a batch all follow the rules in resend.go for a message with an id. After
// silence the message is repeated with the same reply subject, so a stream that is only slow still
// answers the first copy. Once a copy may be stored, the message is in doubt: it is sent only within
// the stream's duplicate window and only on the present link, and no refusal counts that a server gives
// ahead of looking for the id. Expected sequences are such refusals, so a probe then asks for the id.
//
// # Bulk publishing
//
// A [Bulk] sends runs of messages, as a batch of fast ingest or with an ack each; the comment on run
// says when and why. Its frames are not requests, so readLoop offers it each denial that belongs to no
// request.
package publish

import (
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/nats-io/nuid"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
)

// The defaults for sending again while no stream listens.
const (
	defaultRetries   = 2
	defaultRetryWait = 250 * time.Millisecond
)

// A Message is on its way to a stream. It decides what is sent and what each reply
// means, so the two forms of publishing differ only in how they wait.
type Message struct {
	core.Msg
	Retries   int // that are left
	RetryWait time.Duration
	StallWait time.Duration // 0 for the default
	Copied    bool          // Header is no longer the caller's

	needs         api.Requirement
	borrowsHeader bool         // Header, or some of its values, are the caller's
	limited       bool         // the user has chosen Retries, which then counts every resend
	hasID         bool         // set when it is first sent
	unheard       bool         // no stream listened to the latest attempt
	resent        bool         // it has been sent again for its id
	sentAt        time.Time    // of the latest attempt, if it has an id
	unsure        *uncertainty // nil unless an attempt may have been stored, which keeps the rest small
}

type uncertainty struct {
	doubt
	conflict error // a refusal that the message's own first copy may have caused
}

// New returns a Message that leaves header and data alone.
func New(subject string, header core.Header, data []byte) Message {
	return Message{
		Msg:     core.Msg{Subject: subject, Header: passedOn(header), Data: data},
		Retries: defaultRetries, RetryWait: defaultRetryWait, borrowsHeader: len(header) > 0,
	}
}

// staleHeaders belong to the way by which a received message came: the deadline of a
// request, and the place in a batch, which the next stream would obey.
var staleHeaders = []string{core.TimeLeftHeader, api.HeaderBatchID, api.HeaderBatchSequence, api.HeaderBatchCommit}

// passedOn returns header without staleHeaders. Every kind of publish goes through it.
func passedOn(header core.Header) core.Header {
	if len(header) == 0 {
		return header
	}
	for _, key := range staleHeaders {
		if _, found := header[key]; found {
			header = maps.Clone(header)
			maps.DeleteFunc(header, func(key string, _ []string) bool { return slices.Contains(staleHeaders, key) })
			break
		}
	}
	return header
}

// Set sets a header, unless value is empty.
func (m *Message) Set(key, value string) {
	if value == "" {
		return
	}
	if !m.Copied {
		header := make(core.Header, len(m.Header)+1)
		maps.Copy(header, m.Header) // values are replaced whole, so their slices can be shared
		m.Header, m.Copied = header, true
		m.Reply = ""
	}
	m.Header[key] = []string{value}
}

// EnsureID gives the message an id, unless it has one.
func (m *Message) EnsureID() {
	if m.id() == "" {
		m.Set(api.HeaderMsgID, nuid.Next())
	}
}

func (m *Message) id() string { return m.Header.Get(api.HeaderMsgID) }

// LimitRetries sets how often the message is sent again, for whatever reason. Less than zero is no limit.
func (m *Message) LimitRetries(count int) { m.Retries, m.limited = count, true }

// Expect sets a header that holds an expected sequence.
func (m *Message) Expect(key string, sequence uint64) { m.Set(key, strconv.FormatUint(sequence, 10)) }

// SetTTL makes the message expire, if ttl is positive.
func (m *Message) SetTTL(ttl time.Duration) {
	if ttl > 0 {
		m.Require("WithMsgTTL", api.Release2_11)
		m.Set(api.HeaderTTL, api.WholeSeconds(ttl).String())
	}
}

// Require marks an option as unknown to servers before r. These would store its
// header, acknowledge the message and do nothing, so the client has to check.
func (m *Message) Require(option string, r api.Release) {
	if r.Level > m.needs.Level {
		m.needs = api.Requirement{Name: option, Release: r}
	}
}
