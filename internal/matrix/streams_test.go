package matrix_test

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/hawser/hawser/jetstream"
)

// A stream is a kind of stream, and the way in which messages leave it.
type stream struct {
	name   string
	since  string                 // the first server version that has it
	config jetstream.StreamConfig // without name, subjects, storage and replicas

	copies      copying
	copiesPart  bool // the mirror or source has a filter
	transforms  bool // subjects are stored under another prefix
	smallQuota  bool // the account has little storage
	canBeBucket bool

	// remove takes messages out of the stream. It is nil if only limits or acks do.
	remove func(t *trial, victims []*message)
	// disturb changes the whole stream, once, while it is being read.
	disturb func(t *trial)
}

// copying says how a stream gets its messages from another, the origin.
type copying int

const (
	notCopied copying = iota
	mirrored
	sourced
)

const (
	// maxMsgs holds one batch, and not two.
	maxMsgs = batchSize * 3 / 2
	// lifetime is how long a message lasts that expires while it is being read.
	lifetime = 2 * time.Second
)

var recreated = &stream{name: "recreated", canBeBucket: true, disturb: recreate}

var streams = []*stream{
	{name: "limits", canBeBucket: true},
	{name: "interest", config: jetstream.StreamConfig{Retention: jetstream.InterestPolicy}},
	{name: "workQueue", config: jetstream.StreamConfig{Retention: jetstream.WorkQueuePolicy}},
	{name: "MaxMsgs", config: jetstream.StreamConfig{MaxMsgs: maxMsgs}, canBeBucket: true},
	{name: "MaxAge", config: jetstream.StreamConfig{MaxAge: lifetime}, canBeBucket: true, disturb: awaitEmpty},
	{name: "TTL", since: "2.11", config: jetstream.StreamConfig{AllowMsgTTL: true}, remove: awaitExpiry},
	{name: "onePerSubject", config: jetstream.StreamConfig{MaxMsgsPerSubject: 1}, canBeBucket: true, remove: rewrite},
	{name: "allRewritten", config: jetstream.StreamConfig{MaxMsgsPerSubject: 1}, canBeBucket: true, disturb: rewriteAll},
	{name: "rollup", config: jetstream.StreamConfig{AllowRollup: true}, remove: whereSafe(rewrite)},
	{name: "purge", canBeBucket: true, remove: whereSafe(purgeSubjects)},
	{name: "delete", canBeBucket: true, remove: deleteEach},
	{name: "transform", transforms: true},
	{name: "mirror", copies: mirrored, config: jetstream.StreamConfig{MaxMsgs: maxMsgs}},
	{name: "filteredMirror", copies: mirrored, copiesPart: true, remove: deleteEach},
	{name: "source", copies: sourced, config: jetstream.StreamConfig{MaxMsgs: maxMsgs}},
	{name: "filteredSource", copies: sourced, copiesPart: true, remove: deleteEach},
	{name: "fullStream", config: jetstream.StreamConfig{MaxMsgs: maxMsgs, Discard: jetstream.DiscardNew}, canBeBucket: true},
	{name: "fullAccount", smallQuota: true, canBeBucket: true},
	recreated,
}

// expires reports whether messages leave at times that the test does not control.
func (s *stream) expires() bool {
	return s.config.MaxAge > 0 || s.config.AllowMsgTTL
}

// takesSeconds reports whether a cell waits for an expiry or for missed heartbeats.
func (s *stream) takesSeconds() bool {
	return s.expires() || s == recreated
}

// replaces reports whether a message removes the earlier one of its subject.
func (s *stream) replaces() bool {
	return s.config.MaxMsgsPerSubject > 0 || s.config.AllowRollup
}

func (s *stream) fillsUp() bool {
	return s.smallQuota || s.config.Discard == jetstream.DiscardNew
}

func deleteEach(t *trial, victims []*message) {
	for _, m := range victims {
		t.retry("delete a message", func(ctx context.Context) error {
			err := t.handle.DeleteMsg(ctx, m.sequence)
			if err != nil && !t.look().holds(m) {
				return nil // an earlier attempt has done it
			}
			return err
		})
	}
}

func purgeSubjects(t *trial, victims []*message) {
	for _, m := range victims {
		t.retry("purge a subject", func(ctx context.Context) error {
			return t.handle.Purge(ctx, jetstream.WithPurgeSubject(t.storedPrefix+m.key))
		})
	}
}

// whereSafe deletes messages one by one where purge could make the server forget the
// deliveries that a reader has lost with its link. CONTRIBUTING.md describes both faults.
func whereSafe(purge func(*trial, []*message)) func(*trial, []*message) {
	return func(t *trial, victims []*message) {
		losesDeliveries := t.program != nil && t.reader.family == durable && t.condition.endsLink
		if losesDeliveries && (!t.site.supports("2.12") || !t.isFirstAcked()) {
			deleteEach(t, victims)
			return
		}
		purge(t, victims)
	}
}

