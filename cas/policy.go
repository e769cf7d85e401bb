// Package cas changes values without losing anyone's write. A [Rebuilder] has one
// caller in the fleet load a missing key, under a lease, and [Update] does
// read-modify-write.
//
// It serves package client, which is the one that programs should use.
package cas

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/twinring/twinring/guard"
)

var (
	// ErrNotFound means that the origin has no such row.
	ErrNotFound = errors.New("twinring: not found")
	// ErrRebuilding is why a waiter was given an old copy or the fallback, or gave up.
	ErrRebuilding = errors.New("twinring: another caller is loading the key")
)

// Waiters says what callers get while another loads their key.
type Waiters uint8

// The choices.
const (
	Wait        Waiters = iota // the loaded value, when it comes
	OldCopy                    // the old copy at once, or else the fallback; with neither, they wait
	UseFallback                // the fallback at once
)

// A Policy says how some keys are rebuilt. Package client documents each setting.
type Policy struct {
	Waiters     Waiters
	Fallback    func(ctx context.Context, key string) ([]byte, error)
	Gate        *guard.Gate
	Filter      *guard.Filter
	LoadTimeout time.Duration
	OffInOutage bool
	// NoRowTTL is how long an absent row is remembered, if it is positive.
	NoRowTTL time.Duration
	// TTL gives the time to cache one loaded value for.
	TTL func(asked time.Duration) time.Duration
	// Logger, if not nil, is told of the first loaded value that cannot be cached.
	Logger *slog.Logger

	Counters Counters
}

// Counters count what has happened under a policy.
type Counters struct {
	Loads, FailedLoads, RefusedLoads, RefusedFills, Refreshes, Filtered, Conflicts atomic.Uint64
}

// A Loader reads keys from the origin, and leaves out those that have no row.
type Loader func(ctx context.Context, keys []string) (map[string][]byte, error)
