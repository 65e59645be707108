package ordered

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestIdentityGoesByTheMessages(t *testing.T) {
	at := func(second int64) time.Time { return time.Unix(second, 0) }
	// Sequences 1 to 20 were stored at 101 to 120, and all have been read.
	id := identity{created: at(100), end: mark{20, at(120).UnixNano()}, handed: mark{20, at(120).UnixNano()}}
	stream := func(created int64, first, last uint64, firstTime int64) *Stream {
		s := &Stream{Created: at(created), CreatedDrifts: true, First: first, Last: last}
		if firstTime > 0 {
			s.FirstTime, s.LastTime = at(firstTime), at(firstTime+int64(last-first))
		}
		return s
	}
	skewed := stream(100, 19, 25, 120)
	skewed.FirstTime, skewed.Followers = skewed.FirstTime.Add(clockSkew/2), make([]Follower, 2)
	for name, c := range map[string]struct {
		stream *Stream
		want   likeness
	}{
		"unchanged":                           {stream(100, 1, 20, 101), same},
		"a restart changed the creation time": {stream(500, 1, 30, 101), same},
		"the same, and all was trimmed":       {stream(500, 21, 20, 0), same},
		"the same, and more was trimmed":      {stream(500, 25, 30, 125), same},
		"trimmed past the position":           {stream(100, 25, 30, 125), same},
		"the leaders' clocks differ":          {skewed, same},
		"lost its tail":                       {stream(100, 1, 15, 101), shorter},
		"started over, and is empty":          {stream(100, 0, 0, 0), other},
		"started over, and is short":          {stream(100, 1, 3, 501), other},
		"started over, and has grown":         {stream(100, 1, 50, 501), other},
		"recreated, and has grown":            {stream(500, 1, 50, 501), other},
		"recreated, and was trimmed":          {stream(500, 40, 50, 540), other},
	} {
		require.Equal(t, c.want, id.compare(c.stream, 20), name)
	}
}
