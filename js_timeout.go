package hawser

import (
	"cmp"
	"context"
	"time"
)

// callLimit is what bounds a JetStream call. It may have a context or a timeout, but not both.
type callLimit struct {
	ctx     context.Context
	timeout time.Duration
}

func (l *callLimit) check() error {
	if l.ctx != nil && l.timeout != 0 {
		return ErrContextAndTimeout
	}
	return nil
}

func (l *callLimit) context() context.Context { return cmp.Or(l.ctx, context.Background()) }

// MaxWait bounds a call of a [JetStreamManager], or a fetch. Given to
// [Conn.JetStream], it replaces the five seconds that each call has by default.
// Time that a call spends queued on a slow link does not count.
type MaxWait time.Duration

func (d MaxWait) configureJSContext(o *jsOpts) error {
	o.timeout = time.Duration(d)
	return nil
}

func (d MaxWait) configurePull(o *pullOpts) error {
	o.timeout = time.Duration(d)
	return nil
}

// AckWait bounds the wait for the ack of a publish, or for the server to take note
// of an ack. As a [SubOpt], it is how long the server waits for an ack before it
// delivers a message again.
type AckWait time.Duration

func (d AckWait) configurePublish(o *pubOpts) error {
	o.timeout = time.Duration(d)
	return nil
}

func (d AckWait) configureAck(o *ackOpts) error {
	o.timeout = time.Duration(d)
	return nil
}

func (d AckWait) configureSubscribe(o *subOpts) error {
	o.cfg.AckWait = time.Duration(d)
	return nil
}

// ContextOpt is a context that serves as an option of any JetStream call.
type ContextOpt struct{ context.Context }

// Context bounds a call by ctx. Beside a [MaxWait] or an [AckWait] that bounds
// the same call, it gives [ErrContextAndTimeout]. It has no effect on [Conn.JetStream].
//
// A watcher or a subscription lasts no longer than ctx. The subscription is ended
// by [Subscription.Unsubscribe], which can delete its consumer.
func Context(ctx context.Context) ContextOpt { return ContextOpt{ctx} }

func (c ContextOpt) configureJSContext(o *jsOpts) error  { return c.storeIn(&o.ctx) }
func (c ContextOpt) configurePublish(o *pubOpts) error   { return c.storeIn(&o.ctx) }
func (c ContextOpt) configureSubscribe(o *subOpts) error { return c.storeIn(&o.ctx) }
func (c ContextOpt) configurePull(o *pullOpts) error     { return c.storeIn(&o.ctx) }
func (c ContextOpt) configureAck(o *ackOpts) error       { return c.storeIn(&o.ctx) }
func (c ContextOpt) configureWatcher(o *watchOpts) error { return c.storeIn(&o.ctx) }
func (c ContextOpt) configurePurge(o *purgeOpts)         { o.ctx = c.Context }
func (c ContextOpt) configureObject(o *objectOpts)       { o.ctx = c.Context }
func (c ContextOpt) configureGetObject(o *objectOpts)    { o.ctx = c.Context }
func (c ContextOpt) configureGetInfo(o *objectOpts)      { o.ctx = c.Context }
func (c ContextOpt) configureListObjects(o *objectOpts)  { o.ctx = c.Context }

func (c ContextOpt) storeIn(ctx *context.Context) error {
	*ctx = c.Context
	return nil
}
