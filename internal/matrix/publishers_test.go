package matrix_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/jetstream"
)

// A publisher is a way to store messages.
type publisher struct {
	name        string
	since       string // the first server version that has it
	needsBucket bool
	resends     bool                          // a lost link fails no message
	configure   func(*jetstream.StreamConfig) // may be nil
	start       func(ctx context.Context, p *program) (publishFunc, error)
}

// A publishFunc returns a result for each message.
type publishFunc func(ctx context.Context, msgs []*hawser.Msg) []result

// A result is what a publisher says of one message.
type result struct {
	outcome  outcome
	sequence uint64 // 0 if it does not say
	err      error
}

var publishers = []*publisher{
	{name: "Publish", start: publishEach},
	{name: "PublishAsync", start: publishAllAsync},
	{name: "Publish.autoID", resends: true, start: withAutoID(publishEach)},
	{name: "PublishAsync.autoID", resends: true, start: withAutoID(publishAllAsync)},
	{name: "PublishBatch", since: "2.12.1", start: publishAtomically,
		configure: func(cfg *jetstream.StreamConfig) { cfg.AllowAtomicPublish = true }},
	{name: "BulkPublisher", start: publishInBulk},
	{name: "BulkPublisher.fast", since: "2.14", start: publishInBulk,
		configure: func(cfg *jetstream.StreamConfig) { cfg.AllowBatchPublish = true }},
	{name: "Put", needsBucket: true, start: putAndGet},
	{name: "Modify", needsBucket: true, start: modifyEach},
	{name: "older.Publish", start: olderPublishEach},
	{name: "older.PublishAsync", start: olderPublishAsync},
	{name: "older.Publish.autoID", resends: true, start: withAutoID(olderPublishEach)},
	{name: "older.PublishAsync.autoID", resends: true, start: withAutoID(olderPublishAsync)},
	{name: "older.Put", needsBucket: true, start: olderPutAndGet},
}

func withAutoID(start func(context.Context, *program) (publishFunc, error)) func(context.Context, *program) (publishFunc, error) {
	return func(ctx context.Context, p *program) (_ publishFunc, err error) {
		p.js, err = jetstream.New(p.nc, jetstream.WithAutoMsgID(), jetstream.WithPublishAsyncTimeout(attemptTimeout))
		if err != nil {
			return nil, err
		}
		p.older, err = p.nc.JetStream(hawser.AutoMsgId(), hawser.PublishAsyncTimeout(attemptTimeout))
		if err != nil {
			return nil, err
		}
		return start(ctx, p)
	}
}

func success(sequence uint64) result {
	return result{outcome: stored, sequence: sequence}
}

// failure takes only the server's refusal as a claim that nothing is stored.
func failure(err error) result {
	_, refused := errors.AsType[*jetstream.APIError](err)
	_, olderRefused := errors.AsType[*hawser.APIError](err)
	if refused || olderRefused {
		return result{outcome: notStored, err: err}
	}
	return result{outcome: unknown, err: err}
}

func resultOf(ack *jetstream.PubAck, err error) result {
	if err != nil {
		return failure(err)
	}
	return success(ack.Sequence)
}

func oneByOne(publish func(context.Context, *hawser.Msg) result) publishFunc {
	return func(ctx context.Context, msgs []*hawser.Msg) (results []result) {
		for _, m := range msgs {
			results = append(results, publish(ctx, m))
		}
		return results
	}
}

func publishEach(_ context.Context, p *program) (publishFunc, error) {
	return oneByOne(func(ctx context.Context, m *hawser.Msg) result { return resultOf(p.js.PublishMsg(ctx, m)) }), nil
}

func olderPublishEach(_ context.Context, p *program) (publishFunc, error) {
	return oneByOne(func(ctx context.Context, m *hawser.Msg) result {
		ack, err := p.older.PublishMsg(m, hawser.Context(ctx))
		if err != nil {
			return failure(err)
		}
		return success(ack.Sequence)
	}), nil
}

// A future is the PubAckFuture of either API.
type future[Ack any] interface {
	Ok() <-chan Ack
	Err() <-chan error
}

