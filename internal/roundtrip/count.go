// Package roundtrip counts, for tests, the round trips that a call waits for one after
// another. It works with any client.
//
// While it counts, a [Link] holds what the server sends until no byte has moved for a
// while, and then releases it all. A release is a round trip if the client has sent
// something since the one before. So requests that go side by side count once, even
// from different goroutines, and one that the call does not wait for is free.
//
// A request that needs an answer can never share a release with it, so a count is never
// too low. A busy machine can split a round trip in two, so the result is the least of
// several tries, each with a longer wait.
package roundtrip

import (
	"fmt"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"
)

// quietMillis has, for each try, how long no byte must move before a release.
var quietMillis = []int{1, 2, 4, 8, 8, 16, 16, 32, 32, 64, 64, 128, 256, 512}

// Trips has, for each round trip, the subjects that the client published to, and its PINGs.
type Trips [][]string

func (t Trips) String() string {
	var text strings.Builder
	for i, requests := range t {
		fmt.Fprintf(&text, "\n  %d: %s", i+1, strings.Join(requests, " "))
	}
	return text.String()
}

// Least returns the round trips of a call. It stops trying at a count of at most goal.
//
// Each try runs prepare, which is not counted, and then the call that prepare returns,
// both on the caller's goroutine. Nothing else may use the link meanwhile.
func (l *Link) Least(goal int, prepare func() (call func())) Trips {
	var least Trips
	for try, millis := range quietMillis {
		trips := l.count(time.Duration(millis)*time.Millisecond, prepare())
		if try == 0 || len(trips) < len(least) {
			least = trips
		}
		if len(least) <= goal {
			break
		}
	}
	return least
}

// Expect marks the test as failed unless the call takes exactly want round trips. See [Link.Least].
func (l *Link) Expect(tb testing.TB, want int, prepare func() (call func())) {
	tb.Helper()
	if trips := l.Least(want, prepare); len(trips) != want {
		tb.Errorf("%d serial round trips, not %d:%v", len(trips), want, trips)
	}
}

func (l *Link) count(quiet time.Duration, call func()) Trips {
	var trips Trips
	l.hold()
	returned := make(chan struct{})
	var releaser sync.WaitGroup
	releaser.Go(func() {
		defer l.release(false)
		tick := time.NewTicker(quiet / 4)
		defer tick.Stop()
		for {
			select {
			case <-returned:
				return
			case <-tick.C:
			}
			if !l.isQuiet(quiet) {
				continue
			}
			if sent := l.release(true); len(sent) > 0 {
				trips = append(trips, requestsIn(sent))
			}
		}
	})
	func() {
		defer releaser.Wait()
		defer close(returned) // also if call fails the test
		call()
	}()
	return trips
}

var requestLine = regexp.MustCompile(`(?m)^(?:H?PUB (\S+)|(PING)\r)`)

// requestsIn only describes a round trip, so a payload that looks like a request does no harm.
func requestsIn(sent []byte) (requests []string) {
	for _, match := range requestLine.FindAllSubmatch(sent, -1) {
		requests = append(requests, string(match[1])+string(match[2]))
	}
	return requests
}
