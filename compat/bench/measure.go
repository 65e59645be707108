package main

import (
	"errors"
	"os"
	"runtime"
	"runtime/pprof"
	"slices"
	"time"
)

// A result is one measurement. A request with its reply counts as one message.
type result struct {
	Rate     float64   // messages per second
	CPU      float64   // ns per message: user and system time of the whole process
	Allocs   float64   // per message
	P50, P99 float64   // µs per request; zero for other workloads
	Figures  []float64 // for the second table
}

// measure runs w in this process.
func measure(j job, w workload) (res result, err error) {
	r := &rig{job: j}
	defer func() { err = errors.Join(err, r.close()) }()
	if w.probe == nil {
		return w.timeWork(r)
	}
	if err := r.startProfile(); err != nil {
		return res, err
	}
	res.Figures, err = w.probe(w, r)
	return res, err
}

// timeWork warms w up, and then keeps it busy for the job's duration.
func (w workload) timeWork(r *rig) (res result, err error) {
	work, err := w.prepare(r)
	if err != nil {
		return res, err
	}
	if _, err := work(r.Duration / 5); err != nil {
		return res, err
	}
	r.latency = histogram{}
	runtime.GC()

	if err := r.startProfile(); err != nil {
		return res, err
	}
	before, errBefore := readMeters()
	count, err := work(r.Duration)
	after, errAfter := readMeters()
	if err := errors.Join(errBefore, err, errAfter); err != nil {
		return res, err
	}
	n := float64(count)
	cpu := float64(after.cpu-before.cpu) / n
	return result{
		Figures: []float64{cpu},
		Rate:    n / after.at.Sub(before.at).Seconds(),
		CPU:     cpu,
		Allocs:  float64(after.allocs-before.allocs) / n,
		P50:     r.latency.quantile(0.50).Seconds() * 1e6,
		P99:     r.latency.quantile(0.99).Seconds() * 1e6,
	}, nil
}

// startProfile starts a CPU profile if the job wants one. It ends when r closes,
// before the connections do.
func (r *rig) startProfile() error {
	if r.Profile == "" {
		return nil
	}
	file, err := os.Create(r.Profile)
	if err != nil {
		return err
	}
	r.closers = slices.Insert(r.closers, 0, func() error {
		pprof.StopCPUProfile()
		return file.Close()
	})
	return pprof.StartCPUProfile(file)
}

type meters struct {
	at     time.Time
	cpu    time.Duration
	allocs uint64
}

func readMeters() (meters, error) {
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	cpu, err := cpuTime()
	return meters{at: time.Now(), cpu: cpu, allocs: memory.Mallocs}, err
}
