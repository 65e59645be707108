package ordered

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestCatchUp(t *testing.T) {
	type step struct{ seq, pending uint64 }
	var outrun []step
	for i := range uint64(3 * maxLaps) {
		outrun = append(outrun, step{4 + 2*i, 3})
	}
	// The stream ends at 3, with three messages pending. Only the last step ends the wait.
	for name, c := range map[string]struct {
		steps []step
		want  Progress // Behind for an end that is in doubt
	}{
		"quiet":                           {[]step{{1, 2}, {2, 1}, {3, 0}}, CaughtUp},
		"pending never falls to zero":     {[]step{{1, 5}, {2, 6}, {3, 7}}, CaughtUp},
		"replaced before its turn":        {[]step{{1, 2}, {2, 2}, {4, 1}, {5, 0}}, Behind},
		"pending runs low":                {[]step{{1, 2}, {2, 0}}, Behind},
		"replaced, and writers stay busy": {[]step{{1, 2}, {2, 2}, {4, 2}, {5, 9}, {6, 9}}, Behind},
		"replaced in every lap":           {outrun, Outrun},
	} {
		t.Run(name, func(t *testing.T) {
			var up catchUp
			up.opened(Consumer{Delivered: 1, Pending: 2}, &Stream{Last: 3}, &Stream{Last: 3})
			for _, s := range c.steps {
				require.True(t, up.progress == Behind && !up.inDoubt, "before %d", s.seq)
				up.delivered(Delivery{StreamSeq: s.seq, Pending: s.pending})
			}
			require.Equal(t, c.want, up.progress)
			require.Equal(t, c.want == Behind, up.inDoubt)
			up.opened(Consumer{}, nil, nil)
			require.Equal(t, max(c.want, CaughtUp), up.progress, "after a consumer with nothing to deliver")
		})
	}
}
