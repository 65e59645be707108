package hawsertest

import (
	"io"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestCut(t *testing.T) {
	p := NewProxy(t, NewServer(t).URL())
	first, second := connect(t, p.Addr()), connect(t, p.Addr())
	p.Cut()
	first.rest()
	second.rest()
	connect(t, p.Addr())
}

func TestCutAfter(t *testing.T) {
	eachWay(t, func(t *testing.T, r *rig, dir Direction) {
		const frames = "PUB a 5\r\nhello\r\nPING\r\n"
		for n := range len(frames) + 1 {
			sender, receiver := r.open(dir)
			r.CutAfter(dir, n)
			if n > 0 {
				requireFlow(receiver, sender) // does not count
			}
			sender.send(frames)
			assert.Equal(t, frames[:n], receiver.rest())
			assert.Empty(t, sender.rest())
			receiver.Close()
		}
	})
}

func TestCutAfterIsExactUnderLoadBothWays(t *testing.T) {
	eachWay(t, func(t *testing.T, r *rig, dir Direction) {
		// More than the receiver's socket holds, so that some is still queued at the cut.
		const n = socketBuffer * 3 / 2
		sender, receiver := r.open(dir)
		require.NoError(t, receiver.SetReadBuffer(socketBuffer/2))
		fill(receiver)
		r.CutAfter(dir, n)
		requireWritesFail(sender)
		assert.Equal(t, n, len(receiver.rest()))
		requireWritesFail(receiver)
	})
}

func TestSwallow(t *testing.T) {
	eachWay(t, func(t *testing.T, r *rig, dir Direction) {
		sender, receiver := r.open(dir)
		r.Swallow(dir)
		sender.send(strings.Repeat("x", flood))
		requireFlow(receiver, sender)
		r.open(dir)

		// Neither the close nor the failed writes that follow may show.
		sender.Close()
		receiver.send(strings.Repeat("x", flood))
		receiver.expectSilence()
	})
}

func TestSwallowHidesADeadServer(t *testing.T) {
	s := NewServer(t)
	p := NewProxy(t, s.URL())
	c := connect(t, p.Addr())
	p.Swallow(Both)
	require.NoError(t, s.Kill())
	c.send("PING\r\n")
	c.expectSilence()
	p.Cut()
	assert.Empty(t, c.rest())
}

func TestStall(t *testing.T) {
	eachWay(t, func(t *testing.T, r *rig, dir Direction) {
		sender, receiver := r.open(dir)
		r.Stall(dir)
		sent := fill(sender)
		requireFlow(receiver, sender)
		require.NoError(t, sender.CloseWrite())
		receiver.expectSilence()
		r.open(dir)

		r.Resume()
		assert.Equal(t, sent, len(receiver.rest()))
	})
}

func TestStallHoldsBackAClose(t *testing.T) {
	r := newRig(t)
	client, server := r.open(ToServer)
	r.Stall(ToServer)
	client.Close()
	server.expectSilence()
	r.Resume()
	assert.Empty(t, server.rest())
}

func TestHalfClose(t *testing.T) {
	eachWay(t, func(t *testing.T, r *rig, dir Direction) {
		sender, receiver := r.open(dir)
		r.HalfClose(dir)
		sender.send("lost")
		_, err := receiver.r.ReadByte()
		assert.ErrorIs(t, err, io.EOF)
		requireFlow(receiver, sender)
		r.open(dir)
	})
}

func TestThrottle(t *testing.T) {
	eachWay(t, func(t *testing.T, r *rig, dir Direction) {
		const rate, size = 100_000, 20_000
		requireThrottled := func(sender, receiver *peer) {
			start := time.Now()
			sender.send(strings.Repeat("x", size))
			receiver.read(size)
			// Only a lower bound: a slow machine cannot break it.
			require.GreaterOrEqual(t, time.Since(start), size*time.Second/rate-2*throttleStep)
		}
		sender, receiver := r.open(dir)
		r.Throttle(dir, rate)
		requireThrottled(sender, receiver)
		requireThrottled(r.open(dir))

		r.Throttle(dir, 1)
		sent := fill(sender)
		receiver.send(strings.Repeat("x", size))
		sender.read(size)
		r.Throttle(dir, 0)
		receiver.read(sent)
	})
}

func TestRefuse(t *testing.T) {
	p := NewProxy(t, NewServer(t).URL())
	present := connect(t, p.Addr())
	p.Refuse(true)
	assert.Empty(t, dial(t, p.Addr()).rest())
	assert.Equal(t, 2, p.Accepted())
	present.ping()

	p.Refuse(false)
	connect(t, p.Addr())
}

func TestFaultsRejectBadArguments(t *testing.T) {
	r := newRig(t)
	assert.PanicsWithValue(t, "hawsertest: direction 0 is not ToServer, ToClient or Both", func() { r.Stall(0) })
	assert.PanicsWithValue(t, "hawsertest: CutAfter was given the negative amount -1", func() { r.CutAfter(Both, -1) })
	assert.PanicsWithValue(t, "hawsertest: Throttle was given the negative amount -1", func() { r.Throttle(Both, -1) })
	assert.PanicsWithValue(t, "hawsertest: Delay was given the negative duration -1ns", func() { r.Delay(Both, -1) })
	assert.PanicsWithValue(t, "hawsertest: DropNext needs a match function", func() { r.DropNext(Both, nil) })
	r.open(ToServer)
}
