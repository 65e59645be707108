package api

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/hawser/hawser/internal/core"
)

// Errors is a face's table of errors. The engine returns the face's own values,
// so that == holds wherever an error leaves. Each is named as in package jetstream.
type Errors struct {
	// FromAPI and ToAPI convert a server's refusal. ToAPI returns nil for any other error.
	FromAPI func(*Error) error
	ToAPI   func(error) *Error
	// SequencesGone describes messages that a stream has removed unread.
	SequencesGone func(stream string, gone Gone) error

	InvalidOption, InvalidSubject, InvalidJetStreamResponse, IncompleteList, JetStreamNotEnabled, JetStreamNotEnabledForAccount, BadRequest, ConnectionClosed error
	StreamNameRequired, InvalidStreamName, StreamNotFound, StreamNameAlreadyInUse, MsgNotFound, MsgDeleteUnsuccessful                                         error
	InvalidJSAck, NoStreamResponse, AsyncPublishTimeout, JetStreamPublisherClosed, TooManyStalledMsgs                                                         error
	BatchOutcomeUnknown, BatchSpansStreams, BulkPublisherClosed, TooManyLosses                                                                                error
	InvalidConsumerName, ConsumerNotFound, ConsumerCreationResponseEmpty, ConsumerResetResponseEmpty, ConsumerInvalidReset                                    error
	ConsumerDeleted, ConsumerLeadershipChanged, ConsumerAlreadyConsuming, NotPullConsumer, ServerShutdown, PinIDMismatch                                      error
	NoHeartbeat, NoMessages, MaxBytesExceeded, MsgAlreadyAckd, MsgIteratorClosed, TooManyDeliveries                                                           error
	OrderConsumerUsedAsFetch, OrderConsumerUsedAsConsume, OrderedConsumerConcurrentRequests, OrderedConsumerNotCreated, OrderedConsumerReset                  error
	BucketNotFound, BucketExists, InvalidBucketName, BadBucket, HistoryTooLarge, LimitMarkerTTLNotSupported, TTLOnDeleteNotSupported                          error
	InvalidKey, KeyNotFound, KeyExists, KeyRevisionMismatch, NoKeysFound, ModifyOutcomeUnknown                                                                error
	InvalidStoreName, NameRequired, BadObjectMeta, ObjectNotFound, NoObjectsFound, ObjectAlreadyExists, UpdateMetaDeleted                                     error
	ObjectRequired, LinkNotAllowed, NoLinkToDeleted, NoLinkToLink, CantGetBucket                                                                              error
	DigestMismatch, InvalidDigestFormat, ObjectChanged, ObjectIncomplete, ObjectOutcomeUnknown                                                                error
}

// Gone is a run of stream sequences, both ends included, in which a reader has missed
// messages. The zero value is none.
type Gone struct {
	First, Last uint64
	Uncertain   bool // it may have missed none
}

// Option returns the error for a bad option.
func (e *Errors) Option(reason string) error { return fmt.Errorf("%w: %s", e.InvalidOption, reason) }

// IsAnswer reports whether err is a server's answer.
func (e *Errors) IsAnswer(err error) bool { return e.ToAPI(err) != nil }

// IsRefusal reports whether err is a server's answer that a change was not made. A leader
// also answers for a failure of its own replica, while the others make the change. And a
// node that knows of no leader answers "unavailable" to a request that the leader carries out.
func (e *Errors) IsRefusal(err error) bool {
	answer := e.ToAPI(err)
	if answer != nil && answer.ErrCode == CodeStoreFailed {
		return slices.Contains(streamFull, answer.Description) || slices.Contains(tooLargeToStore, answer.Description)
	}
	return answer != nil && answer.ErrCode != codeStreamFailed && answer.ErrCode != CodeUnavailable
}

// IsStoreClosed reports whether err comes from a leader that has stopped in the middle of a write.
func (e *Errors) IsStoreClosed(err error) bool {
	answer := e.ToAPI(err)
	return answer != nil && answer.ErrCode == CodeStoreFailed && answer.Description == storeClosed
}

func (e *Errors) refusalOf(reply []byte) error {
	if !bytes.Contains(reply, []byte(`"error"`)) {
		return nil
	}
	if _, err := Decode[struct{}](e, reply); e.IsAnswer(err) {
		return err
	}
	return nil
}

