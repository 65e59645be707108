package outbound

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/wait"
	"github.com/hawser/hawser/internal/wire"
)

func TestTheWaitForRoomIsTakenOffTheTimeLeft(t *testing.T) {
	for held, want := range map[time.Duration]string{0: "10000", 9500 * time.Millisecond: "500", time.Hour: "1"} {
		synctest.Test(t, func(t *testing.T) {
			var w Writer
			w.Init(Config{MaxControlLine: 4096, ReconnectBufSize: 4096, Msgs: new(uint64), Bytes: new(uint64)})
			time.AfterFunc(held, w.HoldRequests())
			header, _ := wire.AppendHeader(nil, map[string][]string{core.TimeLeftHeader: {"10000"}})
			request := &Request{Deadline: time.Now().Add(10 * time.Second)}
			require.NoError(t, w.PublishRequest(&wire.Pub{Subject: "a", Reply: "r", Header: header}, request, wait.Limit{}, func() {}))

			queued, _, ok := wire.DecodeHeader(string(wire.FirstFrame(w.queue.Take(nil)[0]).Header))
			require.True(t, ok)
			require.Equal(t, []string{want}, queued[core.TimeLeftHeader])
		})
	}
}
