// Package testseed fixes the seed of property tests, so that every run checks
// the same cases. Import it for effect; -rapid.seed=0 asks for random ones.
package testseed

import (
	"flag"

	_ "pgregory.net/rapid" // registers the flag
)

func init() {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
}
