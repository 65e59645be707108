//go:build !race

package jetstream_test

import (
	"flag"
	"runtime"
	"strconv"
	"testing"
)

// These tests mostly wait for servers, so by default more of them run at once than
// there are cores. Under the race detector the cores are busy as it is.
func init() {
	testing.Init()
	if err := flag.Set("test.parallel", strconv.Itoa(runtime.GOMAXPROCS(0)+7)); err != nil {
		panic(err)
	}
}
