package pending_test

import (
	"errors"
	"strconv"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/pending"
)

// A rig is a queue with its owner and source. It logs all that reaches them or the application.
type rig struct {
	pending.QueueOf[string]
	pending.BaseOwner
	log []string
}

func newRig(t *testing.T, handler func(*rig, string)) *rig {
	r := new(rig)
	r.Init(r, r)
	if handler != nil {
		r.SetHandler(func(m *string) { handler(r, *m) })
	}
	require.NoError(t, r.Open("subject", r))
	return r
}

func (r *rig) note(event string)             { r.log = append(r.log, event) }
func (*rig) Build(m *string, from *core.Msg) { *m = from.Subject }
func (*rig) Reply(*string) string            { return "" }
func (*rig) Go(q *pending.Queue)             { go q.Run() }
func (*rig) AdvanceLocked()                  {}
func (*rig) StopLocked(bool)                 {}
func (r *rig) ClosedLocked(complete bool)    { r.note("closed " + strconv.FormatBool(complete)) }
func (r *rig) FinishedLocked()               { r.note("finished") }

// Report notes whether an ErrorHandler could look at the queue at once.
func (r *rig) Report(err error) {
	if r.TryLock() {
		defer r.Unlock()
		r.note("unlocked")
	}
	r.note(err.Error())
}

// fill makes one read of messages, and of callbacks where the name begins with ? or, if mandatory, with !.
func (r *rig) fill(names ...string) {
	r.Lock()
	defer r.Unlock()
	for _, name := range names {
		switch name[0] {
		case '?':
			r.PushCallbackLocked(func() { r.note(name) })
		case '!':
			r.PushMandatoryLocked(func() { r.note(name) })
		default:
			r.OfferLocked(&core.Msg{Subject: name, BodyLen: 1})
		}
	}
	r.WakeLocked()
}

func TestExhaustedQueueHandsAllOverInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, (*rig).note)
		r.fill("?0", "a", "b", "?1", "c", "!2")
		r.Exhaust(nil)
		synctest.Wait()
		require.Equal(t, []string{"?0", "a", "b", "?1", "c", "!2", "closed true", "finished"}, r.log)
	})
}

func TestRefusedQueueIsNotSeenBetweenItsReportAndItsEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, (*rig).note)
		r.Refuse(errors.New("denied"))
		synctest.Wait()
		require.Equal(t, []string{"denied", "closed true", "finished"}, r.log)
	})
}

func TestClosedQueueMakesOnlyItsMandatoryCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, func(r *rig, m string) {
			r.Close(nil)
			r.note(m)
		})
		r.fill("a", "?1", "b", "!2")
		synctest.Wait()
		require.Equal(t, []string{"closed false", "a", "!2", "finished"}, r.log)
	})
}

func TestHoldKeepsAQueueFromEnding(t *testing.T) {
	r := newRig(t, nil)
	r.Lock()
	r.HoldLocked()
	r.ExhaustLocked(nil)
	r.Unlock()
	require.Empty(t, r.log)
	r.Release()
	require.Equal(t, []string{"closed true", "finished"}, r.log)
}

func TestReaderLearnsOfDropsOnceAndOfItsQuota(t *testing.T) {
	r := newRig(t, nil)
	r.Limit.Msgs = 3
	r.Lock()
	r.SetQuotaLocked(2)
	r.Unlock()
	r.fill("a", "b", "c", "d", "e")
	var got []string
	for range 4 {
		m, err := r.Poll()
		if err != nil {
			m = new(err.Error())
		}
		got = append(got, *m)
	}
	require.Equal(t, []string{core.ErrSlowConsumer.Error(), "a", "b", core.ErrMaxMessages.Error()}, got)
}
