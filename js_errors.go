package hawser

import (
	"context"
	"errors"
	"fmt"

	"github.com/hawser/hawser/internal/js/api"
)

// JetStream errors that a server reports. Each matches any error with its [ErrorCode].
var (
	ErrBadRequest                    = refusalError(400, JSErrCodeBadRequest, "bad request")
	ErrConsumerNotFound              = refusalError(404, JSErrCodeConsumerNotFound, "consumer not found")
	ErrDuplicateFilterSubjects       = refusalError(500, JSErrCodeDuplicateFilterSubjects, "consumer cannot have both FilterSubject and FilterSubjects specified")
	ErrEmptyFilter                   = refusalError(500, JSErrCodeConsumerEmptyFilter, "consumer filter in FilterSubjects cannot be empty")
	ErrJetStreamNotEnabled           = refusalError(503, JSErrCodeJetStreamNotEnabled, "jetstream not enabled")
	ErrJetStreamNotEnabledForAccount = refusalError(503, JSErrCodeJetStreamNotEnabledForAccount, "jetstream not enabled for account")
	ErrMsgNotFound                   = refusalError(404, JSErrCodeMessageNotFound, "message not found")
	ErrOverlappingFilterSubjects     = refusalError(500, JSErrCodeOverlappingFilterSubjects, "consumer subject filters cannot overlap")
	ErrStreamNameAlreadyInUse        = refusalError(400, JSErrCodeStreamNameInUse, "stream name already in use")
	ErrStreamNotFound                = refusalError(404, JSErrCodeStreamNotFound, "stream not found")
)

// Errors about the arguments of a JetStream call.
var (
	ErrConsumerConfigRequired = lastingError("consumer configuration is required")
	ErrConsumerNameRequired   = lastingError("consumer name is required")
	ErrContextAndTimeout      = lastingError("context and timeout can not both be set")
	ErrInvalidConsumerName    = lastingError("invalid consumer name")
	ErrInvalidFilterSubject   = lastingError("invalid filter subject")
	ErrInvalidStreamName      = lastingError("invalid stream name")
	ErrStreamConfigRequired   = lastingError("stream configuration is required")
	ErrStreamNameRequired     = lastingError("stream name is required")
)

// Errors about publishing to a stream.
var (
	ErrAsyncPublishTimeout      = transientError("timeout waiting for ack")
	ErrInvalidJSAck             = lastingError("invalid jetstream publish response")
	ErrJetStreamPublisherClosed = lastingError("jetstream context closed")
	ErrNoStreamResponse         = transientError("no response from stream")
	ErrTooManyStalledMsgs       = transientError("stalled with too many outstanding async published messages")
)

// Errors about consumers, their subscriptions and their messages.
var (
	ErrCantAckIfConsumerAckNone      = lastingError("cannot acknowledge a message for a consumer with AckNone policy")
	ErrConsumerCreationResponseEmpty = lastingError("consumer creation response is empty")
	ErrConsumerDeleted               = lastingError("consumer deleted")
	ErrConsumerInfoOnOrderedReset    = transientError("cannot fetch consumer info; ordered consumer is being reset")
	ErrConsumerLeadershipChanged     = transientError("Leadership Changed")
	ErrConsumerNameAlreadyInUse      = lastingError("consumer name already in use")
	ErrConsumerNotActive             = transientError("consumer not active")
	ErrFetchDisconnected             = &jsError{text: "disconnected during fetch", transient: true}
	ErrMsgAlreadyAckd                = lastingError("message was already acknowledged")
	ErrNoHeartbeat                   = transientError("no heartbeat received")
	ErrNoMatchingStream              = lastingError("no stream matches subject")
	ErrPullSubscribeRequired         = lastingError("must use pull subscribe to bind to pull based consumer")
	ErrPullSubscribeToPushConsumer   = lastingError("cannot pull subscribe to push based consumer")
	ErrSubjectMismatch               = lastingError("subject does not match consumer")
	ErrSubscriptionClosed            = lastingError("subscription closed")
)

// Errors about key-value buckets. ErrKeyExists matches every failed expectation
// of a last sequence that has the code 10071.
var (
	ErrBadBucket                             = errors.New("nats: bucket not valid key-value store")
	ErrBucketNotFound                        = errors.New("nats: bucket not found")
	ErrHistoryToLarge                        = errors.New("nats: history limited to a max of 64")
	ErrInvalidBucketName                     = errors.New("nats: invalid bucket name")
	ErrInvalidKey                            = errors.New("nats: invalid key")
	ErrKeyExists              JetStreamError = &jsError{text: "key exists", api: &APIError{Code: 400, ErrorCode: JSErrCodeStreamWrongLastSequence}}
	ErrKeyNotFound                           = errors.New("nats: key not found")
	ErrKeyRevisionMismatch                   = lastingError("key revision mismatch")
	ErrKeyValueConfigRequired                = errors.New("nats: config required")
	ErrKeyWatcherTimeout                     = errors.New("nats: key watcher timed out waiting for initial keys")
	ErrNoKeysFound                           = errors.New("nats: no keys found")
)

