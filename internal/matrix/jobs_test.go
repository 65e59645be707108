package matrix_test

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/jetstream"
)

var errFirstTry = errors.New("the first try fails")

// failingOnce returns a handler whose first call for every fourth message returns one of errs.
func (p *program) failingOnce(errs ...error) hawser.HandlerFunc {
	var tried sync.Map
	return func(ctx context.Context, m *hawser.Msg) error {
		id, _ := idOf(m.Data) // the handler finds a bad one
		if _, again := tried.LoadOrStore(id, true); !again && id%4 == 1 {
			return errs[id/4%len(errs)]
		}
		return p.handlerFunc(ctx, m)
	}
}

// workInPlace retries in place.
func workInPlace(p *program, c jetstream.Consumer) error {
	return p.watchEnd(jetstream.Work(c, p.failingOnce(errFirstTry, jetstream.RetryAfter(nil, time.Millisecond)), jetstream.WorkBackoff(time.Millisecond),
		jetstream.WorkWith(hawser.Concurrency(fetchSize), hawser.OrderBy(func(m *hawser.Msg) string { return m.Subject }))))
}

// workAndRedrive handles some messages only through their letters, which outlast the program.
func workAndRedrive(p *program, c jetstream.Consumer) error {
	letters := p.t.lettersName()
	err := p.watchEnd(jetstream.Work(c, p.failingOnce(jetstream.Permanent(errFirstTry)),
		jetstream.WorkWith(hawser.Concurrency(fetchSize)), jetstream.WorkDeadLetter(letters, 1)))
	if err != nil {
		return err
	}
	p.loop(func() error {
		_, _ = jetstream.Redrive(p.ctx, p.js, letters, "") // a letter that stays has the next call, and the oracle misses any other
		select {
		case <-p.closed:
		case <-time.After(100 * time.Millisecond):
		}
		return nil
	})
	return nil
}

func (t *trial) lettersName() string { return t.streamName + "_letters" }

// joinGroup has one partition, or the filter as that.
func joinGroup(ctx context.Context, p *program) error {
	cfg := jetstream.GroupConfig{Stream: p.t.streamName, Name: durableName, Partitions: p.filters(), Bucket: p.t.leaseBucket(), TTL: 4 * ackWait}
	return p.watchEnd(jetstream.JoinGroup(ctx, p.js, cfg, p.failingOnce(errFirstTry),
		jetstream.WorkBackoff(time.Millisecond), jetstream.WorkWith(hawser.Concurrency(fetchSize))))
}

func (t *trial) leaseBucket() string { return t.streamName + "_leases" }

func lettersStream(t *trial) jetstream.StreamConfig {
	return jetstream.StreamConfig{Name: t.lettersName(), Subjects: []string{t.lettersName()}}
}

func leasesStream(t *trial) jetstream.StreamConfig {
	return jetstream.StreamConfig{Name: "KV_" + t.leaseBucket(), Subjects: []string{"$KV." + t.leaseBucket() + ".>"}, MaxMsgsPerSubject: 1}
}
