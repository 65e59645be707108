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
	// askLine is a child's request for one batch of messages. The only other
	// line that it prints is its result, as JSON.
	askLine = "batch"
)

// A job is one measurement, which a child process makes.
type job struct {
	Workload  string
	Contender contender
	Server    endpoint
	Duration  time.Duration
	Profile   string // the file for a CPU profile, if one is wanted
}

// spawn runs j in a child, and publishes to it from this process.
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
	sendBatch := func() error { return errors.New("this workload receives no messages") }
	if w.kind == receiving {
		publisher, err := dialSocket(j.Server.Addr)
		if err != nil {
			return res, err
		}
		defer publisher.Close()
		nextBatch := w.batches()
		sendBatch = func() error { return publisher.send(nextBatch()) }
	}
	for lines := bufio.NewScanner(output); lines.Scan(); {
		if lines.Text() != askLine {
			err = json.Unmarshal(lines.Bytes(), &res)
			return res, err
		}
		if err := sendBatch(); err != nil {
			return res, fmt.Errorf("sending a batch: %w", err)
		}
	}
	return res, errors.New("the child ended without a result")
}

var askBytes = []byte(askLine + "\n")

// askParent asks the parent process to publish one batch.
func askParent() error {
	_, err := os.Stdout.Write(askBytes)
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
