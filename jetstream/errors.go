package jetstream

import (
	"errors"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/internal/js/api"
)

// JetStreamError is an error of this package: a sentinel or an [APIError].
type JetStreamError interface {
	// APIError returns the server's side of the error, or nil if it has none.
	APIError() *APIError
	error
}

// APIError is a server's refusal of a request or a publish. A publish is then not stored,
// with one exception: a leader that stops, or whose disk fails, answers with code 10077 and
// that cause, while the other replicas may store the message.
type APIError struct {
	Code        int       `json:"code"` // as in HTTP; too coarse to act on
	ErrorCode   ErrorCode `json:"err_code"`
	Description string    `json:"description,omitempty"`
}

func (e *APIError) Error() string {
	return (&api.Error{Code: e.Code, ErrCode: uint16(e.ErrorCode), Description: e.Description}).Error()
}

// APIError returns e, which makes it a [JetStreamError].
func (e *APIError) APIError() *APIError { return e }

// Is reports whether err is or wraps an APIError with the same ErrorCode.
func (e *APIError) Is(err error) bool {
	other, ok := errors.AsType[*APIError](err)
	return ok && e != nil && other != nil && other.ErrorCode == e.ErrorCode
}

// Retryable reports whether the cause can pass, as an election does or a full stream.
func (e *APIError) Retryable() bool { return api.IsTransient(uint16(e.ErrorCode), e.Description) }

// sentinel is the type of the Err variables.
type sentinel struct {
	text      string    // if empty, that of api
	api       *APIError // nil unless a server reports it
	transient bool
}

// lasting makes a sentinel whose cause stays until someone removes it.
func lasting(text string) JetStreamError { return &sentinel{text: text} }

// transient makes a sentinel whose cause can pass by itself.
func transient(text string) JetStreamError { return &sentinel{text: text, transient: true} }

// refusal makes the sentinel for an error code.
func refusal(status int, code ErrorCode, description string) JetStreamError {
	return &sentinel{api: &APIError{Code: status, ErrorCode: code, Description: description}}
}

func (s *sentinel) Error() string {
	if s.text == "" {
		return s.api.Error()
	}
	return "nats: " + s.text
}

func (s *sentinel) APIError() *APIError { return s.api }

func (s *sentinel) Unwrap() error {
	if s.api == nil {
		return nil
	}
	return s.api
}

// HasErrCode lets the API errors of the root package, which cannot import this
// one, match s.
func (s *sentinel) HasErrCode(code uint16) bool {
	return s.api != nil && s.api.ErrorCode == ErrorCode(code)
}

// Retryable answers for hawser.Retryable.
func (s *sentinel) Retryable() bool { return s.transient || s.api != nil && s.api.Retryable() }

// ErrorCode is the server's number for one kind of [APIError]. Servers use many
// more than have names here.
type ErrorCode uint16

// Codes about the API as a whole.
const (
	JSErrCodeBadRequest                    ErrorCode = 10003
	JSErrCodeJetStreamNotEnabledForAccount ErrorCode = 10039
	JSErrCodeJetStreamNotEnabled           ErrorCode = 10076
)

// Codes about message schedules.
const (
	JSErrCodeMirrorWithMsgSchedules   ErrorCode = 10186
	JSErrCodeSourceWithMsgSchedules   ErrorCode = 10187
	JSErrCodeMessageSchedulesDisabled ErrorCode = 10188
	JSErrCodeSchedulePatternInvalid   ErrorCode = 10189
	JSErrCodeScheduleTargetInvalid    ErrorCode = 10190 // also when there is none
	JSErrCodeScheduleTTLInvalid       ErrorCode = 10191
	JSErrCodeScheduleRollupInvalid    ErrorCode = 10192
	JSErrCodeScheduleSourceInvalid    ErrorCode = 10203
)

