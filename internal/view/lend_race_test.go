//go:build race

package view

import (
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser/internal/core"
)

func TestKeptViewPanics(t *testing.T) {
	var kept *Msg
	Of(&core.Msg{Data: []byte("data")}).Lend(nil, func(m *Msg) { kept = m })
	require.Panics(t, func() { kept.Data() })
}

// A race fails the process that has it, so this runs in a child.
func TestKeptSliceIsReportedAsARace(t *testing.T) {
	const inChild = "HAWSER_KEEP_A_SLICE"
	if os.Getenv(inChild) != "" {
		for range 1000 {
			var kept []byte
			Of(&core.Msg{Data: []byte("data")}).Lend(nil, func(m *Msg) { kept = m.Data() })
			require.NotEqual(t, "data", string(kept))
		}
		return
	}
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), inChild+"=1")
	out, err := child.CombinedOutput()
	require.Error(t, err)
	require.Contains(t, string(out), "DATA RACE")
	require.Contains(t, string(out), "view.spoil")
	require.NotContains(t, string(out), "Should not be")
}
