// Package integration tests twinring against real servers, which it kills,
// freezes, restarts and cuts off. What needs no real server runs on simulated ones.
package integration

import (
	"flag"
	"os"
	"testing"

	"github.com/twinring/twinring/integration/internal/rig"
)

func TestMain(m *testing.M) {
	// These tests mostly wait for timeouts, so more can run than there are cores.
	// The command line is parsed later, and overrides this.
	_ = flag.Set("test.parallel", "14")
	os.Exit(rig.Main(m))
}
