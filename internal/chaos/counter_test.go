package chaos_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
)

// counterLoad races Create and Update on one key. Get may be stale, so it only
// supplies the revision to expect, and is no operation of the model.
type counterLoad struct {
	*round
	layout
	handles map[jetstream.JetStream][]bucket

	mu       sync.Mutex
	swaps    []porcupine.Operation
	wasRead  map[string]bool
	values   map[uint64]string // by revision
	diverged bool              // a revision has had two values
}

// A swap replaces one value by another. The key starts with the empty value.
type swap struct{ from, to string }

// The output of a swap is whether it was stored.
var swapModel = porcupine.Model{
	Init: func() any { return "" },
	Step: func(state, input, output any) (bool, any) {
		s := input.(swap)
		if output.(bool) {
			return state == s.from, s.to
		}
		return state != s.from, state
	},
}

func (c *counterLoad) bucket() string { return "swap_" + c.name }
func (c *counterLoad) stream() string { return "KV_" + c.bucket() }

func (c *counterLoad) kinds() []string { return inBothAPIs("key Get", "key Create", "key Update") }

func (c *counterLoad) declare(ctx context.Context, js jetstream.JetStream) error {
	_, err := js.CreateOrUpdateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: c.bucket(), Replicas: c.replicas, Storage: c.storage})
	return err
}

func (c *counterLoad) start() {
	c.handles, c.wasRead = openAll(c.round, c.bucket(), newerBucket, c.olderBucket), map[string]bool{}
	c.values = map[uint64]string{}
	for range 3 {
		c.repeat(&c.writers, 100*time.Millisecond, c.swap)
	}
	c.repeat(&c.writers, 300*time.Millisecond, c.create)
}

func (c *counterLoad) handle(rng *rand.Rand) bucket {
	return pick(rng, c.handles[c.client(c.layout, rng)]...)
}

// create takes a new key, since the contested one can be created only once.
func (c *counterLoad) create(rng *rand.Rand) {
	kv, began := c.handle(rng), c.now()
	key := c.newValue()
	revision, err := kv.Create(context.Background(), key, nil)
	if c.count(callThrough(kv, c, "key Create"), began, err) {
		c.noteRevision(revision, key)
	}
}

func (c *counterLoad) noteRevision(revision uint64, value string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	before, known := c.values[revision]
	c.values[revision], c.diverged = value, c.diverged || known && before != value
}

func (c *counterLoad) swap(rng *rand.Rand) {
	kv, ctx, began := c.handle(rng), context.Background(), c.now()
	entry, err := kv.Get(ctx, "key")
	if !c.count(callThrough(kv, c, "key Get"), began, ignore(err, jetstream.ErrKeyNotFound)) {
		return
	}
	time.Sleep(upTo(rng, 20*time.Millisecond)) // for another to come in between
	s, during := swap{to: c.newValue()}, span{c.now(), never}
	if entry == nil {
		_, err = kv.Create(ctx, "key", []byte(s.to))
	} else {
		s.from = string(entry.Value())
		c.noteRevision(entry.Revision(), s.from)
		var revision uint64
		revision, err = kv.Update(ctx, "key", []byte(s.to), entry.Revision())
		if c.count(callThrough(kv, c, "key Update"), during.began, err) {
			c.noteRevision(revision, s.to)
		}
	}
	refusal, _ := errors.AsType[*jetstream.APIError](err)
	older, _ := errors.AsType[*hawser.APIError](err)
	conflict := refusal != nil && refusal.ErrorCode == jetstream.JSErrCodeStreamWrongLastSequence ||
		older != nil && older.ErrorCode == hawser.JSErrCodeStreamWrongLastSequence
	if err == nil || conflict {
		during.ended = c.now()
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	c.wasRead[s.from] = true
	c.swaps = append(c.swaps, porcupine.Operation{Input: s, Output: !conflict, Call: int64(during.began), Return: int64(during.ended)})
}

func (c *counterLoad) check() {
	c.must(retry(func(ctx context.Context) error {
		kv, err := c.admin.KeyValue(ctx, c.bucket())
		if err != nil {
			return err
		}
		entries, err := kv.History(ctx, "key")
		for _, e := range entries {
			c.wasRead[string(e.Value())] = true
		}
		return err
	}))
	if c.diverged && !c.cluster.Servers()[0].AtLeast("2.11") {
		c.t.Logf("the replicas of %s have stored different values under one revision", c.stream())
		return
	}
	// A swap of unknown outcome was stored if and only if its value was read.
	var known []porcupine.Operation
	for _, op := range c.swaps {
		if op.Return != int64(never) || c.wasRead[op.Input.(swap).to] {
			known = append(known, op)
		}
	}
	result, info := porcupine.CheckOperationsVerbose(swapModel, known, testkit.Patience)
	if result == porcupine.Ok {
		return
	}
	var longest []porcupine.Operation
	for _, ops := range info.PartialLinearizationsOperations()[0] {
		if len(ops) > len(longest) {
			longest = ops
		}
	}
	at := time.Duration(0)
	if len(longest) > 0 {
		at = time.Duration(longest[len(longest)-1].Call)
	}
	var next []porcupine.Operation
	for _, op := range known {
		if op.Call >= int64(at) && len(next) < 5 {
			next = append(next, op)
		}
	}
	c.violate(at, "%s: Porcupine says %s: only %d of %d swaps can be put in order; then come %v", c.stream(), result, len(longest), len(known), next)
}
