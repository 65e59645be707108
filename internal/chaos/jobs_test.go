package chaos_test

import (
	"context"
	"errors"
	"hash/crc32"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/jetstream"
)

var errFirstTry = errors.New("the first try fails")

func (s *streamLoad) letters() string { return "L_" + s.name }

func (s *streamLoad) declareLetters(ctx context.Context, js jetstream.JetStream) error {
	_, err := js.CreateOrUpdateStream(ctx, jetstream.StreamConfig{Name: s.letters(), Subjects: []string{s.letters()}, Replicas: s.replicas})
	return err
}

// work fails some jobs once, so that they are handled only after a retry in place or a redrive.
func (s *streamLoad) work(c jetstream.Consumer, handle func(data []byte)) (reader, error) {
	failures := []error{errFirstTry, jetstream.Permanent(errFirstTry), jetstream.RetryAfter(errFirstTry, 0), nil, nil, nil}
	return jetstream.Work(c, func(_ context.Context, m *hawser.Msg) error {
		_, again := s.tried.LoadOrStore(string(m.Data), true)
		if err := failures[crc32.ChecksumIEEE(m.Data)%uint32(len(failures))]; err != nil && !again {
			return err
		}
		handle(m.Data)
		return nil
	}, jetstream.WorkBackoff(0), jetstream.WorkDeadLetter(s.letters(), 3),
		jetstream.WorkWith(hawser.Concurrency(4), hawser.OrderBy(func(m *hawser.Msg) string { return m.Subject })))
}

// redrive counts only a call that has a job done, or fails.
func (s *streamLoad) redrive(js jetstream.JetStream) {
	ctx, cancel := s.callContext()
	defer cancel()
	began := s.now()
	done, err := jetstream.Redrive(ctx, js, s.letters(), "")
	if done > 0 {
		err = nil
	}
	if done > 0 || err != nil {
		s.count(call{s.stream(), "Redrive"}, began, err)
	}
}