// Codes about atomic batches; see [PublishBatch].
const (
	JSErrCodeAtomicPublishDisabled          ErrorCode = 10174
	JSErrCodeAtomicPublishMissingSeq        ErrorCode = 10175
	JSErrCodeAtomicPublishIncompleteBatch   ErrorCode = 10176 // it had a gap, or timed out
	JSErrCodeAtomicPublishUnsupportedHeader ErrorCode = 10177
	JSErrCodeAtomicPublishInvalidBatchID    ErrorCode = 10179
	JSErrCodeMirrorWithAtomicPublish        ErrorCode = 10198
	JSErrCodeAtomicPublishTooLargeBatch     ErrorCode = 10199
	JSErrCodeAtomicPublishInvalidCommit     ErrorCode = 10200
	JSErrCodeAtomicPublishDuplicateMessage  ErrorCode = 10201
	JSErrCodeAtomicPublishTooManyInflight   ErrorCode = 10210
)

// Codes about fast ingest; see [BulkPublisher].
const (
	JSErrCodeBatchPublishDisabled        ErrorCode = 10205
	JSErrCodeBatchPublishInvalidPattern  ErrorCode = 10206
	JSErrCodeBatchPublishInvalidBatchID  ErrorCode = 10207
	JSErrCodeBatchPublishUnknownBatchID  ErrorCode = 10208
	JSErrCodeBatchPublishTooManyInflight ErrorCode = 10211
)

// Codes about consumers.
const (
	JSErrCodeConsumerCreate            ErrorCode = 10012 // the description has the reason
	JSErrCodeConsumerNameExists        ErrorCode = 10013
	JSErrCodeConsumerNotFound          ErrorCode = 10014
	JSErrCodeMaximumConsumersLimit     ErrorCode = 10026
	JSErrCodeConsumerAlreadyExists     ErrorCode = 10105
	JSErrCodeDuplicateFilterSubjects   ErrorCode = 10136
	JSErrCodeOverlappingFilterSubjects ErrorCode = 10138
	JSErrCodeConsumerEmptyFilter       ErrorCode = 10139
	JSErrCodeConsumerExists            ErrorCode = 10148 // with another configuration
	JSErrCodeConsumerDoesNotExist      ErrorCode = 10149 // so it cannot be updated
	JSErrCodeConsumerInvalidReset      ErrorCode = 10204
)

// Codes about streams and their messages.
const (
	JSErrCodeMessageNotFound                 ErrorCode = 10037
	JSErrCodeStreamMessageExceedsMaximum     ErrorCode = 10054
	JSErrCodeStreamNameInUse                 ErrorCode = 10058 // with another configuration
	JSErrCodeStreamNotFound                  ErrorCode = 10059
	JSErrCodeStreamWrongLastSequence         ErrorCode = 10071 // an expectation failed
	JSErrCodeStreamWrongLastSequenceConstant ErrorCode = 10164 // a conflicting write is in flight
)

