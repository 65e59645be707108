package test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const module = "github.com/hawser/hawser"

// A package may import only those of a lower layer. The rest of internal is below them all.
var layers = map[string]int{
	"internal/js/api": 1, "internal/js/ordered": 2, "internal/js/consume": 3, "internal/js/publish": 3,
	"internal/js/watch": 4, "internal/js/follow": 4, "internal/js/work": 4, "internal/js/timer": 4, "internal/js/kv": 5, "internal/js/object": 5, "internal/js/group": 6, "internal/js/cache": 6, "": 6, "jetstream": 7, "micro": 7,
}

func TestImportsRunOneWay(t *testing.T) {
	list := exec.CommandContext(t.Context(), "go", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, ".", "./jetstream", "./micro", "./internal/...")
	list.Dir = ".."
	listed, err := list.Output()
	require.NoError(t, err)
	inModule := func(path string) (string, bool) {
		rest, ours := strings.CutPrefix(path, module)
		return strings.TrimPrefix(rest, "/"), ours
	}
	found := 0
	for line := range strings.Lines(string(listed)) {
		paths := strings.Fields(line)
		from, _ := inModule(paths[0])
		if from == "internal/testkit" { // only tests import it
			continue
		}
		if layers[from] > 0 {
			found++
		} else {
			require.NotContains(t, from, "internal/js/", "give it a layer")
		}
		for _, path := range paths[1:] {
			if to, ours := inModule(path); ours && layers[to] > 0 {
				require.Less(t, layers[to], layers[from], "%q imports %q", from, to)
			}
		}
	}
	require.Equal(t, len(layers), found)
}

func TestFacesSpellNoAPISubject(t *testing.T) {
	apiSubject := regexp.MustCompile(`"[^"\s]*(\$JS\.|\$KV\.|\$O\.|STREAM\.|CONSUMER\.|DIRECT\.)`)
	files := append(must(filepath.Glob("../*.go")), must(filepath.Glob("../jetstream/*.go"))...)
	require.NotEmpty(t, files)
	for _, file := range files {
		if !strings.HasSuffix(file, "_test.go") {
			require.Empty(t, apiSubject.Find(must(os.ReadFile(file))), file)
		}
	}
}
