package group

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/hawser/hawser/internal/js/api"
)

func TestOverlap(t *testing.T) {
	for pair, want := range map[string]bool{
		"a a": true, "a b": false, "a.* *.b": true, "a.> a": false, "a.> *.b.c": true, "a.* a.b.c": false, "> a": true, "a.0.> a.1.>": false,
	} {
		a, b, _ := strings.Cut(pair, " ")
		assert.Equal(t, want, overlap(a, b), pair)
		assert.Equal(t, want, overlap(b, a), pair)
	}
}

func TestUncovered(t *testing.T) {
	const hashed = "o.{{partition(3,1)}}.{{wildcard(1)}}"
	for _, c := range []struct{ subjects, transform, partitions, want string }{
		{"a b", "", "a b", ""},
		{"a b", "", "a", "b"},
		{"a.>", "", "a.* a.*.>", ""},
		{"a.>", "", "a.* a.*.*", "a.>"},
		{"a.*", "", "a.0 a.1", "a.*"},
		{"a.*.b", "", ">", ""},
		{"o.*", hashed, "o.0.* o.1.* o.2.>", ""},
		{"o.*", hashed, "o.0.* o.2.*", "o.1.*"},
		{"o.* p", hashed, "o.>", "p"},
		{"o.*", "o.{{split(1,-)}}", "x", ""},
	} {
		stream := &api.StreamSettings{Subjects: strings.Fields(c.subjects)}
		if c.transform != "" {
			stream.SubjectTransform = &api.Transform{Source: "o.*", Destination: c.transform}
		}
		assert.Equal(t, c.want, strings.Join(uncovered(stream, strings.Fields(c.partitions)), " "), c)
	}
}
