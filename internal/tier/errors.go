// Package tier holds what memcached nodes and Redis have in common: the ways a
// call to one can fail, and the tracking of whether it is up.
package tier

import (
	"errors"
	"net"
)

var (
	// ErrUnavailable means that nothing was done.
	ErrUnavailable = errors.New("twinring: unavailable")
	// ErrOutcomeUnknown means that the call may or may not have taken effect.
	ErrOutcomeUnknown = errors.New("twinring: outcome unknown")
	// ErrNoRoom means that a healthy server had no memory for the value.
	ErrNoRoom = errors.New("twinring: the server is out of memory")
)

// Unavailable wraps cause as an [ErrUnavailable].
func Unavailable(cause error) error { return classify(ErrUnavailable, cause) }

// OutcomeUnknown wraps cause as an [ErrOutcomeUnknown].
func OutcomeUnknown(cause error) error { return classify(ErrOutcomeUnknown, cause) }

// Failed tells a call that got no answer from one that got "no" for an answer.
func Failed(err error) bool {
	_, failed := err.(*failure) //nolint:errorlint // tiers return it unwrapped, and every read asks
	return failed
}

// classify replaces any earlier verdict, so that an error never matches both.
func classify(verdict, cause error) error {
	if earlier, ok := errors.AsType[*failure](cause); ok {
		cause = earlier.cause
	}
	return &failure{verdict, cause}
}

// failure is a [net.Error], since gomemcache's users assert that type.
type failure struct{ verdict, cause error }

func (f *failure) Error() string   { return f.verdict.Error() + ": " + f.cause.Error() }
func (f *failure) Unwrap() []error { return []error{f.verdict, f.cause} }
func (f *failure) Temporary() bool { return true }
func (f *failure) Timeout() bool   { return IsTimeout(f.cause) }

// IsTimeout reports whether err is, or wraps, a timeout.
func IsTimeout(err error) bool {
	netErr, ok := errors.AsType[net.Error](err)
	return ok && netErr.Timeout()
}
