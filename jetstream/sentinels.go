package jetstream

// The sentinels are all of nats.go's, so that code which tests for them compiles.

// Errors that a server reports. Each matches any error with its [ErrorCode],
// the root package's [hawser.APIError] included.
var (
	ErrBadRequest                    = refusal(400, JSErrCodeBadRequest, "bad request")
	ErrConsumerCreate                = refusal(500, JSErrCodeConsumerCreate, "could not create consumer")
	ErrConsumerDoesNotExist          = refusal(400, JSErrCodeConsumerDoesNotExist, "consumer does not exist")
	ErrConsumerExists                = refusal(400, JSErrCodeConsumerExists, "consumer already exists")
	ErrConsumerInvalidReset          = refusal(400, JSErrCodeConsumerInvalidReset, "invalid reset")
	ErrConsumerNotFound              = refusal(404, JSErrCodeConsumerNotFound, "consumer not found")
	ErrDuplicateFilterSubjects       = refusal(500, JSErrCodeDuplicateFilterSubjects, "consumer cannot have both FilterSubject and FilterSubjects specified")
	ErrEmptyFilter                   = refusal(500, JSErrCodeConsumerEmptyFilter, "consumer filter in FilterSubjects cannot be empty")
	ErrJetStreamNotEnabled           = refusal(503, JSErrCodeJetStreamNotEnabled, "jetstream not enabled")
	ErrJetStreamNotEnabledForAccount = refusal(503, JSErrCodeJetStreamNotEnabledForAccount, "jetstream not enabled for account")
	ErrMaximumConsumersLimit         = refusal(400, JSErrCodeMaximumConsumersLimit, "maximum consumers limit reached")
	ErrMessageSchedulesDisabled      = refusal(400, JSErrCodeMessageSchedulesDisabled, "message schedules is disabled")
	ErrMirrorWithMsgSchedules        = refusal(400, JSErrCodeMirrorWithMsgSchedules, "stream mirrors can not also schedule messages")
	ErrMsgNotFound                   = refusal(404, JSErrCodeMessageNotFound, "message not found")
	ErrOverlappingFilterSubjects     = refusal(500, JSErrCodeOverlappingFilterSubjects, "consumer subject filters cannot overlap")
	ErrSchedulePatternInvalid        = refusal(400, JSErrCodeSchedulePatternInvalid, "message schedules pattern is invalid")
	ErrScheduleRollupInvalid         = refusal(400, JSErrCodeScheduleRollupInvalid, "message schedules invalid rollup")
	ErrScheduleSourceInvalid         = refusal(400, JSErrCodeScheduleSourceInvalid, "message schedules source is invalid")
	ErrScheduleTTLInvalid            = refusal(400, JSErrCodeScheduleTTLInvalid, "message schedules invalid per-message TTL")
	ErrScheduleTargetInvalid         = refusal(400, JSErrCodeScheduleTargetInvalid, "message schedules target is invalid")
	ErrSourceWithMsgSchedules        = refusal(400, JSErrCodeSourceWithMsgSchedules, "stream source can not also schedule messages")
	ErrStreamMessageExceedsMaximum   = refusal(400, JSErrCodeStreamMessageExceedsMaximum, "message size exceeds maximum allowed")
	ErrStreamNameAlreadyInUse        = refusal(400, JSErrCodeStreamNameInUse, "stream name already in use")
	ErrStreamNotFound                = refusal(404, JSErrCodeStreamNotFound, "stream not found")
)

// Errors about arguments, the connection and the API.
var (
	ErrConnectionClosed         = lasting("connection closed")
	ErrEndOfData                = lasting("end of data reached")
	ErrInvalidJetStreamResponse = lasting("invalid jetstream api response")
	ErrInvalidOption            = lasting("invalid jetstream option")
	ErrInvalidSubject           = lasting("invalid subject name")
	ErrServerShutdown           = transient("server shutdown")
)

// ErrIncompleteList says that a list lacks entries, such as those of servers
// that are down. It has no counterpart in nats.go.
var ErrIncompleteList = transient("incomplete list")

// Errors about streams. Those that end in NotSupported concern servers before
// 2.10, and are never returned.
var (
	ErrInvalidStreamName                              = lasting("invalid stream name")
	ErrMsgDeleteUnsuccessful                          = lasting("message deletion unsuccessful")
	ErrStreamNameRequired                             = lasting("stream name is required")
	ErrStreamSourceMultipleFilterSubjectsNotSupported = lasting("stream sourcing with multiple subject filters not supported by nats-server")
	ErrStreamSourceNotSupported                       = lasting("stream sourcing is not supported by nats-server")
	ErrStreamSourceSubjectTransformNotSupported       = lasting("stream subject transformation not supported by nats-server")
	ErrStreamSubjectTransformNotSupported             = lasting("stream subject transformation not supported by nats-server")
)

// Errors about publishing.
var (
	ErrAsyncPublishReplySubjectSet = lasting("reply subject should be empty")
	ErrAsyncPublishTimeout         = transient("timeout waiting for ack")
	ErrInvalidJSAck                = lasting("invalid jetstream publish response")
	ErrJetStreamPublisherClosed    = lasting("jetstream context closed")
	ErrNoStreamResponse            = transient("no response from stream")
	ErrTooManyStalledMsgs          = transient("stalled with too many outstanding async published messages")
)

