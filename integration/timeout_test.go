//go:build !race

package integration

import "time"

// timeout is long enough that a busy machine does not look like a fault.
const timeout = 500 * time.Millisecond
