package jetstream

import (
	"maps"
	"strconv"
	"time"

	"github.com/hawser/hawser"
)

// Defaults for [WithRetryWait] and [WithRetryAttempts].
const (
	DefaultPubRetryWait     = 250 * time.Millisecond
	DefaultPubRetryAttempts = 2
)

// PublishOpt changes one publish.
//
// One that the servers are too old for fails the publish with an error that
// names it and matches [errors.ErrUnsupported]. To find that out, the first
// publish on each link with an option newer than server 2.10 waits for an API
// request, even if it is async.
type PublishOpt func(*pubOpts) error

type pubOpts struct {
	publication
	copied bool // msg and its header are no longer the caller's
}

func (o *pubOpts) set(key, value string) {
	if !o.copied {
		header := make(hawser.Header, len(o.msg.Header)+1)
		maps.Copy(header, o.msg.Header) // Set replaces values, so the slices can be shared
		o.msg, o.copied = &hawser.Msg{Subject: o.msg.Subject, Header: header, Data: o.msg.Data}, true
	}
	o.msg.Header.Set(key, value)
}

// withHeader sets a header, unless value is empty.
func withHeader(key, value string) PublishOpt {
	return func(o *pubOpts) error {
		if value != "" {
			o.set(key, value)
		}
		return nil
	}
}

// newIn marks opt as unknown to servers before r. These would store its header,
// acknowledge the message and do nothing, so the client has to check.
func newIn(r release, option string, opt PublishOpt) PublishOpt {
	return func(o *pubOpts) error {
		if r.level > o.needs.level {
			o.needs = requirement{option, r}
		}
		return opt(o)
	}
}

// refuse is the option for a bad argument: it fails the publish.
func refuse(reason string) PublishOpt {
	return func(*pubOpts) error { return invalidOption(reason) }
}

// WithMsgID gives the message an id; "" is none. Within its Duplicates window,
// a stream stores one message per id and acknowledges the rest as duplicates.
func WithMsgID(id string) PublishOpt { return withHeader(MsgIDHeader, id) }

// WithMsgTTL removes the message once it is so old; zero or less sets no limit.
// A fraction of a second is rounded up. It needs server 2.11, which demands a
// second or more, and AllowMsgTTL on the stream.
//
// The stream's MaxAge still applies. A stream with a longer SubjectDeleteMarkerTTL
// keeps the message for that long, unless its MaxMsgsPerSubject is 1.
func WithMsgTTL(dur time.Duration) PublishOpt {
	if dur <= 0 {
		return withHeader(MsgTTLHeader, "")
	}
	return newIn(release2_11, "WithMsgTTL", withHeader(MsgTTLHeader, wholeSeconds(dur).String()))
}

// WithExpectStream makes any other stream refuse the message. With "" any will do.
func WithExpectStream(stream string) PublishOpt { return withHeader(ExpectedStreamHeader, stream) }

// WithExpectLastMsgID stores the message only directly behind the one with
// this id. With "" there is no such condition.
func WithExpectLastMsgID(id string) PublishOpt { return withHeader(ExpectedLastMsgIDHeader, id) }

// WithExpectLastSequence stores the message only if the stream ends at seq; 0
// stands for a new stream. When a publish is repeated, the message that makes
// it fail may be its own first copy.
func WithExpectLastSequence(seq uint64) PublishOpt {
	return withHeader(ExpectedLastSeqHeader, strconv.FormatUint(seq, 10))
}

// WithExpectLastSequencePerSubject stores the message only if the latest one on
// its subject has the stream sequence seq; 0 stands for none.
func WithExpectLastSequencePerSubject(seq uint64) PublishOpt {
	return withHeader(ExpectedLastSubjSeqHeader, strconv.FormatUint(seq, 10))
}

// WithExpectLastSequenceForSubject is [WithExpectLastSequencePerSubject] for
// another subject, which may have wildcards. It needs server 2.11.
func WithExpectLastSequenceForSubject(seq uint64, subject string) PublishOpt {
	if subject == "" {
		return refuse("subject cannot be empty")
	}
	return newIn(release2_11, "WithExpectLastSequenceForSubject", func(o *pubOpts) error {
		o.set(ExpectedLastSubjSeqHeader, strconv.FormatUint(seq, 10))
		o.set(ExpectedLastSubjSeqSubjHeader, subject)
		return nil
	})
}

// WithRetryAttempts sets how often the message is sent again while no stream
// listens, as during an election. Nothing was stored then, so this cannot make
// a duplicate.
func WithRetryAttempts(num int) PublishOpt {
	if num < 0 {
		return refuse("retry attempts cannot be negative")
	}
	return func(o *pubOpts) error {
		o.retries = num
		return nil
	}
}

// WithRetryWait sets the pause before each retry of [WithRetryAttempts].
func WithRetryWait(dur time.Duration) PublishOpt {
	if dur <= 0 {
		return refuse("retry wait should be more than 0")
	}
	return func(o *pubOpts) error {
		o.retryWait = dur
		return nil
	}
}
