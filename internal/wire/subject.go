package wire

import (
	"slices"
	"strings"
)

// breaksLine marks the bytes that would end a field or a line early.
var breaksLine = [256]bool{' ': true, '\t': true, '\r': true, '\n': true}

// IsWord reports whether s is non-empty and stays one field of a control line.
func IsWord(s string) bool {
	for i := range len(s) {
		if breaksLine[s[i]] {
			return false
		}
	}
	return s != ""
}

// IsSubject reports whether s is a word of non-empty tokens. Wildcards pass,
// since JetStream API subjects carry them.
func IsSubject(s string) bool {
	if s == "" || s[0] == '.' || s[len(s)-1] == '.' {
		return false
	}
	// The steps overlap, so that two dots cannot hide between them.
	for len(s) >= 8 && isPlain(eightBytes(s)) {
		s = s[7:]
	}
	var previous byte
	for i := range len(s) {
		c := s[i]
		if c <= '.' && (breaksLine[c] || c == '.' && previous == '.') {
			return false
		}
		previous = c
	}
	return true
}

// isPlain reports whether x has no space, control character or pair of dots.
func isPlain(x uint64) bool {
	notDots := x ^ '.'*eachByte
	return bytesBelow(x, '!')|bytesBelow(notDots|notDots>>8|1<<56, 1) == 0
}

// IsFilter reports whether s can be subscribed to: a subject in which the
// wildcard ">" comes last, if at all.
func IsFilter(s string) bool {
	return IsSubject(s) && !strings.HasPrefix(s, ">.") && !strings.Contains(s, ".>.")
}

// IsLiteral reports whether s is a subject without wildcards.
func IsLiteral(s string) bool {
	for token := range strings.SplitSeq(s, ".") {
		if token == "*" || token == ">" {
			return false
		}
	}
	return IsSubject(s)
}

// Matches reports whether a filter, which may have wildcards, covers a subject or another filter.
func Matches(filter, subject string) bool {
	for want := range strings.SplitSeq(filter, ".") {
		if subject == "" {
			return false
		}
		if want == ">" {
			return true
		}
		var got string
		got, subject, _ = strings.Cut(subject, ".")
		if want != got && (want != "*" || got == ">") {
			return false
		}
	}
	return subject == ""
}

// MatchesAny is Matches for several filters.
func MatchesAny(filters []string, subject string) bool {
	return slices.ContainsFunc(filters, func(filter string) bool { return Matches(filter, subject) })
}
