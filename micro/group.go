package micro

import (
	"cmp"

	"github.com/hawser/hawser/internal/option"
)

// Group gives endpoints a common subject prefix and queue group.
type Group interface {
	// AddGroup returns a group inside this one. An empty name adds no prefix.
	AddGroup(string, ...GroupOpt) Group

	// AddEndpoint is Service.AddEndpoint, with the prefix before the subject.
	AddEndpoint(string, Handler, ...EndpointOpt) error
}

// GroupOpt is an option for AddGroup.
type GroupOpt func(*groupOpts)

type groupOpts struct{ queue queueChoice }

// WithGroupQueueGroup sets the queue group for the endpoints of a group.
func WithGroupQueueGroup(queueGroup string) GroupOpt {
	return func(o *groupOpts) { o.queue.name = queueGroup }
}

// WithGroupQueueGroupDisabled keeps the endpoints of a group out of any queue
// group, so that every instance gets each request.
func WithGroupQueueGroupDisabled() GroupOpt {
	return func(o *groupOpts) { o.queue.disabled = true }
}

// queueChoice is what a service, a group or an endpoint says of its queue group.
type queueChoice struct {
	name     string
	disabled bool
}

// over returns the queue group that results, or "" for none.
func (c queueChoice) over(inherited string) string {
	if c.disabled {
		return ""
	}
	return cmp.Or(c.name, inherited)
}

type group struct {
	service       *service
	prefix, queue string
}

func (g group) AddGroup(name string, opts ...GroupOpt) Group {
	var o groupOpts
	option.Each(&o, opts)
	return group{g.service, joinTokens(g.prefix, name), o.queue.over(g.queue)}
}

func (g group) AddEndpoint(name string, handler Handler, opts ...EndpointOpt) error {
	var o endpointOpts
	if err := option.Apply(&o, opts); err != nil {
		return err
	}
	return g.add(name, handler, o)
}

func (g group) add(name string, handler Handler, o endpointOpts) error {
	queue := o.queue.over(g.queue)
	return g.service.addEndpoint(name, EndpointConfig{
		Subject:            joinTokens(g.prefix, cmp.Or(o.subject, name)),
		Handler:            handler,
		Metadata:           o.metadata,
		QueueGroup:         queue,
		QueueGroupDisabled: queue == "",
	}, o)
}
