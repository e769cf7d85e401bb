package testcluster

import (
	"errors"
	"slices"
	"sync"
	"testing"
)

var errClosed = errors.New("the cluster is closed")

// A scope owns servers, ports and links that are released together.
type scope struct {
	mu       sync.Mutex
	closed   bool
	releases []func() error
}

// onClose has release run when the scope closes, before those added earlier.
// If it has already closed, release runs now and onClose fails.
func (sc *scope) onClose(release func() error) error {
	sc.mu.Lock()
	defer sc.mu.Unlock()
	if sc.closed {
		return errors.Join(errClosed, release())
	}
	sc.releases = append(sc.releases, release)
	return nil
}

func (sc *scope) close() error {
	sc.mu.Lock()
	defer sc.mu.Unlock()
	var err error
	for _, release := range slices.Backward(sc.releases) {
		err = errors.Join(err, release())
	}
	sc.closed, sc.releases = true, nil
	return err
}

// build runs setup in a new scope, and leaves nothing behind if it fails.
func build[T any](setup func(*scope) (*T, error)) (*T, error) {
	sc := new(scope)
	built, err := setup(sc)
	if err != nil {
		return nil, errors.Join(err, sc.close())
	}
	return built, nil
}

// buildLocal runs setup on a host that lasts as long as the test.
func buildLocal[T any](t testing.TB, setup func(*host) (*T, error)) *T {
	t.Helper()
	sc := new(scope)
	closeAfter(t, sc)
	h, err := newHost(sc)
	check(t, err)
	built, err := setup(h)
	check(t, err)
	return built
}
