package api_test

import (
	"io"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/workers"
)

func TestBesideRunsWhileItsCallerGoesOn(t *testing.T) {
	reply := make(chan int)
	answer := api.Beside(func() (int, error) { return <-reply, io.EOF })
	reply <- 7
	for range 2 {
		value, err := answer.Wait()
		require.Equal(t, 7, value)
		require.Equal(t, io.EOF, err)
		answer.Abandon()
	}
}

func TestBesideGivesAPanicOrGoexitToItsCaller(t *testing.T) {
	answer := api.Beside(func() (int, error) { panic("a bug") })
	require.PanicsWithValue(t, "a bug", func() { _, _ = answer.Wait() })

	_, err := api.Beside(func() (int, error) {
		runtime.Goexit()
		return 0, nil
	}).Wait()
	require.Equal(t, workers.ErrGoexit, err)
}
