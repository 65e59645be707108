package jetstream

import (
	"context"

	"github.com/hawser/hawser"
)

// ErrNoStreamLeader says that a stream has shown [Ready] no leader with a quorum in time.
var ErrNoStreamLeader = transient("the stream has no leader with a quorum")

// Ready is a readiness probe. It returns nil only if the connection is up, and each of the
// streams has a leader that a majority of its replicas answers. With no streams it makes
// one round trip to the server. The stream of a bucket is "KV_" or "OBJ_" and its name.
//
// A connection that is down or draining fails at once, and so does a missing stream.
// A stream without a leader or a quorum is asked until ctx ends, or for the default
// timeout if ctx has no deadline, and then gives [ErrNoStreamLeader]. The error names
// each stream that has failed. Ready needs the right to $JS.API.STREAM.INFO.<stream>.
//
// Give it three seconds. A leader stays in office for a while after its followers have
// died, so Ready waits until they answer it again, which on an idle replicated stream
// takes up to two seconds. With less than 2.5 seconds it accepts an answer from as much
// before the call as it is short: with one second, it misses a loss of the last 1.5.
func Ready(ctx context.Context, js JetStream, streams ...string) error {
	c, err := clientOf(ctx, js)
	if err != nil {
		return err
	}
	for _, name := range streams {
		if err := errs.CheckStreamName(name); err != nil {
			return err
		}
	}
	if c.Conn().IsDraining() {
		return hawser.ErrConnectionDraining
	}
	return c.api.Ready(ctx, streams, ErrNoStreamLeader)
}
