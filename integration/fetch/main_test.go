// Package fetch tests rebuilds, and everything that shields the origin, on real
// servers and on simulated ones.
package fetch

import (
	"flag"
	"os"
	"testing"

	"github.com/twinring/twinring/integration/internal/rig"
)

func TestMain(m *testing.M) {
	if origin := os.Getenv(originVariable); origin != "" {
		os.Exit(runCallers(origin))
	}
	_ = flag.Set("test.parallel", "8") // the tests mostly wait; the command line still overrides this
	os.Exit(rig.Main(m))
}
