package jetstream

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/hawser/hawser"
)

// leaderReader reads messages from a stream's leader. It remembers a denial,
// which the ErrorHandler then hears only once. The zero value is ready for use.
type leaderReader struct{ denied atomic.Bool }

func (l *leaderReader) get(ctx context.Context, s *stream, request getMsgRequest) (*RawStreamMsg, error) {
	if l.denied.Load() {
		return nil, hawser.ErrPermissionViolation
	}
	msg, err := s.getFromLeader(ctx, request)
	if errors.Is(err, hawser.ErrPermissionViolation) {
		l.denied.Store(true)
	}
	return msg, err
}
