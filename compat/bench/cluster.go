package main

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/hawser/hawser/hawsertest"
)

// startCluster returns the first of three servers, which share the stream.
func startCluster() (*server, error) {
	owner := new(clusterOwner)
	cluster := hawsertest.NewCluster(owner, 3, hawsertest.JetStream())
	if owner.err != nil {
		owner.close()
		return nil, owner.err
	}
	first := cluster.Servers()[0]
	s := &server{Server: first, endpoint: endpoint{Addr: first.Addr()}, cluster: owner}
	if err := createStream(s.endpoint, 3, 0, 0); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// clusterOwner stands in for the test that hawsertest.NewCluster expects.
type clusterOwner struct {
	testing.TB
	cleanups []func()
	err      error
}

func (o *clusterOwner) Helper()           {}
func (o *clusterOwner) Failed() bool      { return false }
func (o *clusterOwner) Cleanup(f func())  { o.cleanups = append(o.cleanups, f) }
func (o *clusterOwner) Fatal(args ...any) { o.Error(args...) }
func (o *clusterOwner) Error(args ...any) {
	o.err = errors.Join(o.err, errors.New(fmt.Sprint(args...)))
}

func (o *clusterOwner) close() {
	for _, f := range slices.Backward(o.cleanups) {
		f()
	}
}
