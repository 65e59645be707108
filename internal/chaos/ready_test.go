package chaos_test

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/hawser/hawser/jetstream"
)

func (e *eventLoad) probe(rng *rand.Rand) {
	began := e.now()
	err := jetstream.Ready(context.Background(), e.client(e.layout, rng), e.stream())
	e.count(call{e.stream(), "Ready"}, began, err)
}

// checkNotReady is for the first seconds without two nodes, in which the third may still lead.
func (r *round) checkNotReady() {
	ctx, cancel := context.WithTimeout(context.Background(), 4*time.Second)
	defer cancel()
	var probes sync.WaitGroup
	for _, js := range r.clients {
		for _, l := range layouts {
			if l.replicas == 1 {
				continue
			}
			stream := (&bucketLoad{layout: l}).stream()
			probes.Go(func() {
				if jetstream.Ready(ctx, js, stream) == nil {
					r.violate(r.now(), "%s is ready without a quorum", stream)
				}
			})
		}
	}
	probes.Wait()
}
