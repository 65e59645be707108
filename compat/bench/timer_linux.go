package main

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// A preciseTimer is a timerfd, which wakes the runtime's poller on time.
type preciseTimer struct {
	fd   int
	file *os.File
}

func newPreciseTimer() (*preciseTimer, error) {
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	return &preciseTimer{fd, os.NewFile(uintptr(fd), "timerfd")}, nil
}

func (t *preciseTimer) sleep(d time.Duration) error {
	if d <= 0 {
		return nil
	}
	if err := unix.TimerfdSettime(t.fd, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(d))}, nil); err != nil {
		return err
	}
	var expirations [8]byte
	return errorOf(t.file.Read(expirations[:]))
}

func (t *preciseTimer) close() { t.file.Close() }