// isFirstAcked reports whether the ack floor of the stream's one consumer has reached its first message.
func (t *trial) isFirstAcked() (acked bool) {
	first := t.look().FirstSeq
	t.retry("list the consumers", func(ctx context.Context) error {
		consumers := t.handle.ListConsumers(ctx)
		for info := range consumers.Info() {
			acked = info.AckFloor.Stream >= first
		}
		return consumers.Err()
	})
	return acked
}

func rewrite(t *trial, victims []*message) {
	var later []*message
	for _, m := range victims {
		later = append(later, &message{key: m.key, copied: m.copied, matches: m.matches})
	}
	t.store(later)
}

// rewriteAll moves the stream's front past every reader, and loses nothing.
func rewriteAll(t *trial) {
	state := t.look()
	rewrite(t, slices.DeleteFunc(slices.Clone(t.messages), func(m *message) bool { return !state.holds(m) }))
}

func awaitExpiry(t *trial, victims []*message) {
	t.awaitStream("messages have expired", func(s snapshot) bool { return !slices.ContainsFunc(victims, s.holds) })
}

func awaitEmpty(t *trial) {
	awaitExpiry(t, t.messages)
}

// recreate leaves the new stream shorter than the old, so that an old position lies beyond its end.
func recreate(t *trial) {
	t.record(func() { t.generation++ })
	t.deleteStream(t.streamName)
	t.createStreams()
	t.store(t.compose(batchSize / 4))
}

// createStreams creates the cell's stream and, if it copies, its origin.
func (t *trial) createStreams() {
	cfg := t.stream.config
	cfg.Name = t.streamName
	subjects := []string{t.prefix + ">"}
	if t.stream.copies == notCopied {
		cfg.Subjects = subjects
	} else {
		t.createStream(jetstream.StreamConfig{Name: t.originName(), Subjects: subjects})
		origin := &jetstream.StreamSource{Name: t.originName()}
		if t.stream.copiesPart {
			origin.FilterSubject = t.prefix + copiedKeys
		}
		if t.stream.copies == mirrored {
			cfg.Mirror = origin
		} else {
			cfg.Sources = append(cfg.Sources, origin)
		}
	}
	if t.stream.transforms {
		cfg.SubjectTransform = &jetstream.SubjectTransformConfig{Source: t.prefix + ">", Destination: t.storedPrefix + ">"}
	}
	if t.usesBucket() {
		cfg.MaxMsgsPerSubject, cfg.AllowDirect = 1, true
	}
	if t.publisher != nil && t.publisher.configure != nil {
		t.publisher.configure(&cfg)
	}
	t.handle = t.createStream(cfg)
	if t.reader.needs != nil && t.generation == 0 {
		t.createStream(t.reader.needs(t))
	}

	if cfg.Retention == jetstream.InterestPolicy {
		// Its backlog holds the stream's front, so that acks leave holes.
		t.retry("create another consumer", func(ctx context.Context) error {
			_, err := t.handle.CreateConsumer(ctx, jetstream.ConsumerConfig{Durable: "other", FilterSubject: t.prefix + otherKeys})
			return err
		})
		// A replica that lacks it drops the messages.
		t.awaitReplicas("the consumer", func(s jetstream.StreamState) bool { return s.Consumers > 0 })
	}
}

func (t *trial) createStream(cfg jetstream.StreamConfig) (s jetstream.Stream) {
	cfg.Storage, cfg.Replicas = jetstream.MemoryStorage, len(t.site.servers)
	t.retry("create a stream", func(ctx context.Context) (err error) {
		s, err = t.admin.CreateStream(ctx, cfg)
		return err
	})
	if cfg.Replicas > 1 && len(cfg.Subjects) > 0 { // a busy meta leader can learn of the stream late
		t.retry("find the stream", func(ctx context.Context) error {
			_, err := t.admin.StreamNameBySubject(ctx, cfg.Subjects[0])
			return err
		})
	}
	return s
}

func (t *trial) deleteStreams() {
	t.deleteStream(t.streamName)
	if t.stream.copies != notCopied {
		t.deleteStream(t.originName())
	}
	if t.reader.needs != nil {
		t.deleteStream(t.reader.needs(t).Name)
	}
}

func (t *trial) deleteStream(name string) {
	t.retry("delete a stream", func(ctx context.Context) error {
		if err := t.admin.DeleteStream(ctx, name); !errors.Is(err, jetstream.ErrStreamNotFound) {
			return err
		}
		return nil
	})
}

func (t *trial) originName() string {
	return t.streamName + "_origin"
}