// Errors about consumers and their messages.
var (
	ErrBatchCompleted                             = lasting("batch completed")
	ErrConsumerAlreadyConsuming                   = lasting("consumer is already consuming")
	ErrConsumerCreationResponseEmpty              = lasting("consumer creation response is empty")
	ErrConsumerDeleted                            = lasting("consumer deleted")
	ErrConsumerHasActiveSubscription              = lasting("consumer has active subscription")
	ErrConsumerLeadershipChanged                  = transient("leadership change")
	ErrConsumerMultipleFilterSubjectsNotSupported = lasting("multiple consumer filter subjects not supported by nats-server")
	ErrConsumerNameAlreadyInUse                   = lasting("consumer name already in use")
	ErrConsumerResetResponseEmpty                 = lasting("consumer reset response is empty")
	ErrHandlerRequired                            = lasting("handler cannot be empty")
	ErrInvalidConsumerName                        = lasting("invalid consumer name")
	ErrMaxBytesExceeded                           = lasting("message size exceeds max bytes")
	ErrMsgAlreadyAckd                             = lasting("message was already acknowledged")
	ErrMsgIteratorClosed                          = lasting("messages iterator closed")
	ErrMsgNoReply                                 = lasting("message does not have a reply")
	ErrMsgNotBound                                = lasting("message is not bound to subscription/connection")
	ErrNoHeartbeat                                = transient("no heartbeat received")
	ErrNoMessages                                 = transient("no messages")
	ErrNotJSMessage                               = lasting("not a jetstream message")
	ErrNotPullConsumer                            = lasting("consumer is not a pull consumer")
	ErrNotPushConsumer                            = lasting("consumer is not a push consumer")
	ErrOrderConsumerUsedAsConsume                 = lasting("ordered consumer initialized as consume")
	ErrOrderConsumerUsedAsFetch                   = lasting("ordered consumer initialized as fetch")
	ErrOrderedConsumerConcurrentRequests          = lasting("cannot run concurrent processing using ordered consumer")
	ErrOrderedConsumerNotCreated                  = lasting("consumer instance not yet created")
	ErrOrderedConsumerReset                       = transient("recreating ordered consumer")
	ErrPinIDMismatch                              = transient("pin ID mismatch")
)

// Errors about key-value buckets. ErrKeyExists matches every failed
// expectation of a last sequence that has the code 10071.
var (
	ErrBadBucket                                 = lasting("bucket not valid key-value store")
	ErrBucketExists                              = lasting("bucket name already in use")
	ErrBucketNotFound                            = lasting("bucket not found")
	ErrHistoryTooLarge                           = lasting("history limited to a max of 64")
	ErrInvalidBucketName                         = lasting("invalid bucket name")
	ErrInvalidKey                                = lasting("invalid key")
	ErrKeyDeleted                                = lasting("key was deleted")
	ErrKeyExists                  JetStreamError = &sentinel{text: "key exists", api: &APIError{Code: 400, ErrorCode: JSErrCodeStreamWrongLastSequence}}
	ErrKeyNotFound                               = lasting("key not found")
	ErrKeyRevisionMismatch                       = lasting("key revision mismatch")
	ErrKeyValueConfigRequired                    = lasting("config required")
	ErrLimitMarkerTTLNotSupported                = lasting("limit marker TTLs not supported by server")
	ErrNoKeysFound                               = lasting("no keys found")
	ErrTTLOnDeleteNotSupported                   = lasting("TTL is not supported on delete")
)

// Errors about object stores.
var (
	ErrBadObjectMeta        = lasting("object-store meta information invalid")
	ErrBucketMalformed      = lasting("bucket malformed")
	ErrBucketRequired       = lasting("bucket required")
	ErrCantGetBucket        = lasting("invalid Get, object is a link to a bucket")
	ErrDigestMismatch       = lasting("received a corrupt object, digests do not match")
	ErrInvalidDigestFormat  = lasting("object digest hash has invalid format")
	ErrInvalidStoreName     = lasting("invalid object-store name")
	ErrLinkNotAllowed       = lasting("link cannot be set when putting the object in bucket")
	ErrNameRequired         = lasting("name is required")
	ErrNoLinkToDeleted      = lasting("not allowed to link to a deleted object")
	ErrNoLinkToLink         = lasting("not allowed to link to another link")
	ErrNoObjectsFound       = lasting("no objects found")
	ErrObjectAlreadyExists  = lasting("an object already exists with that name")
	ErrObjectConfigRequired = lasting("object-store config required")
	ErrObjectNotFound       = lasting("object not found")
	ErrObjectRequired       = &sentinel{text: "object required"} // not a JetStreamError in nats.go either
	ErrUpdateMetaDeleted    = lasting("cannot update meta for a deleted object")
)

// Errors of transfers.
var (
	// ErrObjectChanged ends a read whose object was overwritten or deleted.
	ErrObjectChanged = transient("object was overwritten or deleted while it was read")

	// ErrObjectIncomplete fails a put whose chunks the bucket does not hold once
	// each and in order.
	ErrObjectIncomplete = transient("object was not stored whole")

	// ErrObjectOutcomeUnknown says that a write may or may not take effect. The
	// object is whole either way, but the chunks of both versions may remain.
	ErrObjectOutcomeUnknown = transient("outcome of the object write is unknown")
)
