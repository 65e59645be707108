package hawser

import "errors"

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
