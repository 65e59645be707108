package workers

import "errors"

// ErrGoexit is the error of a callback that did not return.
var ErrGoexit = errors.New("nats: a callback ended its goroutine with runtime.Goexit, as t.Fatal does")

// Guard calls f, which runs user code. If that ends the goroutine, exited runs on
// its way out, to report it and to hand the remaining work to another goroutine.
// It runs for a panic too, which then ends the program.
func Guard(f, exited func()) {
	returned := false
	defer func() {
		if !returned {
			exited()
		}
	}()
	f()
	returned = true
}
