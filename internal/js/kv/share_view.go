package kv

import (
	"cmp"
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"time"
)

// maxMembers bounds the keys of members, which are used again.
const maxMembers = 4096

// shareView is what a member's watcher has shown of the leases. It does no I/O.
type shareView struct {
	prefix  string
	parts   []watchedLease
	members map[int]watchedLease // by slot
	now     time.Time            // of the latest write, by the server's clock
}

type watchedLease struct {
	observation
	holder  string // empty if it is free
	ttl     time.Duration
	written time.Time // by the server's clock
}

func newShareView(prefix string, parts int) shareView {
	return shareView{prefix: prefix + ".", parts: make([]watchedLease, parts), members: make(map[int]watchedLease)}
}

// apply reports whether the assignment may have changed. Time passes with the writes of members.
func (v *shareView) apply(e *Entry, now time.Time) bool {
	kind, number, _ := strings.Cut(strings.TrimPrefix(e.Key, v.prefix), ".")
	n, err := strconv.Atoi(number)
	var value leaseValue
	if e.Op == OpPut {
		_ = json.Unmarshal(e.Value, &value) // whoever claims it reports another value
		v.now = e.Created
	}
	l := watchedLease{observation{e.Revision, now}, value.ID, time.Duration(value.Millis) * time.Millisecond, e.Created}
	switch {
	case err != nil || n < 0:
	case kind == "members" && n < maxMembers:
		v.members[n] = l
		return true
	case kind == "partitions" && n < len(v.parts):
		before := v.parts[n].holder
		v.parts[n] = l
		return l.holder != before
	}
	return false
}

// isLive gives a member up a little before its parts come free, so that their next owners are ready.
func (v *shareView) isLive(member watchedLease) bool {
	return member.holder != "" && v.now.Sub(member.written) < member.ttl-member.ttl/4
}

func (v *shareView) liveMembers() (ids []string) {
	for _, member := range v.members {
		if v.isLive(member) {
			ids = append(ids, member.holder)
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

// freeSlots returns enough of them that members which start together seldom choose the same.
func (v *shareView) freeSlots() (slots []int) {
	for slot := 0; len(slots) < 16; slot++ {
		if !v.isLive(v.members[slot]) {
			slots = append(slots, slot)
		}
	}
	return slots
}

func (v *shareView) owners() []string {
	owners := make([]string, len(v.parts))
	for part, l := range v.parts {
		owners[part] = l.holder
	}
	return owners
}

// assign returns who is due each part: as evenly as can be, with as few moves as can be. members is sorted.
func assign(owners, members []string) []string {
	due := make([]string, len(owners))
	if len(members) == 0 {
		return due
	}
	held := make(map[string]int, len(members))
	for _, owner := range owners {
		held[owner]++
	}
	// Those who have more than the even share keep the parts that are left over.
	share := len(owners) / len(members)
	ranked := slices.SortedStableFunc(slices.Values(members), func(a, b string) int {
		return cmp.Compare(max(held[b], share), max(held[a], share))
	})
	room := make(map[string]int, len(members))
	for rank, member := range ranked {
		room[member] = share
		if rank < len(owners)%len(members) {
			room[member]++
		}
	}
	for part, owner := range owners {
		if room[owner] > 0 {
			due[part] = owner
			room[owner]--
		}
	}
	for part := range due {
		for due[part] == "" {
			if next := members[0]; room[next] > 0 {
				due[part] = next
				room[next]--
			} else {
				members = members[1:]
			}
		}
	}
	return due
}
