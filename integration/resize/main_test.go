// Package resize tests changes to a pool's lists as an operator makes them: by deploying clients with other settings.
package resize

import (
	"flag"
	"fmt"
	"os"
	"testing"

	"github.com/twinring/twinring/integration/internal/rig"
)

func TestMain(m *testing.M) {
	if os.Getenv(serviceVariable) != "" {
		if err := runService(); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	_ = flag.Set("test.parallel", "12") // the tests mostly wait; the command line still overrides this
	os.Exit(rig.Main(m))
}
