package matrix_test

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/hawser/hawser/jetstream"
)

// awaitReplicas waits until the stream has something on each server. Stream and consumer info
// cannot tell: they call a follower current before it has applied its log.
func (t *trial) awaitReplicas(what string, has func(jetstream.StreamState) bool) {
	for _, server := range t.site.servers {
		t.retry("wait for a replica", func(ctx context.Context) error {
			state, err := t.stateOn(ctx, server.Name())
			if err == nil && !has(state) {
				return fmt.Errorf("%s lacks %s", server.Name(), what)
			}
			return err
		})
	}
}

// logReplicas shows whether the servers hold different messages.
func (t *trial) logReplicas() {
	ctx, cancel := context.WithTimeout(context.Background(), attemptTimeout)
	defer cancel()
	leader := t.handle.CachedInfo().Cluster.Leader
	for _, server := range t.site.servers {
		state, err := t.stateOn(ctx, server.Name())
		if err != nil {
			t.Logf("%s: %v", server.Name(), err)
			continue
		}
		t.Logf("%s, whose leader is %s, has %d messages from %d to %d", server.Name(), leader, state.Msgs, state.FirstSeq, state.LastSeq)
	}
}

func (t *trial) stateOn(ctx context.Context, server string) (none jetstream.StreamState, _ error) {
	request := fmt.Appendf(nil, `{"server_name":%q,"streams":true}`, server)
	reply, err := t.site.system.RequestWithContext(ctx, "$SYS.REQ.ACCOUNT."+t.account+".JSZ", request)
	if err != nil {
		return none, err
	}
	var account struct {
		Data struct {
			Streams []struct {
				Name  string
				State jetstream.StreamState
			} `json:"stream_detail"`
		}
	}
	if err := json.Unmarshal(reply.Data, &account); err != nil {
		return none, err
	}
	for _, s := range account.Data.Streams {
		if s.Name == t.streamName {
			return s.State, nil
		}
	}
	return none, fmt.Errorf("%s lacks the stream", server)
}
