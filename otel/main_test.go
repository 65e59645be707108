package otel_test

import (
	"testing"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// must returns v, and panics on an error in a step that is not under test.
func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
