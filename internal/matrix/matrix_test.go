// Package matrix_test runs every way to read and to publish against every kind of
// stream, under several conditions, and judges each run by one oracle.
//
// To extend it, add a row to a table: streams, readers, publishers,
// readConditions or publishConditions.
package matrix_test

import (
	"flag"
	"maps"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/hawser/hawser/internal/testkit"
)

var (
	all      = flag.Bool("all", false, "run every cell, and not a pairwise sample")
	seed     = flag.Uint64("seed", 1, "seed of the sample, and of the messages of each cell")
	patience = flag.Duration("patience", testkit.Patience, "bound of each wait; only a failing cell lasts that long")
)

// parallel is how many cells of a lane run at once. A cell mostly waits, so it is well above the number of cores.
var parallel = min(16*runtime.GOMAXPROCS(0), 64)

// regressions are in every sample. Each has shown a fault that no pair of values is enough for.
var regressions = []string{
	"read/MaxMsgs/SubscribeOrdered/slowHandler/R1/unfiltered",
	"read/MaxMsgs/SubscribeOrdered/slowHandler/R1/filtered",
	"read/onePerSubject/Follow.CatchUp/slowHandler/R1/unfiltered",
	"read/interest/Follow.CatchUp/restart/R1/unfiltered",
	"read/interest/SubscribeOrdered/outage/R1/filtered",
	"read/recreated/FollowPastGaps.WaitFor/steady/R1/unfiltered",
	"publish/limits/Put/steady/R3",
	"publish/fullAccount/PublishBatch/steady/R1",
}

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestMatrix(t *testing.T) {
	t.Setenv("GOGC", "400") // for the servers, which have few messages and much garbage
	sites := []*site{newSite(t, 1), newSite(t, 3)}
	cells := slices.Concat(choose(readCells(sites)), choose(publishCells(sites)))
	for _, name := range regressions {
		if strings.Contains(name, "/PublishBatch/") && !sites[0].supports("2.12") {
			continue // the server has no batches
		}
		require.True(t, slices.ContainsFunc(cells, func(c cell) bool { return c.name() == name }), "there is no cell %s", name)
	}

	var failures testkit.Log[faultKind]
	var lanes sync.WaitGroup
	// Cells that wait for seconds have a lane of their own, so that they leave no core idle.
	for _, slow := range []bool{true, false} {
		next := make(chan int, len(cells))
		for id, c := range cells {
			if c.stream.takesSeconds() == slow {
				next <- id
			}
		}
		close(next)
		// Not t.Parallel, which would run only one cell for each core.
		for range parallel {
			lanes.Go(func() {
				for id := range next {
					t.Run(cells[id].name(), func(t *testing.T) { newTrial(t, cells[id], id, &failures).run() })
				}
			})
		}
	}
	lanes.Go(func() { runTimers(t, sites, len(cells)) })
	lanes.Wait()

	counts := map[faultKind]int{}
	for _, kind := range failures.All() {
		counts[kind]++
	}
	t.Logf("%d cells with -seed %d", len(cells), *seed)
	for _, kind := range slices.Sorted(maps.Keys(counts)) {
		t.Logf("%d with %s", counts[kind], kind)
	}
}

// A cell is one combination of the tables' rows.
type cell struct {
	site      *site
	stream    *stream
	reader    *reader
	filtered  bool
	publisher *publisher // nil where the reader is under test
	condition *condition
}

func readCells(sites []*site) (cells []cell) {
	for _, base := range streamCells(sites) {
		for _, r := range readers {
			for _, cond := range readConditions {
				for _, filtered := range []bool{false, true} {
					c := base
					c.reader = r
					c.condition = cond
					c.filtered = filtered
					cells = append(cells, c)
				}
			}
		}
	}
	return cells
}

func publishCells(sites []*site) (cells []cell) {
	for _, base := range streamCells(sites) {
		for _, p := range publishers {
			for _, cond := range publishConditions {
				c := base
				c.reader = witness
				c.publisher = p
				c.condition = cond
				cells = append(cells, c)
			}
		}
	}
	return cells
}

func streamCells(sites []*site) (cells []cell) {
	for _, s := range streams {
		for _, site := range sites {
			cells = append(cells, cell{site: site, stream: s})
		}
	}
	return cells
}

// choose returns the cells to run.
func choose(cells []cell) []cell {
	cells = slices.DeleteFunc(cells, func(c cell) bool { return !c.exists() })
	if *all {
		return shuffled(cells, *seed) // which mixes busy cells with waiting ones
	}
	sample := pairwise(cells, cell.labels, *seed)
	for _, c := range cells {
		if slices.Contains(regressions, c.name()) && !slices.Contains(sample, c) {
			sample = append(sample, c)
		}
	}
	return sample
}

// exists reports whether the combination can be set up, and the server can get it right.
func (c cell) exists() bool {
	switch {
	case !c.site.supports(c.stream.since):
		return false
	case c.usesBucket() && !c.stream.canBeBucket:
		return false
	case c.reader.needs != nil && c.stream.smallQuota:
		return false // a full account stores no letter or lease either
	case c.condition.suits != nil && !c.condition.suits(c):
		return false
	case c.condition.endsLink && (c.reader.pushed || c.reader.family == durable && c.stream.config.AllowRollup):
		// An older server permanently drops a delivery that finds no subscriber, if it is pushed or a rollup follows.
		return c.site.supports("2.12")
	case c.publisher != nil:
		// A mirror or a sourced stream takes no publishes.
		return c.site.supports(c.publisher.since) && c.stream.copies == notCopied
	}
	return true
}

func (c cell) usesBucket() bool {
	return c.reader.family == watcher || c.publisher != nil && c.publisher.needsBucket
}

// labels returns the cell's value in each dimension.
func (c cell) labels() []string {
	if c.publisher != nil {
		return []string{"publish", c.stream.name, c.publisher.name, c.condition.name, c.site.name()}
	}
	filter := "unfiltered"
	if c.filtered {
		filter = "filtered"
	}
	return []string{"read", c.stream.name, c.reader.name, c.condition.name, c.site.name(), filter}
}

func (c cell) name() string {
	return strings.Join(c.labels(), "/")
}
