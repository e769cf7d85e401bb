//go:build race

package integration

import "time"

// The race detector also slows the links, which run in this process.
const timeout = time.Second
