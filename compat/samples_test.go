package compat_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser/hawsertest"
)

func TestPackageBenchReportsAlikeOnBothClients(t *testing.T) {
	t.Parallel()
	theirs, ours := onBoth(t, func(t *testing.T, module string) map[string]string {
		return outcomes(t, "samples", module, hawsertest.NewServer(t).URL())
	})
	require.Greater(t, len(ours), 100)
	requireAlike(t, theirs, ours, nil)
}
