package hawser

import (
	"errors"
	"time"

	"github.com/hawser/hawser/internal/js/publish"
)

// The defaults for sending a publish again while no stream listens.
const (
	DefaultPubRetryAttempts = 2 // only for a publish that is not async
	DefaultPubRetryWait     = 250 * time.Millisecond
)

// PubOpt changes a publish to a stream. [AckWait] and [Context] are such options too.
type PubOpt interface {
	configurePublish(*pubOpts) error
}

type pubOpts struct {
	publish.Message
	callLimit
}

type pubOpt func(*pubOpts) error

func (f pubOpt) configurePublish(o *pubOpts) error { return f(o) }

func publishSetting(set func(*pubOpts)) PubOpt { return pubOpt(setting(set)) }

// MsgId makes a stream store the message only once, within its Duplicates window.
func MsgId(id string) PubOpt { return publishSetting(func(o *pubOpts) { o.Set(MsgIdHdr, id) }) }

// MsgTTL removes the message once it is so old: a second or more, rounded up. The
// stream needs AllowMsgTTL, and server 2.11.
func MsgTTL(dur time.Duration) PubOpt { return publishSetting(func(o *pubOpts) { o.SetTTL(dur) }) }

// ExpectStream makes any other stream refuse the message.
func ExpectStream(stream string) PubOpt {
	return publishSetting(func(o *pubOpts) { o.Set(ExpectedStreamHdr, stream) })
}

// ExpectLastSequence makes the stream refuse the message unless its last one has seq.
func ExpectLastSequence(seq uint64) PubOpt {
	return publishSetting(func(o *pubOpts) { o.Expect(ExpectedLastSeqHdr, seq) })
}

// ExpectLastSequencePerSubject is [ExpectLastSequence] for the last message on the
// same subject. Zero expects none.
func ExpectLastSequencePerSubject(seq uint64) PubOpt {
	return publishSetting(func(o *pubOpts) { o.Expect(ExpectedLastSubjSeqHdr, seq) })
}

// ExpectLastMsgId makes the stream refuse the message unless its last one has this [MsgId].
func ExpectLastMsgId(id string) PubOpt {
	return publishSetting(func(o *pubOpts) { o.Set(ExpectedLastMsgIdHdr, id) })
}

// RetryAttempts sets how often a publish is sent again while no stream listens.
// Less than zero sets no limit, which an async publish refuses with [ErrInvalidArg].
func RetryAttempts(num int) PubOpt { return publishSetting(func(o *pubOpts) { o.Retries = num }) }

// RetryWait sets the pause before each of the [RetryAttempts].
func RetryWait(dur time.Duration) PubOpt {
	return publishSetting(func(o *pubOpts) { o.RetryWait = dur })
}

// StallWait sets how long an async publish waits for room in the window, in place of 200 ms.
func StallWait(ttl time.Duration) PubOpt {
	return pubOpt(func(o *pubOpts) error {
		if o.StallWait = ttl; ttl <= 0 {
			return errors.New("nats: stall wait should be more than 0")
		}
		return nil
	})
}
