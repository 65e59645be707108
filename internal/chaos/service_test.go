package chaos_test

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
)

// eventLoad is a service on one stream. It writes events in batches, in bulk and alone, works
// on the latter with dead letters, and keeps a projection across restarts.
type eventLoad struct {
	*round
	layout
	atomic, fast bool // what the servers know

	latest  atomic.Uint64 // a sequence that was acknowledged lately
	handled sync.Map      // the values that the worker has finished

	mu       sync.Mutex
	promised map[string]bool // of each value that has an outcome, whether it is stored

	// Owned by the goroutine that runs the projection.
	projected  []string
	checkpoint []byte
}

func (e *eventLoad) stream() string             { return "E_" + e.name }
func (e *eventLoad) subject(kind string) string { return "events." + e.name + "." + kind }

// letterStream is apart from the events, since a worker deletes the letter of a job that succeeds at its last try.
func (e *eventLoad) letterStream() string { return "DEAD_" + e.name }

func (e *eventLoad) kinds() []string {
	kinds := []string{"Publish", "BulkPublisher", "Work with dead letters", "Follow", "CatchUp", "WaitFor", "Ready"}
	if e.atomic {
		kinds = append(kinds, "PublishBatch")
	}
	return kinds
}

func (e *eventLoad) declare(ctx context.Context, js jetstream.JetStream) error {
	stream, err := js.CreateOrUpdateStream(ctx, jetstream.StreamConfig{
		Name: e.stream(), Subjects: []string{e.subject("*")}, Replicas: e.replicas, Storage: e.storage, Duplicates: 10 * time.Minute,
		AllowAtomicPublish: e.atomic, AllowBatchPublish: e.fast,
	})
	if err == nil {
		_, err = stream.CreateOrUpdateConsumer(ctx, jetstream.ConsumerConfig{Durable: "work", FilterSubject: e.subject("job"), AckWait: 2 * time.Second})
	}
	if err == nil {
		_, err = js.CreateOrUpdateStream(ctx, jetstream.StreamConfig{
			Name: e.letterStream(), Replicas: e.replicas, Storage: e.storage, Duplicates: 10 * time.Minute,
		})
	}
	return err
}

func (e *eventLoad) promise(stored bool, values ...string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, value := range values {
		e.promised[value] = stored
	}
}

func (e *eventLoad) start() {
	e.promised, e.checkpoint = map[string]bool{}, []byte("{}")
	e.repeat(&e.writers, 200*time.Millisecond, e.publishJob)
	e.subscribeToBulk()
	e.repeat(&e.writers, 300*time.Millisecond, e.publishInBulk)
	if e.atomic {
		e.repeat(&e.writers, 200*time.Millisecond, e.publishBatch)
	}
	e.repeat(&e.readers, 100*time.Millisecond, e.project)
	e.repeat(&e.readers, 500*time.Millisecond, e.probe)
	e.repeat(&e.readers, 300*time.Millisecond, func(rng *rand.Rand) {
		first := e.firstResult(call{e.stream(), "Work with dead letters"})
		working, err := e.work(e.client(e.layout, rng), first.succeed)
		if err != nil {
			first.count(err)
			return
		}
		e.lingerFor(rng, first)
		pick(rng, working.Stop, working.Drain)()
	})
}

// A value is a kind, the id of its group, and its place in that.
func (e *eventLoad) values(kind string, count int) (values []string) {
	group := e.newValue()
	for i := range count {
		values = append(values, fmt.Sprint(kind, " ", group, " ", i, "/", count))
	}
	return values
}

func (e *eventLoad) publishJob(rng *rand.Rand) {
	value := e.values(pick(rng, "good", "good", "failing", "permanent"), 1)[0]
	began := e.now()
	ack, err := e.client(e.layout, rng).Publish(context.Background(), e.subject("job"), []byte(value))
	if e.count(call{e.stream(), "Publish"}, began, err) {
		e.promise(true, value)
		e.latest.Store(ack.Sequence)
	}
}

func (e *eventLoad) publishBatch(rng *rand.Rand) {
	values, msgs := e.values("batch", 1+rng.IntN(8)), []*hawser.Msg{}
	for _, value := range values {
		msgs = append(msgs, &hawser.Msg{Subject: e.subject(pick(rng, "a", "b")), Data: []byte(value)})
	}
	ctx, cancel := context.WithTimeout(context.Background(), pick(rng, time.Second, 20*time.Second))
	defer cancel()
	began := e.now()
	ack, err := jetstream.PublishBatch(ctx, e.client(e.layout, rng), msgs)
	if e.count(call{e.stream(), "PublishBatch"}, began, err) {
		e.latest.Store(ack.Sequence)
	}
	if !errors.Is(err, jetstream.ErrBatchOutcomeUnknown) {
		e.promise(err == nil, values...)
	}
}

