package jetstream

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
