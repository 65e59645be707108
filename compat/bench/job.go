package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"slices"
	"time"
)

const (
	// jobVariable holds the job, as JSON, in the environment of a child.
	jobVariable = "HAWSER_BENCH_JOB"
	// feedLine is a child's request for one batch of messages. The only other
	// line that it prints is its result, as JSON.
	feedLine = "feed"
)

// A job is one measurement, which a child process makes.
type job struct {
	Workload  string
	Contender contender
	Server    endpoint
	Duration  time.Duration
	Profile   string // the file for a CPU profile, if one is wanted
}

// spawn runs j in a child, and feeds it from this process.
func (j job) spawn(w workload) (res result, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("%s with %s: %w", j.Workload, j.Contender, err)
		}
	}()
	self, err := os.Executable()
	if err != nil {
		return res, err
	}
	spec, err := json.Marshal(j)
	if err != nil {
		return res, err
	}
	ctx, kill := context.WithTimeout(context.Background(), 2*j.Duration+time.Minute)
	defer kill()
	child := exec.CommandContext(ctx, self)
	child.Env = append(os.Environ(), jobVariable+"="+string(spec))
	child.Stderr = os.Stderr
	output, err := child.StdoutPipe()
	if err != nil {
		return res, err
	}
	if err := child.Start(); err != nil {
		return res, err
	}
	if res, err = j.serve(w, output); err != nil {
		kill()
	}
	return res, errors.Join(err, child.Wait())
}

// serve reads a child's output up to its result.
func (j job) serve(w workload, output io.Reader) (res result, err error) {
	feed := func() error { return errors.New("this workload is not fed") }
	if w.kind == receiving {
		feeder, err := dialSocket(j.Server.Addr)
		if err != nil {
			return res, err
		}
		defer feeder.Close()
		nextBatch := w.batches()
		feed = func() error { return feeder.send(nextBatch()) }
	}
	for lines := bufio.NewScanner(output); lines.Scan(); {
		if lines.Text() != feedLine {
			err = json.Unmarshal(lines.Bytes(), &res)
			return res, err
		}
		if err := feed(); err != nil {
			return res, fmt.Errorf("feeding: %w", err)
		}
	}
	return res, errors.New("the child ended without a result")
}

var feedRequest = []byte(feedLine + "\n")

// askParent asks the parent process to publish one batch.
func askParent() error {
	_, err := os.Stdout.Write(feedRequest)
	return err
}

// runJobIfChild does not return in a child.
func runJobIfChild() {
	spec, ok := os.LookupEnv(jobVariable)
	if !ok {
		return
	}
	if err := runJob(spec); err != nil {
		log.Fatal(err)
	}
	os.Exit(0)
}

func runJob(spec string) error {
	var j job
	if err := json.Unmarshal([]byte(spec), &j); err != nil {
		return err
	}
	i := slices.IndexFunc(workloads, func(w workload) bool { return w.name == j.Workload })
	if i < 0 {
		return fmt.Errorf("no workload is named %q", j.Workload)
	}
	res, err := measure(j, workloads[i])
	if err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(res)
}
