package main

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/internal/testcluster"
)

func TestMain(m *testing.M) { os.Exit(testcluster.Main(m)) }

func TestLoadsOnceAndLosesNoUpdate(t *testing.T) {
	for _, setting := range append(testcluster.New(t, testcluster.Standard()).Env(), "TWINRING_TIMEOUT=1s") {
		name, value, _ := strings.Cut(setting, "=")
		t.Setenv(name, value)
	}
	var out strings.Builder
	require.NoError(t, run(t.Context(), &out))
	assert.Equal(t, `20 callers fetched at once; database queries: 1
the next got "user seven" from master (stale: false)
user 8 does not exist
20 callers added 5 points each; total: 100
`, out.String())
}
