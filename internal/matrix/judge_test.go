package matrix_test

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/jetstream"
)

// historyOfThree is a read of sequences 1 to 3 in which the stream has removed 2.
func historyOfThree(handled ...uint64) *history {
	h := &history{cell: cell{stream: &stream{}, reader: &reader{family: ordered}, condition: &condition{}}}
	h.state.StreamState = jetstream.StreamState{Msgs: 2, FirstSeq: 1, LastSeq: 3, Deleted: []uint64{2}}
	for id := range 3 {
		h.messages = append(h.messages, &message{id: id, key: fmt.Sprint(id), matches: true, outcome: stored, sequence: uint64(id + 1)})
	}
	for _, sequence := range handled {
		h.deliveries = append(h.deliveries, delivery{int(sequence - 1), sequence})
	}
	return h
}

func TestJudge(t *testing.T) {
	type change = func(*history)
	reported := func(err error) change { return func(h *history) { h.reports = append(h.reports, report{err: err}) } }
	certain := &hawser.SequencesGoneError{First: 2, Last: 2}
	uncertain := &hawser.SequencesGoneError{First: 2, Last: 2, Uncertain: true}
	filtered := func(h *history) { h.filtered = true }
	following := func(h *history) { h.reader.family = follower }
	ended := func(h *history) { h.end = certain }
	replaced := func(h *history) { h.messages[2].key = h.messages[1].key }
	old := func(h *history) { h.messages[1].goneAtStart = true }
	hidden := func(h *history) { h.messages[1].fate, h.messages[1].afterStart = removedDuringRead, true }
	frontMoved := func(h *history) { h.state.FirstSeq = 3 }
	healthy := func(h *history) { h.condition.healthy = true }
	named := func(h *history) { h.reader.family = durable }
	workQueue := func(h *history) { h.stream.config.Retention = jetstream.WorkQueuePolicy }
	refused := func(text string) change { return func(h *history) { h.refusal = errors.New(text) } }
	caughtUpAfter := func(n int) change {
		return func(h *history) { h.waits = append(h.waits, &wait{published: 2, returned: true, handled: n}) }
	}
	listed := func(keys ...string) change {
		return func(h *history) { h.listings = append(h.listings, listing{published: 3, keys: keys}) }
	}
	watchesNewBucket := func(h *history) {
		h.reader.family = watcher
		h.generation = 1
		h.state.generation = 1
	}
	whole, gap := []uint64{1, 2, 3}, []uint64{1, 3}

	for name, tt := range map[string]struct {
		handled []uint64
		changes []change
		want    faultKind
	}{
		"all handled":                   {whole, nil, ""},
		"held":                          {[]uint64{1, 2}, nil, undelivered},
		"twice":                         {[]uint64{1, 2, 2, 3}, nil, wrongDelivery},
		"out of order":                  {[]uint64{2, 1, 3}, nil, wrongDelivery},
		"lost":                          {gap, nil, silentLoss},
		"lost and reported":             {gap, []change{reported(certain)}, ""},
		"reported and not lost":         {whole, []change{reported(certain)}, falseReport},
		"not replaced":                  {whole, []change{reported(hawser.ErrStreamReplaced)}, falseReport},
		"old hole":                      {gap, []change{old}, ""},
		"old hole reported":             {gap, []change{old, reported(certain)}, falseReport},
		"rewritten":                     {gap, []change{replaced}, ""},
		"rewritten and reported":        {gap, []change{replaced, reported(certain)}, falseReport},
		"uncertain without a filter":    {gap, []change{reported(uncertain)}, falseReport},
		"uncertain with a filter":       {gap, []change{filtered, reported(uncertain)}, ""},
		"uncertain after the front":     {whole, []change{filtered, frontMoved, reported(uncertain)}, ""},
		"uncertain without a cause":     {whole, []change{filtered, reported(uncertain)}, falseReport},
		"uncertain and healthy":         {whole, []change{filtered, frontMoved, healthy, reported(uncertain)}, falseReport},
		"lost with a filter":            {gap, []change{filtered}, silentLoss},
		"unknowable with a filter":      {gap, []change{filtered, hidden}, ""},
		"knowable without a filter":     {gap, []change{hidden}, silentLoss},
		"follower ends":                 {[]uint64{1}, []change{following, reported(certain), ended}, ""},
		"follower ends late":            {gap, []change{following, reported(certain), ended}, wrongEnd},
		"follower goes on":              {gap, []change{following, reported(certain)}, wrongEnd},
		"subscription ends":             {[]uint64{1}, []change{reported(certain), ended}, wrongEnd},
		"caught up":                     {whole, []change{caughtUpAfter(2)}, ""},
		"caught up early":               {whole, []change{caughtUpAfter(1)}, earlyCatchUp},
		"caught up before the rewrite":  {gap, []change{replaced, caughtUpAfter(1)}, earlyCatchUp},
		"whole listing":                 {whole, []change{listed("0", "2")}, ""},
		"short listing":                 {whole, []change{listed("0")}, wrongListing},
		"listing with an old key":       {gap, []change{old, listed("0", "1", "2")}, wrongListing},
		"key of an old bucket":          {whole, []change{watchesNewBucket}, deadKey},
		"durable passes a removal":      {gap, []change{named}, ""},
		"durable loses a job":           {gap, []change{named, workQueue}, silentLoss},
		"work queue accepted":           {whole, []change{workQueue}, wrongStart},
		"work queue refused":            {nil, []change{workQueue, refused("it is a work queue")}, ""},
		"work queue refused, not named": {nil, []change{workQueue, refused("no")}, wrongStart},
		"plain stream refused":          {nil, []change{refused("it is a work queue")}, wrongStart},
		"refused and stored":            {whole, []change{func(h *history) { h.messages[1].outcome = notStored }}, wrongAck},
		"acknowledged and not stored":   {gap, []change{named, func(h *history) { h.publisher = &publisher{} }}, wrongAck},
	} {
		h := historyOfThree(tt.handled...)
		for _, apply := range tt.changes {
			apply(h)
		}
		faults := judge(h)
		assert.False(t, slices.ContainsFunc(faults, func(f fault) bool { return f.kind != tt.want }), "%s: %v", name, faults)
		assert.Equal(t, tt.want != "", len(faults) > 0, name)
	}
}
