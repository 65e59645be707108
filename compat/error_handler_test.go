package compat_test

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestNatsgoCallsTheErrorHandlerAsNatsGoDoes(t *testing.T) {
	t.Parallel()
	theirs, ours := onBoth(t, func(t *testing.T, module string) map[string]string { return outcomes(t, "handlers", module) })
	require.Len(t, ours, 14)
	requireAlike(t, theirs, ours, nil)
}
