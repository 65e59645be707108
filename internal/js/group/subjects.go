package group

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/hawser/hawser/internal/js/api"
)

// overlap reports whether some subject matches both filters.
func overlap(a, b string) bool {
	as, bs := strings.Split(a, "."), strings.Split(b, ".")
	for i := range min(len(as), len(bs)) {
		switch {
		case as[i] == ">", bs[i] == ">":
			return true
		case as[i] != bs[i] && as[i] != "*" && bs[i] != "*":
			return false
		}
	}
	return len(as) == len(bs)
}

// covers reports whether each subject that matches a filter matches one of others. All are split into tokens.
func covers(others [][]string, filter []string) bool {
	if len(filter) == 0 {
		return slices.ContainsFunc(others, func(other []string) bool { return len(other) == 0 })
	}
	var rests [][]string
	for _, other := range others {
		switch {
		case len(other) == 0:
		case other[0] == ">":
			return true
		case other[0] == "*", other[0] == filter[0]:
			rests = append(rests, other[1:])
		}
	}
	if filter[0] == ">" { // one token, or more
		return covers(rests, nil) && covers(rests, filter)
	}
	return covers(rests, filter[1:])
}

// uncovered returns the subjects under which a stream may store messages that no partition has.
// It passes over what it cannot know, such as the subjects of a mirror.
func uncovered(stream *api.StreamSettings, partitions []string) (left []string) {
	var filters [][]string
	for _, filter := range partitions {
		filters = append(filters, strings.Split(filter, "."))
	}
	for _, subject := range stream.Subjects {
		for _, stored := range storedAs(subject, stream.SubjectTransform) {
			if !covers(filters, strings.Split(stored, ".")) && !slices.Contains(left, stored) {
				left = append(left, stored)
			}
		}
	}
	return left[:min(len(left), maxShown)]
}

// maxShown bounds the subjects in a report.
const maxShown = 10

var (
	partitionFunc = regexp.MustCompile(`^\{\{\s*[pP]artition\s*\(\s*(\d+)`)
	wildcardFunc  = regexp.MustCompile(`^(?:\$|\{\{\s*[wW]ildcard\s*\(\s*)(\d+)`)
)

// storedAs returns the filters for what a transform, which may be nil, makes of a stream's subject.
func storedAs(subject string, transform *api.Transform) []string {
	if transform == nil {
		return []string{subject}
	}
	source := cmp.Or(transform.Source, ">")
	switch {
	case !overlap(source, subject):
		return []string{subject}
	case source != subject:
		return nil
	}
	stored := []string{""}
	for token := range strings.SplitSeq(transform.Destination, ".") {
		choices := []string{token}
		switch count := partitionFunc.FindStringSubmatch(token); {
		case count != nil:
			n, _ := strconv.Atoi(count[1])
			choices = nil
			for i := range min(n, maxPartitions+1) {
				choices = append(choices, strconv.Itoa(i))
			}
		case wildcardFunc.MatchString(token):
			choices = []string{"*"}
		case strings.HasPrefix(token, "{{"):
			return nil
		}
		var longer []string
		for _, start := range stored[:min(len(stored), maxPartitions/max(len(choices), 1)+1)] {
			for _, choice := range choices {
				longer = append(longer, strings.TrimPrefix(start+"."+choice, "."))
			}
		}
		stored = longer
	}
	return stored
}
