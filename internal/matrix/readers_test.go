package matrix_test

import (
	"context"
	"encoding/json"
	"errors"
	"strconv"
	"time"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/jetstream"
)

// A reader is a way to read a stream.
type reader struct {
	name       string
	family     family
	passesGaps bool
	pushed     bool // it reads a named push consumer

	seesStalls bool
	// needs, if set, describes a second stream that the reader writes to.
	needs func(*trial) jetstream.StreamConfig
	// start has the reader give its messages to p.handle, its errors to p.report, and its
	// end to p.ended. It resumes where an earlier program left off. ctx bounds the set-up.
	start func(ctx context.Context, p *program) error
}

// A family is the readers that make the same promise.
type family int

const (
	ordered  family = iota // each message once and in order, or a report
	follower               // the same across restarts, and it ends at a loss
	watcher                // in order, each message that the stream still holds
	durable                // at least once, each message that only its own ack removes
)

// witness reads what a publisher under test has stored.
var witness = &reader{name: "Consume", family: durable, seesStalls: true, start: with(pullConsumer, consume)}

var readers = []*reader{
	{name: "SubscribeOrdered", family: ordered, start: subscribeOrdered},
	{name: "SubscribeOrderedSync", family: ordered, start: subscribeOrderedSync},
	{name: "SubscribeOrderedView", family: ordered, start: subscribeOrderedView},
	{name: "OrderedConsumer.Consume", family: ordered, start: with(orderedConsumer, consume)},
	{name: "OrderedConsumer.Messages", family: ordered, start: with(orderedConsumer, iterate)},
	{name: "OrderedConsumer.Fetch", family: ordered, start: with(orderedConsumer, fetch)},
	{name: "older.OrderedConsumer", family: ordered, start: olderOrdered},

	{name: "Follow", family: follower, start: follow(followEach, nil)},
	{name: "Follow.CatchUp", family: follower, start: follow(followEach, catchUp)},
	{name: "FollowPastGaps.WaitFor", family: follower, passesGaps: true, start: follow(followEach, (*jetstream.Follower).WaitFor)},
	{name: "Project.CatchUp", family: follower, start: follow(project, catchUp)},
	{name: "Project.ResumeAt.WaitFor", family: follower, passesGaps: true, start: follow(projectAndResume, (*jetstream.Follower).WaitFor)},

	{name: "Watch.ListKeys", family: watcher, start: watch},
	{name: "older.Watch.Keys", family: watcher, start: olderWatch},
	{name: "Cache.CatchUp", family: watcher, start: cache},

	witness,
	{name: "ConsumeView", family: durable, seesStalls: true, start: with(pullConsumer, consumeView)},
	{name: "Messages", family: durable, seesStalls: true, start: with(pullConsumer, iterate)},
	{name: "Fetch", family: durable, start: with(pullConsumer, fetch)},
	{name: "Work", family: durable, seesStalls: true, start: with(pullConsumer, work)},
	{name: "Work.OrderBy", family: durable, seesStalls: true, start: with(pullConsumer, workInPlace)},
	{name: "Work.Redrive", family: durable, seesStalls: true, needs: lettersStream, start: with(pullConsumer, workAndRedrive)},
	{name: "JoinGroup", family: durable, needs: leasesStream, start: joinGroup},
	{name: "PushConsumer", family: durable, seesStalls: true, pushed: true, start: push},
	{name: "older.Subscribe", family: durable, pushed: true, start: olderSubscribe},
	{name: "older.SubscribeSync", family: durable, pushed: true, start: olderSubscribeSync},
	{name: "older.Fetch", family: durable, start: olderFetch},
}

const (
	durableName = "reader"
	fetchSize   = 8
	// ackWait is short, since a delivery that is lost comes again only after it.
	ackWait   = time.Second
	fetchWait = time.Second
)

func (p *program) orderedConfig() hawser.OrderedConfig {
	cfg := hawser.OrderedConfig{Stream: p.t.streamName, Subjects: p.filters()}
	if p.resumeAt > 0 {
		cfg.Start = hawser.FromSequence(p.resumeAt)
	}
	return cfg
}

func subscribeOrdered(ctx context.Context, p *program) error {
	_, err := p.nc.SubscribeOrdered(ctx, p.orderedConfig(), p.handleMsg)
	return err
}

func subscribeOrderedSync(ctx context.Context, p *program) error {
	sub, err := p.nc.SubscribeOrderedSync(ctx, p.orderedConfig())
	if err == nil {
		p.readSync(sub, p.handleMsg)
	}
	return err
}

