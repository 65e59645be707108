package wait

// Signal returns a closed channel if the condition holds already, and
// otherwise the one in slot, for its owner to close when it does.
func Signal(already bool, slot *chan struct{}) <-chan struct{} {
	if already {
		done := make(chan struct{})
		close(done)
		return done
	}
	if *slot == nil {
		*slot = make(chan struct{})
	}
	return *slot
}

// IsClosed reports whether ch, on which nothing is sent, has been closed.
func IsClosed(ch <-chan struct{}) bool {
	select {
	case <-ch:
		return true
	default:
		return false
	}
}
