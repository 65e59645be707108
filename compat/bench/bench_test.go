package main

import (
	"context"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) {
	// Children come through here too, so they see the same small workloads.
	for i := range workloads {
		w := &workloads[i]
		w.subjects /= 100
		w.connections /= 10
		w.messages /= 32
		w.calm /= 1000
		w.pause /= 100
		w.entries /= 10
	}
	runJobIfChild()
	goleak.VerifyTestMain(m)
}

func TestEveryWorkloadRuns(t *testing.T) {
	t.Setenv("GORACE", "atexit_sleep_ms=0") // or each child lingers for a second
	var out strings.Builder
	s := settings{rounds: 1, duration: 5 * time.Millisecond}
	require.NoError(t, run(s, &out, io.Discard))
	for _, w := range slices.Concat(throughputs, ordinaryRates, farLinks) {
		require.Regexp(t, `\| `+w.title+` \| [1-9]\d* / [1-9]\d* \|`, out.String())
	}
	require.Contains(t, out.String(), "A far link delays by 2ms each way")
	for _, w := range costs {
		for _, figure := range w.figures {
			require.Regexp(t, `\| `+w.title+": "+figure+` \| -?\d+ \| -?\d+ \|`, out.String())
		}
	}

	s.workloads, s.profileDir = "^(req|subscribe-10k)$", t.TempDir()
	require.NoError(t, run(s, io.Discard, io.Discard))
	require.FileExists(t, filepath.Join(s.profileDir, "req.pprof"))
	require.FileExists(t, filepath.Join(s.profileDir, "subscribe-10k.pprof"))
}

func TestBadSettings(t *testing.T) {
	require.ErrorContains(t, run(settings{workloads: "none"}, nil, nil), "matches none of: pub,")
	require.ErrorContains(t, run(settings{duration: time.Second}, nil, nil), "-rounds")
	require.ErrorContains(t, run(settings{rounds: 1}, nil, nil), "-duration")
}

func TestShortCountFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		batches := make(chan struct{}, 1)
		batches <- struct{}{}
		_, err := askFor(time.Second, time.Minute, func() error { return nil }, batches)
		require.EqualError(t, err, "short count: only 1 of 9 batches arrived whole")
	})
}

func TestGapFails(t *testing.T) {
	reader := func(_ context.Context, handle func([]byte)) (func() error, error) {
		for _, n := range []int{1, 2, 4} {
			handle(numbered(n, 128))
		}
		return func() error { return nil }, nil
	}
	require.NoError(t, replay(reader, 2, 128))
	require.EqualError(t, replay(reader, 4, 128), "gap: message 3 is missing or damaged")
}

func TestBatchesTakeSubjectsInTurn(t *testing.T) {
	w := workload{size: 1, subjects: 5000}
	next := w.batches()
	require.Equal(t, w.frames(3*batchMsgs), slices.Concat(next(), next(), next()))
}

func TestCellsHoldMediansAndRatios(t *testing.T) {
	r := row{title: "w", results: map[contender][]result{
		hawserClient: {{Rate: 900, CPU: 10}, {Rate: 100, CPU: 90}, {Rate: 300, CPU: 20}},
		natsClient:   {{Rate: 100, CPU: 50, Allocs: 2}, {Rate: 200, CPU: 90, Allocs: 4}, {Rate: 150, CPU: 60, Allocs: 3}},
		bareSocket:   {{Rate: 1000, CPU: 10}},
	}}
	require.Equal(t, []string{"w", "300 / 150", "2.00 (1.25–5.50)", "1000, 10", "20 / 60", "3.00 (2.00–4.00)", "0.00 / 3.00", "", ""}, r.cells())
}

func TestFigureCellsHoldMediansAndRatios(t *testing.T) {
	r := row{title: "w", figures: []string{"bytes", "goroutines"}, results: map[contender][]result{
		hawserClient: {{Figures: []float64{10, 0}}, {Figures: []float64{30, 0}}},
		natsClient:   {{Figures: []float64{80, 7}}},
	}}
	require.Equal(t, []string{"w: bytes", "20", "80", "4.00"}, r.figureCells(0))
	require.Equal(t, []string{"w: goroutines", "0", "7", ""}, r.figureCells(1))
}

func TestQuantiles(t *testing.T) {
	h := new(histogram)
	require.Zero(t, h.quantile(0.5))
	for i := range 1000 {
		h.add(time.Duration(i+1) * time.Microsecond)
	}
	require.InEpsilon(t, 500*time.Microsecond, h.quantile(0.50), 0.01)
	require.InEpsilon(t, 990*time.Microsecond, h.quantile(0.99), 0.01)
}