// HasCode reports whether err is a server's answer with one of the codes.
func (e *Errors) HasCode(err error, codes ...uint16) bool {
	refusal := e.ToAPI(err)
	return refusal != nil && slices.Contains(codes, refusal.ErrCode)
}

// IsConflict reports whether a publish was refused for its expected sequence.
func (e *Errors) IsConflict(err error) bool {
	return e.HasCode(err, codeWrongLastSequence, CodeWriteInFlight)
}

// IsConsumerGone reports whether err is the server's word that a consumer is not there.
func (e *Errors) IsConsumerGone(err error) bool {
	return errors.Is(err, e.ConsumerNotFound) || errors.Is(err, e.StreamNotFound)
}

// IsConsumerTaken reports whether a consumer could not be made because another has its name.
func (e *Errors) IsConsumerTaken(err error) bool {
	return e.HasCode(err, codeConsumerNameExists, codeConsumerAlreadyExists, codeConsumerExists)
}

// IsUnavailable reports whether err says that the API does not answer at present.
func (e *Errors) IsUnavailable(err error) bool {
	return err == core.ErrNoResponders || err == context.DeadlineExceeded || e.HasCode(err, CodeUnavailable, CodeJetStreamNotEnabled)
}

// WasUnheard reports whether a publish that failed with err reached no stream.
func (e *Errors) WasUnheard(err error) bool {
	return errors.Is(err, e.NoStreamResponse) || errors.Is(err, core.ErrPermissionViolation) ||
		errors.Is(err, core.ErrMaxPayload) || errors.Is(err, core.ErrMaxControlLine)
}

// CutShort returns the error of a listing that lacks entries.
func (e *Errors) CutShort(cause error) error { return fmt.Errorf("%w: %w", e.IncompleteList, cause) }

// Bare returns the first of sentinels that err matches, or else err. Each call
// names those that nats.go returns in the same place, since programs use ==.
func Bare(err error, sentinels ...error) error {
	for _, sentinel := range sentinels {
		if errors.Is(err, sentinel) {
			return sentinel
		}
	}
	return err
}

// Codes of the errors that the engine acts on.
const (
	CodeAccountFull           = 10002
	codeBadRequest            = 10003
	CodeUnavailable           = 10008
	codeConsumerNameExists    = 10013
	codeConsumerNotFound      = 10014
	CodeServerFull            = 10023
	codeStreamFailed          = 10051 // for any cause, such as a node that is stopping
	CodeMsgTooLarge           = 10054
	CodeWrongLastMsgID        = 10070
	codeWrongLastSequence     = 10071
	CodeTooManyConsumers      = 10026
	CodeJetStreamNotEnabled   = 10076
	CodeHeaderTooLarge        = 10097 // 64 KiB or more
	codeConsumerAlreadyExists = 10105
	CodeSealed                = 10109
	CodeRollupFailed          = 10111
	codeConsumerExists        = 10148
	CodeInactiveTooLong       = 10153
	CodeDuplicateInProcess    = 10158
	CodeWriteInFlight         = 10164
	CodeBatchIncomplete       = 10176
	CodeSchedulesDisabled     = 10188
	CodeBatchHasDuplicate     = 10201
	CodeFastDisabled          = 10205
	CodeFastUnknown           = 10208
	CodeTooManyBatches        = 10210
	CodeTooManyFast           = 10211
)

// transientCodes are the errors whose cause passes by itself: no leader, a
// stream or consumer offline, a write in flight, overload, no room just now, a batch
// that was cut short.
var transientCodes = []uint16{10008, 10023, 10118, 10119, 10158, 10163, 10164, 10167, 10176, 10208, 10210, 10211}

// CodeStoreFailed is any failure to store. A stream that discards new messages is full until
// some are consumed, expire or are deleted. Only the description distinguishes that from the others.
const CodeStoreFailed = 10077

const storeClosed = "store is closed"

var (
	streamFull      = []string{"maximum messages exceeded", "maximum bytes exceeded", "maximum messages per subject exceeded"}
	tooLargeToStore = []string{"message too large", "message to large"} // the second is from server 2.10
)

// IsTransient reports whether a request that failed with the given err_code and
// description may succeed later, unchanged.
func IsTransient(errCode uint16, description string) bool {
	if errCode == CodeStoreFailed {
		return description == storeClosed || slices.Contains(streamFull, description)
	}
	return slices.Contains(transientCodes, errCode)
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
