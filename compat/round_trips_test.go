package compat_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser/internal/roundtrip"
)

// roundTripTests checks Hawser's column of its table.
const roundTripTests = "../test/roundtrips"

func TestRoundTripsOfNatsGoAreThoseOfTheTable(t *testing.T) {
	t.Parallel()
	sources, err := filepath.Glob(roundTripTests + "/shared_*_test.go")
	require.NoError(t, err)
	require.NotEmpty(t, sources)
	toNatsGo := strings.NewReplacer(ourModule+`"`, theirModule+`"`, ourModule+`/jetstream"`, theirModule+`/jetstream"`)

	// The copies import an internal package, so an overlay has them seem to be in this module.
	here, err := os.Getwd()
	require.NoError(t, err)
	folder := t.TempDir()
	copies := map[string]string{}
	for _, source := range sources {
		file := filepath.Join(folder, filepath.Base(source))
		require.NoError(t, os.WriteFile(file, []byte(toNatsGo.Replace(readPage(t, source))), 0o600))
		copies[filepath.Join(here, "roundtrips", filepath.Base(source))] = file
	}
	overlay, err := json.Marshal(map[string]map[string]string{"Replace": copies})
	require.NoError(t, err)
	overlayFile, binary := filepath.Join(folder, "overlay.json"), filepath.Join(folder, "roundtrips.exe")
	require.NoError(t, os.WriteFile(overlayFile, overlay, 0o600))
	goCommand(t, "test", "-overlay", overlayFile, "-vet=off", "-c", "-o", binary, "./roundtrips")

	run := exec.CommandContext(t.Context(), binary)
	run.Dir = roundTripTests
	printed, err := run.CombinedOutput()
	require.NoError(t, err, "%s", printed)
}

var (
	// excuseRow has the calls, the round trips on Hawser and on nats.go, and the guarantee.
	excuseRow = regexp.MustCompile("(?m)^\\| (`.*`) \\| (\\d+) \\| (\\d+) \\| (\\S.*) \\|$")
	quoted    = regexp.MustCompile("`([^`]+)`")
)

func TestDocsNameTheGuaranteeOfEachExtraRoundTrip(t *testing.T) {
	t.Parallel()
	_, section, found := strings.Cut(readPage(t, "../docs/performance.md"), "\n## Round trips\n")
	require.True(t, found)
	section, _, _ = strings.Cut(section, "\n## ")
	excused := map[string]roundtrip.Row{}
	for _, fields := range excuseRow.FindAllStringSubmatch(section, -1) {
		var row roundtrip.Row
		row.Hawser, _ = strconv.Atoi(fields[2])
		row.NatsGo, _ = strconv.Atoi(fields[3])
		for _, name := range quoted.FindAllStringSubmatch(fields[1], -1) {
			excused[name[1]] = row
		}
	}

	// The page leaves out which API a call belongs to.
	used := map[string]bool{}
	for name, row := range roundtrip.ReadTable(t, roundTripTests+"/table.txt") {
		if row.NatsGo == roundtrip.Absent || row.Hawser <= row.NatsGo {
			continue
		}
		_, call, _ := strings.Cut(name, ".")
		used[call] = true
		assert.Equal(t, row, excused[call], "%s takes more round trips than on nats.go, so the page needs these counts and the guarantee", name)
	}
	for call := range excused {
		assert.True(t, used[call], "the page has %s, which takes no more round trips than on nats.go", call)
	}
}
