package micro

import (
	"context"
	"maps"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/internal/handler"
)

// Endpoint is the endpoint that a [StatsHandler] is asked about. Subject and
// QueueGroup are as subscribed. Changing a field does not change the service.
type Endpoint struct {
	EndpointConfig
	Name string
}

type endpoint struct {
	name     string
	config   EndpointConfig
	public   Endpoint // the same pointer for every call of the StatsHandler
	observer observer
	tally    tally
}

func (s *service) addEndpoint(name string, config EndpointConfig, opts endpointOpts) error {
	e := &endpoint{name: name, config: config, public: Endpoint{config, name}}
	e.public.Metadata = maps.Clone(config.Metadata)
	handle := e.handlerFunc()
	switch {
	case !validName.MatchString(name):
		return invalid("invalid endpoint name")
	case malformed(config.Subject):
		return invalid("invalid endpoint subject")
	case malformed(config.QueueGroup):
		return invalid("invalid endpoint queue group")
	case handle == nil:
		return invalid("endpoint handler is nil")
	}

	e.observer = observer{
		MsgLimit:   opts.msgLimit,
		BytesLimit: opts.bytesLimit,
		Handled:    e.tally.addRequest,
		Failed:     func(text string) { e.tally.addError(text, false) },
	}
	if err := s.listen(config.Subject, handle, &e.observer, append(opts.handling, hawser.InQueue(config.QueueGroup))...); err != nil {
		return err
	}
	s.locked(func() { s.endpoints = append(s.endpoints, e) })
	return nil
}

// handlerFunc returns nil if there is no handler.
func (e *endpoint) handlerFunc() hawser.HandlerFunc {
	switch h := e.config.Handler.(type) {
	case nil:
		return nil
	case msgHandler:
		return hawser.HandlerFunc(h)
	case HandlerFunc:
		if h == nil {
			return nil
		}
	}
	return func(ctx context.Context, msg *hawser.Msg) error {
		req := &request{ctx: ctx, msg: msg, endpoint: e}
		e.config.Handler.Handle(req)
		if failure := req.failure.Load(); failure != nil {
			return failure
		}
		return nil
	}
}

type observer = handler.Observer[*hawser.Msg]