func subscribeOrderedView(ctx context.Context, p *program) error {
	_, err := p.nc.SubscribeOrderedView(ctx, p.orderedConfig(), func(v *hawser.MsgView) { p.handleMsg(v.Msg()) })
	return err
}

func olderOrdered(_ context.Context, p *program) error {
	opts := []hawser.SubOpt{hawser.BindStream(p.t.streamName), hawser.OrderedConsumer()}
	if p.resumeAt > 0 {
		opts = append(opts, hawser.StartSequence(p.resumeAt))
	}
	_, err := p.older.Subscribe(p.filter(), p.handleMsg, opts...)
	return err
}

func catchUp(f *jetstream.Follower, ctx context.Context, _ uint64) error { //nolint:revive // it has the signature of a method
	return f.CatchUp(ctx)
}

type startFollower func(context.Context, *program, []jetstream.FollowOpt) (*jetstream.Follower, error)

func followEach(ctx context.Context, p *program, opts []jetstream.FollowOpt) (*jetstream.Follower, error) {
	return jetstream.Follow(ctx, p.js, p.t.streamName, p.handlerFunc, append(opts, jetstream.FollowOnCheckpoint(p.save))...)
}

func (p *program) save(_ context.Context, c jetstream.Checkpoint) error {
	data, err := json.Marshal(c)
	p.t.record(func() { p.t.checkpoint = data })
	return err
}

// follow returns a follower, which calls wait after each write unless that is nil.
func follow(start startFollower, wait func(*jetstream.Follower, context.Context, uint64) error) func(context.Context, *program) error {
	return func(ctx context.Context, p *program) error {
		t := p.t
		var from jetstream.Checkpoint
		if t.checkpoint != nil {
			if err := json.Unmarshal(t.checkpoint, &from); err != nil {
				return err
			}
		}
		opts := []jetstream.FollowOpt{jetstream.FollowFrom(from)}
		if t.filtered {
			opts = append(opts, jetstream.FollowSubjects(p.filter()))
		}
		if t.reader.passesGaps {
			opts = append(opts, jetstream.FollowPastGaps())
		}
		f, err := start(ctx, p, opts)
		if err != nil {
			return err
		}
		if wait != nil {
			p.catchUp = func(ctx context.Context, sequence uint64) error { return wait(f, ctx, sequence) }
		}
		p.background.Go(func() {
			<-f.Done()
			p.ended(f.Err())
		})
		return nil
	}
}

func (p *program) watchedKeys() string {
	if p.t.filtered {
		return filteredKeys
	}
	return ">"
}

func watch(ctx context.Context, p *program) error {
	kv, err := p.js.KeyValue(ctx, p.bucket())
	if err != nil {
		return err
	}
	p.listKeys = func(ctx context.Context) (keys []string, _ error) {
		lister, err := kv.ListKeysFiltered(ctx, p.watchedKeys())
		if err != nil {
			return nil, err
		}
		for key := range lister.Keys() {
			keys = append(keys, key)
		}
		return keys, jetstream.WatchErr(lister)
	}
	var opts []jetstream.WatchOpt
	if p.resumeAt > 0 {
		opts = append(opts, jetstream.ResumeFromRevision(p.resumeAt))
	}
	w, err := kv.Watch(p.ctx, p.watchedKeys(), opts...)
	if err != nil {
		return err
	}
	p.background.Go(func() {
		for e := range w.Updates() {
			if e != nil {
				p.handleEntry(e.Key(), e.Value(), e.Revision(), e.Operation() == jetstream.KeyValuePut)
			}
		}
		p.ended(jetstream.WatchErr(w))
	})
	return nil
}

func olderWatch(_ context.Context, p *program) error {
	kv, err := p.older.KeyValue(p.bucket())
	if err != nil {
		return err
	}
	p.listKeys = func(ctx context.Context) ([]string, error) {
		keys, err := kv.Keys(hawser.Context(ctx))
		if errors.Is(err, hawser.ErrNoKeysFound) {
			return nil, nil
		}
		return keys, err
	}
	w, err := kv.Watch(p.watchedKeys())
	if err != nil {
		return err
	}
	p.background.Go(func() {
		for e := range w.Updates() {
			if e != nil {
				p.handleEntry(e.Key(), e.Value(), e.Revision(), e.Operation() == hawser.KeyValuePut)
			}
		}
		p.ended(<-w.Error())
	})
	return nil
}

// with joins a kind of consumer and a way to read it.
func with(
	create func(context.Context, *program) (jetstream.Consumer, error),
	read func(*program, jetstream.Consumer) error,
) func(context.Context, *program) error {
	return func(ctx context.Context, p *program) error {
		c, err := create(ctx, p)
		if err != nil {
			return err
		}
		return read(p, c)
	}
}

