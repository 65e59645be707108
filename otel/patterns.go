package otel

import (
	"fmt"
	"strings"

	"github.com/hawser/hawser"
)

// patterns are subjects that may have wildcards.
type patterns []string

// ownSubjects are those of JetStream's API and of service discovery, which carry no message of the program.
var ownSubjects = patterns{"$JS.>", "$SRV.>"}

func (ps *patterns) add(more []string) error {
	for _, p := range more {
		if !isPattern(p) {
			return fmt.Errorf("%w: otel: %q is not a subject pattern", hawser.ErrBadSubject, p)
		}
	}
	*ps = append(*ps, more...)
	return nil
}

// isPattern does without the client's internal packages, since a program may
// pair this module with any later release of the client.
func isPattern(p string) bool {
	return !strings.ContainsAny(p, " \t\r\n") && !strings.Contains("."+p+".", "..") && !strings.Contains("."+p, ".>.")
}

// match returns the first pattern that covers subject, or "".
func (ps patterns) match(subject string) string {
	for _, p := range ps {
		if covers(p, subject) {
			return p
		}
	}
	return ""
}

func covers(pattern, subject string) bool {
	for want := range strings.SplitSeq(pattern, ".") {
		if subject == "" {
			return false
		}
		if want == ">" {
			return true
		}
		var got string
		got, subject, _ = strings.Cut(subject, ".")
		if want != "*" && want != got {
			return false
		}
	}
	return subject == ""
}
