package main

import (
	"fmt"
	"io"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
)

// A row holds all rounds of one workload.
type row struct {
	title         string
	serverVersion string
	results       map[contender][]result
}

const tableHead = `| Workload | Messages/s | Ratio | Bare socket, messages/s | CPU ns/message | Ratio | Allocs/message | p50 µs | p99 µs |
|---|--:|--:|--:|--:|--:|--:|--:|--:|
`

func report(out io.Writer, s settings, rows []row) error {
	text := tableHead
	for _, r := range rows {
		text += "| " + strings.Join(r.cells(), " | ") + " |\n"
	}
	_, err := fmt.Fprintf(out, `%s
Each pair is Hawser / nats.go, as medians of %d × %v. A ratio above 1 favors Hawser. Payloads have 128 B unless stated.
nats.go %s, nats-server %s, %s, %s/%s, %d CPUs.
`, text, s.rounds, s.duration, natsVersion(), rows[0].serverVersion, runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.NumCPU())
	return err
}

func (r row) cells() []string {
	ours, theirs := medians(r.results[hawserClient]), medians(r.results[natsClient])
	limit, p50, p99 := "", "", ""
	if results := r.results[bareSocket]; results != nil {
		limit = fmt.Sprintf("%.0f", medians(results).Rate)
	}
	if ours.P50 > 0 {
		p50, p99 = pair(0, ours.P50, theirs.P50), pair(0, ours.P99, theirs.P99)
	}
	return []string{
		r.title,
		pair(0, ours.Rate, theirs.Rate), fmt.Sprintf("%.2f", ours.Rate/theirs.Rate), limit,
		pair(0, ours.CPU, theirs.CPU), fmt.Sprintf("%.2f", theirs.CPU/ours.CPU),
		pair(2, ours.Allocs, theirs.Allocs), p50, p99,
	}
}

func pair(decimals int, ours, theirs float64) string {
	return fmt.Sprintf("%.*f / %.*f", decimals, ours, decimals, theirs)
}

// medians takes the median of each figure by itself.
func medians(results []result) result {
	median := func(figure func(result) float64) float64 {
		var values []float64
		for _, r := range results {
			values = append(values, figure(r))
		}
		slices.Sort(values)
		return (values[(len(values)-1)/2] + values[len(values)/2]) / 2
	}
	return result{
		Rate:   median(func(r result) float64 { return r.Rate }),
		CPU:    median(func(r result) float64 { return r.CPU }),
		Allocs: median(func(r result) float64 { return r.Allocs }),
		P50:    median(func(r result) float64 { return r.P50 }),
		P99:    median(func(r result) float64 { return r.P99 }),
	}
}

// natsVersion returns the release of nats.go that this program was built with.
func natsVersion() string {
	if build, ok := debug.ReadBuildInfo(); ok {
		for _, module := range build.Deps {
			if module.Path == "github.com/nats-io/nats.go" {
				return module.Version
			}
		}
	}
	return "of unknown version"
}
