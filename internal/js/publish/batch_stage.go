package publish

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/wire"
)

// A staged is the reply to a message ahead of the commit.
type staged struct {
	index int
	reply []byte
	err   error
}

// stage sends all messages but the last, on one link. Each is a request, so that a refusal
// names its cause and is known before the commit.
func (b *batch) stage(ctx context.Context) error {
	count, link := len(b.msgs)-1, b.js.Conn.Reconnects()
	replies, calls := make(chan staged, count), make([]core.Call, 0, count)
	defer func() {
		for _, call := range calls {
			call.Cancel()
		}
	}()
	for answered := 0; answered < count; {
		// The first goes alone: an old server would store whatever followed it.
		if next := len(calls); next < count && (next == 0 || answered > 0) && len(replies) == 0 {
			if b.js.Conn.Reconnects() != link {
				return core.ErrDisconnected
			}
			call, err := b.js.Conn.Start(ctx, b.msgs[next].Msg, core.CallOptions{Origin: core.OnLink}, func(reply core.Msg, err error) { replies <- staged{next, reply.Data, err} })
			if err != nil {
				return b.abandon(ctx, next, nil, err)
			}
			calls = append(calls, call)
			continue
		}
		got, err := within(ctx, b, func(ctx context.Context) (staged, error) {
			select {
			case got := <-replies:
				return got, got.err
			case <-ctx.Done():
				return staged{index: answered}, ctx.Err()
			}
		})
		if err == nil && len(got.reply) > 0 {
			if err = b.js.RefusalOf(got.reply); err == nil {
				return errOldServer
			}
		}
		if err != nil {
			return b.abandon(ctx, got.index, got.reply, err)
		}
		answered++
	}
	if b.js.Conn.Reconnects() != link {
		return core.ErrDisconnected
	}
	return nil
}

// abandon ends an attempt that has failed at a message, and returns why. A server keeps an
// open batch for ten seconds, and allows only fifty. So it is sent a message that leaves a
// gap, whose refusal also names the stream that has the batch.
func (b *batch) abandon(ctx context.Context, index int, reply []byte, cause error) error {
	if index == 0 || errors.Is(cause, core.ErrDisconnected) {
		return cause
	}
	first := &b.msgs[0]
	gap := core.Msg{Subject: first.Subject, Header: core.Header{
		api.HeaderBatchID: first.Header[api.HeaderBatchID], api.HeaderBatchSequence: {strconv.Itoa(len(b.msgs) + 2)},
		api.HeaderRollup: {"never"}, // so that not even an old server stores it
	}}
	refusal, err := within(ctx, b, func(ctx context.Context) (core.Msg, error) { return b.ask(ctx, gap) })
	own, other := streamIn(refusal.Data), streamIn(reply)
	switch subject := b.msgs[index].Subject; {
	case err != nil || own == "":
	case other != "" && other != own:
		b.doubt = doubt{} // no attempt can have been stored
		return fmt.Errorf("%w: %q is in stream %q, and %q in %q", b.js.Err.BatchSpansStreams, first.Subject, own, subject, other)
	case errors.Is(cause, core.ErrNoResponders) && subject != first.Subject && !b.captures(ctx, own, subject):
		return inMessage(index, b.js.Err.NoStreamResponse)
	}
	if index == len(b.msgs)-1 {
		return cause // the commit answers for the whole batch
	}
	return inMessage(index, cause)
}

// captures is also true if the stream cannot say.
func (b *batch) captures(ctx context.Context, stream, subject string) bool {
	info, err := within(ctx, b, func(ctx context.Context) (*api.StreamInfo, error) {
		return b.js.Quiet().StreamInfo(ctx, stream, api.InfoRequest{})
	})
	if err != nil {
		return !b.js.Conn.IsDeniedPublish(err)
	}
	return wire.MatchesAny(info.Config.Subjects, subject)
}

// ask makes a request of the library's own, which no middleware sees.
func (b *batch) ask(ctx context.Context, m core.Msg) (core.Msg, error) {
	replies := make(chan staged, 1)
	call, err := b.js.Conn.Start(context.Background(), m, core.CallOptions{Origin: core.InBackground}, func(reply core.Msg, err error) { replies <- staged{0, reply.Data, err} })
	if err != nil {
		return core.Msg{}, err
	}
	select {
	case got := <-replies:
		return core.Msg{Data: got.reply}, got.err
	case <-ctx.Done():
		call.Cancel()
		return core.Msg{}, ctx.Err()
	}
}
