package hawser

import (
	"fmt"
	"slices"

	"github.com/hawser/hawser/internal/wire"
)

// With a link, publishers wait while either bound is reached. One frame may
// overshoot them. SUB, UNSUB and PING never wait.
const (
	maxUnsent   = 1 << 20
	maxRetained = 16 << 20 // unsent and unconfirmed together
)

func (o *outbound) full() bool {
	return o.queue.Unsent() >= maxUnsent || o.queue.Retained() >= maxRetained
}

func (o *outbound) mustWait(c *call) bool {
	return (o.link != nil && o.full() || o.publishHolds > 0 || c != nil && o.requestHolds > 0) && !c.isChore()
}

// hold raises one of the counts of holds until release is called.
func (o *outbound) hold(holds *int) (release func()) {
	change := func(by int) {
		o.mu.Lock()
		defer o.mu.Unlock()
		*holds += by
		o.wakePublishers()
	}
	change(1)
	return func() { change(-1) }
}

// makeRoom returns nil once p may be appended. It releases o.mu while it waits.
func (o *outbound) makeRoom(p *wire.Pub, argsLen int, c *call, wait patience) error {
	if o.mustWait(c) {
		if err := o.awaitRoom(p, argsLen, c, wait); err != nil {
			return err
		}
	}
	if o.link == nil && !o.fitsOutage(p.FrameLen(argsLen)) {
		return ErrReconnectBufExceeded
	}
	return nil
}

func (o *outbound) awaitRoom(p *wire.Pub, argsLen int, c *call, wait patience) (err error) {
	wakeUp, ok := o.wakeUps.Get().(chan struct{})
	if !ok {
		wakeUp = make(chan struct{}, 1)
	}
	defer o.wakeUps.Put(wakeUp)
	limit := o.nc.opts.FlusherTimeout
	if limit <= 0 {
		limit = never
	}
	stuck := o.nc.startTimer(limit)
	defer o.nc.stopTimer(stuck)

	for err == nil && o.mustWait(c) {
		o.waiting = append(o.waiting, wakeUp)
		o.mu.Unlock()
		select {
		case <-wakeUp:
		case <-wait.done():
			err = wait.ctx.Err()
		case <-wait.expired:
			err = ErrTimeout
		case <-stuck.C:
			err = fmt.Errorf("%w: the outbound queue stayed full for %v", ErrTimeout, limit)
		}
		o.mu.Lock()
		if err == nil {
			err = o.admit(p, argsLen, c)
		} else if i := slices.Index(o.waiting, wakeUp); i >= 0 {
			o.waiting = slices.Delete(o.waiting, i, i+1)
		} else {
			<-wakeUp // it came too late, and must not wake the channel's next user
		}
	}
	return err
}

func (o *outbound) fitsOutage(size int) bool {
	limit := o.nc.opts.ReconnectBufSize
	if o.queue.Unsent()+size > limit && o.replay.withdrawn > max(limit/8, 0) {
		o.compact()
	}
	return o.queue.Unsent()+size <= limit
}

// wakePublishers needs o.mu.
func (o *outbound) wakePublishers() {
	for _, wakeUp := range o.waiting {
		wakeUp <- struct{}{}
	}
	o.waiting = o.waiting[:0]
}