func (e *eventLoad) publishInBulk(rng *rand.Rand) {
	ctx, cancel := context.WithTimeout(context.Background(), pick(rng, 3*time.Second, 30*time.Second))
	defer cancel()
	load, began := call{e.stream(), "BulkPublisher"}, e.now()
	bulk, err := jetstream.NewBulkPublisher(ctx, e.client(e.layout, rng), e.stream())
	if err != nil {
		e.count(load, began, err)
		return
	}
	var refusal error
	accepted := map[string]bool{}
	subject, spoiled := e.subject(pick(rng, "a", subscribedKind)), rng.IntN(200)
	for i, value := range e.values("bulk", 1+rng.IntN(100)) {
		m := &hawser.Msg{Subject: subject, Data: []byte(value)}
		if i == spoiled {
			m.Header = hawser.Header{jetstream.ExpectedStreamHeader: {"OTHER"}}
		}
		err := bulk.PublishMsg(ctx, m)
		accepted[value], refusal = err == nil, cmp.Or(refusal, err)
		time.Sleep(upTo(rng, 20*time.Millisecond))
	}
	err = bulk.Close(ctx)
	if loss, ok := errors.AsType[*hawser.LossError](err); ok {
		for _, m := range loss.Unsent {
			accepted[string(m.Data)] = false
		}
		for _, m := range loss.Unconfirmed {
			delete(accepted, string(m.Data))
		}
		if len(loss.Unconfirmed) == 0 && len(loss.Unsent) == 1 && len(loss.Unsent[0].Header) > 0 {
			err = nil // only the spoiled one
		}
	}
	e.count(load, began, cmp.Or(refusal, err))
	for value, stored := range accepted {
		e.promise(stored, value)
	}
}

func (e *eventLoad) work(js jetstream.JetStream, onMsg func()) (jetstream.ConsumeContext, error) {
	consumer, err := js.Consumer(context.Background(), e.stream(), "work")
	if err != nil {
		return nil, err
	}
	return jetstream.Work(consumer, func(_ context.Context, m *hawser.Msg) error {
		onMsg()
		switch kind, _, _ := strings.Cut(string(m.Data), " "); kind {
		case "failing":
			return errors.New(kind)
		case "permanent":
			return jetstream.Permanent(errors.New(kind))
		}
		e.handled.Store(string(m.Data), true)
		return nil
	}, jetstream.WorkWith(hawser.Concurrency(4)), jetstream.WorkBackoff(50*time.Millisecond), jetstream.WorkDeadLetter(e.letterStream(), 3))
}

// follow resumes the projection. What it has not committed is lost with the follower, as in a crash.
func (e *eventLoad) follow(js jetstream.JetStream) (*jetstream.Follower, error) {
	var from jetstream.Checkpoint
	e.must(json.Unmarshal(e.checkpoint, &from))
	var open []string
	return jetstream.Follow(context.Background(), js, e.stream(), func(_ context.Context, m *hawser.Msg) error {
		open = append(open, m.Subject+" "+string(m.Data))
		return nil
	}, jetstream.FollowFrom(from), jetstream.FollowOnCheckpoint(func(_ context.Context, c jetstream.Checkpoint) (err error) {
		var place, count int
		_, _ = fmt.Sscanf(open[len(open)-1], "%s batch %s %d/%d", new(string), new(string), &place, &count)
		if place+1 < count {
			e.violate(e.now(), "%s: a checkpoint falls inside a batch, at %q", e.stream(), open[len(open)-1])
		}
		e.projected, open = append(e.projected, open...), nil
		e.checkpoint, err = json.Marshal(c)
		return err
	}))
}

func (e *eventLoad) project(rng *rand.Rand) {
	began := e.now()
	f, err := e.follow(e.client(e.layout, rng))
	if e.count(call{e.stream(), "Follow"}, began, err) {
		e.linger(rng)
		ctx, cancel := e.callContext()
		defer cancel()
		written := e.latest.Load()
		kind, wait := "CatchUp", f.CatchUp
		if rng.IntN(2) == 0 {
			kind, wait = "WaitFor", func(ctx context.Context) error { return f.WaitFor(ctx, written) }
		}
		if asked := e.now(); e.count(call{e.stream(), kind}, asked, wait(ctx)) && f.Checkpoint().Sequence < written {
			e.violate(e.now(), "%s: a follower has caught up at %d, and %d was written", e.stream(), f.Checkpoint().Sequence, written)
		}
		f.Stop()
		err = f.Err()
	}
	if _, gone := errors.AsType[*hawser.SequencesGoneError](err); gone || errors.Is(err, hawser.ErrStreamReplaced) || errors.Is(err, jetstream.ErrStreamBehind) {
		e.violate(e.now(), "%s: a sound checkpoint is refused: %v", e.stream(), err)
	}
}

// catchUp brings the projection to the stream's end.
func (e *eventLoad) catchUp() {
	e.must(retry(func(context.Context) error {
		f, err := e.follow(e.admin)
		if err != nil {
			return err
		}
		defer f.Stop()
		ctx, cancel := context.WithTimeout(context.Background(), testkit.Patience)
		defer cancel()
		return f.CatchUp(ctx)
	}))
}

