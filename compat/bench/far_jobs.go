package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/hawser/hawser/jetstream"
)

const (
	jobStream, leaseBucket = "JOBS", "leases"
	partitions, jobKeys    = 8, 1000

	jobTime    = 100 * time.Microsecond // of CPU
	commitTime = time.Millisecond       // of waiting
	maxBatch   = 1000                   // Project's default
)

// jobCount is more than 8 handlers can finish in a measurement of length d, with its warm-up and set-up.
func jobCount(d time.Duration) int {
	return int((d+d/5+time.Second)/jobTime) * min(runtime.NumCPU()+1, partitions)
}

func partitionFilters() (filters []string) {
	for i := range partitions {
		filters = append(filters, fmt.Sprintf("jobs.%d.*", i))
	}
	return filters
}

// fillJobs numbers the jobs from 0, and gives them the keys in turn.
func (w workload) fillJobs(ctx context.Context, js jetstream.JetStream, d time.Duration) error {
	if _, err := js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: leaseBucket}); err != nil {
		return err
	}
	if _, err := js.CreateStream(ctx, jetstream.StreamConfig{Name: jobStream, Subjects: partitionFilters(), Storage: jetstream.MemoryStorage}); err != nil {
		return err
	}
	p, err := jetstream.NewBulkPublisher(ctx, js, jobStream)
	if err != nil {
		return err
	}
	for n := 0; n < jobCount(d) && err == nil; n++ {
		err = p.Publish(ctx, fmt.Sprintf("jobs.%d.%d", n%partitions, n%jobKeys), numbered(n, w.size))
	}
	return errors.Join(err, p.Close(ctx))
}

// A jobTally is the handler of jobs that run all through a measurement, so that no set-up counts.
type jobTally struct {
	inOrder bool // each job must follow the one before it of its key
	handled []atomic.Bool
	count   atomic.Int64
	wrong   atomic.Pointer[error]
}

func newJobTally(d time.Duration, inOrder bool) *jobTally {
	return &jobTally{inOrder: inOrder, handled: make([]atomic.Bool, jobCount(d))}
}

func (t *jobTally) handle(data []byte) {
	for began := time.Now(); time.Since(began) < jobTime; { // a sleep would take a millisecond
	}
	switch n := binary.BigEndian.Uint64(data); {
	case t.inOrder && n >= jobKeys && !t.handled[n-jobKeys].Load():
		t.wrong.Store(new(fmt.Errorf("gap: job %d came before job %d of its key", n, n-jobKeys)))
	case t.handled[n].Swap(true):
		t.wrong.Store(new(fmt.Errorf("job %d came twice", n)))
	}
	t.count.Add(1)
}

// awaitStart waits until each partition has had its first job.
func (t *jobTally) awaitStart(ctx context.Context) error {
	for n := range partitions {
		for !t.handled[n].Load() {
			if ctx.Err() != nil {
				return fmt.Errorf("short count: job %d never came", n)
			}
			time.Sleep(time.Millisecond)
		}
	}
	return nil
}

// work counts the jobs of a time.
func (t *jobTally) work(d time.Duration) (int, error) {
	before := t.count.Load()
	time.Sleep(d)
	for end := time.Now().Add(patience); t.count.Load() == before && t.wrong.Load() == nil && time.Now().Before(end); {
		time.Sleep(time.Millisecond)
	}
	after := t.count.Load()
	if wrong := t.wrong.Load(); wrong != nil {
		return 0, *wrong
	}
	if after == before || after == int64(len(t.handled)) {
		return 0, fmt.Errorf("short count: the jobs have stopped after %d of %d", after, len(t.handled))
	}
	return int(after - before), nil
}

func (w workload) startWork(ctx context.Context, r *rig, c *farClient) (work, error) {
	t := newJobTally(r.Duration, false)
	stop, err := c.work(ctx, w.goroutines, t.handle)
	if err != nil {
		return nil, err
	}
	r.stopFirst(stop)
	return t.work, t.awaitStart(ctx)
}

func (workload) startGroup(ctx context.Context, r *rig, c *farClient) (work, error) {
	t := newJobTally(r.Duration, true)
	stop, err := c.joinGroup(ctx, t.handle)
	if err != nil {
		return nil, err
	}
	r.stopFirst(stop)
	return t.work, t.awaitStart(ctx)
}

// projectLength is short enough for the warm-up, which takes a whole pass too.
func projectLength(d time.Duration) int { return streamLength(d / 2) }

func (w workload) fillStream(_ context.Context, js jetstream.JetStream, d time.Duration) error {
	return createStream(endpoint{Addr: js.Conn().ConnectedAddr()}, 1, projectLength(d), w.size)
}

func (w workload) startProject(_ context.Context, r *rig, c *farClient) (work, error) {
	length := projectLength(r.Duration)
	return func(d time.Duration) (int, error) {
		passes, err := repeat(1, d, func() error { return replay(c.project, length, w.size) })
		return passes * length, err
	}, nil
}
