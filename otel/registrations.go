package otel

import (
	"reflect"
	"slices"
	"sync"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/hawser/hawser"
)

// A registration is one call of Metrics. A meter adds up what its callbacks observe,
// so only the first of those with the same series may report the connection.
type registration struct {
	nc       *hawser.Conn
	provider metric.MeterProvider
	attrs    attribute.Set
}

var (
	registeredMu sync.Mutex
	registered   = map[*hawser.Conn][]*registration{}

	// earlyProvider is the global one until the program sets its own, and then passes on to that.
	earlyProvider = otel.GetMeterProvider()
)

func (r *registration) add() {
	registeredMu.Lock()
	defer registeredMu.Unlock()
	registered[r.nc] = append(registered[r.nc], r)
}

func (r *registration) remove() {
	registeredMu.Lock()
	defer registeredMu.Unlock()
	registered[r.nc] = slices.DeleteFunc(registered[r.nc], func(other *registration) bool { return other == r })
	if len(registered[r.nc]) == 0 {
		delete(registered, r.nc)
	}
}

func (r *registration) isFirst() bool {
	registeredMu.Lock()
	defer registeredMu.Unlock()
	for _, other := range registered[r.nc] {
		if other == r || other.attrs.Equals(&r.attrs) && sameProvider(other.destination(), r.destination()) {
			return other == r
		}
	}
	return false
}

func (r *registration) destination() metric.MeterProvider {
	if sameProvider(r.provider, earlyProvider) {
		return otel.GetMeterProvider()
	}
	return r.provider
}

// sameProvider is == that does not panic on a provider which is a struct with a slice in it.
func sameProvider(a, b metric.MeterProvider) bool { return reflect.ValueOf(a).Comparable() && a == b }
