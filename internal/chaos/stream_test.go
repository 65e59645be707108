package chaos_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
)

// The last two are read through nc.JetStream().
var durables = []string{"consume", "work", "push", "fetch"}

type reader interface {
	Stop()
	Drain()
}

// streamLoad publishes with ids, and reads in order and through durable consumers.
type streamLoad struct {
	*round
	layout
	log     writeLog
	latest  atomic.Uint64 // a sequence that was acknowledged lately
	tried   sync.Map      // of the values that a worker has had
	handled sync.Map      // of [2]string: a durable, and a value that it has had
}

func (s *streamLoad) stream() string { return "S_" + s.name }

var publishForms = []string{"Publish", "PublishAsync", "older Publish", "older PublishAsync"}

func (s *streamLoad) kinds() []string {
	kinds := slices.Concat(publishForms, s.orderedForms())
	for _, name := range durables {
		if !s.volatile() {
			kinds = append(kinds, "durable "+name)
		}
	}
	if !s.volatile() {
		kinds = append(kinds, "Redrive")
	}
	return kinds
}

func (s *streamLoad) declare(ctx context.Context, js jetstream.JetStream) error {
	stream, err := js.CreateOrUpdateStream(ctx, jetstream.StreamConfig{
		Name: s.stream(), Subjects: []string{s.name + ".>"}, Replicas: s.replicas, Storage: s.storage, Duplicates: 10 * time.Minute,
	})
	if err == nil && !s.volatile() {
		err = s.declareLetters(ctx, js)
	}
	for _, name := range durables {
		switch {
		case err != nil || s.volatile():
		case name == "push":
			_, err = stream.CreateOrUpdatePushConsumer(ctx, jetstream.ConsumerConfig{
				Durable: name, AckWait: 2 * time.Second, DeliverSubject: "deliver." + s.name, DeliverGroup: name,
			})
		default:
			_, err = stream.CreateOrUpdateConsumer(ctx, jetstream.ConsumerConfig{Durable: name, AckWait: 2 * time.Second})
		}
	}
	return err
}

// nextKey moves on as time passes, so that old keys are never written again.
// Those are the ones that a reader cannot get by luck.
func (r *round) nextKey(rng *rand.Rand) string {
	return fmt.Sprintf("%s.%d", pick(rng, "a", "b"), int(r.now()/time.Second)+rng.IntN(2))
}

// newValue is unique, and shows when its write began.
func (r *round) newValue() string { return fmt.Sprintf("%d/%d", r.now(), rand.Uint32()) }

func writtenAt(value string) (at time.Duration) {
	_, _ = fmt.Sscanf(value, "%d/", &at) // 0 for a delete
	return at
}

func (s *streamLoad) start() {
	for range 2 {
		s.repeat(&s.writers, 100*time.Millisecond, s.publish)
	}
	for range 4 {
		s.repeat(&s.readers, 300*time.Millisecond, s.readInOrder)
	}
	for _, name := range durables {
		if !s.volatile() {
			s.repeat(&s.readers, 300*time.Millisecond, func(rng *rand.Rand) {
				first := s.firstResult(call{s.stream(), "durable " + name})
				consuming, err := s.consume(s.client(s.layout, rng), name, first.succeed)
				if err != nil {
					first.count(err)
					return
				}
				if name == "work" {
					s.redrive(s.client(s.layout, rng))
				}
				s.lingerFor(rng, first)
				pick(rng, consuming.Stop, consuming.Drain)()
			})
		}
	}
}

func (s *streamLoad) publish(rng *rand.Rand) {
	js, subject, value := s.client(s.layout, rng), s.name+"."+s.nextKey(rng), s.newValue()
	form := pick(rng, publishForms...)
	_ = s.log.record(s.history, call{s.stream(), form}, subject, value, func() (sequence uint64, err error) { // the log has the outcome
		if rng.IntN(2) == 0 {
			sequence, err = s.sendOnce(js.Conn(), form, subject, value)
		} else {
			err = retry(func(ctx context.Context) (err error) {
				sequence, err = send(ctx, js, s.older[js], form, &hawser.Msg{
					Subject: subject, Header: hawser.Header{jetstream.MsgIDHeader: {value}}, Data: []byte(value),
				})
				return err
			})
		}
		if err == nil {
			s.latest.Store(sequence)
		}
		return sequence, err
	})
}

// sendOnce leaves the id and the resends to the library.
func (s *streamLoad) sendOnce(nc *hawser.Conn, form, subject, value string) (sequence uint64, _ error) {
	js, err := jetstream.New(nc, jetstream.WithAutoMsgID())
	if err != nil {
		return 0, err
	}
	older, err := nc.JetStream(hawser.AutoMsgId())
	if err != nil {
		return 0, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), testkit.Patience)
	defer cancel()
	sequence, err = send(ctx, js, older, form, &hawser.Msg{Subject: subject, Data: []byte(value)})
	if errors.Is(err, hawser.ErrDisconnected) {
		s.violate(s.now(), "%s: %s gave up at a lost link: %v", s.stream(), form, err)
	}
	return sequence, err
}