// Errors about object stores.
var (
	ErrBadObjectMeta        = errors.New("nats: object-store meta information invalid")
	ErrBucketMalformed      = errors.New("nats: bucket malformed")
	ErrBucketRequired       = errors.New("nats: bucket required")
	ErrCantGetBucket        = errors.New("nats: invalid Get, object is a link to a bucket")
	ErrDigestMismatch       = errors.New("nats: received a corrupt object, digests do not match")
	ErrInvalidDigestFormat  = errors.New("nats: object digest hash has invalid format")
	ErrInvalidStoreName     = errors.New("nats: invalid object-store name")
	ErrLinkNotAllowed       = errors.New("nats: link cannot be set when putting the object in bucket")
	ErrNameRequired         = errors.New("nats: name is required")
	ErrNoLinkToDeleted      = errors.New("nats: not allowed to link to a deleted object")
	ErrNoLinkToLink         = errors.New("nats: not allowed to link to another link")
	ErrNoObjectsFound       = errors.New("nats: no objects found")
	ErrObjectAlreadyExists  = errors.New("nats: an object already exists with that name")
	ErrObjectConfigRequired = errors.New("nats: object-store config required")
	ErrObjectNotFound       = errors.New("nats: object not found")
	ErrObjectRequired       = errors.New("nats: object required")
	ErrUpdateMetaDeleted    = errors.New("nats: cannot update meta for a deleted object")
)

// JetStream errors that nats.go lacks.
var (
	// ErrIncompleteList says that a list lacks entries, such as those of servers that are down.
	ErrIncompleteList = transientError("incomplete list")

	// ErrObjectChanged ends a read whose object was overwritten or deleted.
	ErrObjectChanged = transientError("object was overwritten or deleted while it was read")

	// ErrObjectIncomplete fails a put whose chunks the bucket does not hold once each and in order.
	ErrObjectIncomplete = transientError("object was not stored whole")

	// ErrObjectOutcomeUnknown says that a write may or may not take effect. The object is whole either way.
	ErrObjectOutcomeUnknown = transientError("outcome of the object write is unknown")
)

// JetStream errors that are never returned, most of them about servers before 2.10.
// They are here so that code which tests for them compiles.
var (
	ErrConsumerMultipleFilterSubjectsNotSupported        = lastingError("multiple consumer filter subjects not supported by nats-server")
	ErrInvalidDurableName                                = errors.New("nats: invalid durable name")
	ErrKeyDeleted                                        = errors.New("nats: key was deleted")
	ErrNeeds262                                          = errors.New("nats: object-store requires at least server version 2.6.2")
	ErrNotJSMessage                                      = lastingError("not a jetstream message")
	ErrStreamSourceMultipleSubjectTransformsNotSupported = lastingError("stream sourcing with multiple subject transforms not supported by nats-server")
	ErrStreamSourceNotSupported                          = lastingError("stream sourcing is not supported by nats-server")
	ErrStreamSourceSubjectTransformNotSupported          = lastingError("stream subject transformation not supported by nats-server")
	ErrStreamSubjectTransformNotSupported                = lastingError("stream subject transformation not supported by nats-server")
)

// JetStreamError is an error about JetStream: a sentinel or an [APIError].
type JetStreamError interface {
	// APIError returns the server's side of the error, or nil if it has none.
	APIError() *APIError
	error
}

// APIError is a server's refusal of a JetStream request or publish. It also matches
// the sentinel that package jetstream has for its ErrorCode. A publish that fails with code
// 10077 because its leader stops, or has a failing disk, may still be stored by other replicas.
type APIError struct {
	Code        int       `json:"code"` // as in HTTP; too coarse to act on
	ErrorCode   ErrorCode `json:"err_code"`
	Description string    `json:"description,omitempty"`
}

func (e *APIError) Error() string { return "nats: " + e.Description }

// APIError returns e, which makes it a [JetStreamError].
func (e *APIError) APIError() *APIError { return e }

// Is reports whether err stands for the same ErrorCode.
func (e *APIError) Is(err error) bool {
	if coded, ok := err.(interface{ HasErrCode(uint16) bool }); ok {
		return e != nil && coded.HasErrCode(uint16(e.ErrorCode))
	}
	other, ok := errors.AsType[*APIError](err)
	return ok && e != nil && other != nil && other.ErrorCode == e.ErrorCode
}

