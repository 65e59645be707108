package hawser

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/hawser/hawser/internal/handler"
)

// tap is how a service follows its subscriptions, without the connection's handlers.
type tap = handler.Observer[*Msg]

// connectTap runs before s is subscribed, so that its tap misses nothing.
func (s *Subscription) connectTap() {
	t := s.tap
	if t == nil {
		return
	}
	s.limit = amount{cmp.Or(t.MsgLimit, s.limit.msgs), cmp.Or(t.BytesLimit, s.limit.bytes)}
	t.Fail = func(m *Msg, err error) {
		countFailure(t, err)
		s.fail(s.callerOf(m), err)
	}
	t.Unsent = func(m *Msg, err error) { _ = m.caller.responded(err) }
}

// outerLayers returns the middleware that goes around a handler's own. t may be nil.
func (nc *Conn) outerLayers(t *tap) []Middleware {
	var layers []Middleware
	if t != nil && t.Handled != nil {
		layers = append(layers, measuring(t))
	}
	if t == nil || !t.Bare {
		return slices.Concat(layers, nc.opts.incoming)
	}
	return layers
}

func measuring(t *tap) Middleware {
	return func(next HandlerFunc) HandlerFunc {
		return func(ctx context.Context, m *Msg) error {
			began := time.Now()
			err := next(ctx, m)
			t.Handled(time.Since(began))
			if err != nil {
				countFailure(t, err)
			}
			return err
		}
	}
}

func countFailure(t *tap, err error) {
	if _, answered := errors.AsType[*handler.Answered](err); !answered && t.Failed != nil {
		told := disclose(err)
		t.Failed(told.code() + ":" + told.Description)
	}
}

// reportFault reports trouble with the supply of messages, as opposed to their handling.
func (s *Subscription) reportFault(err error) {
	if s.tap != nil && s.tap.Failed != nil {
		s.tap.Failed(err.Error())
	}
	s.nc.report(s, err)
}
