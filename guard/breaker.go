package guard

import (
	"cmp"
	"errors"
	"time"

	"github.com/sony/gobreaker/v2"
)

const defaultBreakFor = 5 * time.Second

// What can become of a load that the breaker allowed, besides success (nil).
var (
	errLoadFailed   = errors.New("load failed")
	errNeverStarted = errors.New("load never started")
)

// A breaker rests an origin that keeps failing. Nil never opens.
type breaker struct {
	circuit *gobreaker.TwoStepCircuitBreaker[struct{}]
}

func newBreaker(l Limits) *breaker {
	if l.BreakAfter <= 0 {
		return nil
	}
	return &breaker{gobreaker.NewTwoStepCircuitBreaker[struct{}](gobreaker.Settings{
		Timeout:     cmp.Or(l.BreakFor, defaultBreakFor),
		ReadyToTrip: func(c gobreaker.Counts) bool { return int(c.ConsecutiveFailures) >= l.BreakAfter },
		IsExcluded:  func(outcome error) bool { return errors.Is(outcome, errNeverStarted) },
	})}
}

func (b *breaker) isOpen() bool {
	return b != nil && b.circuit.State() == gobreaker.StateOpen
}

func (b *breaker) allow() (report func(outcome error), err error) {
	if b == nil {
		return func(error) {}, nil
	}
	if report, err = b.circuit.Allow(); err != nil {
		return nil, ErrBreakerOpen // open, or its one trial load is still running
	}
	return report, nil
}
