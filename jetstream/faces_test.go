package jetstream_test

import (
	"context"
	"io"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
)

// A face is either JetStream API, reduced to what the failure cases need. It reads
// the stream ORDERS, the bucket B and the object store O. Its calls have a second
// to make progress, and its errors go to the connection's ErrorHandler.
type face struct {
	// ordered and push return a function that stops them. push reads the consumer C, and acks.
	ordered func(from jetstream.DeliverPolicy, handle func(int)) (stop func(), _ error)
	push    func(handle func(int)) (stop func(), _ error)
	// puller binds to the consumer C. Its function gives no error for a wait that runs out.
	puller func() func(n, maxBytes int, wait time.Duration) ([]int, error)

	publishAsync func(subject string) <-chan error
	asyncFailed  *testkit.Log[error] // by the handler
	complete     func() <-chan struct{}

	watch    func(filters []string) (keys <-chan string, stop func() error) // "" ends the initial keys
	keys     func(context.Context) ([]string, error)
	listKeys func(context.Context) (keys <-chan string, cutShort func() error)
	put      func(ctx context.Context, name string, data io.Reader) error
	get      func(name string) (io.ReadCloser, error)

	errDisconnected, errAsyncTimeout error
}

const (
	faceTimeout  = time.Second
	faceBeat     = 200 * time.Millisecond
	asyncTimeout = 2 * time.Second
)

func numberIn(data []byte) int { return must(strconv.Atoi(strings.TrimSpace(string(data)))) }

// keysOf forwards the keys of a watcher, and holds none that is not asked for.
func keysOf[E interface{ Key() string }](ctx context.Context, updates <-chan E) <-chan string {
	keys := make(chan string)
	go func() {
		defer close(keys)
		for e := range updates {
			key := ""
			if any(e) != nil {
				key = e.Key()
			}
			select {
			case keys <- key:
			case <-ctx.Done():
			}
		}
	}()
	return keys
}

func newerFace(b *bench) *face {
	f := &face{
		asyncFailed:     new(testkit.Log[error]),
		errDisconnected: hawser.ErrDisconnected, errAsyncTimeout: jetstream.ErrAsyncPublishTimeout,
	}
	js := must(jetstream.New(b.Conn, jetstream.WithDefaultTimeout(faceTimeout), jetstream.WithPublishAsyncTimeout(asyncTimeout),
		jetstream.WithPublishAsyncErrHandler(func(_ jetstream.JetStream, _ *hawser.Msg, err error) { f.asyncFailed.Add(err) })))
	bucket, store := must(js.KeyValue(b.ctx, "B")), must(js.ObjectStore(b.ctx, "O"))
	f.ordered = func(from jetstream.DeliverPolicy, handle func(int)) (func(), error) {
		c, err := js.OrderedConsumer(b.ctx, "ORDERS", jetstream.OrderedConsumerConfig{DeliverPolicy: from})
		if err != nil {
			return nil, err
		}
		return must(c.Consume(func(m jetstream.Msg) { handle(numberOf(m)) }, jetstream.PullHeartbeat(faceBeat))).Stop, nil
	}
	f.push = func(handle func(int)) (func(), error) {
		consuming, err := must(js.PushConsumer(b.ctx, "ORDERS", "C")).Consume(func(m jetstream.Msg) {
			handle(numberOf(m))
			_ = m.Ack() // the tests look at the consumer
		})
		return func() { consuming.Stop() }, err
	}
	f.puller = func() func(int, int, time.Duration) ([]int, error) {
		c := must(js.Consumer(b.ctx, "ORDERS", "C"))
		return func(n, maxBytes int, wait time.Duration) ([]int, error) {
			if maxBytes > 0 {
				return fetched(c.FetchBytes(maxBytes, jetstream.FetchMaxWait(wait)))
			}
			return fetched(c.Fetch(n, jetstream.FetchMaxWait(wait)))
		}
	}
	f.publishAsync = func(subject string) <-chan error { return must(js.PublishAsync(subject, nil)).Err() }
	f.complete = js.PublishAsyncComplete
	f.watch = func(filters []string) (<-chan string, func() error) {
		w := must(bucket.WatchFiltered(b.ctx, filters))
		return keysOf(b.ctx, w.Updates()), w.Stop
	}
	f.keys = func(ctx context.Context) ([]string, error) { return bucket.Keys(ctx) }
	f.listKeys = func(ctx context.Context) (<-chan string, func() error) {
		l := must(bucket.ListKeys(ctx))
		return l.Keys(), func() error { return jetstream.WatchErr(l) }
	}
	f.put = func(ctx context.Context, name string, data io.Reader) error {
		return failure(store.Put(ctx, jetstream.ObjectMeta{Name: name, Opts: &jetstream.ObjectMetaOptions{ChunkSize: faceChunk}}, data))
	}
	f.get = func(name string) (io.ReadCloser, error) { return store.Get(context.Background(), name) }
	return f
}

