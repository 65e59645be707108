package workers

// Identity tells goroutines apart. The zero value is none of them.
type Identity string

// Current returns the identity of the calling goroutine. It is slow.
func Current() Identity { return Identity(goroutineID()) }