func (e *eventLoad) check() {
	var working jetstream.ConsumeContext
	e.must(retry(func(context.Context) (err error) {
		working, err = e.work(e.clients[0], func() {})
		return err
	}))
	if err := retry(func(context.Context) error {
		e.catchUp()
		return e.checkLetters()
	}); err != nil {
		e.violate(e.now(), "%s: %v", e.stream(), err)
	}
	working.Drain()
	<-working.Closed()
	e.catchUp()
	resumed := e.projected
	e.projected, e.checkpoint = nil, []byte("{}")
	e.catchUp()
	if !slices.Equal(resumed, e.projected) {
		e.violate(e.now(), "%s: the projection has %d events across its restarts, and %d in one go", e.stream(), len(resumed), len(e.projected))
	}
	e.checkStored()
}

func (e *eventLoad) checkLetters() error {
	listing, stop := context.WithTimeout(context.Background(), testkit.Patience)
	defer stop()
	letters := map[string]int{}
	for letter, err := range jetstream.Letters(listing, e.admin, e.letterStream(), "") {
		if err != nil {
			return err
		}
		letters[string(letter.Msg.Data)]++
	}
	var missing []uint64
	for i, event := range e.projected {
		value, isJob := strings.CutPrefix(event, e.subject("job "))
		switch _, handled := e.handled.Load(value); {
		case isJob && letters[value] > 1:
			return fmt.Errorf("job %q has %d letters", value, letters[value])
		case isJob && letters[value] == 0 && !handled:
			missing = append(missing, uint64(i+1)) // nothing is removed from the stream
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
	defer cancel()
	if len(missing) > 0 && !e.isDroppedByServer(ctx, e.stream(), "work", missing) {
		return fmt.Errorf("%d jobs are not handled and have no letter, such as %q", len(missing), e.projected[missing[0]-1])
	}
	return nil
}

func (e *eventLoad) checkStored() {
	times, lastOf := map[string]int{}, map[string]int{}
	for i, event := range e.projected {
		_, value, _ := strings.Cut(event, " ")
		var kind, group string
		var place, count int
		_, _ = fmt.Sscanf(value, "%s %s %d/%d", &kind, &group, &place, &count) // our own
		times[value]++
		if times[value] > 1 {
			e.violate(e.now(), "%s: %q is stored twice", e.stream(), value)
		}
		whole := func(at, place int) bool {
			return at >= 0 && at < len(e.projected) && strings.HasSuffix(e.projected[at], fmt.Sprint(group, " ", place, "/", count))
		}
		if kind == "batch" && (!whole(i-place, 0) || !whole(i-place+count-1, count-1)) {
			e.violate(e.now(), "%s: the batch of %q is not whole", e.stream(), value)
		}
		if e.promised[value] {
			if place < lastOf[group] {
				e.violate(e.now(), "%s: %q is out of order", e.stream(), value)
			}
			lastOf[group] = place
		}
	}
	for value, stored := range e.promised {
		if stored != (times[value] > 0) {
			e.violate(e.now(), "%s: %q is stored %d times, and its publisher got %v", e.stream(), value, times[value], stored)
		}
	}
}

// leaderLoad has candidates for one key come and go.
type leaderLoad struct {
	*round
	layout

	mu    sync.Mutex
	term  context.Context // the latest
	fence uint64
}

func (l *leaderLoad) stream() string  { return "KV_leases_" + l.name }
func (l *leaderLoad) kinds() []string { return []string{"Lead"} }
func (l *leaderLoad) check()          {}

func (l *leaderLoad) declare(ctx context.Context, js jetstream.JetStream) error {
	_, err := js.CreateOrUpdateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "leases_" + l.name, Replicas: l.replicas, Storage: l.storage})
	return err
}

func (l *leaderLoad) start() {
	for _, js := range l.clients {
		l.repeat(&l.readers, 300*time.Millisecond, func(rng *rand.Rand) {
			ctx, cancel := context.WithCancel(context.Background())
			first := l.firstResult(call{l.stream(), "Lead"})
			var standing sync.WaitGroup
			standing.Go(func() {
				err := jetstream.Lead(ctx, js, "leases_"+l.name, "leader", 2*time.Second, func(ctx context.Context, fence uint64) error {
					first.succeed()
					return l.lead(ctx, fence)
				})
				if ctx.Err() == nil {
					first.count(cmp.Or(err, errors.New("it returned nil before any term")))
				}
			})
			l.lingerFor(rng, first)
			cancel()
			standing.Wait()
		})
	}
}

func (l *leaderLoad) lead(ctx context.Context, fence uint64) error {
	l.mu.Lock()
	overlaps := l.term != nil && l.term.Err() == nil && !l.volatile() // a bucket that starts over forgets its holder
	if ctx.Err() == nil && (overlaps || fence <= l.fence) {
		l.violate(l.now(), "%s: term %d begins during or after term %d", l.stream(), fence, l.fence)
	}
	l.term, l.fence = ctx, fence
	l.mu.Unlock()
	<-ctx.Done()
	return ctx.Err()
}
