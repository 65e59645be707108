//go:build unix

package main

import (
	"bufio"
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
)

// TestMain lets the test binary stand in for the program.
func TestMain(m *testing.M) {
	if os.Getenv("RUN_ORDERS") != "" {
		main()
		return
	}
	m.Run()
}

// startProgram returns once the program says that it is ready.
func (w *world) startProgram() *exec.Cmd {
	cmd := exec.CommandContext(w.ctx, os.Args[0])
	cmd.Env = append(os.Environ(), "RUN_ORDERS=1", "NATS_URL="+w.url)
	log, err := cmd.StderrPipe()
	require.NoError(w.t, err)
	require.NoError(w.t, cmd.Start())
	line, _ := bufio.NewReader(log).ReadString('\n')
	require.True(w.t, strings.Contains(line, " ready "), "the program said %q", line)
	return cmd
}

func TestSIGTERMLeavesNoRequestUnanswered(t *testing.T) {
	const waiting = 40 // more than the endpoint handles at once
	w := newWorld(t)
	released, release := context.WithCancel(w.ctx)
	w.play("catalog.price", hawser.Typed(func(_ context.Context, item string) (int, error) {
		if item != "tea" {
			<-released.Done()
		}
		return 250, nil
	}))
	w.play("warehouse.ship", hawser.Typed(func(context.Context, Order) (string, error) {
		<-released.Done()
		return "parcel-1", nil
	}))
	shipping, shipped, replies := w.watch("warehouse.ship"), w.watch("orders.shipped"), w.watch("replies")
	program := w.startProgram()

	// One shipment and many requests are stuck when the signal comes.
	_, err := w.place(tea)
	require.NoError(t, err)
	shipping()
	for i := range waiting {
		order, err := json.Marshal(Order{ID: "milk-" + strconv.Itoa(i), Item: "milk", Count: 1})
		require.NoError(t, err)
		require.NoError(t, w.nc.PublishRequest("orders.place", "replies", order))
	}
	require.NoError(t, w.nc.Flush())
	require.NoError(t, program.Process.Signal(syscall.SIGTERM))
	require.Eventually(t, func() bool {
		_, err := w.nc.RequestWithContext(w.ctx, "$SRV.PING.orders", nil)
		return err == hawser.ErrNoResponders
	}, time.Minute, 5*time.Millisecond, "the service withdraws")
	release()

	for range waiting {
		var receipt Receipt
		require.NoError(t, json.Unmarshal(replies().Data, &receipt))
		require.Equal(t, 250, receipt.Cents)
	}
	for string(shipped().Data) != "1 parcel-1" {
		t.Log("the worker began another order before it received the signal")
	}
	require.NoError(t, program.Wait())

	// The rest is left in the stream for the next instance.
	consumer, err := w.stream().Consumer(w.ctx, "shipping")
	require.NoError(t, err)
	require.Eventually(t, func() bool {
		info, err := consumer.Info(w.ctx)
		return err == nil && info.NumAckPending == 0 && info.AckFloor.Stream+info.NumPending == 1+waiting
	}, time.Minute, 5*time.Millisecond, "each order is acknowledged or untouched")
}
