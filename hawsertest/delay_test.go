package hawsertest

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestDelay(t *testing.T) {
	eachWay(t, func(t *testing.T, r *rig, dir Direction) {
		const delay = 50 * time.Millisecond
		requireDelayed := func(sender, receiver *peer) {
			start := time.Now()
			requireFlow(sender, receiver)
			// Only a lower bound: a slow machine cannot break it.
			require.GreaterOrEqual(t, time.Since(start), delay)
		}
		sender, receiver := r.open(dir)
		r.Delay(dir, delay)
		requireDelayed(sender, receiver)
		requireDelayed(r.open(dir))
	})
}

func TestDelayDoesNotLimitTheRate(t *testing.T) {
	eachWay(t, func(t *testing.T, r *rig, dir Direction) {
		sender, receiver := r.open(dir)
		r.Delay(dir, time.Hour)
		data := strings.Repeat("0123456789", maxDelayed/10)
		sender.send(data) // all of it is on its way at once
		beyond := fill(sender)
		requireFlow(receiver, sender)
		receiver.expectSilence()

		r.Delay(dir, 0)
		require.True(t, data == receiver.read(len(data)), "the bytes have changed")
		receiver.read(beyond)
	})
}

func TestDelayHoldsBackAClose(t *testing.T) {
	r := newRig(t)
	client, server := r.open(ToServer)
	r.Delay(ToServer, time.Hour)
	client.Close()
	server.expectSilence()
	r.Delay(ToServer, 0)
	assert.Empty(t, server.rest())
}

func TestCutLosesWhatIsDelayed(t *testing.T) {
	r := newRig(t)
	client, server := r.open(ToServer)
	r.Delay(ToServer, time.Hour)
	client.send("lost")
	server.expectSilence()
	r.Cut()
	assert.Empty(t, server.rest())
}
