package matrix_test

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/jetstream"
)

func project(ctx context.Context, p *program, opts []jetstream.FollowOpt) (*jetstream.Follower, error) {
	return jetstream.Project(ctx, p.js, p.t.streamName, p.apply, append(opts, jetstream.ProjectMaxMessages(fetchSize))...)
}

// projectAndResume takes its first commit for one of another writer.
func projectAndResume(ctx context.Context, p *program, opts []jetstream.FollowOpt) (*jetstream.Follower, error) {
	resumed := false
	return jetstream.Project(ctx, p.js, p.t.streamName, func(ctx context.Context, msgs []*hawser.Msg, from, to jetstream.Checkpoint) error {
		if err := p.apply(ctx, msgs, from, to); err != nil || resumed {
			return err
		}
		resumed = true
		return jetstream.ResumeAt(to)
	}, opts...)
}

// apply requires that from is exactly what the program has stored.
func (p *program) apply(ctx context.Context, msgs []*hawser.Msg, from, to jetstream.Checkpoint) error {
	var data []byte
	p.t.record(func() { data = p.t.checkpoint })
	var stored jetstream.Checkpoint
	if data != nil {
		if err := json.Unmarshal(data, &stored); err != nil {
			return err
		}
	}
	if from != stored {
		p.observe(wrongDelivery, fmt.Sprintf("a batch from %+v, where %+v is stored", from, stored))
	}
	for _, m := range msgs {
		p.handleMsg(m)
	}
	return p.save(ctx, to)
}
