package api

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestLevelOfVersion(t *testing.T) {
	for version, want := range map[string]int{"": 0, "2.10.27": 0, "2.11.0-RC.1": 1, "2.12.5": 2, "2.15.3": 4, "3.0.0": 4} {
		require.Equal(t, want, levelOfVersion(version), version)
	}
}
