//go:build !linux

package testcluster

import "time"

// An alarm ends a short wait, as nearly on time as Go's timers do.
type alarm struct{}

func (*alarm) sleep(d time.Duration) error {
	time.Sleep(d)
	return nil
}

func (*alarm) close() {}
