package matrix_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
)

// timerRefusals has the setting that Schedule must name, for each kind of stream that would drop a timer.
var timerRefusals = map[string]string{
	"interest": "InterestPolicy", "MaxMsgs": "MaxMsgs", "MaxAge": "MaxAge", "transform": "SubjectTransform", "fullStream": "AllowMsgSchedules",
}

// runTimers has cells of its own, since the oracle knows of no message that the server makes.
func runTimers(t *testing.T, sites []*site, firstID int) {
	schedules := &publisher{configure: func(cfg *jetstream.StreamConfig) {
		// The server allows them neither on a copy nor beside DiscardNew.
		cfg.AllowMsgSchedules = sites[0].supports("2.12") && cfg.Subjects != nil && cfg.Discard != jetstream.DiscardNew
	}}
	var cells sync.WaitGroup
	for i, c := range streamCells(sites) {
		sampled := (i/len(sites)+i+int(*seed))%len(sites) == 0 // each kind of stream on one site
		if !c.site.supports(c.stream.since) || !*all && !sampled {
			continue
		}
		c.reader, c.publisher = witness, schedules
		c.condition = &condition{proxied: true}
		cells.Go(func() {
			t.Run(fmt.Sprintf("timers/%s/%s", c.stream.name, c.site.name()), func(t *testing.T) {
				newTrial(t, c, firstID+i, new(testkit.Log[faultKind])).setTimers()
			})
		})
	}
	cells.Wait()
}

// setTimers requires that a worker gets the job of each timer that is not cancelled, through a lost ack.
func (t *trial) setTimers() {
	t.Cleanup(t.deleteStreams)
	t.createStreams()
	ctx, js := testkit.Context(t), t.connect(t.url).js
	if t.stream.copies != notCopied && t.site.supports("2.12") {
		t.retry("allow schedules on the origin", func(ctx context.Context) error {
			_, err := t.admin.UpdateStream(ctx, jetstream.StreamConfig{
				Name: t.originName(), Subjects: []string{t.prefix + ">"}, Storage: jetstream.MemoryStorage, Replicas: len(t.site.servers), AllowMsgSchedules: true,
			})
			return err
		})
	}
	set := func(name string, at time.Time) error {
		return jetstream.Schedule(ctx, js, t.prefix+"copied.timer."+name, at, &hawser.Msg{Subject: t.prefix + "copied.job." + name, Data: []byte(name)})
	}
	err := set("cancelled", time.Now().Add(time.Hour))
	if !t.site.supports("2.12") {
		require.ErrorIs(t, err, errors.ErrUnsupported)
		return
	}
	if setting := timerRefusals[t.stream.name]; setting != "" {
		require.ErrorContains(t, err, setting)
		require.Zero(t, t.look().LastSeq)
		return
	}
	require.NoError(t, err)
	cancelled, err := jetstream.CancelSchedule(ctx, js, t.prefix+"copied.timer.cancelled")
	require.NoError(t, err)
	require.True(t, cancelled)

	var ran testkit.Log[string]
	at := time.Now().Add(time.Second)
	t.retry("start a worker", func(ctx context.Context) error {
		consumer, err := t.handle.CreateOrUpdateConsumer(ctx, jetstream.ConsumerConfig{Durable: "timers"})
		if err != nil {
			return err
		}
		_, err = jetstream.Work(consumer, func(_ context.Context, m *hawser.Msg) error {
			if time.Now().Before(at) {
				ran.Add("early")
			}
			ran.Add(string(m.Data))
			return nil
		})
		return err
	})
	cut := sync.OnceFunc(t.proxy.Cut)
	t.proxy.Filter(hawsertest.ToClient, func(f hawsertest.Frame) bool {
		if bytes.HasPrefix(f.Data, []byte(`{"stream"`)) {
			cut()
		}
		return true
	})
	for _, name := range []string{"a", "a", "b"} {
		require.NoError(t, set(name, at))
	}
	require.Equal(t, []string{"a", "b"}, ran.Await(t, 2))
	require.Greater(t, t.proxy.Accepted(), 1)
}
