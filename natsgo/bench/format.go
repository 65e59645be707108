package bench

import (
	"fmt"
	"strconv"
	"strings"
)

// HumanBytes writes a size with two decimals and a unit. Units go up in steps of 1024,
// or of 1000 if si is set. Their names are those that nats.go prints: KB and MB for
// the former, and kiB and MiB for the latter.
func HumanBytes(bytes float64, si bool) string {
	step, units := 1024.0, []string{"B", "KB", "MB", "GB", "TB", "PB", "EB"}
	if si {
		step, units = 1000, []string{"B", "kiB", "MiB", "GiB", "TiB", "PiB", "EiB"}
	}
	for bytes >= step && len(units) > 1 {
		bytes, units = bytes/step, units[1:]
	}
	return fmt.Sprintf("%.2f %s", bytes, units[0])
}

// withCommas writes 1234567 as 1,234,567.
func withCommas(n int64) string {
	text := strconv.FormatInt(n, 10)
	firstDigit := strings.IndexAny(text, "0123456789")
	for i := len(text) - 3; i > firstDigit; i -= 3 {
		text = text[:i] + "," + text[i:]
	}
	return text
}
