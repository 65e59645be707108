package main

import (
	"errors"
	"os"
	"runtime"
	"runtime/pprof"
	"time"
)

// A result is one measurement. A request with its reply counts as one message.
type result struct {
	Rate     float64 // messages per second
	CPU      float64 // ns per message: user and system time of the whole process
	Allocs   float64 // per message
	P50, P99 float64 // µs per request; zero for other workloads
}

// measure runs w in this process.
func measure(j job, w workload) (res result, err error) {
	r := &rig{job: j}
	defer func() { err = errors.Join(err, r.close()) }()
	work, err := w.prepare(r)
	if err != nil {
		return res, err
	}
	if _, err := work(j.Duration / 5); err != nil {
		return res, err
	}
	r.latency = histogram{}
	runtime.GC()

	if j.Profile != "" {
		file, err := os.Create(j.Profile)
		if err != nil {
			return res, err
		}
		defer file.Close()
		if err := pprof.StartCPUProfile(file); err != nil {
			return res, err
		}
		defer pprof.StopCPUProfile()
	}

	before, errBefore := readMeters()
	count, err := work(j.Duration)
	after, errAfter := readMeters()
	if err := errors.Join(errBefore, err, errAfter); err != nil {
		return res, err
	}
	n := float64(count)
	return result{
		Rate:   n / after.at.Sub(before.at).Seconds(),
		CPU:    float64(after.cpu-before.cpu) / n,
		Allocs: float64(after.allocs-before.allocs) / n,
		P50:    r.latency.quantile(0.50).Seconds() * 1e6,
		P99:    r.latency.quantile(0.99).Seconds() * 1e6,
	}, nil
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
