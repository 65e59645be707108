package ordered

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// A bucket keeps one message for each subject, as a server does.
type bucket struct {
	latest map[string]uint64
	last   uint64
}

func (b *bucket) put(subject string) {
	b.last++
	b.latest[subject] = b.last
}

// next returns the first message after seq, or "".
func (b *bucket) next(seq uint64) (subject string) {
	for s, at := range b.latest {
		if at > seq && (subject == "" || at < b.latest[subject]) {
			subject = s
		}
	}
	return subject
}

func (b *bucket) counts() map[string]uint64 {
	counts := map[string]uint64{}
	for subject := range b.latest {
		counts[subject] = 1
	}
	return counts
}

// The server's pending counts are drawn at random: nothing may depend on them
// once the stream has changed.
func TestCaughtUpMeansThatNoLastingSubjectWasMissed(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		b, subject := &bucket{latest: map[string]uint64{}}, rapid.StringMatching("[a-f]")
		for _, s := range rapid.SliceOfN(subject, 0, 10).Draw(t, "stored") {
			b.put(s)
		}
		unseen, before, pending := maps.Clone(b.latest), b.last, uint64(len(b.latest))
		if rapid.Bool().Draw(t, "written as the consumer is made") {
			b.put(subject.Draw(t, "put"))
			pending = rapid.Uint64Range(0, pending).Draw(t, "pending")
		}
		up, cursor := catchUp{policy: FromLastPerSubject}, uint64(0)
		up.opened(Consumer{Pending: pending}, &Stream{Last: before}, &Stream{Last: b.last}, 0)

		var reached, last uint64 // of the look that is under way
		events := rapid.SliceOfN(rapid.SampledFrom([]string{"put", "put", "remove", "send", "send", "check", "ask", "answer", "look"}), 0, 60).Draw(t, "events")
		for _, event := range append(events, slices.Repeat([]string{"check", "send"}, 10)...) {
			if up.progress != Behind {
				break
			}
			switch s := b.next(cursor); {
			case event == "put":
				b.put(subject.Draw(t, "put"))
			case event == "remove":
				s = subject.Draw(t, "remove")
				delete(b.latest, s)
				delete(unseen, s)
			case event == "check" && up.checkDue:
				up.checked(b.counts(), b.last)
			case event == "ask":
				reached, last = up.run.Last, 0
			case event == "answer":
				last = b.last
			case event == "look" && last > 0:
				up.looked(reached, last)
			case event == "send" && s == "":
				up.idle(b.last)
			case event == "send":
				cursor = b.latest[s]
				delete(unseen, s)
				up.delivered(Delivery{StreamSeq: cursor, Subject: s, Pending: rapid.Uint64Range(0, 1).Draw(t, "pending")}, true)
			}
		}
		require.Equal(t, CaughtUp, up.progress)
		require.Empty(t, unseen)
	})
}

func TestQuietStreamNeedsNoCheck(t *testing.T) {
	up := catchUp{policy: FromFirst}
	up.opened(Consumer{Pending: 2}, &Stream{Last: 9}, &Stream{Last: 9}, 0)
	up.delivered(Delivery{StreamSeq: 1, Pending: 0}, true)
	require.Equal(t, Behind, up.progress, "a pending count of zero proves nothing")
	up.delivered(Delivery{StreamSeq: 2, Pending: 7}, true)
	require.Equal(t, CaughtUp, up.progress)
}

func TestIdleReplicaThatIsBehindDoesNotEndTheWait(t *testing.T) {
	up := catchUp{policy: FromFirst}
	up.opened(Consumer{Pending: 2}, &Stream{Last: 9}, &Stream{Last: 9}, 0)
	up.idle(8)
	require.Equal(t, Behind, up.progress)
	up.idle(9)
	require.Equal(t, CaughtUp, up.progress)
}

func TestWritersThatStayAheadEndTheWait(t *testing.T) {
	for _, policy := range []Policy{FromLastPerSubject, FromSequence} {
		up := catchUp{policy: policy}
		up.opened(Consumer{Pending: 1}, &Stream{Last: 1}, &Stream{Last: 1}, 0)
		for seq := uint64(2); up.progress == Behind; seq += 2 {
			require.Less(t, seq, uint64(1000))
			up.delivered(Delivery{StreamSeq: seq, Subject: fmt.Sprint(seq), Pending: 1}, true)
			if up.checkDue {
				up.checked(map[string]uint64{"hot": 1}, seq+1)
			}
		}
		require.Equal(t, Outrun, up.progress)
	}
}

func TestUnbrokenRunToTheEndNeedsNoListing(t *testing.T) {
	up := catchUp{policy: FromLastPerSubject}
	up.opened(Consumer{Pending: 1}, &Stream{Last: 1}, &Stream{Last: 1}, 0)
	up.delivered(Delivery{StreamSeq: 2}, true)
	up.looked(2, 4)
	up.delivered(Delivery{StreamSeq: 4}, true)
	require.Equal(t, Behind, up.progress, "3 may have moved to the end")
	require.True(t, up.checkDue)
	up.looked(4, 6)
	up.delivered(Delivery{StreamSeq: 5}, true)
	require.Equal(t, Behind, up.progress)
	up.delivered(Delivery{StreamSeq: 6}, true)
	require.Equal(t, CaughtUp, up.progress)
}

func TestReaderThatGainsOnWritersIsNeverOutrun(t *testing.T) {
	b := &bucket{latest: map[string]uint64{}}
	for i := range 10 * maxStalls {
		b.put(fmt.Sprint(i))
	}
	up := catchUp{policy: FromLastPerSubject}
	up.opened(Consumer{}, &Stream{Last: b.last - 1}, &Stream{Last: b.last}, 0)
	for subject := range b.counts() {
		up.checked(b.counts(), b.last)
		require.Equal(t, Behind, up.progress)
		b.put(subject)
		up.delivered(Delivery{StreamSeq: b.last, Subject: subject}, true)
	}
	require.Equal(t, CaughtUp, up.progress)
}

func TestSnapshotThatStopsAtARemovedMessageIsNotTakenForWhole(t *testing.T) {
	begin := func() *cursor {
		c := newCursor(Position{Policy: FromLastPerSubject}, true)
		c.fixEnd(9)
		c.opened(Consumer{Pending: 2}, &Stream{Last: 9}, &Stream{Last: 9})
		require.Equal(t, hand, c.admit(Delivery{StreamSeq: 4, ConsumerSeq: 1, Pending: 1, Subject: "a"}))
		return &c
	}

	atTheLast := begin()
	require.Equal(t, reopen, atTheLast.heartbeat(1, 9, Idle))
	require.Equal(t, Behind, atTheLast.catchUp.progress)
	require.Equal(t, Position{Policy: FromSequence, Sequence: 10}, atTheLast.position())

	midway := begin()
	require.Equal(t, skip, midway.heartbeat(1, 6, Idle))
	require.Equal(t, reopen, midway.heartbeat(1, 6, Idle))
	require.Equal(t, Position{Policy: FromLastPerSubject}, midway.position())
}