// errs is this package's errors, as the engine returns them.
var errs = &api.Errors{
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
		return &hawser.SequencesGoneError{Stream: stream, First: gone.First, Last: gone.Last, Uncertain: gone.Uncertain}
	},

	InvalidOption: ErrInvalidOption, InvalidSubject: ErrInvalidSubject,
	InvalidJetStreamResponse: ErrInvalidJetStreamResponse, IncompleteList: ErrIncompleteList,
	JetStreamNotEnabled: ErrJetStreamNotEnabled, JetStreamNotEnabledForAccount: ErrJetStreamNotEnabledForAccount,
	BadRequest: ErrBadRequest, ConnectionClosed: ErrConnectionClosed,
	StreamNameRequired: ErrStreamNameRequired, InvalidStreamName: ErrInvalidStreamName,
	StreamNotFound: ErrStreamNotFound, StreamNameAlreadyInUse: ErrStreamNameAlreadyInUse,
	MsgNotFound: ErrMsgNotFound, MsgDeleteUnsuccessful: ErrMsgDeleteUnsuccessful,
	InvalidJSAck: ErrInvalidJSAck, NoStreamResponse: ErrNoStreamResponse,
	AsyncPublishTimeout: ErrAsyncPublishTimeout, JetStreamPublisherClosed: ErrJetStreamPublisherClosed,
	TooManyStalledMsgs:  ErrTooManyStalledMsgs,
	BatchOutcomeUnknown: ErrBatchOutcomeUnknown, BatchSpansStreams: ErrBatchSpansStreams,
	BulkPublisherClosed: ErrBulkPublisherClosed, TooManyLosses: ErrTooManyLosses,
	InvalidConsumerName: ErrInvalidConsumerName, ConsumerNotFound: ErrConsumerNotFound,
	ConsumerCreationResponseEmpty: ErrConsumerCreationResponseEmpty,
	ConsumerResetResponseEmpty:    ErrConsumerResetResponseEmpty, ConsumerInvalidReset: ErrConsumerInvalidReset,
	ConsumerDeleted: ErrConsumerDeleted, ConsumerLeadershipChanged: ErrConsumerLeadershipChanged,
	ConsumerAlreadyConsuming: ErrConsumerAlreadyConsuming, NotPullConsumer: ErrNotPullConsumer,
	ServerShutdown: ErrServerShutdown, PinIDMismatch: ErrPinIDMismatch,
	NoHeartbeat: ErrNoHeartbeat, NoMessages: ErrNoMessages,
	MaxBytesExceeded: ErrMaxBytesExceeded, MsgAlreadyAckd: ErrMsgAlreadyAckd,
	MsgIteratorClosed: ErrMsgIteratorClosed, TooManyDeliveries: ErrTooManyDeliveries,
	OrderConsumerUsedAsFetch: ErrOrderConsumerUsedAsFetch, OrderConsumerUsedAsConsume: ErrOrderConsumerUsedAsConsume,
	OrderedConsumerConcurrentRequests: ErrOrderedConsumerConcurrentRequests, OrderedConsumerNotCreated: ErrOrderedConsumerNotCreated,
	OrderedConsumerReset: ErrOrderedConsumerReset,
	BucketNotFound:       ErrBucketNotFound, BucketExists: ErrBucketExists,
	InvalidBucketName: ErrInvalidBucketName, BadBucket: ErrBadBucket,
	HistoryTooLarge: ErrHistoryTooLarge, LimitMarkerTTLNotSupported: ErrLimitMarkerTTLNotSupported,
	TTLOnDeleteNotSupported: ErrTTLOnDeleteNotSupported,
	InvalidKey:              ErrInvalidKey, KeyNotFound: ErrKeyNotFound,
	KeyExists: ErrKeyExists, KeyRevisionMismatch: ErrKeyRevisionMismatch,
	NoKeysFound:      ErrNoKeysFound,
	InvalidStoreName: ErrInvalidStoreName, NameRequired: ErrNameRequired,
	BadObjectMeta: ErrBadObjectMeta, ObjectNotFound: ErrObjectNotFound,
	NoObjectsFound: ErrNoObjectsFound, ObjectAlreadyExists: ErrObjectAlreadyExists,
	UpdateMetaDeleted: ErrUpdateMetaDeleted,
	ObjectRequired:    ErrObjectRequired, LinkNotAllowed: ErrLinkNotAllowed,
	NoLinkToDeleted: ErrNoLinkToDeleted, NoLinkToLink: ErrNoLinkToLink,
	CantGetBucket:  ErrCantGetBucket,
	DigestMismatch: ErrDigestMismatch, InvalidDigestFormat: ErrInvalidDigestFormat,
	ObjectChanged: ErrObjectChanged, ObjectIncomplete: ErrObjectIncomplete,
	ObjectOutcomeUnknown: ErrObjectOutcomeUnknown, ModifyOutcomeUnknown: ErrModifyOutcomeUnknown,
}
