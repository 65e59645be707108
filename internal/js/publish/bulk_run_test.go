package publish

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/wire"
)

func TestWhatAReplyMeansForItsBatch(t *testing.T) {
	targets := [...]replyTarget{{first: true}, {}, {afterRefusals: true}, {end: true}, {end: true, afterRefusals: true}}
	type kinds = [len(targets)]replyKind
	always := func(k replyKind) kinds { return kinds{k, k, k, k, k} }
	body := func(text string) core.Msg { return core.Msg{Data: []byte(text)} }
	refusal := func(code int) core.Msg {
		return body(fmt.Sprintf(`{"error":{"code":400,"err_code":%d},"stream":"S","seq":0}`, code))
	}
	for name, c := range map[string]struct {
		reply core.Msg
		want  kinds
	}{
		"no JSON":                {body("hello"), always(replyForeign)},
		"other JSON":             {body(`{"hello":1}`), always(replyForeign)},
		"a flow's ack":           {body(`{"type":"ack","seq":10,"msgs":20}`), always(replyFlowAck)},
		"a flow's error":         {body(`{"type":"err","seq":3,"error":{"err_code":10071}}`), always(replyFlowError)},
		"an error without cause": {body(`{"type":"err","seq":3}`), always(replyInterrupted)},
		"a gap":                  {body(`{"type":"gap","seq":3}`), always(replyInterrupted)},
		"the final ack":          {body(`{"stream":"S","seq":9,"batch":"b","count":4}`), always(replyFinalAck)},
		"a plain ack":            {body(`{"stream":"S","seq":9}`), kinds{replyPlainAck, replyForeign, replyForeign, replyForeign, replyForeign}},
		"no responders":          {core.Msg{Status: wire.StatusNoResponders}, kinds{replyNotBegun, replyInterrupted, replyInterrupted, replyInterrupted, replyInterrupted}},
		"too many batches":       {refusal(api.CodeTooManyFast), kinds{replyNotBegun, replyRefusal, replyRefusal, replyBatchGone, replyBatchGone}},
		"no fast ingest":         {refusal(api.CodeFastDisabled), kinds{replyDisabled, replyBatchGone, replyBatchGone, replyBatchGone, replyBatchGone}},
		"an unknown batch":       {refusal(api.CodeFastUnknown), kinds{replyRefusal, replyBatchGone, replyNeverOpened, replyBatchGone, replyNeverOpened}},
		"any other refusal":      {refusal(api.CodeMsgTooLarge), kinds{replyRefusal, replyRefusal, replyRefusal, replyBatchGone, replyBatchGone}},
	} {
		for i, to := range targets {
			_, got := readBatchReply(&c.reply, to)
			assert.Equal(t, c.want[i], got, "%s, to %+v", name, to)
		}
	}
}
