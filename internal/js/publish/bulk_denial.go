package publish

// Denied implements core.DenialReceiver.
func (b *Bulk) Denied(subject string, err error) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case subject == b.traceSubject:
		b.stopTracingLocked()
	case subject == b.askedOn:
		b.askedOn = ""
		b.noteDenialLocked(subject, err)
		b.endRunLocked()
	case b.markDeniedLocked(subject, err):
		b.noteDenialLocked(subject, err)
		b.onEntryDeniedLocked()
	default:
		return false
	}
	b.movedLocked()
	b.sendLocked()
	return true
}

// markDeniedLocked finds the entry for a denial, which names only a subject. It takes the
// latest that has no answer: if permissions have just changed, earlier ones may be stored.
// Once all denials and acks have arrived, just the denied entries are marked.
func (b *Bulk) markDeniedLocked(subject string, err error) bool {
	for i := max(b.next, b.sentTo); i > b.head; i-- {
		if e := b.at(i - 1); !e.answered && e.subject == subject {
			e.answered, e.err = true, err
			e.denied = true
			return true
		}
	}
	return false
}

func (b *Bulk) noteDenialLocked(subject string, err error) {
	b.silent = 0
	b.useSingleAcksLocked(singlesAfterRefusal)
	if !b.fast {
		return
	}
	if b.denials == nil {
		b.denials = map[string]error{}
	}
	b.denials[subject] = err
}

func (b *Bulk) onEntryDeniedLocked() {
	switch {
	case b.state < opening:
	case b.fast:
		b.breakRunLocked()
		b.closeIfAnsweredLocked()
	default:
		b.finishSinglesLocked()
		if b.head < b.next {
			b.endRunLocked() // or later messages could keep taking the denials of earlier ones
		}
	}
}

// allowedSubjectLocked returns a subject of the stream that was not denied in this run.
func (b *Bulk) allowedSubjectLocked() (string, error) {
	denial := b.denials[b.first]
	if denial == nil {
		return b.first, nil
	}
	for i := b.head; i < b.tail; i++ {
		if subject := b.at(i).subject; b.denials[subject] == nil {
			return subject, nil
		}
	}
	return "", denial
}
