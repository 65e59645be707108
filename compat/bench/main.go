// Bench measures Hawser beside nats.go, and prints two Markdown tables: one of
// throughput, and one of memory and of cost at scale.
//
//	go run ./bench [-workloads regexp] [-rounds n] [-duration d] [-cpuprofile folder]
//
// Both clients use their default options and the same real server. Each
// measurement has a process of its own, and a timed one warms up for a fifth of
// the duration. Within a round the clients take turns, and the order is reversed
// from round to round. A drop, a gap or a short count fails the run.
//
// The workloads named far-* run across a link with a round trip of 4 ms, and those
// named rate-* at ordinary rates. A duration of 500ms is enough for both.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"
)

// maxDuration keeps a measurement shorter than the server's patience with a
// bare socket, which answers no PING while it writes.
const maxDuration = time.Minute

type settings struct {
	workloads  string
	rounds     int
	duration   time.Duration
	profileDir string
}

func main() {
	runJobIfChild()
	var s settings
	flag.StringVar(&s.workloads, "workloads", "", "run only those that match this `regexp`, of: "+workloadNames())
	flag.IntVar(&s.rounds, "rounds", 5, "measurements of each client for each workload")
	flag.DurationVar(&s.duration, "duration", time.Second, "length of one timed measurement")
	flag.StringVar(&s.profileDir, "cpuprofile", "", "profile Hawser in one more run, which is not counted, into `folder`/WORKLOAD.pprof")
	flag.Parse()
	log.SetFlags(0)
	if flag.NArg() > 0 {
		log.Fatalf("unexpected argument %q; choose workloads with -workloads", flag.Arg(0))
	}
	if err := run(s, os.Stdout, os.Stderr); err != nil {
		log.Fatal(err)
	}
}

func run(s settings, out, progress io.Writer) error {
	chosen, err := choose(s.workloads)
	switch {
	case err != nil:
		return err
	case s.rounds < 1:
		return errors.New("-rounds must be at least 1")
	case s.duration <= 0 || s.duration > maxDuration:
		return fmt.Errorf("-duration must be above 0 and at most %v", maxDuration)
	}
	if s.profileDir != "" {
		if err := os.MkdirAll(s.profileDir, 0o755); err != nil {
			return err
		}
	}

	var rows []row
	for _, w := range chosen {
		fmt.Fprintln(progress, "measuring", w.title)
		r, err := compare(w, s)
		if err != nil {
			return err
		}
		rows = append(rows, r)
	}
	return report(out, s, rows)
}

// compare runs all rounds of one workload, on a server of its own.
func compare(w workload, s settings) (row, error) {
	server, err := w.startServer(s.duration)
	if err != nil {
		return row{}, fmt.Errorf("%s: %w", w.name, err)
	}
	defer server.Close()
	r := row{title: w.title, figures: w.figures, serverVersion: server.Version(), roundTrip: server.roundTrip, results: map[contender][]result{}}
	order := []contender{hawserClient, natsClient}
	if w.kind == publishing {
		order = append(order, bareSocket)
	}
	j := job{Workload: w.name, Server: server.endpoint, Duration: s.duration}
	for range s.rounds {
		for _, j.Contender = range order {
			res, err := j.spawn(w)
			if err != nil {
				return r, err
			}
			r.results[j.Contender] = append(r.results[j.Contender], res)
		}
		slices.Reverse(order)
	}
	if s.profileDir == "" {
		return r, nil
	}
	j.Contender, j.Profile = hawserClient, filepath.Join(s.profileDir, w.name+".pprof")
	_, err = j.spawn(w)
	return r, err
}

func choose(pattern string) ([]workload, error) {
	re, err := regexp.Compile(pattern)
	if err != nil {
		return nil, fmt.Errorf("-workloads: %w", err)
	}
	chosen := slices.DeleteFunc(slices.Clone(workloads), func(w workload) bool { return !re.MatchString(w.name) })
	if len(chosen) == 0 {
		return nil, fmt.Errorf("-workloads %q matches none of: %s", pattern, workloadNames())
	}
	return chosen, nil
}

func workloadNames() string {
	var names []string
	for _, w := range workloads {
		names = append(names, w.name)
	}
	return strings.Join(names, ", ")
}