func send(ctx context.Context, js jetstream.JetStream, older hawser.JetStream, form string, m *hawser.Msg) (sequence uint64, _ error) {
	switch form {
	case "Publish":
		ack, err := js.PublishMsg(ctx, m)
		return cmp.Or(ack, new(jetstream.PubAck)).Sequence, err
	case "PublishAsync":
		future, err := js.PublishMsgAsync(m)
		if err != nil {
			return 0, err
		}
		ack, err := awaitAck(ctx, future.Ok(), future.Err())
		return cmp.Or(ack, new(jetstream.PubAck)).Sequence, err
	case "older Publish":
		ack, err := older.PublishMsg(m, hawser.Context(ctx))
		return cmp.Or(ack, new(hawser.PubAck)).Sequence, err
	}
	future, err := older.PublishMsgAsync(m)
	if err != nil {
		return 0, err
	}
	ack, err := awaitAck(ctx, future.Ok(), future.Err())
	return cmp.Or(ack, new(hawser.PubAck)).Sequence, err
}

func awaitAck[Ack any](ctx context.Context, acked <-chan *Ack, failed <-chan error) (*Ack, error) {
	select {
	case ack := <-acked:
		return ack, nil
	case err := <-failed:
		return nil, err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (s *streamLoad) consume(js jetstream.JetStream, durable string, onMsg func()) (reader, error) {
	handle := func(data []byte) {
		s.handled.Store([2]string{durable, string(data)}, true)
		onMsg()
	}
	if durable == "push" || durable == "fetch" {
		return subscribeOlder(s.older[js], s.stream(), durable, func(m *hawser.Msg) { handle(m.Data) })
	}
	consumer, err := js.Consumer(context.Background(), s.stream(), durable)
	switch {
	case err != nil:
		return nil, err
	case durable == "work":
		return s.work(consumer, handle)
	}
	return consumer.Consume(func(m jetstream.Msg) {
		handle(m.Data())
		_ = m.Ack() // without it the message comes again, which a durable consumer allows
	})
}

// checkStoredOnce reads the whole stream, which can take longer than one call may.
func (s *streamLoad) checkStoredOnce(setUp context.Context) error {
	sequences := map[string]uint64{}
	f, err := jetstream.Follow(setUp, s.admin, s.stream(), func(_ context.Context, m *hawser.Msg) error {
		at, err := m.Metadata()
		if err != nil {
			return err
		}
		if earlier, found := sequences[string(m.Data)]; found {
			s.violate(s.now(), "%s: %q is stored at %d and at %d", s.stream(), m.Data, earlier, at.Sequence.Stream)
		}
		sequences[string(m.Data)] = at.Sequence.Stream
		return nil
	})
	if err != nil {
		return err
	}
	defer f.Stop()
	ctx, cancel := context.WithTimeout(context.Background(), testkit.Patience)
	defer cancel()
	return f.CatchUp(ctx)
}

func (s *streamLoad) check() {
	if !s.volatile() {
		s.must(retry(s.checkStoredOnce))
	}
	for _, durable := range durables {
		if s.volatile() {
			return
		}
		var consuming reader
		s.must(retry(func(context.Context) (err error) {
			consuming, err = s.consume(s.clients[0], durable, func() {})
			return err
		}))
		s.checkHandled(durable)
		consuming.Stop()
	}
}

func (s *streamLoad) checkHandled(durable string) {
	err := retry(func(ctx context.Context) error {
		if durable == "work" {
			s.redrive(s.admin)
		}
		missing, sequences := s.unhandledBy(durable)
		if len(missing) == 0 || s.isDroppedByServer(ctx, s.stream(), durable, sequences) {
			return nil
		}
		state, err := s.consumerState(ctx, s.stream(), durable)
		return errors.Join(fmt.Errorf("%s: durable %q never had %d messages, such as %v; the server has %d pending, %d unacknowledged, %d redelivered",
			s.stream(), durable, len(missing), missing[0], state.NumPending, state.NumAckPending, state.NumRedelivered), err)
	})
	if err != nil {
		s.violate(s.now(), "%v", err)
	}
}

func (s *streamLoad) unhandledBy(durable string) (missing []write, sequences []uint64) {
	for _, writes := range s.log.byKey {
		for _, w := range writes {
			if _, ok := s.handled.Load([2]string{durable, w.value}); !ok && w.ended != never {
				missing, sequences = append(missing, w), append(sequences, w.sequence)
			}
		}
	}
	return missing, sequences
}

// matcher returns the test for a filter that ends in ">".
func matcher(filter string) func(string) bool {
	return func(key string) bool { return strings.HasPrefix(key, strings.TrimSuffix(filter, ">")) }
}
