package roundtrip

import (
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
)

// Absent is the count of a call that a client does not have.
const Absent = -1

// A Row has the round trips of one call on each client.
type Row struct{ Hawser, NatsGo int }

var tableRow = regexp.MustCompile(`^(\d+) +(\d+|-) +(\S.*)$`)

// ReadTable returns the rows of a file by their names. A row has Hawser's count,
// that of nats.go or a hyphen, and the name. A comment begins with #.
func ReadTable(tb testing.TB, path string) map[string]Row {
	tb.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		tb.Fatal(err)
	}
	table := map[string]Row{}
	for line := range strings.Lines(string(text)) {
		line = strings.TrimSpace(line)
		if line == "" || strings.HasPrefix(line, "#") {
			continue
		}
		fields := tableRow.FindStringSubmatch(line)
		if fields == nil {
			tb.Fatalf("%s: %q is not two counts and a name", path, line)
		}
		if _, repeated := table[fields[3]]; repeated {
			tb.Fatalf("%s: two rows are named %q", path, fields[3])
		}
		table[fields[3]] = Row{Hawser: countIn(fields[1]), NatsGo: countIn(fields[2])}
	}
	return table
}

func countIn(field string) int {
	count, err := strconv.Atoi(field)
	if err != nil {
		return Absent
	}
	return count
}
