package matrix_test

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/hawser/hawser/jetstream"
)

// awaitReplicas waits until each server has stored all that the stream's leader has. Stream
// info cannot tell: it calls a follower current once that has the messages in its log.
func (t *trial) awaitReplicas() {
	last := t.look().LastSeq
	for _, server := range t.site.servers {
		t.retry("wait for a replica", func(ctx context.Context) error {
			stored, err := t.lastSequenceOn(ctx, server.Name())
			if err == nil && stored < last {
				return fmt.Errorf("%s has stored %d of %d", server.Name(), stored, last)
			}
			return err
		})
	}
}

func (t *trial) lastSequenceOn(ctx context.Context, server string) (uint64, error) {
	request := fmt.Appendf(nil, `{"server_name":%q,"streams":true}`, server)
	reply, err := t.site.system.RequestWithContext(ctx, "$SYS.REQ.ACCOUNT."+t.account+".JSZ", request)
	if err != nil {
		return 0, err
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
		return 0, err
	}
	for _, s := range account.Data.Streams {
		if s.Name == t.streamName {
			return s.State.LastSeq, nil
		}
	}
	return 0, fmt.Errorf("%s lacks the stream", server)
}
