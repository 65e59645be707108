package object

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser/internal/js/api"
)

func TestTheWindowFollowsTheDelayOfAcks(t *testing.T) {
	u := &upload{store: &Store{js: &api.Client{Timeout: 5 * time.Second}}, chunkSize: 128 << 10, window: 2, leastRTT: 100 * time.Millisecond}
	for _, step := range []struct {
		took time.Duration
		want int // bytes
	}{{time.Second, 4 << 20}, {120 * time.Millisecond, 16 << 20}, {200 * time.Millisecond, 4 << 20}, {3 * time.Second, 256 << 10}} {
		for range 200 {
			u.adjustWindow(step.took)
		}
		require.Equal(t, step.want, u.window*u.chunkSize, step.took)
	}
}
