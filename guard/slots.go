package guard

import (
	"context"
	"time"
)

// slots caps the loads in flight. Nil is no cap.
type slots chan struct{}

func newSlots(l Limits) slots {
	if l.MaxConcurrent <= 0 {
		return nil
	}
	return make(slots, l.MaxConcurrent)
}

func (s slots) hasSpare() bool { return s == nil || cap(s)-len(s) > cap(s)/2 }

func (s slots) take(ctx context.Context, deadline time.Time) error {
	if s == nil {
		return nil
	}
	select {
	case s <- struct{}{}: // a free slot wins even if the deadline has passed
		return nil
	default:
	}
	select {
	case s <- struct{}{}:
		return nil
	case <-time.After(time.Until(deadline)):
		return ErrBusy
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s slots) free() {
	if s != nil {
		<-s
	}
}
