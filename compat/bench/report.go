package main

import (
	"fmt"
	"io"
	"math"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"time"
)

// A row holds all rounds of one workload.
type row struct {
	title         string
	figures       []string
	serverVersion string
	roundTrip     time.Duration // of its far link, if it has one
	results       map[contender][]result
}

const throughputHead = `| Workload | Messages/s | Ratio | Bare socket: messages/s, CPU | CPU ns/message | Ratio | Allocs/message | p50 µs | p99 µs |
|---|--:|--:|--:|--:|--:|--:|--:|--:|
`

const costHead = `| Measurement | Hawser | nats.go | Ratio |
|---|--:|--:|--:|
`

func report(out io.Writer, s settings, rows []row) error {
	var throughput, cost [][]string
	for _, r := range rows {
		if r.figures == nil {
			throughput = append(throughput, r.cells())
		}
		for i := range r.figures {
			cost = append(cost, r.figureCells(i))
		}
	}
	text := table(throughputHead, throughput) + table(costHead, cost)
	_, err := fmt.Fprintf(out, `%sFigures are medians of %d × %v, and each pair is Hawser / nats.go. A ratio above 1 favours Hawser.
In brackets are the quartiles of the rounds' ratios. Payloads have 128 B unless stated.
Memory is heap in use plus stacks, after garbage collection.
nats.go %s, nats-server %s, %s, %s/%s, %d CPUs.
%s`, text, s.rounds, s.duration, natsVersion(), rows[0].serverVersion, runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.NumCPU(), farNote(rows))
	return err
}

// farNote gives the round trips that were measured, if any row has a far link.
func farNote(rows []row) string {
	var ms []float64
	for _, r := range rows {
		if r.roundTrip > 0 {
			ms = append(ms, r.roundTrip.Seconds()*1e3)
		}
	}
	if len(ms) == 0 {
		return ""
	}
	return fmt.Sprintf("A far link delays by %v each way, and a PING across it took %.2f to %.2f ms.\n", oneWay, slices.Min(ms), slices.Max(ms))
}

// table returns nothing for no lines.
func table(head string, lines [][]string) string {
	if len(lines) == 0 {
		return ""
	}
	for _, cells := range lines {
		head += "| " + strings.Join(cells, " | ") + " |\n"
	}
	return head + "\n"
}

func (r row) figureCells(i int) []string {
	figure := func(res result) float64 { return res.Figures[i] }
	ours, theirs := median(r.results[hawserClient], figure), median(r.results[natsClient], figure)
	ratio := ""
	if ours > 0 && theirs > 0 {
		ratio = fmt.Sprintf("%.2f", theirs/ours)
	}
	return []string{r.title + ": " + r.figures[i], fmt.Sprintf("%.0f", ours), fmt.Sprintf("%.0f", theirs), ratio}
}

func (r row) cells() []string {
	ours, theirs := medians(r.results[hawserClient]), medians(r.results[natsClient])
	limit, p50, p99 := "", "", ""
	if results := r.results[bareSocket]; results != nil {
		limit = fmt.Sprintf("%.0f, %.0f", medians(results).Rate, medians(results).CPU)
	}
	if ours.P50 > 0 {
		p50, p99 = pair(0, ours.P50, theirs.P50), pair(0, ours.P99, theirs.P99)
	}
	return []string{
		r.title,
		pair(0, ours.Rate, theirs.Rate), r.ratio(func(ours, theirs result) float64 { return ours.Rate / theirs.Rate }), limit,
		pair(0, ours.CPU, theirs.CPU), r.ratio(func(ours, theirs result) float64 { return theirs.CPU / ours.CPU }),
		pair(2, ours.Allocs, theirs.Allocs), p50, p99,
	}
}

// ratio compares the clients round by round, and gives the median and the quartiles.
func (r row) ratio(of func(ours, theirs result) float64) string {
	var ratios []float64
	for i, ours := range r.results[hawserClient] {
		ratios = append(ratios, of(ours, r.results[natsClient][i]))
	}
	slices.Sort(ratios)
	return fmt.Sprintf("%.2f (%.2f–%.2f)", quantile(ratios, 0.5), quantile(ratios, 0.25), quantile(ratios, 0.75))
}

// quantile interpolates between sorted values.
func quantile(sorted []float64, q float64) float64 {
	whole, part := math.Modf(q * float64(len(sorted)-1))
	below, above := sorted[int(whole)], sorted[min(int(whole)+1, len(sorted)-1)]
	return below + part*(above-below)
}

func pair(decimals int, ours, theirs float64) string {
	return fmt.Sprintf("%.*f / %.*f", decimals, ours, decimals, theirs)
}

// medians takes the median of each figure by itself.
func medians(results []result) result {
	return result{
		Rate:   median(results, func(r result) float64 { return r.Rate }),
		CPU:    median(results, func(r result) float64 { return r.CPU }),
		Allocs: median(results, func(r result) float64 { return r.Allocs }),
		P50:    median(results, func(r result) float64 { return r.P50 }),
		P99:    median(results, func(r result) float64 { return r.P99 }),
	}
}

func median(results []result, figure func(result) float64) float64 {
	var values []float64
	for _, r := range results {
		values = append(values, figure(r))
	}
	slices.Sort(values)
	return quantile(values, 0.5)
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
