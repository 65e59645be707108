package roundtrip_test

import (
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/roundtrip"
	"github.com/hawser/hawser/internal/testkit"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestCountsOnlyWhatIsSerial(t *testing.T) {
	server := hawsertest.NewServer(t)
	testkit.Connect(t, server.URL()).Echo(t, "echo.*")
	link := roundtrip.NewLink(t, server.Addr())
	nc := testkit.Connect(t, link.URL())
	ask := func(subject string) {
		_, err := nc.Request(subject, nil, testkit.Patience)
		assert.NoError(t, err)
	}
	twice := func() {
		ask("echo.a")
		ask("echo.b")
	}
	for name, c := range map[string]struct {
		want int
		call func()
	}{
		"no answer awaited": {0, func() { assert.NoError(t, nc.PublishRequest("echo.a", "nobody", nil)) }},
		"one":               {1, func() { ask("echo.a") }},
		"two in series":     {2, twice},
		"two series, side by side and apart in time": {2, func() {
			var wg sync.WaitGroup
			wg.Go(twice)
			time.Sleep(3 * time.Millisecond) // longer than the first tries wait
			twice()
			wg.Wait()
		}},
	} {
		t.Run(name, func(t *testing.T) { link.Expect(t, c.want, func() func() { return c.call }) })
	}

	trips := link.Least(2, func() func() { return twice })
	require.Len(t, trips, 2)
	require.Contains(t, trips[0], "echo.a")
	require.Contains(t, trips[1], "echo.b")
}
