package history

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEveryExcuseIsALimitInThePromises(t *testing.T) {
	promises, err := os.ReadFile("../../../docs/promises.md")
	require.NoError(t, err)
	for _, l := range allLimits() {
		assert.Contains(t, string(promises), "\n- **"+string(l)+".** ")
	}
}
