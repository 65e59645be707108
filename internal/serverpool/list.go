package serverpool

import (
	"regexp"
	"strings"
)

const schemePattern = `(?:nats|tls|wss?)://`

var (
	hasScheme = regexp.MustCompile(`(?i)^\s*` + schemePattern)
	// A semicolon is legal in credentials, so alone it separates nothing.
	semicolonBeforeURL = regexp.MustCompile(`(?i);\s*(` + schemePattern + `|$)`)
	wordPattern        = regexp.MustCompile(`\S+`)
	webSocketPath      = regexp.MustCompile(`(?i)^\s*wss?://[^/?]*(?:/\S|\?)`)
	portPattern        = regexp.MustCompile(`:\d`)
)

// Split cuts a list of servers at commas, at white space, and at a semicolon
// before a scheme.
func Split(list string) (entries []string) {
	for part := range strings.SplitSeq(semicolonBeforeURL.ReplaceAllString(list, ",$1"), ",") {
		part = strings.TrimSpace(part)
		var start int    // of the last entry
		var first string // its first word
		for _, span := range wordPattern.FindAllStringIndex(part, -1) {
			if word := part[span[0]:span[1]]; first == "" || !continues(first, word) {
				start, first = span[0], word
				entries = append(entries, "")
			}
			entries[len(entries)-1] = part[start:span[1]]
		}
	}
	return entries
}

// continues reports whether the space before word lies inside the URL that begins
// with first: in a WebSocket's path, or in credentials, where Parse refuses it.
func continues(first, word string) bool {
	if hasScheme.MatchString(word) {
		return false
	}
	return webSocketPath.MatchString(first) && !portPattern.MatchString(word) ||
		strings.Contains(word, "@") && !strings.Contains(first, "@")
}

// MayBeSecret reports for each entry of a list whether what reads as its host could
// be a piece of a secret. "nats://a,b@c" is two servers, or one with the token "a,b".
// So is "ws://a?token=b,c". Only a scheme proves that a new URL begins.
func MayBeSecret(entries []string) []bool {
	secret := make([]bool, len(entries))
	inPath := false
	for i, entry := range entries {
		secret[i] = inPath && !hasScheme.MatchString(entry)
		inPath = secret[i] || webSocketPath.MatchString(entry)
	}
	next := "" // the nearest later credentials that no scheme precedes, with their "@"
	for i := len(entries) - 1; i >= 0; i-- {
		entry := hasScheme.ReplaceAllString(entries[i], "")
		own := strings.TrimSpace(entry[:strings.LastIndexByte(entry, '@')+1])
		// The same credentials twice are those of two servers.
		if next != "" && next != own || strings.ContainsAny(own, "/?#") {
			secret[i] = true
		}
		switch {
		case len(entry) < len(entries[i]):
			next = ""
		case own != "":
			next = own
		}
	}
	return secret
}
