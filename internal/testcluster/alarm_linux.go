package testcluster

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// An alarm ends a short wait on time, for one goroutine. In an idle process Go's own timers round a
// wait up to a millisecond, so a packet that is due just after another would be held that much longer.
type alarm struct {
	fd    int
	timer *os.File // nil until the first wait
}

func (a *alarm) sleep(d time.Duration) error {
	if a.timer == nil {
		fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
		if err != nil {
			return err
		}
		a.fd, a.timer = fd, os.NewFile(uintptr(fd), "timer")
	}
	if err := unix.TimerfdSettime(a.fd, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(d))}, nil); err != nil {
		return err
	}
	var expirations [8]byte
	_, err := a.timer.Read(expirations[:])
	return err
}

func (a *alarm) close() {
	if a.timer != nil {
		_ = a.timer.Close()
	}
}
