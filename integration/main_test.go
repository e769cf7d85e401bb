// Package integration tests twinring against real servers, which it kills,
// freezes, restarts and cuts off.
package integration

import (
	"os"
	"testing"

	"github.com/twinring/twinring/integration/internal/rig"
)

func TestMain(m *testing.M) { os.Exit(rig.Main(m)) }
