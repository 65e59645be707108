package workers

import (
	"bytes"
	"runtime"
)

// Identity tells goroutines apart. A handler's signature carries no context, so
// nothing else can tell that a call comes from inside one. The zero value is no
// goroutine.
type Identity string

// Current returns the identity of the calling goroutine: the "goroutine N" that
// opens its stack trace. It is slow.
func Current() Identity {
	var buf [40]byte
	id, _, _ := bytes.Cut(buf[:runtime.Stack(buf[:], false)], []byte(" ["))
	return Identity(id)
}