// sendAll sends every message before it waits for an ack.
func sendAll[Ack any](msgs []*hawser.Msg, send func(*hawser.Msg) (future[Ack], error), sequence func(Ack) uint64) []result {
	results := make([]result, len(msgs))
	futures := map[int]future[Ack]{}
	for i, m := range msgs {
		f, err := send(m)
		if err != nil {
			results[i] = result{outcome: notStored, err: err}
			continue
		}
		futures[i] = f
	}
	for i, f := range futures {
		select {
		case ack := <-f.Ok():
			results[i] = success(sequence(ack))
		case err := <-f.Err():
			results[i] = failure(err)
		}
	}
	return results
}

func publishAsync(js jetstream.JetStream, msgs []*hawser.Msg) []result {
	send := func(m *hawser.Msg) (future[*jetstream.PubAck], error) { return js.PublishMsgAsync(m) }
	return sendAll(msgs, send, func(ack *jetstream.PubAck) uint64 { return ack.Sequence })
}

func publishAllAsync(_ context.Context, p *program) (publishFunc, error) {
	return func(_ context.Context, msgs []*hawser.Msg) []result { return publishAsync(p.js, msgs) }, nil
}

func olderPublishAsync(_ context.Context, p *program) (publishFunc, error) {
	send := func(m *hawser.Msg) (future[*hawser.PubAck], error) { return p.older.PublishMsgAsync(m) }
	return func(_ context.Context, msgs []*hawser.Msg) []result {
		return sendAll(msgs, send, func(ack *hawser.PubAck) uint64 { return ack.Sequence })
	}, nil
}

func publishAtomically(_ context.Context, p *program) (publishFunc, error) {
	return func(ctx context.Context, msgs []*hawser.Msg) []result {
		ack, err := jetstream.PublishBatch(ctx, p.js, msgs)
		results := make([]result, len(msgs))
		for i := range results {
			switch {
			case err == nil:
				results[i] = success(ack.Sequence - uint64(len(msgs)-1-i))
			case errors.Is(err, jetstream.ErrBatchOutcomeUnknown):
				results[i] = result{outcome: unknown, err: err}
			default:
				results[i] = result{outcome: notStored, err: err}
			}
		}
		return results
	}, nil
}

func publishInBulk(ctx context.Context, p *program) (publishFunc, error) {
	bulk, err := jetstream.NewBulkPublisher(ctx, p.js, p.t.streamName)
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context, msgs []*hawser.Msg) []result {
		results := make([]result, len(msgs))
		for i, m := range msgs {
			results[i] = success(0)
			if err := bulk.PublishMsg(ctx, m); err != nil {
				results[i] = result{outcome: notStored, err: err}
			}
		}
		err := bulk.Flush(ctx)
		loss, ok := errors.AsType[*hawser.LossError](err)
		for i, m := range msgs {
			isIt := func(lost *hawser.Msg) bool { return lost.Subject == m.Subject }
			switch {
			case err == nil || results[i].err != nil:
			case !ok || slices.ContainsFunc(loss.Unconfirmed, isIt):
				results[i] = result{outcome: unknown, err: err}
			case slices.ContainsFunc(loss.Unsent, isIt):
				results[i] = result{outcome: notStored, err: err}
			}
		}
		return results
	}, nil
}

func putAndGet(ctx context.Context, p *program) (publishFunc, error) {
	kv, err := p.js.KeyValue(ctx, p.bucket())
	if err != nil {
		return nil, err
	}
	return oneByOne(func(ctx context.Context, m *hawser.Msg) result {
		key := strings.TrimPrefix(m.Subject, p.t.prefix)
		revision, err := kv.Put(ctx, key, m.Data)
		if err != nil {
			return failure(err)
		}
		_, err = kv.Get(ctx, key)
		p.checkFound(key, errors.Is(err, jetstream.ErrKeyNotFound))
		return success(revision)
	}), nil
}

func olderPutAndGet(_ context.Context, p *program) (publishFunc, error) {
	kv, err := p.older.KeyValue(p.bucket())
	if err != nil {
		return nil, err
	}
	return oneByOne(func(_ context.Context, m *hawser.Msg) result {
		key := strings.TrimPrefix(m.Subject, p.t.prefix)
		revision, err := kv.Put(key, m.Data)
		if err != nil {
			return failure(err)
		}
		_, err = kv.Get(key)
		p.checkFound(key, errors.Is(err, hawser.ErrKeyNotFound))
		return success(revision)
	}), nil
}

func (p *program) checkFound(key string, missing bool) {
	if missing && !p.t.stream.expires() {
		p.observe(staleGet, fmt.Sprintf("%s is not found just after its Put", key))
	}
}
