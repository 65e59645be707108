package test

import (
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
)

func fields(n int) hawser.Header {
	h := hawser.Header{}
	for i := range n {
		h.Set(fmt.Sprint(i), "")
	}
	return h
}

func liveHeap() int {
	runtime.GC()
	runtime.GC() // a sync.Pool takes two to empty
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

// heldBy returns the heap that release frees. A test that calls it must not be parallel.
func heldBy(release func()) int {
	before := liveHeap()
	release()
	return before - liveHeap()
}

func TestPendingMessagesTakeAtMostTwiceTheLimit(t *testing.T) {
	const limit = 1 << 20
	r, long := newRig(t), strings.Repeat("x", 3450)
	for name, c := range map[string]struct {
		msg  hawser.Msg
		tail string // of each subject
	}{
		"empty":       {},
		"small":       {msg: hawser.Msg{Data: make([]byte, 100)}},
		"subjects":    {tail: long + "1234567"},
		"replies":     {msg: hawser.Msg{Reply: long}},
		"1 field":     {msg: hawser.Msg{Header: fields(1)}},
		"7 fields":    {msg: hawser.Msg{Header: fields(7)}},
		"8 fields":    {msg: hawser.Msg{Header: fields(8)}},
		"14 fields":   {msg: hawser.Msg{Header: fields(14)}},
		"56 fields":   {msg: hawser.Msg{Header: fields(56)}},
		"900 fields":  {msg: hawser.Msg{Header: fields(900)}},
		"5000 fields": {msg: hawser.Msg{Header: fields(5000)}},
		"repeats":     {msg: hawser.Msg{Header: hawser.Header{"k": make([]string, 500)}}},
	} {
		t.Run(name, func(t *testing.T) {
			sub := must(r.SubscribeSync("a.>"))
			require.NoError(t, sub.SetPendingLimits(-1, limit))
			require.NoError(t, r.Flush())
			for i := 0; must(sub.Dropped()) == 0; require.NoError(t, r.Flush()) {
				for range 1 + 100_000/(c.msg.Size()+100) {
					m := c.msg
					m.Subject, i = fmt.Sprint("a.", i, c.tail), i+1
					require.NoError(t, r.witness.PublishMsg(&m))
				}
				require.NoError(t, r.witness.Flush())
			}
			msgs, bytes, _ := sub.Pending()
			require.Equal(t, msgs*(c.msg.Size()-len(c.msg.Reply)), bytes, "Pending counts only headers and data")
			held := heldBy(func() { require.NoError(t, sub.Unsubscribe()) })
			t.Logf("%d messages take %.2f times the limit", msgs, float64(held)/limit)
			require.LessOrEqual(t, held, 2*limit)
			require.Greater(t, held, limit/4)
		})
	}
}

func TestSlowReaderDoesNotPinWhatWasDropped(t *testing.T) {
	const room = 300
	nc, data := direct(t), make([]byte, 100)
	sub := must(nc.SubscribeSync("a"))
	require.NoError(t, sub.SetPendingLimits(room, -1))
	for i := range room + 20 {
		for range 30 {
			require.NoError(t, nc.Publish("a", data))
		}
		require.NoError(t, nc.Flush())
		for errOf(sub.NextMsg(patience)) == hawser.ErrSlowConsumer {
			require.GreaterOrEqual(t, i, room/30)
		}
	}
	require.Less(t, heldBy(func() { require.NoError(t, sub.Unsubscribe()) }), room*1000)
}

func TestMessageWithAHugeHeaderFitsAnEmptyQueue(t *testing.T) {
	nc := direct(t)
	sub := must(nc.SubscribeSync("a"))
	require.NoError(t, sub.SetPendingLimits(-1, 512<<10))
	require.NoError(t, nc.PublishMsg(&hawser.Msg{Subject: "a", Header: fields(20_000)}))
	require.Len(t, must(sub.NextMsg(patience)).Header, 20_000)
}

// Each counts as over 1 MiB of memory, though it has under 50 KB on the wire.
const heavyFields, heavyCount = 5000, 150

func TestRequestManyBoundsTheMemoryOfItsReplies(t *testing.T) {
	nc, heavy := direct(t), fields(heavyFields)
	replied := make(chan error, 1)
	must(nc.Subscribe("ask", func(m *hawser.Msg) {
		for range heavyCount {
			_ = m.RespondMsg(&hawser.Msg{Header: heavy}) // the count below notices
		}
		replied <- nc.FlushTimeout(patience)
	}))
	var errs []error
	for _, err := range nc.RequestMany(testkit.Context(t), &hawser.Msg{Subject: "ask"}) {
		errs = append(errs, err)
		if len(errs) == 1 {
			require.NoError(t, testkit.Receive(t, replied))
		}
	}
	require.Equal(t, hawser.ErrSlowConsumer, errs[len(errs)-1])
	require.InDelta(t, 115, len(errs), 10)
}

func TestOrderedBacklogIsBoundedInMemoryAndLosesNothing(t *testing.T) {
	const n = 3 * heavyCount
	r, heavy := newStreamRig(t, `,"storage":"memory"`), fields(heavyFields)
	for i := range n {
		must(r.witness.RequestMsg(&hawser.Msg{Subject: "s.a", Header: heavy, Data: numbered(i, 0)}, patience))
	}
	// The client would keep the server's window small, the more so on a slow machine.
	r.proxy.Filter(hawsertest.ToClient, func(f hawsertest.Frame) bool {
		isFlowControl := strings.HasPrefix(f.Reply, "$JS.FC.")
		if isFlowControl {
			assert.NoError(t, r.witness.Publish(f.Reply, nil))
		}
		return !isFlowControl
	})
	var got []int
	done := make(chan struct{})
	sub := must(r.SubscribeOrdered(testkit.Context(t), hawser.OrderedConfig{Stream: "S", Heartbeat: time.Second}, func(m *hawser.Msg) {
		got = append(got, numbers([]*hawser.Msg{m})...)
		if len(got) == n {
			close(done)
		} else if len(got) == 1 {
			testkit.Eventually(t, "the backlog has arrived", func() bool { return r.Stats().InMsgs > 2*heavyCount })
		}
	}))
	testkit.Receive(t, done)
	require.Equal(t, span(0, n), got)
	most, _, _ := sub.MaxPending()
	require.InDelta(t, 110, most, 10)
}
