package jetstream

// Headers that set how a stream treats a message. Most are set by a
// [PublishOpt].
const (
	MsgIDHeader                   = "Nats-Msg-Id"                                 // WithMsgID
	ExpectedStreamHeader          = "Nats-Expected-Stream"                        // WithExpectStream
	ExpectedLastSeqHeader         = "Nats-Expected-Last-Sequence"                 // WithExpectLastSequence
	ExpectedLastSubjSeqHeader     = "Nats-Expected-Last-Subject-Sequence"         // WithExpectLastSequencePerSubject
	ExpectedLastSubjSeqSubjHeader = "Nats-Expected-Last-Subject-Sequence-Subject" // WithExpectLastSequenceForSubject
	ExpectedLastMsgIDHeader       = "Nats-Expected-Last-Msg-Id"                   // WithExpectLastMsgID
	MsgTTLHeader                  = "Nats-TTL"                                    // WithMsgTTL
	MsgRollup                     = "Nats-Rollup"                                 // has no option; the stream needs AllowRollup

	ScheduleHeader         = "Nats-Schedule"
	ScheduleTargetHeader   = "Nats-Schedule-Target"
	ScheduleSourceHeader   = "Nats-Schedule-Source"
	ScheduleTTLHeader      = "Nats-Schedule-TTL"
	ScheduleTimeZoneHeader = "Nats-Schedule-Time-Zone"
	ScheduleRollupHeader   = "Nats-Schedule-Rollup"
)

// Values of the [MsgRollup] header, which makes a message replace earlier ones.
const (
	MsgRollupSubject = "sub" // those on its subject
	MsgRollupAll     = "all" // the whole stream
)

// Headers that a server adds to the messages that it republishes, returns from
// a direct get, or makes itself.
const (
	StreamHeader       = "Nats-Stream"
	SequenceHeader     = "Nats-Sequence"
	TimeStampHeaer     = "Nats-Time-Stamp" // the name is spelt as in nats.go
	SubjectHeader      = "Nats-Subject"
	LastSequenceHeader = "Nats-Last-Sequence"
	MarkerReasonHeader = "Nats-Marker-Reason"
	SchedulerHeader    = "Nats-Scheduler"
	ScheduleNextHeader = "Nats-Schedule-Next"
)
