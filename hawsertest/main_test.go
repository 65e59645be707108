package hawsertest

import (
	"fmt"
	"runtime"
	"slices"
	"testing"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) {
	goleak.VerifyTestMain(m)
}

// A recorder is a test that is allowed to fail.
type recorder struct {
	testing.TB
	output   string
	failed   bool
	cleanups []func()
}

// record runs test, and then its cleanups.
func record(tb testing.TB, test func(testing.TB)) *recorder {
	r := &recorder{TB: tb}
	done := make(chan struct{})
	go func() {
		defer close(done)
		test(r)
	}()
	<-done
	for _, cleanup := range slices.Backward(r.cleanups) {
		cleanup()
	}
	return r
}

func (r *recorder) Cleanup(f func())                { r.cleanups = append(r.cleanups, f) }
func (r *recorder) Failed() bool                    { return r.failed }
func (r *recorder) Logf(format string, args ...any) { r.output += fmt.Sprintf(format, args...) }
func (r *recorder) Error(args ...any) {
	r.failed = true
	r.output += fmt.Sprint(args...)
}
func (r *recorder) Fatal(args ...any) {
	r.Error(args...)
	runtime.Goexit()
}
