package timer

import (
	"cmp"
	"fmt"
	"time"

	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/wire"
)

// settings is the view of a stream's configuration, with the limits that evict a timer.
type settings struct {
	api.StreamSettings
	MaxMsgs              int64 `json:"max_msgs"`
	MaxBytes             int64 `json:"max_bytes"`
	DiscardNewPerSubject bool  `json:"discard_new_per_subject"`
}

func (t *timer) refuse(reason string) error {
	return t.js.Err.Option(fmt.Sprintf("stream %q cannot keep timer %q: %s", t.config.Name, t.subject, reason))
}

func (t *timer) checkTransform() error {
	if transform := t.config.SubjectTransform; transform != nil && wire.Matches(cmp.Or(transform.Source, ">"), t.subject) {
		return t.refuse("its SubjectTransform would store it under another subject; leave timers out of the Source")
	}
	return nil
}

// checkKept refuses a stream that could drop the timer, or its job at the moment of firing.
func (t *timer) checkKept(due time.Time, jobSize int, allowEviction bool) error {
	cfg := &t.config
	// A timer fires late during an election or a restart, and must outlast that.
	margin := min(max(cfg.MaxAge/10, time.Second), time.Minute)
	wait := max(due.Sub(t.serverTime), 0)
	switch {
	case cfg.Retention == "interest":
		return t.refuse("with InterestPolicy it lasts only while a consumer has yet to acknowledge it")
	case cfg.Sealed:
		return t.refuse("it is Sealed")
	case cfg.NoAck:
		return t.refuse("with NoAck nothing shows that it is stored")
	case cfg.MaxAge > 0 && wait > cfg.MaxAge-margin:
		return t.refuse(fmt.Sprintf("it is due in %v, and MaxAge, which is %v, must be at least %v longer", wait.Round(time.Millisecond), cfg.MaxAge, margin))
	case cfg.MaxMsgSize > 0 && jobSize > cfg.MaxMsgSize:
		return t.refuse(fmt.Sprintf("its job would have %d bytes, and MaxMsgSize is %d", jobSize, cfg.MaxMsgSize))
	case allowEviction:
		return nil
	case cfg.MaxMsgs > 0:
		return t.refuse("it would be lost when the stream reaches MaxMsgs")
	case cfg.MaxBytes > 0:
		return t.refuse("it would be lost when the stream reaches MaxBytes")
	case cfg.DiscardNewPerSubject: // which later servers do not allow beside schedules
		return t.refuse("DiscardNewPerSubject could refuse its job")
	}
	return nil
}
