//go:build unix

package main

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser/hawsertest"
)

// maxOrders is well within the shop's supply.
const maxOrders = 4000

// A deployment is two of each service, with customers who keep ordering.
type deployment struct {
	*world
	services [4]atomic.Pointer[process] // the APIs come first
	ordered  atomic.Int64
	refused  atomic.Int64 // requests that had to be repeated
}

var roles = [...]string{"api", "api", "worker", "worker"}

// order places orders until ctx ends, and sees each one through.
func (d *deployment) order(ctx context.Context) {
	for ctx.Err() == nil && d.ordered.Load() < maxOrders {
		n := int(d.ordered.Add(1))
		order := sampleOrder(n)
		attempts, cancel := context.WithTimeout(d.ctx, patience)
		err := retry(attempts, func() error {
			n++
			err := post(attempts, d.services[n%2].Load().url, order)
			if err != nil {
				d.refused.Add(1)
			}
			return err
		})
		cancel()
		if d.ctx.Err() == nil {
			assert.NoError(d.t, err, order)
		}
		time.Sleep(d.pace())
	}
}

// pace slows the customers down while the shop is behind, or on a slow machine it would cancel every order.
func (d *deployment) pace() time.Duration {
	var open int
	err := d.db.QueryRowContext(d.ctx, `SELECT COUNT(*) FROM orders WHERE status = $1`, placed).Scan(&open)
	if err != nil || open > 30 {
		return time.Second
	}
	return 50 * time.Millisecond
}

// awaitMore returns once more orders have reached a status.
func (d *deployment) awaitMore(status Status) {
	d.t.Helper()
	want := d.count(status) + 20
	d.await("more orders are "+string(status), func() error {
		if got := d.count(status); got < want {
			return fmt.Errorf("%d of %d are", got, want)
		}
		return nil
	})
}

func (d *deployment) crashEach() {
	for i, role := range roles {
		d.services[i].Load().kill()
		d.services[i].Store(d.start(role))
		d.awaitMore(paid)
	}
}

func (d *deployment) deploy() {
	for i, role := range roles {
		d.stop(d.services[i].Swap(d.start(role)))
	}
	d.awaitMore(paid)
}

func (d *deployment) killLeader(cluster *hawsertest.Cluster) {
	var leader *hawsertest.Server
	d.await("the stream names its leader", func() error {
		stream, err := d.js.Stream(d.ctx, "ORDERS")
		if err != nil {
			return err
		}
		leader = cluster.Server(stream.CachedInfo().Cluster.Leader)
		if leader == nil {
			return errors.New("it has none")
		}
		return nil
	})
	require.NoError(d.t, leader.Kill())
	d.awaitMore(paid)
	require.NoError(d.t, leader.Restart())
	require.NoError(d.t, cluster.WaitReady())
}

func (d *deployment) interruptDatabase() {
	restore := d.database.interrupt()
	want := d.refused.Load() + 9
	d.await("requests have failed for a while", func() error {
		if d.refused.Load() < want {
			return errors.New("not yet")
		}
		return nil
	})
	restore()
	d.awaitMore(paid)
}

func TestNothingIsLostDoubledOrOutOfOrderThroughFaults(t *testing.T) {
	cluster := hawsertest.NewCluster(t, 3, hawsertest.JetStream())
	d := &deployment{world: newWorld(t, cluster.URL(), "3")}
	d.set(paySeconds, 10)
	d.set(creditCents, 100_000_000)
	for i, role := range roles {
		d.services[i].Store(d.start(role))
	}
	var customers sync.WaitGroup
	open, closeShop := context.WithCancel(d.ctx)
	t.Cleanup(customers.Wait)
	for range 3 {
		customers.Go(func() { d.order(open) })
	}

	d.awaitMore(paid)
	d.crashEach()
	d.deploy()
	d.killLeader(cluster)
	d.interruptDatabase()
	d.set(creditCents, 0)
	d.awaitMore(cancelled)
	closeShop()
	customers.Wait()

	summary := d.awaitAudit()
	t.Logf("%d requests were repeated. %s", d.refused.Load(), summary)
	require.Contains(t, summary, " 0 dead letters")
	require.EqualValues(t, d.ordered.Load(), d.count(paid)+d.count(cancelled))
	for i := range d.services {
		d.stop(d.services[i].Load())
	}
}
