package cas

import (
	"context"
	"errors"
	"fmt"
)

// A nestedNotFoundError is the [ErrNotFound] that a loader gets from a Fetch of
// its own. If the loader returns it, that says nothing about the loader's key.
type nestedNotFoundError struct {
	key string
	err error
}

func (e *nestedNotFoundError) Error() string { return fmt.Sprintf("key %q: %v", e.key, e.err) }
func (e *nestedNotFoundError) Unwrap() error { return e.err }

// ErrFor returns w.Err as the caller with this context should get it. For a loader
// an [ErrNotFound] is wrapped, so that it cannot pass for that loader's own verdict.
func (w *Want) ErrFor(ctx context.Context) error {
	if errors.Is(w.Err, ErrNotFound) {
		if t := taskOf(ctx); t != nil && !t.isFallback() {
			return &nestedNotFoundError{w.Key, w.Err}
		}
	}
	return w.Err
}
