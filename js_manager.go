package hawser

import (
	"iter"

	"github.com/hawser/hawser/internal/js/api"
)

// JetStreamManager is the part of [JetStreamContext] that manages streams and consumers.
//
// A call without a [Context] that runs out of time returns context.DeadlineExceeded.
// A setting that the server is too old for gives an error that matches errors.ErrUnsupported.
type JetStreamManager interface {
	// AccountInfo reports the account's usage and limits, or returns ErrJetStreamNotEnabled.
	AccountInfo(opts ...JSOpt) (*AccountInfo, error)

	// AddStream creates a stream. If one of that name exists, it succeeds when the
	// configurations agree, and else returns ErrStreamNameAlreadyInUse.
	AddStream(cfg *StreamConfig, opts ...JSOpt) (*StreamInfo, error)

	// UpdateStream replaces a stream's whole configuration, or returns ErrStreamNotFound.
	UpdateStream(cfg *StreamConfig, opts ...JSOpt) (*StreamInfo, error)

	// DeleteStream removes a stream with its messages and consumers.
	DeleteStream(name string, opts ...JSOpt) error

	// StreamInfo reports on a stream. A *StreamInfoRequest asks for details.
	StreamInfo(stream string, opts ...JSOpt) (*StreamInfo, error)

	// PurgeStream removes all messages, or those that a *StreamPurgeRequest selects.
	PurgeStream(name string, opts ...JSOpt) error

	// Streams reports on each stream, or on those of a StreamListFilter. One that
	// exists all the while comes exactly once.
	//
	// If the list is cut short, an error that matches ErrIncompleteList is in
	// Conn.LastError before the channel is closed, and goes to the ErrorHandler.
	// The timeout bounds each request, not the reader. To give up on a list of
	// over a thousand entries, cancel its Context.
	Streams(opts ...JSOpt) <-chan *StreamInfo

	// StreamsInfo is another name for Streams.
	StreamsInfo(opts ...JSOpt) <-chan *StreamInfo

	// StreamNames is Streams for the names alone.
	StreamNames(opts ...JSOpt) <-chan string

	// StreamNameBySubject names the stream that stores a subject. If none or
	// several do, it returns ErrNoMatchingStream.
	StreamNameBySubject(string, ...JSOpt) (string, error)

	// GetMsg reads the message at a sequence, or returns ErrMsgNotFound.
	GetMsg(name string, seq uint64, opts ...JSOpt) (*RawStreamMsg, error)

	// GetLastMsg is GetMsg for the latest message that subject matches.
	GetLastMsg(name, subject string, opts ...JSOpt) (*RawStreamMsg, error)

	// DeleteMsg removes one message.
	DeleteMsg(name string, seq uint64, opts ...JSOpt) error

	// SecureDeleteMsg is DeleteMsg that also overwrites the message's bytes.
	SecureDeleteMsg(name string, seq uint64, opts ...JSOpt) error

	// AddConsumer creates a consumer, or returns the one that has its name.
	//
	// If that differs in a policy, or in a limit on delivery that cfg sets, the error
	// matches ErrConsumerNameAlreadyInUse. If it differs otherwise, as in its filter,
	// it is returned unchanged and that is reported to the ErrorHandler.
	AddConsumer(stream string, cfg *ConsumerConfig, opts ...JSOpt) (*ConsumerInfo, error)

	// UpdateConsumer replaces a consumer's whole configuration, or creates it.
	UpdateConsumer(stream string, cfg *ConsumerConfig, opts ...JSOpt) (*ConsumerInfo, error)

	// DeleteConsumer removes a consumer, or returns ErrConsumerNotFound.
	DeleteConsumer(stream, consumer string, opts ...JSOpt) error

	// ConsumerInfo reports on a consumer, or returns ErrConsumerNotFound.
	ConsumerInfo(stream, name string, opts ...JSOpt) (*ConsumerInfo, error)

	// Consumers reports on each consumer of a stream. It lists as Streams does.
	Consumers(stream string, opts ...JSOpt) <-chan *ConsumerInfo

	// ConsumersInfo is another name for Consumers.
	ConsumersInfo(stream string, opts ...JSOpt) <-chan *ConsumerInfo

	// ConsumerNames is Consumers for the names alone.
	ConsumerNames(stream string, opts ...JSOpt) <-chan string
}

func checkStreamName(name string) error {
	return api.Bare(jsErrors.CheckStreamName(name), ErrInvalidStreamName)
}

func checkConsumerName(name string) error {
	switch {
	case name == "":
		return ErrConsumerNameRequired
	case !api.IsName(name):
		return ErrInvalidConsumerName
	}
	return nil
}

// listOnChannel turns a refusal of the arguments into that of the list.
func listOnChannel[T any](call *jsCall, invalid error, entries iter.Seq2[T, error]) <-chan T {
	if invalid != nil {
		entries = func(yield func(T, error) bool) { yield(*new(T), invalid) }
	}
	return api.ListOnChannel(call.ctx, call.api, entries, api.Each)
}