// Retryable reports whether the cause can pass, as an election does or a full stream.
func (e *APIError) Retryable() bool { return api.IsTransient(uint16(e.ErrorCode), e.Description) }

// ErrorCode is the server's number for one kind of [APIError].
type ErrorCode uint16

// The codes that have names. Servers use many more.
const (
	JSErrCodeBadRequest                      ErrorCode = 10003
	JSErrCodeJetStreamNotAvailable           ErrorCode = 10008 // as during an election
	JSErrCodeConsumerNameExists              ErrorCode = 10013
	JSErrCodeConsumerNotFound                ErrorCode = 10014
	JSErrCodeInsufficientResourcesErr        ErrorCode = 10023
	JSErrCodeMessageNotFound                 ErrorCode = 10037
	JSErrCodeJetStreamNotEnabledForAccount   ErrorCode = 10039
	JSStreamInvalidConfig                    ErrorCode = 10052
	JSErrCodeStreamNameInUse                 ErrorCode = 10058 // with another configuration
	JSErrCodeStreamNotFound                  ErrorCode = 10059
	JSErrCodeStreamWrongLastSequence         ErrorCode = 10071 // an expectation failed
	JSErrCodeJetStreamNotEnabled             ErrorCode = 10076
	JSErrCodeConsumerAlreadyExists           ErrorCode = 10105
	JSErrCodeDuplicateFilterSubjects         ErrorCode = 10136
	JSErrCodeOverlappingFilterSubjects       ErrorCode = 10138
	JSErrCodeConsumerEmptyFilter             ErrorCode = 10139
	JSErrCodeStreamWrongLastSequenceConstant ErrorCode = 10164 // a conflicting write is in flight
)

// ErrConsumerSequenceMismatch goes to the ErrorHandler when deliveries of a push consumer have gone
// missing. With [AckExplicit] they come again after their AckWait. Otherwise, read again from
// StreamResumeSequence.
type ErrConsumerSequenceMismatch struct {
	StreamResumeSequence uint64 // of the last message that arrived
	ConsumerSequence     uint64 // likewise
	LastConsumerSequence uint64 // of the last that is missing
}

func (e *ErrConsumerSequenceMismatch) Error() string {
	return fmt.Sprintf("nats: sequence mismatch for consumer at sequence %d (%d sequences behind), should restart consumer from stream sequence %d",
		e.ConsumerSequence, e.LastConsumerSequence-e.ConsumerSequence, e.StreamResumeSequence)
}

// jsError is the type of the sentinels that are a JetStreamError.
type jsError struct {
	text      string
	api       *APIError // nil unless a server reports it
	transient bool
}

func lastingError(text string) JetStreamError   { return &jsError{text: text} }
func transientError(text string) JetStreamError { return &jsError{text: text, transient: true} }

func refusalError(status int, code ErrorCode, text string) JetStreamError {
	return &jsError{text: text, api: &APIError{Code: status, ErrorCode: code, Description: text}}
}

func (e *jsError) Error() string       { return "nats: " + e.text }
func (e *jsError) APIError() *APIError { return e.api }
func (e *jsError) Retryable() bool     { return e.transient }

func (e *jsError) Unwrap() error {
	if e.api == nil {
		return nil
	}
	return e.api
}

// bare strips the engine's detail from the errors that nats.go returns bare.
func bare(err error) error {
	return api.Bare(err, ErrStreamNotFound, ErrStreamNameAlreadyInUse)
}

// refusalIn returns the server's refusal that err wraps, or else err.
func refusalIn(err error) error {
	if refusal, ok := errors.AsType[*APIError](err); ok {
		return refusal
	}
	return err
}

// orNotEnabled is for the calls in which nats.go takes no responder for no JetStream.
func orNotEnabled(err error) error {
	if err == ErrNoResponders {
		return ErrJetStreamNotEnabled
	}
	return err
}

// orTimeout is for the calls in which nats.go gives ErrTimeout in place of a context's error.
func orTimeout(err error) error {
	if err == context.DeadlineExceeded {
		return ErrTimeout
	}
	return err
}

// errNotApplicable stands for the errors of engine features that only package jetstream offers.
var errNotApplicable = fmt.Errorf("nats: %w", errors.ErrUnsupported)

