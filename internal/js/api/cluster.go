package api

import (
	"slices"
	"time"

	"github.com/hawser/hawser/internal/wait"
)

// deposedAfter is the soonest that a follower calls an election without its leader.
const deposedAfter = 4 * time.Second

// Cluster is the view of a stream's replicas, as the node that answers sees them.
type Cluster struct {
	Name, Leader string
	Replicas     []struct { // the others
		Name             string
		Current, Offline bool
		Active           time.Duration // since its latest answer
	}
}

// QuorumAge returns how long ago the leader last heard from a majority. It is wait.Never
// in the report of a follower, which answers during an election.
func (c *Cluster) QuorumAge() time.Duration {
	ages := []time.Duration{0} // the leader's own
	for _, r := range c.Replicas {
		switch {
		case c.Leader == "" || r.Name == c.Leader:
			return wait.Never
		case r.Active == 0 && (r.Offline || !r.Current): // it has never answered
			ages = append(ages, wait.Never)
		default:
			ages = append(ages, r.Active)
		}
	}
	slices.Sort(ages)
	return ages[len(ages)/2]
}

// IsFromLeader is false for a follower, and for a leader that was cut off for so long
// that another may have taken over.
func (c *Cluster) IsFromLeader() bool { return c.QuorumAge() < deposedAfter }

// IsAlone is true for a node that has restarted and not yet joined the group of a stream
// with so many replicas, and names itself the leader. It is also true once all other
// replicas were removed.
func (c *Cluster) IsAlone(replicas int) bool { return replicas > 1 && len(c.Replicas) == 0 }
