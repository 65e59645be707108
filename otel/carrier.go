package otel

import (
	"maps"
	"slices"
	"strings"

	"github.com/hawser/hawser"
)

// carrier shows a Header to a propagator. NATS keeps the case of keys, and
// clients that borrow HTTP's header type send "Traceparent", so it reads any case.
type carrier hawser.Header

func (c carrier) Get(key string) string {
	if _, exact := c[key]; !exact {
		for other := range c {
			if strings.EqualFold(other, key) {
				return hawser.Header(c).Get(other)
			}
		}
	}
	return hawser.Header(c).Get(key)
}

func (c carrier) Set(key, value string) {
	c.remove(key)
	c[key] = []string{value}
}

func (c carrier) Keys() []string { return slices.Collect(maps.Keys(c)) }

func (c carrier) remove(key string) {
	maps.DeleteFunc(c, func(other string, _ []string) bool { return strings.EqualFold(other, key) })
}