// jsErrors is this package's errors, as the engine returns them.
var jsErrors = &api.Errors{
	FromAPI: func(e *api.Error) error {
		return &APIError{Code: e.Code, ErrorCode: ErrorCode(e.ErrCode), Description: e.Description}
	},
	ToAPI: func(err error) *api.Error {
		if e, ok := errors.AsType[*APIError](err); ok {
			return &api.Error{Code: e.Code, ErrCode: uint16(e.ErrorCode), Description: e.Description}
		}
		return nil
	},
	SequencesGone: func(stream string, gone api.Gone) error {
		return &SequencesGoneError{Stream: stream, First: gone.First, Last: gone.Last, Uncertain: gone.Uncertain}
	},

	// Programs match these texts, which are the server's.
	ServerShutdown: transientError("Server Shutdown"), MaxBytesExceeded: lastingError("Message Size Exceeds MaxBytes"),
	NotPullConsumer: lastingError("Consumer is push based"), PinIDMismatch: transientError("Nats-Pin-Id mismatch"),
	NoMessages: transientError("no messages"),

	InvalidOption:            errors.New("nats"), // the reason follows
	InvalidJetStreamResponse: errors.New("nats: invalid jetstream api response"),
	MsgDeleteUnsuccessful:    errors.New("nats: message deletion unsuccessful"),

	InvalidSubject: ErrInvalidFilterSubject, IncompleteList: ErrIncompleteList, BadRequest: ErrBadRequest, ConnectionClosed: ErrConnectionClosed,
	JetStreamNotEnabled: ErrJetStreamNotEnabled, JetStreamNotEnabledForAccount: ErrJetStreamNotEnabledForAccount,
	StreamNameRequired: ErrStreamNameRequired, InvalidStreamName: ErrInvalidStreamName, StreamNotFound: ErrStreamNotFound,
	StreamNameAlreadyInUse: ErrStreamNameAlreadyInUse, MsgNotFound: ErrMsgNotFound,
	InvalidJSAck: ErrInvalidJSAck, NoStreamResponse: ErrNoStreamResponse, AsyncPublishTimeout: ErrAsyncPublishTimeout,
	JetStreamPublisherClosed: ErrJetStreamPublisherClosed, TooManyStalledMsgs: ErrTooManyStalledMsgs,
	InvalidConsumerName: ErrInvalidConsumerName, ConsumerNotFound: ErrConsumerNotFound, ConsumerDeleted: ErrConsumerDeleted,
	ConsumerCreationResponseEmpty: ErrConsumerCreationResponseEmpty, ConsumerLeadershipChanged: ErrConsumerLeadershipChanged,
	NoHeartbeat: ErrNoHeartbeat, MsgAlreadyAckd: ErrMsgAlreadyAckd, OrderedConsumerReset: ErrConsumerInfoOnOrderedReset,
	BucketNotFound: ErrBucketNotFound, BucketExists: ErrStreamNameAlreadyInUse, InvalidBucketName: ErrInvalidBucketName,
	BadBucket: ErrBadBucket, HistoryTooLarge: ErrHistoryToLarge, InvalidKey: ErrInvalidKey, KeyNotFound: ErrKeyNotFound,
	KeyExists: ErrKeyExists, KeyRevisionMismatch: ErrKeyRevisionMismatch, NoKeysFound: ErrNoKeysFound,
	InvalidStoreName: ErrInvalidStoreName, NameRequired: ErrNameRequired, BadObjectMeta: ErrBadObjectMeta,
	ObjectNotFound: ErrObjectNotFound, NoObjectsFound: ErrNoObjectsFound, ObjectAlreadyExists: ErrObjectAlreadyExists,
	UpdateMetaDeleted: ErrUpdateMetaDeleted, ObjectRequired: ErrObjectRequired, LinkNotAllowed: ErrLinkNotAllowed,
	NoLinkToDeleted: ErrNoLinkToDeleted, NoLinkToLink: ErrNoLinkToLink, CantGetBucket: ErrCantGetBucket,
	DigestMismatch: ErrDigestMismatch, InvalidDigestFormat: ErrInvalidDigestFormat, ObjectChanged: ErrObjectChanged,
	ObjectIncomplete: ErrObjectIncomplete, ObjectOutcomeUnknown: ErrObjectOutcomeUnknown,

	ConsumerResetResponseEmpty: errNotApplicable, ConsumerInvalidReset: errNotApplicable, ConsumerAlreadyConsuming: errNotApplicable,
	MsgIteratorClosed: errNotApplicable, OrderConsumerUsedAsFetch: errNotApplicable, OrderConsumerUsedAsConsume: errNotApplicable,
	OrderedConsumerConcurrentRequests: errNotApplicable, OrderedConsumerNotCreated: errNotApplicable,
	LimitMarkerTTLNotSupported: errNotApplicable, TTLOnDeleteNotSupported: errNotApplicable,
	ModifyOutcomeUnknown: errNotApplicable,
	BatchOutcomeUnknown:  errNotApplicable, BatchSpansStreams: errNotApplicable, BulkPublisherClosed: errNotApplicable, TooManyLosses: errNotApplicable, TooManyDeliveries: errNotApplicable,
}
