package micro

import (
	"maps"

	"github.com/hawser/hawser"
)

// EndpointOpt is an option for AddEndpoint.
type EndpointOpt func(*endpointOpts) error

type endpointOpts struct {
	subject              string
	metadata             map[string]string
	queue                queueChoice
	msgLimit, bytesLimit int // 0 for the default
	handling             []hawser.HandleOption
}

// WithEndpointSubject sets the subject, which is otherwise the endpoint's name.
// It may have wildcards.
func WithEndpointSubject(subject string) EndpointOpt {
	return func(o *endpointOpts) error {
		o.subject = subject
		return nil
	}
}

// WithEndpointMetadata sets what INFO shows as the endpoint's metadata, in
// place of any from earlier options. The map is copied.
func WithEndpointMetadata(metadata map[string]string) EndpointOpt {
	return func(o *endpointOpts) error {
		o.metadata = maps.Clone(metadata)
		return nil
	}
}

// WithEndpointMetadataKey sets one entry of the metadata, and keeps the others.
func WithEndpointMetadataKey(key, value string) EndpointOpt {
	return func(o *endpointOpts) error {
		if o.metadata == nil {
			o.metadata = map[string]string{}
		}
		o.metadata[key] = value
		return nil
	}
}

// WithEndpointQueueGroup sets the queue group, which is otherwise that of the
// endpoint's group or service.
func WithEndpointQueueGroup(queueGroup string) EndpointOpt {
	return func(o *endpointOpts) error {
		o.queue.name = queueGroup
		return nil
	}
}

// WithEndpointQueueGroupDisabled keeps the endpoint out of any queue group, so
// that every instance gets each request.
func WithEndpointQueueGroupDisabled() EndpointOpt {
	return func(o *endpointOpts) error {
		o.queue.disabled = true
		return nil
	}
}

// WithEndpointPendingLimits bounds the requests that wait for the handler, by
// number and by bytes. A negative limit means none, and zero is an error. The
// defaults are [hawser.DefaultSubPendingMsgsLimit] and
// [hawser.DefaultSubPendingBytesLimit].
//
// A request beyond a limit is dropped without a reply. Each run of drops counts
// as one error in the stats, and reaches the [ErrHandler] as
// [hawser.ErrSlowConsumer].
func WithEndpointPendingLimits(msgLimit, bytesLimit int) EndpointOpt {
	return func(o *endpointOpts) error {
		switch {
		case msgLimit == 0 && bytesLimit == 0:
			return invalid("at least one pending limit must be non-zero")
		case msgLimit == 0 || bytesLimit == 0:
			return hawser.ErrInvalidArg
		}
		o.msgLimit, o.bytesLimit = msgLimit, bytesLimit
		return nil
	}
}

// WithEndpointConcurrency lets the endpoint work on up to n requests at once,
// in no set order. The default is one at a time, in order of arrival.
func WithEndpointConcurrency(n int) EndpointOpt {
	return func(o *endpointOpts) error {
		if n < 1 {
			return invalid("endpoint concurrency must be at least 1")
		}
		o.handling = append(o.handling, hawser.Concurrency(n))
		return nil
	}
}

// WithEndpointMaxQueue answers a request at once with a 503 if n others are waiting.
// That counts as an error in the endpoint's stats; see [hawser.MaxQueue].
func WithEndpointMaxQueue(n int) EndpointOpt {
	return func(o *endpointOpts) error {
		if n < 0 {
			return invalid("the queue of an endpoint cannot be negative")
		}
		o.handling = append(o.handling, hawser.MaxQueue(n))
		return nil
	}
}

// WithEndpointMiddleware wraps the endpoint's handler in mw, the first
// outermost, inside the connection's [hawser.Incoming] middleware. The handler
// finds the context that they pass on with [Context].
//
// A reply made with Request.Error comes back through middleware as an error
// that wraps a [hawser.ServiceError]; returning it sends no second reply. An
// error of the middleware's own fails the request, as one from a [Func] does.
func WithEndpointMiddleware(mw ...hawser.Middleware) EndpointOpt {
	return func(o *endpointOpts) error {
		o.handling = append(o.handling, hawser.Use(mw...))
		return nil
	}
}
