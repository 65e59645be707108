package hawsertest

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
)

var versionSyntax = regexp.MustCompile(`^v?(\d{1,9})(?:\.(\d{1,9}))?(?:\.(\d{1,9}))?(?:[-+].*)?$`)

// Version returns the version that the server reports, such as "2.15.3".
func (s *Server) Version() string {
	_, version := s.log.identity()
	return version
}

// AtLeast reports whether the server is of the given version or a later one.
// The leading "v" and trailing numbers are optional, as in "2.11", and a
// prerelease counts as its release. AtLeast panics on any other text, since
// either answer would quietly send a test down the wrong path.
func (s *Server) AtLeast(version string) bool {
	return slices.Compare(versionNumbers(s.Version()), versionNumbers(version)) >= 0
}

func versionNumbers(version string) []int {
	m := versionSyntax.FindStringSubmatch(version)
	if m == nil {
		panic(fmt.Sprintf("hawsertest: %q is not a version such as 2.11 or v2.10.27", version))
	}
	numbers := make([]int, 3)
	for i, digits := range m[1:] {
		numbers[i], _ = strconv.Atoi(digits) // an absent number is 0
	}
	return numbers
}
