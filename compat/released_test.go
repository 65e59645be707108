package compat_test

import (
	"flag"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// releasedFile lists the exports that nats.go lacks. The others are held to nats.go's.
const releasedFile = "testdata/released.txt"

var record = flag.Bool("record", false, "add new exports to "+releasedFile)

func TestReleasedAPIChangesOnlyOnPurpose(t *testing.T) {
	t.Parallel()
	shorten := strings.NewReplacer(ourModule+"/", "", ourModule, "hawser")
	var exported []string
	for _, subpackage := range slices.Concat(subpackages, []string{"/encoders", "/hawsertest", "/otel"}) {
		var theirs map[string]declaration
		if slices.Contains(subpackages, subpackage) {
			theirs = declarations(t, theirModule+subpackage)
		}
		for name, d := range declarations(t, ourModule+subpackage) {
			if _, shared := theirs[name]; !shared {
				line := fmt.Sprintf("%s.%s %s %s", path.Base(ourModule+subpackage), name, d.shape, d.value)
				exported = append(exported, strings.Join(strings.Fields(shorten.Replace(line)), " "))
			}
		}
	}
	slices.Sort(exported)

	text, err := os.ReadFile(releasedFile)
	require.NoError(t, err)
	released := strings.FieldsFunc(string(text), func(c rune) bool { return c == '\r' || c == '\n' })
	require.Empty(t, without(released, exported), "these exports are gone or changed; if that is meant, delete their lines")
	if *record {
		require.NoError(t, os.WriteFile(releasedFile, []byte(strings.Join(exported, "\n")+"\n"), 0o600))
		return
	}
	assert.Empty(t, without(exported, released), "if these are meant to be exported, run this test with -record")
}

func without(all, some []string) []string {
	return slices.DeleteFunc(slices.Clone(all), func(line string) bool { return slices.Contains(some, line) })
}
