package compat_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser/hawsertest"
)

// deliberate names the scenarios that differ, each with the words under which
// the migration page tells of it.
var deliberate = map[string]string{
	"publish: empty token":         "Empty token in a publish subject",
	"publish: bracket in key":      "Header keys",
	"publish: status header":       "A header field named `Status`",
	"fetch of too few bytes":       "A message too large for a pull",
	"consumer of a missing stream": "Consumer of a missing stream",
}

// outcomes runs the scenarios with their imports pointing at module.
func outcomes(t *testing.T, module, url string) map[string]string {
	sources, err := filepath.Glob("scenarios/*.go")
	require.NoError(t, err)
	args, folder := []string{"run"}, t.TempDir()
	for _, source := range sources {
		text, err := os.ReadFile(source)
		require.NoError(t, err)
		file := filepath.Join(folder, filepath.Base(source))
		require.NoError(t, os.WriteFile(file, []byte(strings.ReplaceAll(string(text), ourModule, module)), 0o600))
		args = append(args, file)
	}
	all := map[string]string{}
	for line := range strings.Lines(goCommand(t, append(args, url)...)) {
		name, outcome, _ := strings.Cut(strings.TrimSpace(line), "\t")
		all[name] = outcome
	}
	return all
}

func TestOneProgramBehavesAlikeOnBothClients(t *testing.T) {
	t.Parallel()
	url := hawsertest.NewServer(t, hawsertest.JetStream()).URL()
	theirs, ours := outcomes(t, theirModule, url), outcomes(t, ourModule, url)
	migration, err := os.ReadFile("../docs/migration.md")
	require.NoError(t, err)

	require.Len(t, ours, len(theirs))
	require.Greater(t, len(ours), 60)
	for name, want := range theirs {
		assert.NotContains(t, ours[name], "panic", name)
		if words, differs := deliberate[name]; differs {
			assert.NotEqual(t, want, ours[name], "%s no longer differs", name)
			assert.Contains(t, string(migration), "| "+words)
		} else {
			assert.Equal(t, want, ours[name], name)
		}
	}
}
