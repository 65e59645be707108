package main

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"
)

// publishWindow is the number of async publishes in flight. It is below the
// default limit of either client, so neither stalls.
const publishWindow = 1000

func (w workload) prepareStore(r *rig) (work, error) {
	c, err := r.connectJetStream()
	if err != nil {
		return nil, err
	}
	data, publishAll := w.payload(), w.writer(c)
	return func(d time.Duration) (int, error) {
		ctx, cancel := context.WithTimeout(context.Background(), d+patience)
		defer cancel()
		var stop atomic.Bool
		defer time.AfterFunc(d, func() { stop.Store(true) }).Stop()
		sent := 0
		err := publishAll(ctx, func() []byte {
			if sent > 0 && stop.Load() {
				return nil
			}
			sent++
			return data
		})
		return sent, err
	}, nil
}

// future is what the two libraries' PubAckFuture types have in common.
type future[Ack any] interface {
	Ok() <-chan Ack
	Err() <-chan error
}

// publishInWindow makes a streamClient's publishAll, which keeps the window
// full: it awaits the oldest ack before each publish.
func publishInWindow[Ack any, F future[Ack]](
	publish func(data []byte) (F, error), sequenceOf func(Ack) uint64,
) streamWriter {
	return func(ctx context.Context, next func() []byte) (err error) {
		var window [publishWindow]F
		var last uint64
		for sent, acked, data := 0, 0, next(); data != nil || acked < sent; acked++ {
			for ; data != nil && sent < acked+publishWindow; sent, data = sent+1, next() {
				if window[sent%publishWindow], err = publish(data); err != nil {
					return err
				}
			}
			oldest := window[acked%publishWindow]
			select {
			case ack := <-oldest.Ok():
				sequence := sequenceOf(ack)
				if acked > 0 && sequence != last+1 {
					return fmt.Errorf("gap: the ack of sequence %d follows that of %d", sequence, last)
				}
				last = sequence
			case err := <-oldest.Err():
				return err
			case <-ctx.Done():
				return fmt.Errorf("short count: only %d of %d publishes were acked", acked, sent)
			}
		}
		return nil
	}
}
