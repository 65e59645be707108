package main

import (
	"errors"
	"fmt"
	"log"
	"sync"
	"time"

	"github.com/hawser/hawser"
)

// An entry is an order and its place in the stream.
type entry struct {
	sequence uint64
	id       string
}

// A ledger compares what the stream acknowledged with what the subscriber got.
type ledger struct {
	orders   int
	complete chan struct{} // closed when so many have been received

	mu       sync.Mutex
	stored   []entry
	received []entry // in order of arrival
}

func newLedger(orders int) *ledger {
	return &ledger{orders: orders, complete: make(chan struct{})}
}

func (l *ledger) store(e entry) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.stored = append(l.stored, e)
}

func (l *ledger) receive(m *hawser.Msg) {
	meta, err := m.Metadata()
	if err != nil {
		log.Print(err) // the audit counts it as missed
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.received = append(l.received, entry{meta.Sequence.Stream, string(m.Data)})
	n := len(l.received)
	if n*10%l.orders == 0 {
		log.Printf("%7d of %d orders received", n, l.orders)
	}
	if n == l.orders {
		close(l.complete)
	}
}

func (l *ledger) wait(patience time.Duration) error {
	select {
	case <-l.complete:
		return nil
	case <-time.After(patience):
		return fmt.Errorf("orders were still missing %v after the last was stored", patience)
	}
}

// audit prints the counts, and fails unless each stored order was received
// once, in order, and with the sequence that its publisher received.
func (l *ledger) audit() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	var missed, repeated, outOfOrder int
	sequences := make(map[string]uint64, len(l.received))
	for i, e := range l.received {
		if _, seen := sequences[e.id]; seen {
			repeated++
		} else if i > 0 && e.sequence <= l.received[i-1].sequence {
			outOfOrder++
		}
		sequences[e.id] = e.sequence
	}
	for _, e := range l.stored {
		if sequences[e.id] != e.sequence {
			missed++
		}
	}
	log.Printf("orders stored: %d, received: %d, missed: %d, repeated: %d, out of order: %d",
		len(l.stored), len(l.received), missed, repeated, outOfOrder)
	if missed+repeated+outOfOrder > 0 {
		return errors.New("the subscriber did not get every stored order once and in order")
	}
	return nil
}