func orderedConsumer(ctx context.Context, p *program) (jetstream.Consumer, error) {
	cfg := jetstream.OrderedConsumerConfig{FilterSubjects: p.filters()}
	if p.resumeAt > 0 {
		cfg.DeliverPolicy, cfg.OptStartSeq = jetstream.DeliverByStartSequencePolicy, p.resumeAt
	}
	return p.js.OrderedConsumer(ctx, p.t.streamName, cfg)
}

func (p *program) durableConfig() jetstream.ConsumerConfig {
	cfg := jetstream.ConsumerConfig{Durable: durableName, FilterSubject: p.filter(), AckWait: ackWait}
	if p.t.publisher != nil { // a node that lags still has the witness's consumer of an earlier stream
		cfg.Durable += strconv.Itoa(p.t.generation)
	}
	return cfg
}

func pullConsumer(ctx context.Context, p *program) (jetstream.Consumer, error) {
	return p.js.CreateOrUpdateConsumer(ctx, p.t.streamName, p.durableConfig())
}

func pushConsumer(ctx context.Context, p *program) (jetstream.PushConsumer, error) {
	cfg := p.durableConfig()
	cfg.DeliverSubject, cfg.IdleHeartbeat = "deliver."+p.t.streamName, time.Second
	return p.js.CreateOrUpdatePushConsumer(ctx, p.t.streamName, cfg)
}

// prefetch leaves the default, except with ballast, which alone does not fill a buffer of pulled messages.
func prefetch[Opt any](p *program, small Opt) []Opt {
	if p.t.condition.ballast {
		return []Opt{small}
	}
	return nil
}

func (p *program) consumeOpts() []jetstream.PullConsumeOpt {
	return append(prefetch[jetstream.PullConsumeOpt](p, jetstream.PullMaxMessages(ballastCount)), p.errHandler())
}

func consume(p *program, c jetstream.Consumer) error {
	return p.watchEnd(c.Consume(p.handleJetStreamMsg, p.consumeOpts()...))
}

func consumeView(p *program, c jetstream.Consumer) error {
	return p.watchEnd(jetstream.ConsumeView(c, func(v *jetstream.MsgView) { p.handleJetStreamMsg(v.Msg()) }, p.consumeOpts()...))
}

func work(p *program, c jetstream.Consumer) error {
	return p.watchEnd(jetstream.Work(c, p.handlerFunc, jetstream.WorkWith(hawser.Concurrency(fetchSize))))
}

func push(ctx context.Context, p *program) error {
	c, err := pushConsumer(ctx, p)
	if err != nil {
		return err
	}
	return p.watchEnd(c.Consume(p.handleJetStreamMsg, p.errHandler()))
}

func iterate(p *program, c jetstream.Consumer) error {
	msgs, err := c.Messages(prefetch[jetstream.PullMessagesOpt](p, jetstream.PullMaxMessages(ballastCount))...)
	if err != nil {
		return err
	}
	p.loop(func() error {
		m, err := msgs.Next()
		if err == nil {
			p.handleJetStreamMsg(m)
		}
		return err
	})
	return nil
}

func fetch(p *program, c jetstream.Consumer) error {
	p.loop(func() error {
		batch, err := c.Fetch(fetchSize, jetstream.FetchMaxWait(fetchWait))
		if err != nil {
			return err
		}
		for m := range batch.Messages() {
			p.handleJetStreamMsg(m)
		}
		return batch.Error()
	})
	return nil
}

func olderSubscribe(ctx context.Context, p *program) error {
	if _, err := pushConsumer(ctx, p); err != nil {
		return err
	}
	_, err := p.older.Subscribe(p.filter(), p.handleMsg, hawser.Bind(p.t.streamName, durableName))
	return err
}

func olderSubscribeSync(ctx context.Context, p *program) error {
	if _, err := pushConsumer(ctx, p); err != nil {
		return err
	}
	sub, err := p.older.SubscribeSync(p.filter(), hawser.Bind(p.t.streamName, durableName))
	if err == nil {
		p.readSync(sub, p.handleAndAck)
	}
	return err
}

func olderFetch(ctx context.Context, p *program) error {
	if _, err := pullConsumer(ctx, p); err != nil {
		return err
	}
	sub, err := p.older.PullSubscribe(p.filter(), durableName, hawser.Bind(p.t.streamName, durableName))
	if err != nil {
		return err
	}
	p.loop(func() error {
		msgs, err := sub.Fetch(fetchSize, hawser.MaxWait(fetchWait))
		for _, m := range msgs {
			p.handleAndAck(m)
		}
		return err
	})
	return nil
}