func olderFace(b *bench) *face {
	f := &face{
		asyncFailed:     new(testkit.Log[error]),
		errDisconnected: hawser.ErrFetchDisconnected, errAsyncTimeout: hawser.ErrAsyncPublishTimeout,
	}
	js := must(b.JetStream(hawser.MaxWait(faceTimeout), hawser.PublishAsyncTimeout(asyncTimeout),
		hawser.PublishAsyncErrHandler(func(_ hawser.JetStream, _ *hawser.Msg, err error) { f.asyncFailed.Add(err) })))
	bucket, store := must(js.KeyValue("B")), must(js.ObjectStore("O"))
	subscribe := func(handle func(int), opts ...hawser.SubOpt) (func(), error) {
		sub, err := js.Subscribe("", func(m *hawser.Msg) { handle(numberIn(m.Data)) }, append(opts, hawser.Context(b.ctx))...)
		return func() { _ = sub.Unsubscribe() }, err // it may have ended
	}
	f.ordered = func(from jetstream.DeliverPolicy, handle func(int)) (func(), error) {
		start := map[jetstream.DeliverPolicy]hawser.SubOpt{jetstream.DeliverNewPolicy: hawser.DeliverNew(), jetstream.DeliverLastPerSubjectPolicy: hawser.DeliverLastPerSubject()}
		return subscribe(handle, hawser.OrderedConsumer(), hawser.BindStream("ORDERS"), hawser.IdleHeartbeat(faceBeat), start[from])
	}
	f.push = func(handle func(int)) (func(), error) { return subscribe(handle, hawser.Bind("ORDERS", "C")) }
	f.puller = func() func(int, int, time.Duration) ([]int, error) {
		sub := must(js.PullSubscribe("", "", hawser.Bind("ORDERS", "C")))
		return func(n, maxBytes int, wait time.Duration) (ns []int, _ error) {
			msgs, err := sub.Fetch(n, hawser.MaxWait(wait), hawser.PullMaxBytes(maxBytes))
			for _, m := range msgs {
				ns = append(ns, numberIn(m.Data))
				_ = m.Ack() // the tests look at the consumer
			}
			if err == hawser.ErrTimeout {
				err = nil
			}
			return ns, err
		}
	}
	f.publishAsync = func(subject string) <-chan error { return must(js.PublishAsync(subject, nil)).Err() }
	f.complete = js.PublishAsyncComplete
	f.watch = func(filters []string) (<-chan string, func() error) {
		w := must(bucket.WatchFiltered(filters, hawser.Context(b.ctx)))
		return keysOf(b.ctx, w.Updates()), w.Stop
	}
	f.keys = func(ctx context.Context) ([]string, error) { return bucket.Keys(hawser.Context(ctx)) }
	f.listKeys = func(ctx context.Context) (<-chan string, func() error) {
		l := must(bucket.ListKeys(hawser.Context(ctx)))
		return l.Keys(), func() error { return <-l.Error() }
	}
	f.put = func(ctx context.Context, name string, data io.Reader) error {
		return failure(store.Put(&hawser.ObjectMeta{Name: name, Opts: &hawser.ObjectMetaOptions{ChunkSize: faceChunk}}, data, hawser.Context(ctx)))
	}
	f.get = func(name string) (io.ReadCloser, error) { return store.Get(name) }
	return f
}

const faceChunk = 1 << 10

// A setting is a bench with a face, and the administrator's handles on the buckets.
type setting struct {
	*bench
	*face
	bucket  jetstream.KeyValue
	objects jetstream.ObjectStore
}

func TestFailureCasesHoldThroughBothFaces(t *testing.T) {
	t.Parallel()
	for _, cases := range []map[string]func(*testing.T, *setting){consumerCases, orderedCases, bucketCases, objectCases} {
		for name, run := range cases {
			for faceName, newFace := range map[string]func(*bench) *face{"jetstream": newerFace, "older": olderFace} {
				t.Run(name+"/"+faceName, func(t *testing.T) {
					s := &setting{bench: newBench(t)}
					s.bucket = must(s.admin.CreateKeyValue(s.ctx, jetstream.KeyValueConfig{Bucket: "B"}))
					s.objects = must(s.admin.CreateObjectStore(s.ctx, jetstream.ObjectStoreConfig{Bucket: "O"}))
					s.face = newFace(s.bench)
					run(t, s)
				})
			}
		}
	}
}
