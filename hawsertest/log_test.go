package hawsertest

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestLogKeepsWholeLinesWithinItsBound(t *testing.T) {
	var l serverLog
	for i := range 1000 {
		fmt.Fprintf(&l, "line %d %s\n", i, strings.Repeat("x", 2*maxLogLine))
	}
	text := l.String()
	assert.LessOrEqual(t, len(text), maxLog)
	assert.Greater(t, len(text), maxLog-2*maxLogLine)
	assert.True(t, strings.HasPrefix(text, "line "))
	assert.True(t, strings.HasPrefix(lastLines(text, 1), "line 999 "))
	assert.Len(t, lastLines(text, 1), maxLogLine)
}

func TestLogReportsOnlyTheNextExpectedLine(t *testing.T) {
	var l serverLog
	fmt.Fprint(&l, "ready 1\n")
	found := l.expect("failed", "ready")
	fmt.Fprint(&l, "other\nrea")
	assert.Empty(t, found)
	fmt.Fprint(&l, "dy 2\nready 3\nfailed\n")
	assert.Equal(t, "ready 2", <-found)
	assert.Empty(t, found)
}
