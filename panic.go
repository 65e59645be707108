package hawser

import (
	"context"
	"fmt"
	"reflect"
	"runtime"
	"runtime/debug"
	"strings"
)

// PanicError is a panic that was recovered from a [HandlerFunc], its middleware
// or its key function.
type PanicError struct {
	Value any    // what was passed to panic
	Stack []byte // as [debug.Stack] gives it

	site string // for logs, which show only Error
}

func (e *PanicError) Error() string {
	return fmt.Sprintf("nats: handler panicked%s: %v", e.site, e.Value)
}

func recovering(h HandlerFunc) HandlerFunc {
	return func(ctx context.Context, m *Msg) (err error) {
		defer recoverInto(&err)
		return printable(h(ctx, m))
	}
}

// printable replaces a nil pointer that was returned as an error. Its methods would
// panic later, where nothing recovers. Those of a ServiceError are safe.
func printable(err error) error {
	if v := reflect.ValueOf(err); v.Kind() == reflect.Pointer && v.IsNil() && v.Type() != reflect.TypeFor[*ServiceError]() {
		return fmt.Errorf("nats: a nil %T was returned as an error", err)
	}
	return err
}

// recoverInto must be deferred directly.
func recoverInto(err *error) {
	if value := recover(); value != nil {
		*err = &PanicError{Value: value, Stack: debug.Stack(), site: panicSite()}
	}
}

// panicSite names the first frame outside the runtime that is below recoverInto.
func panicSite() string {
	const ownFrames = 3 // Callers, panicSite and recoverInto
	var callers [16]uintptr
	frames := runtime.CallersFrames(callers[:runtime.Callers(ownFrames, callers[:])])
	for more := true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		if !strings.HasPrefix(frame.Function, "runtime.") && !strings.HasPrefix(frame.Function, "internal/runtime/") {
			return fmt.Sprintf(" at %s:%d", frame.File, frame.Line)
		}
	}
	return ""
}
